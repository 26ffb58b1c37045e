"""Whether kernel values are stored or computed anew. The CPU and CUDA both ask here.

A *kernel row* is one data row's values against all the rows of a store.
"""

from enum import Enum
from typing import NamedTuple

_WORTH_STORING = 1.3  # times the cost of reading a value, since each has to be written once too


class Storage(Enum):
    NOTHING = "every value is computed where it is needed"
    ROWS = "some kernel rows are kept"
    ALL = "the whole matrix is computed at once"


class Demand(NamedTuple):
    """What the problems at hand will ask of a store."""

    n_rows: int
    shared_entries: int = 0  # in the matrices of all problems so far that can share it
    working_set: int = 0  # of a problem that takes several rounds; zero if there is none
    is_local: bool = False  # if so, skipping far values saves more than storing them


def plan_storage(demand: Demand, capacity: int, compute_cost: float, read_cost: float) -> Storage:
    """``capacity`` is the kernel rows that fit the budget.

    The costs are of one value, in any unit.
    """
    if compute_cost < _WORTH_STORING * read_cost:
        return Storage.NOTHING
    if demand.shared_entries >= demand.n_rows**2 and capacity >= demand.n_rows:
        return Storage.ALL
    # With less room, a round's kernel rows would push out those of the round before.
    has_room = capacity >= min(2 * demand.working_set, demand.n_rows)
    wanted = demand.working_set and has_room and not demand.is_local
    return Storage.ROWS if wanted else Storage.NOTHING
