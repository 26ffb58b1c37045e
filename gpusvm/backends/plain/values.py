"""Kernel values from one matrix product, by the reference's formulas."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from gpusvm.backends import reference
from gpusvm.core.arrays import Array, Precision
from gpusvm.core.data import Matrix, as_dense, row_norms
from gpusvm.core.kernel import DISTANCE_NOISE, PRODUCT, Kernel

_VALUES_IN_CACHE, _LEAST_SIDE = 1 << 16, 64


def by_products(kernel: Kernel) -> bool:
    """Whether inner products give its values. Other sums are slower, and need dense rows."""
    return kernel.term == PRODUCT and not kernel.by_differences


class Points:
    """Rows as seen from the kernel's origin, in one precision."""

    def __init__(self, kernel: Kernel, X: Matrix, origin: Array, precision: Precision) -> None:
        with np.errstate(all="ignore"):  # infinite norms rule float32 out
            self.rows = (X if issparse(X) else X - origin).astype(precision, copy=False)
            self.norms: Array = row_norms(self.rows, kernel.norm_power).astype(precision)


def blocks(
    kernel: Kernel, down: Points, rows: Array, along: Points, columns: Array
) -> Iterator[tuple[slice, Array]]:
    """K[rows, columns], some rows at a time."""
    others, other_norms = along.rows[columns], along.norms[columns]
    transposed = others.T.tocsr() if issparse(others) else others.T
    step = max(_VALUES_IN_CACHE // max(len(columns), 1), _LEAST_SIDE)
    for some in (slice(top, top + step) for top in range(0, len(rows), step)):
        own, norms = down.rows[rows[some]], down.norms[rows[some]]
        with np.errstate(all="ignore"):  # a row to predict may be far enough off to overflow
            if not by_products(kernel):
                values = reference.gram(kernel, as_dense(own), as_dense(others))
            elif kernel.is_radial:
                distances = _distances(as_dense(own @ transposed), norms, other_norms)
                values = reference.of_distances(kernel, distances)
            else:
                values = reference.of_sums(kernel, as_dense(own @ transposed), norms, other_norms)
        yield some, values


def _distances(products: Array, norms: Array, other_norms: Array) -> Array:
    """Compute distances from norms.

    One that has overflowed is infinite, and one within the norms' rounding is zero.
    """
    both = norms[:, None] + other_norms
    products *= -2
    products += both
    products[products < both * DISTANCE_NOISE] = 0
    return products if np.isfinite(2 * both.max(initial=0)) else np.nan_to_num(products, nan=np.inf)
