"""Checking what callers pass in, with scikit-learn's errors, and choosing where it is handled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    column_or_1d,
    validate_data,
)

from gpusvm.backends.choice import from_gpu, is_device_name
from gpusvm.core.arrays import Array
from gpusvm.core.data import DeviceArray, Matrix, canonical
from gpusvm.core.library import NUMPY, Library
from gpusvm.estimators.sklearn_private import (
    InvalidParameterError,
    convert_to_numpy,
    get_namespace_and_device,
    validate_parameter_constraints,
)

_MOST_ROWS, _MOST_FEATURES = 2**30 - 1, 2**31 - 2  # indices are int32, and regression has two a row
_TRY_REGRESSION = "If y is a quantity rather than a label, use SVR or LinearSVR."
_FORM: dict[str, Any] = {"dtype": [np.float64, np.float32], "order": "C", "accept_sparse": "csr"}


def store_parameters(estimator: Any, arguments: dict[str, Any]) -> None:
    """A constructor's whole job in scikit-learn; ``arguments`` is its ``locals()``."""
    for name, value in arguments.items():
        if name != "self":
            setattr(estimator, name, value)


@contextmanager
def fitting(estimator: Any) -> Iterator[None]:
    """Checks the parameters. If the fit then fails, the estimator is left as it was."""
    kind = type(estimator)
    defaults = kind.__init__.__kwdefaults__ or {}  # checking these is a tenth of a small fit
    given = estimator.get_params(deep=False).items()
    changed = {name: value for name, value in given if value is not defaults.get(name, ...)}
    validate_parameter_constraints(estimator._parameter_constraints, changed, kind.__name__)
    if not is_device_name(estimator.device):
        raise InvalidParameterError(
            f"The 'device' parameter of {kind.__name__} must be 'auto', 'cpu', 'cuda', "
            f"'cuda:N' or 'cuda:all'. Got {estimator.device!r} instead."
        )
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def count_rows(X: Any) -> int:
    """Count the rows of any input, which for a callable kernel may be a list of anything."""
    shape = getattr(X, "shape", ())
    if shape and isinstance(shape[0], int | np.integer):
        return int(shape[0])
    return len(X if hasattr(X, "__len__") else np.asarray(X))


def library_of(X: Any) -> Library:
    """Where results for X belong: with NumPy, unless scikit-learn's array_api_dispatch is on."""
    is_foreign = not isinstance(X, np.ndarray) and hasattr(X, "__dlpack_device__")
    if not is_foreign or not get_config()["array_api_dispatch"]:
        return NUMPY
    try:
        xp, _, device = get_namespace_and_device(X)
    except TypeError:  # it has DLPack but no namespace, as Arrow's arrays do
        return NUMPY
    return Library(xp, device)


def labels_at(classes: Array, places: Any, library: Library) -> Any:
    """``places`` are the library's numbers or truth values. Only NumPy can hold text."""
    if library is NUMPY or classes.dtype.kind not in "biuf":
        return classes[on_host(places).astype(np.intp, copy=False)]
    xp = library.xp
    return xp.take(library.own(classes), xp.astype(places, xp.int64), axis=0)


