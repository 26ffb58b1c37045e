"""Estimators to and from LIBSVM's model files."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler
from sklearn.utils.validation import check_is_fitted

from gpusvm.core.arrays import Array
from gpusvm.core.data import as_dense
from gpusvm.core.kernel import NAMES, Kernel
from gpusvm.estimators.assembly import KERNEL_MACHINES, assemble, kernel_machine_type
from gpusvm.io.coding import Code, Texts, encode, is_gap
from gpusvm.io.extras import Extras
from gpusvm.io.files import FileFault, FileName
from gpusvm.io.libsvm_model import CLASSIFIERS, LibsvmModel, write_model
from gpusvm.io.models import read_model
from gpusvm.io.scaling import Scaling
from gpusvm.prediction.predictor import column_pickers
from gpusvm.training.foreign import foreign_fit, with_class_order


def save_libsvm(model: Any, path: FileName, *, zero_based: bool = False) -> None:
    """Write a fitted kernel model for ``svm-predict`` or ``gpusvm predict``.

    Parameters
    ----------
    model : estimator
        Its labels must be whole numbers.
    path : str or path
        An existing file is replaced only once the new one is whole.
    zero_based : bool, default=False
        Whether the first column gets index 0, rather than 1.

    Examples
    --------
    >>> import gpusvm
    >>> model = gpusvm.SVC().fit([[0], [1]], [3, 7])
    >>> gpusvm.save_libsvm(model, "svm.model")
    """
    write_model(path, as_libsvm(model, zero_based, named=False))


def load_libsvm(path: FileName, *, n_features: int | None = None, zero_based: bool = False) -> Any:
    """Read a model of ``svm-train``, ``gpusvm train`` or ``gpusvm tune`` as an estimator.

    Parameters
    ----------
    path : str or path
        A model file in LIBSVM's format.
    n_features : int or None, default=None
        The width of the data, which the file does not give. None is the last column that it uses.
    zero_based : bool, default=False
        Whether index 0 is the first column, rather than index 1.

    Returns
    -------
    estimator
        The fitted model, or a Pipeline if the file has its scaling too.

    Examples
    --------
    >>> import gpusvm
    >>> gpusvm.save_libsvm(gpusvm.SVC().fit([[0], [1]], [3, 7]), "svm.model")
    >>> gpusvm.load_libsvm("svm.model").predict([[1]]).tolist()
    [7]
    """
    if not isinstance(given := read_model(path, lambda *_: None), LibsvmModel):
        raise FileFault.at(path, "this is not a model in LIBSVM's format. Use gpusvm.load.")
    return from_libsvm(path, given, n_features, zero_based)


def as_libsvm(model: Any, zero_based: bool = False, named: bool = True) -> LibsvmModel:
    """Convert a fitted model. If ``named``, the names of its columns and classes are kept."""
    svm_type = kernel_machine_type(model)
    if svm_type is None:
        raise TypeError(f"LIBSVM's format cannot hold a {type(model).__name__}.")
    check_is_fitted(model)
    if model._callable or (svm_type not in CLASSIFIERS and len(model.intercept_) > 1):
        what = "a kernel function" if model._callable else "several targets"
        raise ValueError(f"LIBSVM's format cannot hold a model with {what}.")
    kernel, width = Kernel(*model._fitted_kernel), model.shape_fit_[1]
    if kernel.is_precomputed:
        vectors = column_pickers(model.support_ + 1, width + 1)
    else:
        own, base = csr_array(model.support_vectors_), int(not zero_based)
        vectors = csr_array(
            (own.data, own.indices + base, own.indptr), (own.shape[0], width + base)
        )
    labels, extras = named_labels(model)
    if not named and extras.class_names:
        raise ValueError("LIBSVM's labels are 32-bit integers. Use gpusvm.save instead.")
    sigmoids = {"prob_a": model.probA_, "prob_b": model.probB_} if svm_type in CLASSIFIERS else {}
    sign = model._sign()
    arrays = (vectors, model.n_support_, sign * as_dense(model.dual_coef_), sign * model.intercept_)
    extras = extras if named else Extras()
    return LibsvmModel(svm_type, kernel, *arrays, labels, extras=extras, **sigmoids)


def named_labels(model: Any) -> tuple[Array, Extras]:
    """Whole numbers for the classes, and the names of the columns and of any other classes."""
    labels, names = getattr(model, "classes_", np.empty(0)), None
    if labels.dtype.kind not in "biuf" or (np.abs(labels.astype(float)) >= 2**31).any():
        labels, names = np.arange(len(labels)), [*map(str, labels)]
    columns = [*model.feature_names_in_] if hasattr(model, "feature_names_in_") else None
    return labels.astype(int), Extras(columns, None, names)


def from_libsvm(
    path: FileName, given: LibsvmModel, n_features: int | None = None, zero_based: bool = False
) -> Any:
    kernel, (columns, _, names, scaling, last_index, coding) = given.kernel, given.extras
    if len(given.labels) == 1:
        raise FileFault.at(path, "the model has only one class, and an estimator needs two.")
    base = int(not zero_based or kernel.is_precomputed or columns is not None)
    features = np.append(given.vectors.indices, scaling.features if scaling else []).astype(int)
    if features.min(initial=base) < base:
        raise FileFault.at(path, "the model uses index 0. Use load_libsvm with zero_based=True.")
    least_width = int(features.max(initial=base)) + 1 - base
    known_width = len(columns) if columns else last_index and last_index + 1 - base
    known_width = sum(code.width for code in coding) if coding else known_width
    width = n_features or known_width or least_width
    if width < least_width:
        raise FileFault.at(path, f"the model uses {least_width} features, not {width}.")

    own, n_vectors = given.vectors, given.vectors.shape[0]
    vectors = csr_array((own.data, own.indices - base, own.indptr), (n_vectors, width))
    support = vectors.indices if kernel.is_precomputed else np.arange(n_vectors)
    sigmoids = (given.prob_a[: len(given.prob_b)], given.prob_b)
    fit = foreign_fit(support, given.n_support, given.dual_coef, given.intercepts, sigmoids)
    model = KERNEL_MACHINES[given.svm_type](
        kernel=NAMES[kernel.kind], gamma=kernel.gamma, coef0=kernel.coef0, degree=kernel.degree
    )
    if given.svm_type in CLASSIFIERS:
        classes = given.labels if names is None else np.array(names, object)[given.labels]
        fit, places = with_class_order(fit, order := np.argsort(classes))
        vectors, model.probability = vectors[places], given.has_probabilities
        model.classes_, model.class_weight_ = classes[order], np.ones(len(order))
        if not kernel.is_precomputed:
            fit.support.sort()
    n_rows = width if kernel.is_precomputed else n_vectors
    assemble(model, fit, kernel, vectors, (n_rows, width))
    steps = [model] if scaling is None else [_scaler(scaling, base, width), model]
    if scaling and kernel.traits.nonnegative:  # as the command line does
        steps[0].set_params(clip=True, feature_range=(0, np.inf))
    if columns and coding and any(code.categories or code.n_gaps for code in coding):
        steps.insert(
            0, FunctionTransformer(coded_rows, kw_args={"names": columns, "coding": coding})
        )
    elif columns:
        steps[0].feature_names_in_ = np.array(columns, object)
    return make_pipeline(*steps) if len(steps) > 1 else model


def coded_rows(X: Any, names: list[str], coding: list[Code]) -> Array:
    """The features that ``gpusvm tune`` made of a table. A DataFrame's columns go by name."""
    if hasattr(X, "columns"):
        if absent := [name for name in names if name not in X.columns]:
            raise ValueError(f"X has no column {absent[0]!r}.")
        X = X[names]
    if (cells := np.asarray(X, object)).ndim != 2 or cells.shape[1] != len(names):
        raise ValueError(f"X must have {len(names)} columns, and has the shape {cells.shape}.")
    columns: list[Array | Texts] = []
    for column, code in zip(cells.T, coding, strict=True):
        distinct, places = np.unique(column.astype(str), return_inverse=True)
        if code.categories:
            columns.append(Texts(distinct.tolist(), places))
        else:
            gaps = np.array([*map(is_gap, distinct)])[places]
            columns.append(np.where(gaps, np.nan, column).astype(float))
    return encode(names, columns, coding)[:, 1:].toarray()


def _scaler(scaling: Scaling, base: int, width: int) -> MinMaxScaler:
    used, ends = scaling.features - base, np.zeros((2, width))
    ends[:, used] = scaling.least, scaling.greatest
    scaler = MinMaxScaler(tuple(scaling.interval)).fit(ends)
    constant = scaler.data_range_ == 0
    scaler.scale_[used] = np.diff(scaling.interval) / scaler.data_range_[used]  # however narrow
    scaler.min_ = scaling.interval.lower - scaler.data_min_ * scaler.scale_
    scaler.scale_[constant] = scaler.min_[constant] = 0  # as in svm-scale, they become zero
    return scaler
