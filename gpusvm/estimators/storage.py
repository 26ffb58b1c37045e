"""``save`` and ``load``: a model's pickled state, in a file that can name no code."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from gpusvm.core.kernel import NAMES
from gpusvm.estimators.assembly import KERNEL_MACHINES
from gpusvm.estimators.estimator import Estimator
from gpusvm.estimators.liblinear import from_liblinear
from gpusvm.estimators.libsvm import from_libsvm
from gpusvm.estimators.linear import LinearMachine, LinearSVC, LinearSVR
from gpusvm.estimators.multiple_kernels import MultipleKernelSVC
from gpusvm.estimators.stepwise import KernelPerceptron, TextbookSVC
from gpusvm.io.archive import parse_archive, write_archive
from gpusvm.io.files import FileName
from gpusvm.io.liblinear_model import LinearModel
from gpusvm.io.libsvm_model import LibsvmModel
from gpusvm.io.models import read_model

_SCALERS = ("MaxAbsScaler", "MinMaxScaler", "Normalizer", "RobustScaler", "StandardScaler")
_GUESTS = {"Pipeline": Pipeline, **{name: getattr(preprocessing, name) for name in _SCALERS}}
_FUNCTION, _RANDOM = "function", "RandomState"
_LEFT_OUT = object()  # stands for a callable kernel
_OURS = (*KERNEL_MACHINES, LinearSVC, LinearSVR, MultipleKernelSVC, KernelPerceptron, TextbookSVC)
_COEFFICIENTS = (
    "dual_coef_",
    "intercept_",
    "support_vectors_",
    "coef_",
    "probA_",
    "probB_",
    "kernel_weights_",
)


def save(model: Any, path: FileName) -> None:
    """Write a model to a file that runs no code when it is loaded.

    Parameters
    ----------
    model : estimator
        A gpusvm model, or a Pipeline of scikit-learn's scalers and one. A callable kernel is left
        out: pass it to ``load``.
    path : str or path
        An existing file is replaced only once the new one is whole.

    Examples
    --------
    >>> import gpusvm
    >>> model = gpusvm.SVC().fit([[0], [1]], [3, 7])
    >>> gpusvm.save(model, "model.gpusvm")
    """
    if not isinstance(model, Estimator | Pipeline):
        raise TypeError(_refusal(model))
    write_archive(path, model, _take_apart)


def load(path: FileName, *, kernel: Callable[[Any, Any], Any] | None = None) -> Any:
    """Read a model of ``save``, LIBSVM or LIBLINEAR. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file, whose format is told from its contents.
    kernel : callable or None, default=None
        The function, for a model that was fitted with a callable kernel.

    Returns
    -------
    estimator
        The fitted model, or a Pipeline if the file has its scaling too.

    Examples
    --------
    >>> import gpusvm
    >>> gpusvm.save(gpusvm.SVC().fit([[0], [1]], [3, 7]), "model.gpusvm")
    >>> gpusvm.load("model.gpusvm").predict([[1]]).tolist()
    [7]
    """
    model = read_model(path, partial(unpack, kernel=kernel))
    if isinstance(model, LinearModel):
        return from_liblinear(path, model)
    return from_libsvm(path, model) if isinstance(model, LibsvmModel) else model


def unpack(path: FileName, stream: IO[bytes], kernel: Any = None) -> Any:
    return parse_archive(path, stream, partial(_rebuild, kernel))


def _class_named(name: str) -> Any:
    return _GUESTS.get(name) or next((kind for kind in _OURS if kind.__name__ == name), None)


def _take_apart(value: Any) -> tuple[str, Any]:
    name = type(value).__name__
    if value is _LEFT_OUT:
        return _FUNCTION, None
    if isinstance(value, np.random.RandomState):
        return _RANDOM, value.get_state()
    # A model that was fitted on a cluster is saved as its ordinary namesake.
    if _class_named(name) is not type(value) and type(value).__module__ != "gpusvm.dask":
        raise TypeError(_refusal(value))
    state = dict(value.__getstate__())
    if callable(state.get("kernel")):
        state["kernel"] = _LEFT_OUT
    if state.get("_callable"):
        rows = state["_callable"][1]
        state["_callable"] = _LEFT_OUT, np.asarray(rows) if hasattr(rows, "__array__") else rows
    return name, state


def _rebuild(kernel: Any, name: str, state: Any) -> Any:
    if name == _FUNCTION:
        if kernel is None:
            raise ValueError("Its kernel was a function. Pass that to load, as kernel=.")
        return kernel
    if name == _RANDOM:
        random = np.random.RandomState()
        random.set_state(state)
        return random
    if (kind := _class_named(name)) is None:
        raise ValueError(f"It holds a {name!r}, which this gpusvm does not know.")
    model = kind.__new__(kind)
    if any(callable(getattr(kind, key, None)) for key in state):
        raise ValueError("Its state would replace a method.")
    model.__setstate__(state)
    if isinstance(model, Estimator) and hasattr(model, "device_"):
        for wrong in _misfits(model):
            raise ValueError(f"The model is damaged: {wrong} does not fit its other arrays.")
    return model


def _misfits(model: Any) -> Iterator[str]:
    """What ``__setstate__``, which checks the shapes that compiled loops rely on, leaves out."""
    state = vars(model)
    for name in filter(state.__contains__, _COEFFICIENTS):
        values = state[name].data if sparse.issparse(state[name]) else np.asarray(state[name])
        if values.dtype.kind != "f" or not np.isfinite(values).all():
            yield name
    n_classes = len(model.classes_) if is_classifier(model) else 1
    if isinstance(model, LinearMachine):
        n_outputs = 1 if n_classes <= 2 else n_classes
        if np.prod(model.coef_.shape) != n_outputs * model.n_features_in_:
            yield "coef_"
        if np.size(model.intercept_) not in (1, n_outputs):
            yield "intercept_"
        return
    if len(model.n_support_) != n_classes:
        yield "classes_"
    sizes = {len(state.get(name, ())) for name in ("probA_", "probB_")}
    if sizes not in ({0}, {len(model.intercept_)}):
        yield "probA_"
    for kind, *numbers in state.get("_fitted_kernels", [model._fitted_kernel]):
        if kind not in range(len(NAMES)) or not np.isfinite(numbers).all():
            yield "the kernel"


def _refusal(value: Any) -> str:
    kind = type(value)
    if hasattr(value, "best_estimator_"):
        cure = "Save its best_estimator_, or all of it with joblib.dump(search, path)."
    elif kind.__module__.startswith("sklearn.svm."):
        cure = "Convert it first: gpusvm.save(gpusvm.from_sklearn(model), path)."
    else:
        cure = "Use joblib.dump(model, path)."
    return f"gpusvm.save cannot hold a {kind.__module__}.{kind.__name__}. {cure}"
