"""Models that come from a file or from another library."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix, Measures
from gpusvm.core.kernel import Kernel
from gpusvm.core.readout import class_pairs
from gpusvm.runtime.memory import dense_if_cheap
from gpusvm.training.fit import Fit
from gpusvm.training.kernel_setup import KernelParameters, kernel_for


def foreign_fit(
    support: Array, n_support: Array, dual_coef: Array, intercepts: Array, sigmoids: Any
) -> Fit:
    """Make a Fit from another library's arrays, in LIBSVM's signs.

    Its steps and gaps are unknown.
    """
    steps, zeros = np.zeros(len(intercepts), np.int64), np.zeros(len(intercepts))
    counts = (support.astype(np.int32), n_support.astype(np.int32))
    return Fit(*counts, dual_coef, intercepts, steps, zeros, zeros, np.array(sigmoids))


def guarded_against_cancellation(kernel: Kernel, vectors: Matrix) -> Kernel:
    """The kernel with the care over cancellation that training would have taken."""
    if not kernel.is_radial or not vectors.size:
        return kernel
    parameters = KernelParameters(kernel.traits.name, kernel.gamma)
    return kernel_for(Measures(dense_if_cheap(vectors)), parameters)[0]


def with_class_order(fit: Fit, order: Array) -> tuple[Fit, Array]:
    """Return the same classifier with class ``order[k]`` in place k, and its vectors' earlier
    places.
    """
    n_classes = len(order)
    own = np.repeat(np.argsort(order), fit.n_support)
    places = np.argsort(own, kind="stable")
    # A vector's coefficients are listed by the other class, skipping its own.
    own, coef_rows = own[places], np.arange(n_classes - 1)[:, None]
    other = coef_rows + (coef_rows >= own)
    turned = (order[own] < order[other]) != (own < other)
    dual_coef = fit.dual_coef[order[other] - (order[other] > order[own]), places]

    first, second = (order[side] for side in class_pairs(n_classes))
    numbers = np.zeros((n_classes, n_classes), np.intp)
    numbers[class_pairs(n_classes)] = np.arange(len(first))
    pairs, signs = (numbers + numbers.T)[first, second], np.sign(second - first)
    sigmoids = fit.sigmoids
    if sigmoids.size:
        sigmoids = np.array([sigmoids[0, pairs], sigmoids[1, pairs] * signs])
    reordered = replace(
        fit,
        support=fit.support[places],
        n_support=fit.n_support[order],
        dual_coef=np.where(turned, -dual_coef, dual_coef),
        intercepts=fit.intercepts[pairs] * signs,
        sigmoids=sigmoids,
    )
    return reordered, places
