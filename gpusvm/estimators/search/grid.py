"""The grid search."""

import time
from collections import ChainMap
from itertools import chain
from typing import Any, Self

from joblib import effective_n_jobs
from joblib.parallel import LokyBackend, ThreadingBackend, get_active_backend
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from gpusvm.core.arrays import Array
from gpusvm.estimators import docstrings, sklearn_private
from gpusvm.estimators.inputs import count_rows, on_host
from gpusvm.estimators.search.scoring import Record, Scoring
from gpusvm.estimators.search.trials import numbered_splits
from gpusvm.estimators.search.units import Cell, Plan, shares
from gpusvm.estimators.sklearn_private import (
    check_method_params,
    insert_error_scores,
    warn_or_raise_about_failures,
)
from gpusvm.solver.progress import Counter


@docstrings.documented(
    {
        "cv_results_": """dict of arrays
            The parameters, scores and times of each candidate, under scikit-learn's keys.""",
        "best_params_": """dict
            The candidate with the best mean score.""",
        "best_score_": """float
            That mean score.""",
        "best_index_": """int
            Its place in the arrays of ``cv_results_``.""",
        "best_estimator_": """estimator
            That candidate fitted on all samples, if ``refit``. The search predicts with it.""",
    },
    param_grid="""dict or list of dicts
        The values to try for each parameter. Every combination within a dict is a candidate.""",
    scoring="""str, callable, list, dict or None
        One scorer of scikit-learn's, or several. None means the estimator's own ``score``.""",
    refit="""bool, str or callable
        Whether to fit the best candidate on all samples. With several scorers, the name of
        the one that decides.""",
    verbose="""int
        Whether to show a bar that counts the fits.""",
    error_score="""float or "raise"
        The score of a fit that fails.""",
    return_train_score="""bool
        Whether to score the training folds too.""",
)
class GridSearchCV(sklearn_private.GridSearchCV):
    """Search a grid of parameters, in place of ``sklearn.model_selection.GridSearchCV``.

    The fits of a gpusvm kernel model, alone or at the end of a Pipeline, share their kernel values
    and start from each other. Any other estimator gets scikit-learn's own search.

    Examples
    --------
    >>> import gpusvm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> gpusvm.GridSearchCV(gpusvm.SVC(), {"C": [0.01, 10]}).fit(X, y).best_params_
    {'C': 10}
    """

    @docstrings.described(
        """self
            The fitted search.""",
        params="""keyword arguments
            ``groups`` goes to the splitter, and the others to the estimator's ``fit``.""",
    )
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Cross-validate every candidate, and refit the best."""
        if not sklearn_private.CAN_SHARE:
            return super().fit(X, y, **params)
        self._validate_params()
        candidates = list(model_selection.ParameterGrid(self.param_grid))
        estimators = [
            clone(self.estimator).set_params(**clone(each, safe=False)) for each in candidates
        ]
        host_params = {name: on_host(value) for name, value in params.items()}
        for_estimator = {name: value for name, value in host_params.items() if name != "groups"}
        sharing = candidates and all(shares(each, X, for_estimator) for each in estimators)
        is_customised = type(self)._run_search is not GridSearchCV._run_search
        if not sharing or is_customised or getattr(self, "_skl_callbacks", None):
            return super().fit(X, y, **params)

        scorer, refit_metric = self._get_scorers()
        host = on_host(X)
        rows, y = indexable(host, on_host(y))
        routed = self._get_routed_params_for_fit(check_method_params(rows, host_params))
        splits = self._splits(rows, y, routed.splitter.split)
        scoring = Scoring(scorer, routed.scorer.score, self.error_score, self.return_train_score)
        plan = Plan(candidates, estimators, splits, routed.estimator.fit, scoring)
        with Counter(len(candidates) * len(splits), self.verbose) as counter:
            records = self._evaluate(plan, rows, y, counter)
        self._summarise(plan, records, refit_metric)
        if self.refit:  # rows that are on a GPU are used there
            best = estimators[self.best_index_]
            self._refit(best, rows if host is X else X, y, routed.estimator.fit)
        return self

    def _splits(self, X: Any, y: Any, params: dict[str, Any]) -> list[tuple[Array, Array]]:
        splitter = model_selection.check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        expected = splitter.get_n_splits(X, y, **params)
        splits = numbered_splits(splitter.split(X, y, **params), count_rows(X))
        if len(splits) != expected:
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {expected} splits, got {len(splits)}"
            )
        if not splits:
            raise ValueError("No fits were performed. Was the CV iterator empty?")
        return splits

    def _evaluate(self, plan: Plan, X: Any, y: Any, counter: Counter) -> list[Record]:
        """One matrix already uses all of this machine's cores, so only remote workers divide it."""
        workers = effective_n_jobs(self.n_jobs)
        is_local = isinstance(get_active_backend()[0], LokyBackend | ThreadingBackend)
        units = plan.units(1 if is_local else workers)
        if (workers := min(workers, len(units))) == 1:
            records = dict(ChainMap(*(plan.run(X, y, unit, tick=counter.add) for unit in units)))
        else:
            records = self._spread(
                [delayed(plan.run)(X, y, each, workers) for each in units], counter
            )
        cells = sorted(chain(*units))
        alone = [delayed(plan.run_alone)(X, y, cell) for cell in cells if cell not in records]
        records |= self._spread(alone, counter)
        return [records[cell] for cell in cells]

    def _spread(self, tasks: list[Any], counter: Counter) -> dict[Cell, Record]:
        return_as = "generator" if get_active_backend()[0].supports_return_generator else "list"
        n_jobs = self.n_jobs if len(tasks) > 1 else 1
        records: dict[Cell, Record] = {}
        for some in Parallel(n_jobs, pre_dispatch=self.pre_dispatch, return_as=return_as)(tasks):
            records |= some
            counter.add(len(some))
        return records

    def _summarise(self, plan: Plan, records: list[Record], refit_metric: Any) -> None:
        warn_or_raise_about_failures(records, self.error_score)
        if callable(self.scoring):
            insert_error_scores(records, self.error_score)
        self.n_splits_ = len(plan.splits)
        self.cv_results_ = results = self._format_results(plan.candidates, self.n_splits_, records)
        self.scorer_ = getattr(plan.scoring.scorer, "_scorers", plan.scoring.scorer)
        self.multimetric_ = isinstance(records[0]["test_scores"], dict)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(records[0]["test_scores"])
            refit_metric = self.refit
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, refit_metric, results)
            self.best_params_ = results["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{refit_metric}"][self.best_index_]

    def _refit(self, best: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
        started = time.perf_counter()
        self.best_estimator_ = clone(best).fit(X, y, **params)
        self.refit_time_ = time.perf_counter() - started
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_
