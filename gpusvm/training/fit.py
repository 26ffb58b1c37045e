"""The result of training."""

from dataclasses import dataclass, field

import numpy as np

from gpusvm.core.arrays import Array, nonzero
from gpusvm.training.kernel_setup import NOT_FINITE

_ROUNDING = "float64 rounding allows no more progress: scale the data, lower C or raise tol."
_NO_MARGIN = (
    "At this nu the classes leave almost no margin: raise nu above twice the error rate that you "
    "expect, use SVC, or scale the data."
)


@dataclass(frozen=True)
class Fit:
    support: Array  # (vectors,) int32 rows of the training set, sorted by class
    n_support: Array  # (classes,) int32, or (1,)
    dual_coef: Array  # (classes - 1, vectors) in LIBSVM's layout, or (targets, vectors)
    intercepts: Array  # (problems,), like steps, gaps and objectives
    steps: Array
    gaps: Array
    objectives: Array
    sigmoids: Array = field(default_factory=lambda: np.empty((2, 0)))  # Platt's A and B

    def verdict(self, tol: float, max_steps: int | None, C: float | None) -> str | None:
        """Why the fit stopped short, if it did. Raises if it overflowed."""
        if not all(
            np.isfinite(each).all() for each in (self.gaps, self.dual_coef, self.intercepts)
        ):
            raise ValueError(f"{NOT_FINITE} The solver's values overflow float64.")
        if max_steps is not None and max_steps <= self.steps.max():
            return (
                f"Solver terminated early (max_iter={max_steps}).  Consider pre-processing "
                "your data with StandardScaler or MinMaxScaler."
            )
        if self.gaps.max() <= 2 * tol:
            return None
        if np.inf == C:
            return (
                "No hard margin was found, so C=inf has no solution on this data. Use a finite C."
            )
        cause = _NO_MARGIN if C is None and len(self.n_support) > 1 else _ROUNDING
        return (
            f"Solver stopped at a KKT gap of {self.gaps.max():.3g}, short of tol={tol:g}. {cause}"
        )


def terms_of(dual_coef: Array, n_support: Array) -> tuple[Array, Array, Array]:
    """A model's nonzero coefficients as (vector, output, value)."""
    if len(n_support) > 1:
        return pairwise_terms(dual_coef, n_support)
    outputs, vectors = np.nonzero(dual_coef)
    return vectors, outputs, dual_coef[outputs, vectors]


MOST_CLASSES = 4096  # eight million pairs


def pairwise_terms(dual_coef: Array, n_support: Array) -> tuple[Array, Array, Array]:
    """The nonzero coefficients as (vector, pair, value)."""
    n_classes = len(n_support)
    coef_rows, vectors = np.divmod(nonzero(dual_coef), max(dual_coef.shape[1], 1))
    own = np.arange(n_classes).repeat(n_support)[vectors]
    other = coef_rows + (coef_rows >= own)
    first, second = np.minimum(own, other), np.maximum(own, other)
    pairs = first * (2 * n_classes - first - 3) // 2 + second - 1
    return vectors, pairs, dual_coef[coef_rows, vectors]
