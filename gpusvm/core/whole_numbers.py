"""Data that are small whole numbers times one *unit*, such as counts, or pixels divided by 255."""

import numpy as np

from gpusvm.core.arrays import Array

# Float16 holds every whole number up to here, and 256 products of two such add up within 32 bits.
MOST_UNITS = 2048
# A row counts as whole if it is within so many epsilons of that, relative to its length. Dividing
# by 255 in the working precision stays within it, and rounds less than a long sum of floats does.
ROUNDINGS = 2


def unit_of(sample: Array) -> float | None:
    """The unit that these values seem to have. Each row has yet to be checked against it."""
    sizes = np.abs(sample[sample != 0], dtype=np.float64)
    if not len(sizes) or not 1e-15 < (peak := sizes.max()) < 1e15:
        return None
    if peak <= MOST_UNITS and (sizes == np.rint(sizes)).all():
        return 1.0
    if (count := round(min(peak / sizes.min(), 2 * MOST_UNITS))) > MOST_UNITS:
        return None
    units = sizes * (count / peak)
    return float(peak / count) if np.abs(units - np.rint(units)).max() < 1e-3 else None
