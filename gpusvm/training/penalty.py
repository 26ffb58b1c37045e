"""The two forms of classification, C and ν, behind one interface."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.core.problem import Batch, State
from gpusvm.solver.solve import Solver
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

    def solve(
        self, solver: Solver, batch: Batch, known: tuple[Array, Array] | None = None
    ) -> tuple[State, Array, Array]:
        """The state, and the gaps and margins of its models."""
        if self.nu is None:
            return *solver.solve(batch, None, known), np.ones(len(batch))
        state, gaps = solver.solve(batch, _share_of_tol, known)
        margins, scaled_gaps = formulations.margins(state, gaps)
        return state, scaled_gaps, margins


def _share_of_tol(state: State, gaps: Array) -> Array:
    return np.minimum(np.abs(formulations.margins(state, gaps)[0]), 1)
