"""Kernel values on the host: a dense block, or a low-rank factor."""

import numpy as np

from gpusvm.backends.protocol import KernelMatrix, Product
from gpusvm.core.arrays import Array, spread

_PIVOTS_PER_DRAW = 96
_LEEWAY = 30  # a factor this much short of the allowed error is still worth a try
_NOISE = 32 * np.finfo(np.float64).eps  # of a residual, relative to its row's own kernel value


def kernel_block(matrix: KernelMatrix, rows: Array, columns: Array) -> Array:
    """Return K[rows, columns], transposed."""
    one, block = np.ones(1), np.empty((len(columns), len(rows)))
    for first in range(0, len(columns), _PIVOTS_PER_DRAW):
        some = columns[first : first + _PIVOTS_PER_DRAW, None]
        block[first : first + len(some)] = matrix.multiply(
            [Product(rows, each, one) for each in some]
        )
    return block


def low_rank(
    matrix: KernelMatrix, rows: Array, allowed_error: float, max_rank: int
) -> Array | None:
    """F, (rank, rows), with FᵀF ≈ K: a pivoted Cholesky factor. None if the rank is too high.

    Pivots are drawn in batches: half from all rows, and half from those that the factor so far
    makes unusually long or short, where the outliers are. It ends when a batch adds nothing.
    """
    factor, rank = np.empty((min(max_rank, len(rows)), len(rows))), 0
    lengths, untried = np.zeros(len(rows)), np.arange(len(rows))
    while len(untried):
        by_length = untried[np.argsort(lengths[untried], kind="stable")]
        quarter = _PIVOTS_PER_DRAW // 4
        picks = [
            untried[spread(len(untried), 2 * quarter)],
            by_length[:quarter],
            by_length[-quarter:],
        ]
        drawn = np.unique(np.concatenate(picks))
        untried = np.setdiff1d(untried, drawn, assume_unique=True)
        residual = kernel_block(matrix, rows, rows[drawn])
        floor = np.maximum(_NOISE * np.abs(residual[np.arange(len(drawn)), drawn]), allowed_error)
        residual -= factor[:rank, drawn].T @ factor[:rank]
        before = rank
        left = residual[np.arange(len(drawn)), drawn]
        while (left > floor).any():
            if rank == len(factor):
                return factor if rank == len(rows) or left.max() < _LEEWAY * allowed_error else None
            best = int(np.where(left > floor, left, 0).argmax())
            column = residual[best] - factor[before:rank, drawn[best]] @ factor[before:rank]
            factor[rank] = column / np.sqrt(left[best])
            left -= np.square(factor[rank, drawn])
            left[best], rank = 0, rank + 1
        lengths += np.square(factor[before:rank]).sum(axis=0)
        if rank == before and len(rows) > max_rank:
            break
    return factor[:rank]
