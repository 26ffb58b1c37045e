"""What the solver asks of a backend. reference.py spells out each step in plain NumPy."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from gpusvm.backends.locality import Prices, Sweep
from gpusvm.core.arrays import Array, Precision, distinct, split
from gpusvm.core.data import Matrix, Measures
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.core.loss import Loss
from gpusvm.core.problem import State
from gpusvm.core.readout import PLAIN, Reading, Readout

# A block is solved until its gap is this fraction of its first gap, or this fraction of the goal.
# It overshoots the goal so that rounding does not call for another round.
BLOCK_REDUCTION = 0.1
GOAL_OVERSHOOT = 0.5
FLOAT32_REDUCTION = 2.0**-17  # as far as a float32 gradient can take a block at one go
BLOCK_STEPS_PER_VARIABLE = 50
LEAST_CURVATURE = 1e-12  # stands in along flat or concave directions, as in LIBSVM

LINE_REDUCTION, LINE_STEPS = 0.01, 60  # of a linear model's line search

# Blocks that were solved at once keep their whole step, which lands on the bounds, if the best step
# along it is at least this. Anything over a half lowers the objective.
LEAST_WHOLE_STEP = 0.55

# A variable's *slack* is how far f is from making it part of a violating pair. Band 0 holds the
# variables with negative slack, and band b those with less than gap · FIRST_MARGIN · 2^(b - 1).
BANDS = 16
FIRST_MARGIN = 1 / 32


class Task(NamedTuple):
    """What the next rounds are to do for one problem."""

    problem: int
    active: int  # how many variables take part: a prefix of the workspace's order
    q: int  # the working set's size; all active variables if they are no more than this
    goal: float  # a round does nothing once the active variables' gap is this small
    step_limit: int  # on the problem's total of pair steps
    sweep: Sweep | None = None  # if the next round is to go by neighbourhood


class Report(NamedTuple):
    """The standing of one problem's active variables."""

    gap: float
    magnitude: float  # of the f values that make the gap
    steps: int
    support: int  # nonzero coefficients, active or not
    within: Array  # (BANDS,): the variables in each band or a lower one
    best_step: float = 1.0  # of the sweeps since the last report, in the mean, each taken up to 1


class Level(NamedTuple):
    """A shrinking of one problem from ``outer`` active variables to ``inner``."""

    problem: int
    outer: int
    inner: int
    band: int  # the last band kept
    saved_at: int  # the inner sizes of the levels above this one, summed


class Product(NamedTuple):
    """K[rows, columns] · weights, over rows of the data."""

    rows: Array
    columns: Array
    weights: Array


def renumbered(products: Sequence[Product]) -> tuple[Array, list[Product]]:
    """The data rows that the products touch, and the products in terms of those rows alone."""
    lists = [indices for each in products for indices in each[:2]]
    touched, places = distinct(np.concatenate(lists))
    lists = split(places, list(map(len, lists)))
    return touched, list(map(Product, lists[::2], lists[1::2], (each.weights for each in products)))


class Workspace(Protocol):
    """Problems being solved together. The four steps of a round act on all assigned tasks."""

    rounds_per_report: int
    prices: Prices | None  # None if it does not go by neighbourhood

    def working_set_size(self, active: int) -> int: ...

    def assign(self, tasks: Sequence[Task]) -> None: ...

    def select(self) -> None:
        """Fill the working set with new violating pairs and the last round's."""

    def gram(self) -> None:
        """Compute the working set's kernel block."""

    def solve(self) -> None:
        """Run SMO inside the block, and write its β back."""

    def update(self) -> None:
        """Add K[active, changed] · Δβ to f. In a sweep, Δβ is first cut as by reference.join."""

    def report(self) -> list[Report]:
        """One report for each task. On a GPU, the four steps above are only queued."""

    def shrink(self, levels: Sequence[Level]) -> None:
        """Keep active the variables that the last report counted up to each level's band."""

    def widen(self, levels: Sequence[Level]) -> None:
        """Undo ``shrink``, applying the net Δβ since then to the variables left out."""

    def finish(self) -> None:
        """Bring the state that the workspace was opened on up to date. Rounds may follow."""


# From one shard's (groups, 2) ``low`` and ``high`` to those of all shards.
Combine = Callable[[Array], Array]


class ShardWorkspace(Workspace, Protocol):
    """A worker's part of one problem. See gpusvm/cluster/part.py.

    No argument or result is as long as the rows, unless the working set is.
    """

    def report(self, combine: Combine | None = None) -> list[Report]: ...

    def working_set(self) -> Array:
        """The variables that ``select`` has chosen."""

    def read(self, variables: Array) -> tuple[Array, Array]:
        """Return the β and the f of these variables."""

    def move(self, variables: Array, beta: Array, steps: int) -> None:
        """Give the working set this β, which was found elsewhere in so many steps. f stays."""

    def add(self, vectors: Matrix, keys: Array | None, weights: Array, targets: slice) -> None:
        """f += K(·, vectors) · weights, for a stretch of the order, which has the active first.

        Vectors with the same key, which ascend, are the same, so their values may be stored.
        """


class ShardMatrix(Protocol):
    def open_shard(self, state: State, precision: Precision, n_keys: int) -> ShardWorkspace:
        """Open a workspace on a state of one problem that has nothing unapplied.

        The keys of visiting vectors will be below ``n_keys``.
        """