def on_host(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array
    found = from_gpu(array)
    if found is None:  # scikit-learn's checks would leave it in its own library
        library = library_of(array)
        return array if library is NUMPY else convert_to_numpy(array, library.xp)
    return found.to_host() if isinstance(found, DeviceArray) else found


def _within_limits(shape: tuple[int, ...]) -> bool:
    return shape[0] <= _MOST_ROWS and shape[1] <= _MOST_FEATURES


def check_size(shape: tuple[int, ...]) -> None:
    """A size that Dask does not know yet is NaN or lazy, and passes."""
    known = tuple(each if isinstance(each, int | np.integer) else 0 for each in shape)
    if len(shape) == 2 and not _within_limits(known):
        raise ValueError(
            f"X is {shape[0]:,} x {shape[1]:,}; the limit is {_MOST_ROWS:,} x {_MOST_FEATURES:,}."
        )


def in_place(X: Any, device: str) -> Any:
    """X as a DeviceArray if it can be used where it lies. Bad values get the host's errors."""
    check_size(getattr(X, "shape", ()))
    if issparse(X):  # before SciPy's astype, which would sum duplicates in the caller's arrays
        return canonical(X) if X.format == "csr" else X
    found = from_gpu(X)
    if not isinstance(found, DeviceArray):
        return on_host(X) if found is None else found
    return found if device != "cpu" and np.isfinite(found.summary.peak) else found.to_host()


def _is_plain(X: Any, ensure_all_finite: bool = True) -> bool:
    """Whether X is fit to use as it is. scikit-learn's check takes as long as a small job."""
    if type(X) in (csr_matrix, csr_array):
        values, in_order = X.data, X.has_canonical_format
    elif type(X) is np.ndarray:
        values, in_order = X, X.flags.c_contiguous
    else:
        return False
    return (
        in_order
        and X.dtype in _FORM["dtype"]
        and X.ndim == 2
        and _within_limits(X.shape)
        and values.size > 0
        and (not ensure_all_finite or _is_finite(values))
    )


def _are_plain_targets(y: Any, n_rows: int) -> bool:
    is_vector = type(y) is np.ndarray and y.shape == (n_rows,) and y.flags.c_contiguous
    return is_vector and y.dtype.kind in "biuf" and _is_finite(y)


def _is_finite(X: Array) -> bool:
    return X.size <= 1 << 20 and bool(np.isfinite(X).all())


def read_classes(y: Array, most: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them."""
    if y.dtype.kind not in "biufU":
        _check_labels(y)  # objects may not even sort
    classes = np.unique(y)
    if (
        y.dtype.kind == "f"
        and ((np.trunc(classes) != classes) | (abs(classes) >= np.float64(2**63))).any()
    ):
        _check_labels(y)
    if len(classes) > most:
        raise ValueError(
            f"y has {len(classes):,} classes, and at most {most:,} fit. {_TRY_REGRESSION}"
        )
    if y.dtype.kind in "biufU" and 2 * len(classes) > len(y):
        check_classification_targets(y)  # for its warning
    return classes, np.searchsorted(classes, y)


def _check_labels(y: Array) -> None:
    try:
        check_classification_targets(y)
    except ValueError as error:
        raise ValueError(f"{error}\n{_TRY_REGRESSION}") from None


def read_rows(estimator: Any, X: Any, reset: bool = False, **options: Any) -> Matrix:
    unnamed = not reset and not hasattr(estimator, "feature_names_in_")
    if unnamed and _is_plain(X, **options) and X.shape[1] == vars(estimator).get("n_features_in_"):
        return X
    X = in_place(X, estimator.device)
    if isinstance(X, DeviceArray):
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return canonical(validate_data(estimator, X, reset=reset, **_FORM, **options))


def read_rows_to_predict(estimator: Any, X: Any, **options: Any) -> Matrix:
    """Booleans and integers keep their type, since floats take up to eight times the room."""
    if type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "biu" and X.dtype.isnative:
        check_size(X.shape)
        return validate_data(estimator, X, reset=False, dtype=None, order="C")
    return read_rows(estimator, X, **options)


def read_rows_and_targets(
    estimator: Any, X: Any, y: Any, several: bool = False, measured_later: bool = False
) -> tuple[Matrix, Array]:
    """Check X and y for a fit.

    With ``several``, y may have a column for each of two or more targets.

    Rows that are ``measured_later`` may still hold NaN or infinity: see ``naming_bad_values``.
    """
    if _is_plain(X, not measured_later or issparse(X)) and _are_plain_targets(y, X.shape[0]):
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
        return X, y
    X, y = in_place(X, estimator.device), on_host(y)
    if isinstance(X, DeviceArray):
        y = read_targets(estimator, X, y, several)
        return read_rows(estimator, X, reset=True), y
    X, y = validate_data(estimator, X, y, multi_output=several, **_FORM)
    return canonical(X), _flat_if_single(y)


@contextmanager
def naming_bad_values(estimator: Any, X: Matrix) -> Iterator[None]:
    """Measuring rows fails on NaN and infinity, which saves a pass to look for them beforehand."""
    try:
        yield
    except ValueError:
        if isinstance(X, np.ndarray):
            assert_all_finite(X, estimator_name=type(estimator).__name__, input_name="X")
        raise


def read_targets(estimator: Any, X: Any, y: Any, several: bool = False) -> Array:
    y = validate_data(estimator, y=on_host(y), multi_output=several)
    check_consistent_length(X, y)
    return _flat_if_single(y)


def _flat_if_single(y: Array) -> Array:
    return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def as_quantities(y: Array) -> Array:
    """Targets that have been read, as float64. Text and objects have yet to be checked."""
    if isinstance(y, np.ndarray) and y.dtype.kind in "biuf":
        return y.astype(np.float64)
    return check_array(y, dtype=np.float64, ensure_2d=False, copy=True, input_name="y")


def read_weights(sample_weight: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    """Return one weight for each row. Negative weights count as zero, as in scikit-learn."""
    if sample_weight is None:
        return np.ones(shape[0])
    weights = np.asarray(on_host(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(shape[0], weights)
    if weights.shape != shape[:1]:
        raise ValueError(
            f"sample_weight and X have incompatible shapes: {weights.shape!r} vs {shape!r}"
        )
    if not np.isfinite(weights).all():
        raise ValueError("Input sample_weight contains NaN or infinity.")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.maximum(weights, 0.0)
