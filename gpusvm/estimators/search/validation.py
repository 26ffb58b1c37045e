"""``cross_val_predict`` and ``permutation_test_score``, on shared kernel values."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection._validation import _shuffle
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import _num_samples

from gpusvm.core.arrays import Array
from gpusvm.estimators.inputs import on_host
from gpusvm.estimators.search.scoring import reads_only_responses
from gpusvm.estimators.search.shared_fits import SharedFits
from gpusvm.estimators.search.trials import (
    Outcome,
    Trial,
    can_share,
    neighbourly_order,
    numbered_splits,
    take,
)
from gpusvm.solver.progress import Counter

_METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba")
_LABELS_AT_ONCE = 1 << 18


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
    """``sklearn.model_selection.cross_val_predict``; the folds of a kernel model are one batch."""
    if _shares(estimator, params) and method in _METHODS:
        X, y, groups = indexable(on_host(X), on_host(y), groups)
        splitter = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
        cv = numbered_splits(splitter.split(X, y, groups), _num_samples(X))
        tested = np.concatenate([test for _, test in cv])
        if _folds_have_all_classes(estimator, y, cv) and np.array_equal(
            np.sort(tested), np.arange(_num_samples(X))
        ):
            weights = (params or {}).get("sample_weight")
            trials = [Trial(estimator, y, weights, train, (test,)) for train, test in cv]
            fits = SharedFits(X, estimator, len(cv), False, neighbourly_order(trials, len(tested)))
            with Counter(len(trials), verbose) as counter:
                answers = _ask(
                    fits, trials, counter, lambda model, rows, _: getattr(model, method)(rows)
                )
            return np.concatenate(answers)[np.argsort(tested)]
    options = {"n_jobs": n_jobs, "verbose": verbose, "pre_dispatch": pre_dispatch}
    return model_selection.cross_val_predict(
        estimator, X, y, groups=groups, cv=cv, params=params, method=method, **options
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
    """``sklearn.model_selection.permutation_test_score``, with the same permutations.

    For a kernel model, all fits share one table of inner products.
    """
    is_count = isinstance(n_permutations, Integral) and n_permutations > 0
    if not (_shares(estimator, params) and is_count and y is not None):
        options = {"n_jobs": n_jobs, "verbose": verbose, "scoring": scoring, "params": params}
        return model_selection.permutation_test_score(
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
    splitter = model_selection.check_cv(cv, y, classifier=is_classifier(estimator))
    scorer, random = check_scoring(estimator, scoring), check_random_state(random_state)
    weights = (params or {}).get("sample_weight")
    n_fits = (n_permutations + 1) * splitter.get_n_splits(X, y, groups)

    def all_trials() -> Iterator[tuple[int, Trial]]:
        for k in range(n_permutations + 1):
            labels = _shuffle(y, groups, random) if k else y
            for train, test in numbered_splits(splitter.split(X, labels, groups), len(y)):
                yield k, Trial(estimator, labels, weights, train, (test,))

    fits = SharedFits(X, estimator, n_fits, not reads_only_responses(scorer))
    scores: list[list[float]] = [[] for _ in range(n_permutations + 1)]
    waiting, chunk = all_trials(), max(_LABELS_AT_ONCE // len(y), 16)
    with Counter(n_fits, verbose) as counter:
        while some := list(islice(waiting, chunk)):
            found = _ask(fits, [trial for _, trial in some], counter, scorer)
            for (k, _), score in zip(some, found, strict=True):
                scores[k].append(score)
    means = np.array([np.mean(each) for each in scores])
    return means[0], means[1:], (np.sum(means[1:] >= means[0]) + 1.0) / (n_permutations + 1)


def _shares(estimator: Any, params: dict[str, Any] | None) -> bool:
    return can_share(estimator) and set(params or ()) <= {"sample_weight"}


def _folds_have_all_classes(estimator: Any, y: Any, splits: list[tuple[Array, Array]]) -> bool:
    """If not, their columns differ, which scikit-learn mends."""
    if not is_classifier(estimator):
        return True
    return y is not None and all(
        len(np.unique(take(y, train))) == len(np.unique(y)) for train, _ in splits
    )


def _ask(
    fits: SharedFits, trials: Sequence[Trial], counter: Counter, question: Callable[..., Any]
) -> list[Any]:
    """``question(model, test rows, their targets)`` for each trial. The first failure is raised."""
    answers = [None] * len(trials)

    def consume(outcome: Outcome) -> None:
        if outcome.error:
            raise outcome.error
        trial = trials[outcome.trial]
        answers[outcome.trial] = question(
            outcome.model, *outcome.inputs, take(trial.y, *trial.wanted)
        )
        counter.add()

    fits.run(trials, consume)
    return answers
