"""Exact support vector machines, trained by SMO on NVIDIA GPUs or on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn.svm import l1_min_c

    from gpusvm.core.errors import DeviceError, DeviceWarning
    from gpusvm.estimators.classifiers import SVC, NuSVC
    from gpusvm.estimators.conversion import from_sklearn, to_sklearn
    from gpusvm.estimators.libsvm import load_libsvm, save_libsvm
    from gpusvm.estimators.linear import LinearSVC, LinearSVR
    from gpusvm.estimators.multiple_kernels import MultipleKernelSVC
    from gpusvm.estimators.one_class import OneClassSVM
    from gpusvm.estimators.patching import patch_sklearn, unpatch_sklearn
    from gpusvm.estimators.regressors import SVR, NuSVR
    from gpusvm.estimators.search.grid import GridSearchCV
    from gpusvm.estimators.search.validation import cross_val_predict, permutation_test_score
    from gpusvm.estimators.stepwise import KernelPerceptron, TextbookSVC
    from gpusvm.estimators.storage import load, save

__version__ = "0.3.0"
__all__ = [
    "SVC",
    "SVR",
    "DeviceError",
    "DeviceWarning",
    "GridSearchCV",
    "KernelPerceptron",
    "LinearSVC",
    "LinearSVR",
    "MultipleKernelSVC",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "TextbookSVC",
    "cross_val_predict",
    "from_sklearn",
    "l1_min_c",
    "load",
    "load_libsvm",
    "patch_sklearn",
    "permutation_test_score",
    "save",
    "save_libsvm",
    "to_sklearn",
    "unpatch_sklearn",
]

# Resolved on first use, since importing scikit-learn takes most of a second.
_HOMES = {
    "SVC": "gpusvm.estimators.classifiers",
    "NuSVC": "gpusvm.estimators.classifiers",
    "SVR": "gpusvm.estimators.regressors",
    "NuSVR": "gpusvm.estimators.regressors",
    "OneClassSVM": "gpusvm.estimators.one_class",
    "LinearSVC": "gpusvm.estimators.linear",
    "LinearSVR": "gpusvm.estimators.linear",
    "GridSearchCV": "gpusvm.estimators.search.grid",
    "cross_val_predict": "gpusvm.estimators.search.validation",
    "permutation_test_score": "gpusvm.estimators.search.validation",
    "save": "gpusvm.estimators.storage",
    "load": "gpusvm.estimators.storage",
    "save_libsvm": "gpusvm.estimators.libsvm",
    "load_libsvm": "gpusvm.estimators.libsvm",
    "from_sklearn": "gpusvm.estimators.conversion",
    "to_sklearn": "gpusvm.estimators.conversion",
    "patch_sklearn": "gpusvm.estimators.patching",
    "unpatch_sklearn": "gpusvm.estimators.patching",
    "TextbookSVC": "gpusvm.estimators.stepwise",
    "KernelPerceptron": "gpusvm.estimators.stepwise",
    "MultipleKernelSVC": "gpusvm.estimators.multiple_kernels",
    "DeviceError": "gpusvm.core.errors",
    "DeviceWarning": "gpusvm.core.errors",
    "l1_min_c": "sklearn.svm",
}


def __getattr__(name: str) -> object:
    if name in ("dask", "plot", "svmutil"):  # modules, of which two need an extra
        return import_module(f"gpusvm.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpusvm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])


def load_ipython_extension(shell: object) -> None:
    """``%load_ext gpusvm``."""
    import_module(_HOMES["patch_sklearn"]).patch_sklearn()


def unload_ipython_extension(shell: object) -> None:
    """``%unload_ext gpusvm``."""
    import_module(_HOMES["unpatch_sklearn"]).unpatch_sklearn()
