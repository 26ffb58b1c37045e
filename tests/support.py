"""Data and checks that several test files share."""

import subprocess
import sys
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from bench.score import score
from gpusvm.backends import reference
from gpusvm.core.arrays import offsets_of
from gpusvm.core.data import as_dense
from gpusvm.core.kernel import LAPLACIAN, LINEAR, POLY, RBF, SIGMOID, TANIMOTO, Kernel
from gpusvm.core.problem import Batch, State

ROOT = Path(__file__).parents[1]
NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"]
KERNELS = {
    "linear": Kernel(LINEAR),
    "poly": Kernel(POLY, 0.1, 0.5, 3),
    "rbf": Kernel(RBF, 0.1),
    "sigmoid": Kernel(SIGMOID, 0.05, -0.3),
    "tanimoto": Kernel(TANIMOTO),
    "laplacian": Kernel(LAPLACIAN, 0.1),
}


def blobs(n_rows, n_features=5, n_classes=2, seed=0, separation=1.5):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(n_classes, n_features))
    centres *= separation / np.linalg.norm(centres, axis=1, keepdims=True)
    centres[1] = -centres[0]
    y = rng.permutation(np.arange(n_rows) % n_classes)
    return centres[y] + rng.normal(size=(n_rows, n_features)), y


def documents(n_rows, n_features=3000, n_classes=2, seed=0):
    """Sparse rows of unit length with a few frequent columns, many rare ones, and an empty row."""
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % n_classes
    rows = np.repeat(np.arange(1, n_rows), 12)
    columns = (rng.zipf(1.3, len(rows)) + y[rows] * (rng.random(len(rows)) < 0.5) * 7) % n_features
    return normalize(
        sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n_rows, n_features))
    ), y


def random_state_of(X, kernel, sizes, n_groups=1, seed=0):
    """General problems on rows drawn with repeats, at a random feasible point with an exact f."""
    rng = np.random.default_rng(seed)
    n = sum(sizes)
    lower = np.where(rng.random(n) < 0.5, -rng.uniform(0.5, 2, n), 0.0)
    upper = np.where(lower < 0, 0.0, rng.uniform(0.5, 2, n))
    start = (lower + upper) * rng.choice([0, 0, 0, 0.3, 1], n)
    rows = rng.integers(len(X), size=n).astype(np.int32)
    group = rng.integers(n_groups, size=n).astype(np.int8)
    batch = Batch(offsets_of(sizes), rows, rng.normal(size=n), lower, upper, start, group, n_groups)
    return exact_state(batch, start.copy(), X, kernel)


def exact_state(batch, beta, X, kernel):
    f = -batch.target
    for span in map(batch.span, range(len(batch))):
        points = X[batch.rows[span]]
        f[span] += reference.gram(kernel, points, points) @ beta[span]
    return State(
        batch, beta, f, np.zeros(len(batch), np.int64), np.zeros(len(f)), np.zeros(len(batch))
    )


def assert_exact(model, X, y, sample_weight=None):
    """The independent float64 gap is within 2 × tol, and the model's own figures are honest."""
    params = model.get_params()
    gap, objective = score(type(model).__name__, params, model, X, y, sample_weight)
    assert gap <= 2 * model.tol
    assert gap <= model.kkt_gap_ + 0.02 * model.tol
    assert abs(model.dual_objective_ - objective) <= 1e-4 * abs(objective) + 1e-9


def decision_values(model, X):
    """(rows, outputs), with a column for each class pair."""
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"
    method = getattr(model, "decision_function", model.predict)
    return method(X).reshape(X.shape[0], -1)


def reference_values(model, K):
    """The same from the public attributes, given the kernel values with all training rows."""
    K, dual_coef = K[:, model.support_], as_dense(model.dual_coef_)
    if len(model.n_support_) < 3:
        return K @ dual_coef.T + model.intercept_
    own = [slice(*each) for each in pairwise(offsets_of(model.n_support_))]
    sums = [
        K[:, own[a]] @ dual_coef[b - 1, own[a]] + K[:, own[b]] @ dual_coef[a, own[b]]
        for a, b in combinations(range(len(own)), 2)
    ]
    return np.column_stack(sums) + model.intercept_


def run_python(code, *arguments, **options):
    """The output of a fresh interpreter, started in the checkout unless told otherwise."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT, **options})
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def sweep_small_problems(monkeypatch):
    """Makes a few hundred rows go by neighbourhood on CUDA, in blocks of 32."""
    monkeypatch.setattr("gpusvm.backends.cuda.backend.LARGEST_WORKING_SET", 32)
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)
    for module in ("locality", "cuda.shared"):
        monkeypatch.setattr(f"gpusvm.backends.{module}.LEAST_ROWS", 64)
