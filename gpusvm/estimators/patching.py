"""Putting our estimators and searches under scikit-learn's names, for code that is not edited.

Only the public names change. scikit-learn's classes stay in their private modules, where pickles
and the conversions find them.
"""

from collections.abc import Callable
from typing import Any

from joblib import executor
from joblib.parallel import BatchedCalls
from sklearn import model_selection, svm

from gpusvm.estimators.assembly import KERNEL_MACHINES
from gpusvm.estimators.linear import LinearSVC, LinearSVR
from gpusvm.estimators.search.grid import GridSearchCV
from gpusvm.estimators.search.validation import cross_val_predict, permutation_test_score

_HOMES = {
    svm: (*KERNEL_MACHINES, LinearSVC, LinearSVR),
    model_selection: (GridSearchCV, cross_val_predict, permutation_test_score),
}
_reduce_batch = BatchedCalls.__reduce__
_replaced: dict[tuple[Any, str], Any] = {}  # by owner and name


def patch_sklearn() -> None:
    """Make later imports of scikit-learn's SVMs and searches give ours, in joblib's workers too.

    Examples
    --------
    >>> import gpusvm
    >>> gpusvm.patch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC is gpusvm.SVC
    True
    >>> gpusvm.unpatch_sklearn()
    """
    if _replaced:
        return
    ours: dict[tuple[Any, str], Any] = {
        (home, each.__name__): each for home, own in _HOMES.items() for each in own
    }
    ours[BatchedCalls, "__reduce__"] = _reduce_patched_batch
    _replaced.update({place: getattr(*place) for place in ours})
    _install(ours)


def unpatch_sklearn() -> None:
    """Give scikit-learn its names back. Modules that have imported ours meanwhile keep them.

    Examples
    --------
    >>> import gpusvm
    >>> gpusvm.patch_sklearn()
    >>> gpusvm.unpatch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC is gpusvm.SVC
    False
    """
    if _replaced:
        _install(_replaced)
        _replaced.clear()


def _install(values: dict[tuple[Any, str], Any]) -> None:
    for (owner, name), value in values.items():
        setattr(owner, name, value)
    # Idle workers hold the old names. joblib starts new ones when it finds their settings changed.
    executor._executor_args = {}


class _PatchOnArrival:
    def __reduce__(self) -> tuple[Any, ...]:
        return patch_sklearn, ()


def _reduce_patched_batch(batch: BatchedCalls) -> tuple[Any, ...]:
    """The patch is unpickled first, and so comes before whatever the tasks import."""
    return _rebuild_batch, (_PatchOnArrival(), *_reduce_batch(batch))


def _rebuild_batch(_: None, rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return rebuild(*arguments)
