"""The two forms of classification, C and ν, behind one interface."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch, State
from gpusvm.solver.solve import Scale
from gpusvm.training import formulations


class Variables(NamedTuple):
    """The arguments that the classification formulations share."""

    offsets: Array
    rows: Array
    signs: Array
    weights: Array


@dataclass(frozen=True)
class Penalty:
    """C-classification, or ν-classification if ``nu`` is given."""

    C: float = 1.0
    nu: float | None = None

    def batch(self, variables: Variables) -> Batch:
        if self.nu is None:
            return formulations.c_classification(*variables, self.C)
        return formulations.nu_classification(*variables, self.nu)

    def check(self, class_totals: Array) -> None:
        """Raise if classes of these weights admit no model."""
        totals = class_totals[class_totals > 0]
        if len(totals) < 2:
            cause = "Invalid input - all samples with positive weights belong to the same class."
            raise ValueError(cause if self.nu is None else f"specified nu is infeasible. {cause}")
        largest = 2 * totals.min() / (totals.min() + totals.max())
        if self.nu is not None and self.nu > largest * (1 + 1e-12):
            raise ValueError(
                "specified nu is infeasible: the sizes and weights of the classes "
                f"allow at most nu={largest:.13g}"
            )

    @property
    def scale(self) -> Scale | None:
        return None if self.nu is None else _fraction_of_tol

    def margins(self, state: State, gaps: Array) -> tuple[Array, Array]:
        """What each problem's β is divided by, and the gaps on that scale."""
        return (np.ones(len(gaps)), gaps) if self.nu is None else formulations.margins(state, gaps)


def _fraction_of_tol(state: State, gaps: Array) -> Array:
    return np.minimum(np.abs(formulations.margins(state, gaps)[0]), 1)
