"""``python -m gpusvm.demo``: train, predict and report on generated data."""

import time

from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from gpusvm.backends.choice import backend_for
from gpusvm.estimators.classifiers import SVC


def main() -> None:
    X, y = make_classification(50_000, 32, n_informative=16, n_classes=3, random_state=0)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    print(f"Training an RBF SVC on {len(X_train):,} rows of {X.shape[1]} features, in 3 classes.")
    # "auto" would not start a GPU for a job this short.
    device = backend_for(X_train, "cuda", len(X_train), insist=False, kind="fit").name
    for run in ("first run, which may load or compile kernels", "second run"):
        start = time.perf_counter()
        model = SVC(C=10, device=device).fit(X_train, y_train)
        fitted = time.perf_counter()
        accuracy = model.score(X_test, y_test)
        predicting = time.perf_counter() - fitted
        print(f"  {run}: fit {fitted - start:.2f} s, predict {predicting:.2f} s")
    print(f"device           {model.device_}")
    print(f"support vectors  {len(model.support_):,}")
    print(f"KKT gap          {model.kkt_gap_:.2g} (tol {model.tol:g})")
    print(f"test accuracy    {accuracy:.2%} on {len(X_test):,} rows")


if __name__ == "__main__":
    main()
