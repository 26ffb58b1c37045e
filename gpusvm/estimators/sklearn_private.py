"""Every private name of scikit-learn that gpusvm imports, and what happens if one is gone.

scikit-learn may rename these in any release. Searches then run its own loop, which is only slower,
and the rest have plain stand-ins.
"""

from collections.abc import Callable
from importlib import import_module
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection


def _find(module: str, *names: str) -> list[Any] | None:
    """Return all of these names from a module of scikit-learn, or None if any is missing."""
    try:
        return [getattr(import_module(f"sklearn.{module}"), name) for name in names]
    except (ImportError, AttributeError):
        return None


def _unpatched(public: str, private: str, name: str) -> Any:
    """Return scikit-learn's own, even if patch_sklearn or another library has taken the name."""
    found = _find(f"{public}.{private}", name)
    return found[0] if found else getattr(import_module(f"sklearn.{public}"), name)


NAMESAKES = {
    name: _unpatched("svm", "_classes", name)
    for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
}
GridSearchCV = _unpatched("model_selection", "_search", "GridSearchCV")
cross_val_predict = _unpatched("model_selection", "_validation", "cross_val_predict")
permutation_test_score = _unpatched("model_selection", "_validation", "permutation_test_score")

# For searches. Sharing needs all of these, so that its results are exactly those of the plain loop.
_OF_A_SEARCH = (
    *("_run_search", "_validate_params", "_get_scorers", "_get_routed_params_for_fit"),
    *("_format_results", "_check_refit_for_multimetric", "_select_best_index"),
)
_OF_THE_LOOP = ("_fit_and_score", "_score", "_shuffle")
_OF_FAILURES = ("_insert_error_scores", "_warn_or_raise_about_fit_failures")
_found = [
    _find("model_selection._validation", *_OF_THE_LOOP, *_OF_FAILURES),
    _find("metrics._scorer", "_MultimetricScorer", "_PassthroughScorer", "_Scorer"),
    _find("utils.metaestimators", "_safe_split"),
    _find("utils.validation", "_check_method_params"),
]
CAN_SHARE = all(_found) and all(
    hasattr(model_selection.GridSearchCV, each) for each in _OF_A_SEARCH
)
_names: list[Any] = [name for some in _found for name in some or ()] if CAN_SHARE else [None] * 10
fit_and_score, score, shuffle, insert_error_scores, warn_or_raise_about_failures = _names[:5]
MultimetricScorer, PassthroughScorer, Scorer, safe_split, check_method_params = _names[5:]


class _Interval(NamedTuple):
    kind: Any
    left: float | None
    right: float | None
    closed: str

    def is_satisfied_by(self, value: Any) -> bool:
        left = -np.inf if self.left is None else self.left
        right = np.inf if self.right is None else self.right
        ends = {"left": (left,), "right": (right,), "both": (left, right)}.get(self.closed, ())
        return isinstance(value, self.kind) and (left < value < right or value in ends)


class _StrOptions(frozenset[str]):
    def is_satisfied_by(self, value: Any) -> bool:
        return isinstance(value, str) and value in self


class _InvalidParameterError(ValueError, TypeError):
    pass


_KINDS: dict[Any, Any] = {
    "boolean": bool | np.bool_,
    "verbose": Integral | np.bool_,
    "random_state": Integral | np.random.RandomState | None,
    None: type(None),
    callable: Callable,
}


def _validate(constraints: dict[str, list[Any]], parameters: dict[str, Any], caller: str) -> None:
    for name, value in parameters.items():
        if name in constraints and not any(
            each.is_satisfied_by(value)
            if hasattr(each, "is_satisfied_by")
            else isinstance(value, _KINDS.get(each, each))
            for each in constraints[name]
        ):
            raise _InvalidParameterError(f"The {name!r} parameter of {caller} cannot be {value!r}.")


_CONSTRAINTS = "Interval", "StrOptions", "Hidden", "InvalidParameterError"
Interval, StrOptions, Hidden, InvalidParameterError, validate_parameter_constraints = _find(
    "utils._param_validation", *_CONSTRAINTS, "validate_parameter_constraints"
) or [_Interval, _StrOptions, lambda constraint: constraint, _InvalidParameterError, _validate]

get_namespace_and_device, convert_to_numpy = _find(
    "utils._array_api", "get_namespace_and_device", "_convert_to_numpy"
) or [lambda X: (X.__array_namespace__(), True, X.device), lambda X, _: np.from_dlpack(X)]

# It only refuses the combinations that LIBLINEAR lacks, which our own solver could take.
(check_liblinear_solver,) = _find("svm._base", "_get_liblinear_solver_type") or [lambda *_: None]
