"""Fitted estimators from the arrays of models that were trained elsewhere."""

import numpy as np

from gpusvm.core.data import Matrix
from gpusvm.core.kernel import Kernel
from gpusvm.estimators.base import KernelMachine
from gpusvm.estimators.classifiers import SVC, NuSVC
from gpusvm.estimators.one_class import OneClassSVM
from gpusvm.estimators.regressors import SVR, NuSVR
from gpusvm.training.fit import Fit
from gpusvm.training.foreign import guarded_against_cancellation

KERNEL_MACHINES = (SVC, NuSVC, OneClassSVM, SVR, NuSVR)  # in the order of LIBSVM's types


def assemble(
    model: KernelMachine, fit: Fit, kernel: Kernel, vectors: Matrix, shape: tuple[int, int]
) -> None:
    """A classifier must have its ``classes_`` already."""
    if not hasattr(model, "_callable"):
        model._callable, model.n_features_in_ = None, shape[1]
    model._adopt(fit, guarded_against_cancellation(kernel, vectors), shape, "cpu")
    model._keep_vectors(vectors, np.arange(len(fit.support)))
    model.fit_status_, model.kkt_gap_, model.dual_objective_ = 0, np.nan, np.nan


def kernel_machine_type(model: object) -> int | None:
    """Return the model's place in KERNEL_MACHINES, if its fitted arrays are those of one
    of them.
    """
    names, namesake = [kind.__name__ for kind in KERNEL_MACHINES], getattr(model, "_namesake", None)
    return names.index(namesake) if namesake in names else None
