"""Kernel functions, as data. Each backend holds the formulas.

A kernel is a *term* t(x, y) summed over the features, and a *formula* of that sum and of the two
rows' *norms*, Σ t(x, x). Every term is zero where either value is, so only shared entries count.
A distance is the two norms less twice the sum.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpusvm.core.arrays import Array, spread
from gpusvm.core.data import Matrix

# term       t(x, y)                              norm     its distance
# PRODUCT    x · y                                Σ x²     Σ (x − y)²
# OVERLAP    min(|x|, |y|) if their signs agree   Σ |x|    Σ |x − y|
# HARMONIC   2xy / (x + y), for x, y ≥ 0          Σ |x|    Σ (x − y)² / (x + y)
TERMS = ("PRODUCT", "OVERLAP", "HARMONIC")
PRODUCT, OVERLAP, HARMONIC = range(len(TERMS))
NORM_POWERS = (2, 1, 1)

# Saved models hold these numbers: LIBSVM's come first, and new ones go last.
LINEAR, POLY, RBF, SIGMOID, PRECOMPUTED, TANIMOTO, LAPLACIAN, CHI2, COSINE = range(9)
INTERSECTION, MINMAX, MATERN32, MATERN52 = range(9, 13)


class Traits(NamedTuple):
    name: str
    formula: int  # the first kind that has it
    term: int = PRODUCT
    parameters: tuple[str, ...] = ()
    convex: bool = True  # positive semi-definite on any rows that it takes
    centred: bool = False  # unchanged if all rows are moved alike
    nonnegative: bool = False  # defined only for such features


_GAMMA = ("gamma",)
TRAITS = (
    Traits("linear", LINEAR),
    Traits("poly", POLY, parameters=("degree", "gamma", "coef0")),
    Traits("rbf", RBF, PRODUCT, _GAMMA, centred=True),
    Traits("sigmoid", SIGMOID, parameters=("gamma", "coef0"), convex=False),
    Traits("precomputed", LINEAR, convex=False),
    # It is convex even on negative values, as the sum of all powers of x·y / (|x|² + |y|²).
    Traits("tanimoto", TANIMOTO),
    Traits("laplacian", RBF, OVERLAP, _GAMMA, centred=True),
    Traits("chi2", RBF, HARMONIC, _GAMMA, nonnegative=True),
    Traits("cosine", COSINE),
    Traits("intersection", LINEAR, OVERLAP, nonnegative=True),
    Traits("minmax", TANIMOTO, OVERLAP, nonnegative=True),
    Traits("matern32", MATERN32, PRODUCT, _GAMMA, centred=True),
    Traits("matern52", MATERN32, PRODUCT, _GAMMA, centred=True),
)
NAMES = tuple(each.name for each in TRAITS)
KINDS = {name: kind for kind, name in enumerate(NAMES)}

# In float64, a distance under this fraction of the two norms is rounding, and counts as zero. A row
# is then at no distance from itself, however large gamma is.
DISTANCE_NOISE = 2.0**-50
# A Matérn kernel is zero from this scaled squared distance on, and where that is NaN from overflow.
MATERN_REACH = 1e6

# In float32, an exponential under 2 to the minus this is exactly zero, and can be skipped.
FLOAT32_FLOOR_BITS = 40.0


class Kernel(NamedTuple):
    kind: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3
    # For squared distances in float64: sum squared differences, which is slower but cannot cancel.
    by_differences: bool = False

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    @property
    def term(self) -> int:
        return TRAITS[self.kind].term

    @property
    def norm_power(self) -> int:
        return NORM_POWERS[self.term]

    @property
    def formula(self) -> int:
        return TRAITS[self.kind].formula

    @property
    def is_precomputed(self) -> bool:
        """Whether the data are the kernel's own values."""
        return self.kind == PRECOMPUTED

    @property
    def is_linear(self) -> bool:
        """Whether a weighted sum of rows can stand for those rows."""
        return self.kind == LINEAR

    @property
    def is_radial(self) -> bool:
        """Whether it is a function of a distance, falling from 1 to 0."""
        return self.formula in (RBF, MATERN32)

    @property
    def is_convex(self) -> bool:
        """Whether every path of a solver leads to one optimum."""
        return self.traits.convex and (self.kind != POLY or self.coef0 >= 0)

    def origin(self, X: Matrix) -> Array:
        """The point to subtract from every row before summing terms.

        Distances are computed from norms, and so cancel badly far from the origin.
        A median lies within a standard deviation of the mean and, unlike it, keeps zeros zero.
        """
        if not self.traits.centred or issparse(X):
            return np.zeros(X.shape[1])
        sample = np.sort(X[spread(X.shape[0], 63)], axis=0)
        return sample[len(sample) // 2].astype(np.float64)
