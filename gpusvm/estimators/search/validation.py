"""``cross_val_predict`` and ``permutation_test_score``, on shared kernel values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import check_random_state, indexable
from sklearn.utils.parallel import Parallel, delayed

from gpusvm.core.arrays import Array
from gpusvm.estimators import docstrings, sklearn_private
from gpusvm.estimators.inputs import count_rows, on_host
from gpusvm.estimators.search.scoring import reads_only_responses
from gpusvm.estimators.search.shared_fits import SharedFits
from gpusvm.estimators.search.trials import (
    Outcome,
    Trial,
    can_share,
    numbered_splits,
    take,
)
from gpusvm.solver.progress import Counter

Question = Callable[[Any, Any, Any], Any]

_METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba")
_LABELS_AT_ONCE = 1 << 18


@docstrings.described(
    """ndarray
        What ``method`` gives for each sample, in the order of X.""",
    method="""str
        "predict", "decision_function", "predict_proba" or "predict_log_proba".""",
)
def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
) -> Array:
    """Predict each sample by a model that was not trained on it.

    It stands in for ``sklearn.model_selection.cross_val_predict``. The folds of a kernel model
    share their kernel values.

    Examples
    --------
    >>> import gpusvm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> gpusvm.cross_val_predict(gpusvm.SVC(), X, y, method="decision_function").shape
    (150, 3)
    """
    if _shares(estimator, X, params) and method in _METHODS:
        X, y = indexable(on_host(X), on_host(y))
        splitter = check_cv(cv, y, classifier=is_classifier(estimator))
        cv = numbered_splits(splitter.split(X, y, groups), count_rows(X))
        tested = np.concatenate([test for _, test in cv])
        is_partition = np.array_equal(np.sort(tested), np.arange(count_rows(X)))
        by_class = method != "predict" and y is not None
        if is_partition and (not by_class or _folds_have_all_classes(estimator, y, cv)):
            # scikit-learn numbers the classes first, so class_weight goes by those numbers.
            y = LabelEncoder().fit_transform(y) if by_class else y
            trials = [Trial(estimator, y, _weights(params), train, (test,)) for train, test in cv]
            with Counter(len(trials), verbose) as counter:
                asker = _Asker(X, len(cv), False, Parallel(n_jobs, pre_dispatch=pre_dispatch))
                answers = asker.ask(trials, counter, partial(_response, method))
            return np.concatenate(answers)[np.argsort(tested)]
    options = {"n_jobs": n_jobs, "verbose": verbose, "pre_dispatch": pre_dispatch}
    return sklearn_private.cross_val_predict(
        estimator, X, y, groups=groups, cv=cv, params=params, method=method, **options
    )


@docstrings.described(
    """tuple of float, ndarray of shape (n_permutations,) and float
        The true score, the score of each permutation, and the p-value.""",
    n_permutations="""int
        How many times to shuffle the labels.""",
    random_state="""int, RandomState or None
        Draws the permutations.""",
)
def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
) -> tuple[float, Array, float]:
    """Test whether a cross-validated score is better than on shuffled labels.

    It stands in for ``sklearn.model_selection.permutation_test_score``, and draws the same
    permutations. All fits of a kernel model share one store of inner products.

    Examples
    --------
    >>> import gpusvm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> float(gpusvm.permutation_test_score(gpusvm.SVC(), X, y, n_permutations=9)[2])
    0.1
    """
    is_count = isinstance(n_permutations, Integral) and n_permutations > 0
    if not (_shares(estimator, X, params) and is_count and y is not None):
        options = {"n_jobs": n_jobs, "verbose": verbose, "scoring": scoring, "params": params}
        return sklearn_private.permutation_test_score(
            estimator,
            X,
            y,
            groups=groups,
            cv=cv,
            n_permutations=n_permutations,
            random_state=random_state,
            **options,
        )
    X, y, groups = indexable(on_host(X), on_host(y), groups)
    splitter = check_cv(cv, y, classifier=is_classifier(estimator))
    scorer, random = check_scoring(estimator, scoring), check_random_state(random_state)
    weights = _weights(params)
    n_fits = (n_permutations + 1) * splitter.get_n_splits(X, y, groups)

    def all_trials() -> Iterator[tuple[int, Trial]]:
        for k in range(n_permutations + 1):
            labels = sklearn_private.shuffle(y, groups, random) if k else y
            for train, test in numbered_splits(splitter.split(X, labels, groups), len(y)):
                yield k, Trial(estimator, labels, weights, train, (test,))

    asker = _Asker(X, n_fits, not reads_only_responses(scorer), Parallel(n_jobs))
    scores: list[list[float]] = [[] for _ in range(n_permutations + 1)]
    waiting, chunk = all_trials(), max(_LABELS_AT_ONCE // len(y), 16)
    with Counter(n_fits, verbose) as counter:
        while some := list(islice(waiting, chunk)):
            found = asker.ask([trial for _, trial in some], counter, scorer)
            for (k, _), score in zip(some, found, strict=True):
                scores[k].append(score)
    means = np.array([np.mean(each) for each in scores])
    return means[0], means[1:], (np.sum(means[1:] >= means[0]) + 1.0) / (n_permutations + 1)


def _weights(params: dict[str, Any] | None) -> Any:
    return on_host((params or {}).get("sample_weight"))


def _shares(estimator: Any, X: Any, params: dict[str, Any] | None) -> bool:
    return can_share(estimator, X, _weights(params)) and set(params or ()) <= {"sample_weight"}


def _folds_have_all_classes(estimator: Any, y: Any, splits: list[tuple[Array, Array]]) -> bool:
    """Whether every fold trains on every class.

    If not, their columns differ, which scikit-learn mends.
    """
    return (
        is_classifier(estimator)
        and np.ndim(y) == 1
        and all(len(np.unique(take(y, train))) == len(np.unique(y)) for train, _ in splits)
    )


def _response(method: str, model: Any, rows: Any, y: Any) -> Array:
    return getattr(model, method)(rows)


class _Asker:
    """Finds ``question(model, test rows, their targets)`` for trials on one data set."""

    def __init__(self, X: Any, n_fits: int, whole: bool, parallel: Parallel) -> None:
        self._X, self._fits, self._parallel = X, SharedFits(X, n_fits, whole), parallel

    def ask(self, trials: Sequence[Trial], counter: Counter, question: Question) -> list[Any]:
        """Answer the question for each trial.

        Those that cannot be shared are fitted alone, and the first failure is raised.
        """
        answers = {}

        def consume(outcome: Outcome) -> None:
            trial = trials[outcome.trial]
            (rows,) = outcome.inputs or [take(self._X, *trial.wanted)]
            answers[outcome.trial] = question(outcome.model, rows, take(trial.y, *trial.wanted))
            counter.add()

        self._fits.run(trials, consume)
        if alone := [k for k in range(len(trials)) if k not in answers]:
            found = self._parallel(delayed(_ask_alone)(self._X, trials[k], question) for k in alone)
            answers.update(zip(alone, found, strict=True))
            counter.add(len(alone))
        return [answers[k] for k in range(len(trials))]


def _ask_alone(X: Any, trial: Trial, question: Question) -> Any:
    model = clone(trial.model).fit(
        *(take(each, trial.train) for each in (X, trial.y, trial.weights))
    )
    return question(model, *(take(each, *trial.wanted) for each in (X, trial.y)))