class KernelMatrix(Protocol):
    """A kernel over the rows of one data set."""

    def with_kernel(self, kernel: Kernel) -> "KernelMatrix":
        """Return a matrix of the same rows under this kernel, for many problems.

        All matrices that come from one share its prepared rows and, if the budget allows, one
        store of inner products.
        """

    def multiply(
        self, products: Sequence[Product], precision: Precision = np.float64
    ) -> list[Array]:
        """Compute each product as float64 sums, of kernel values that have at least this
        precision.
        """

    def solve_whole(
        self, state: State, problems: Array, precision: Precision, goals: Array, step_limits: Array
    ) -> bool:
        """Advance each problem as one block, with no rounds; or return False if that is slower."""

    def in_waves(
        self,
        state: State,
        problems: Array,
        precision: Precision,
        drive: Callable[[Workspace, Array], None],
    ) -> None:
        """Split ``problems`` into waves that fit in memory, and ``drive`` a workspace for each."""

    def norms(self) -> Array:
        """Each row's squared distance from the kernel's origin; if precomputed, its diagonal."""


@runtime_checkable
class SideBySide(Protocol):
    """A kernel matrix on which separate solvers can run at once, with no batch to wait for."""

    def run_each(self, solve: Callable[[int], object], count: int) -> None:
        """Call ``solve`` on each number, in threads. Each needs its own ``with_kernel``."""


# A linear problem is solved by a generator, which yields what each call on its Residuals returns
# and is sent the call's result. So a GPU can make the same call for many problems in one launch.
Reply = Any
Solving = Generator[Reply, Any, None]


def run_alone(solving: Solving) -> None:
    """Run one linear problem to its end, on a backend whose calls give their results at once."""
    result = None
    with suppress(StopIteration):
        while True:
            result = solving.send(result)


class LineSearch(NamedTuple):
    """What a line search needs to know of ½|w + step · direction|², and the objective's first
    slope.
    """

    along: float  # w · direction
    length: float  # direction · direction
    first_slope: float


class Residuals(Protocol):
    """The per-row state of one linear problem, which starts at w = 0. See core/loss.py.

    No result is as long as the rows.
    """

    forms_matrix: bool  # whether curvature_matrix is on offer, and cheaper than many products

    def head_start(self, loss: Loss, tol: float, max_passes: int) -> tuple[Array, int, bool]:
        """Move to a better w than zero if there is a cheap way, and anchor there.

        Returns w, the passes spent, and whether LIBLINEAR's stopping test holds for ``tol``.
        """

    def search(self, direction: Array, loss: Loss, line: LineSearch) -> Reply:
        """The step that about minimises the objective along the direction.

        The slope is piecewise linear and rising. Newton steps within a bracket find a place where
        it is within LINE_REDUCTION of its first size.
        """

    def advance(self, step: float, loss: Loss) -> Reply:
        """Move along the last direction. Gives Xᵀβ, the true loss, and the rows' duality gap."""

    def anchor(self) -> Reply:
        """Make the present β the centre of the smoothing."""

    def curvature_times(self, vector: Array) -> Reply:
        """Σ cost · x xᵀ · vector, over the rows on a curved stretch of the loss."""

    def curvature_matrix(self) -> Reply:
        """Σ cost · x xᵀ over the same rows."""


class Design(Protocol):
    """A data set, as the linear models use it."""

    def residuals(self, targets: Array, costs: Array) -> Residuals: ...

    def run_each(self, solve: Callable[[int], Solving], count: int) -> None:
        """Run ``solve`` to its end for each of ``count`` independent problems."""


# Takes the offsets of some problems, their decision values, a mask of the first class, and each
# problem's targets for the second and the first class. See reference.logistic_pass for the rest.
LogisticPass = Callable[[Array, Array, Array, Array], Callable[[Array, Array], Array]]


class Evaluator(Protocol):
    """A model that is ready for rows, which are sparse if its vectors are."""

    def read(self, X: Matrix, readout: Readout) -> Reading: ...

    def __call__(self, X: Matrix) -> Array:
        """The (rows, outputs) values, in float64."""
        return self.read(X, PLAIN).result


class Backend(Protocol):
    name: str  # "cpu" or "cuda:N"

    @property
    def breadth(self) -> int:
        """How many small problems it solves in the time of one."""

    def shortfall(self, X: Matrix, is_precomputed: bool) -> str | None:
        """Why a fit on X would not fit in this device's memory, if it would not."""

    def measures(self, X: Matrix, cache_bytes: int | None) -> Measures:
        """Measure rows whose kernel matrix, with the same ``cache_bytes``, will be asked
        for next.
        """

    def kernel_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> KernelMatrix:
        """Prepare X for solving. If ``cache_bytes`` is None, the backend chooses its own budget."""

    def shard_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> ShardMatrix: ...

    def evaluator(self, expansion: Expansion, precision: Precision) -> Evaluator: ...

    def logistic_pass(
        self, offsets: Array, values: Array, first: Array, targets: Array
    ) -> Callable[[Array, Array], Array]:
        """A LogisticPass."""

    def linear_design(self, X: Matrix, bias: float) -> Design:
        """X with one more column, which holds ``bias``."""
