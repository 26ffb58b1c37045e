"""Each step of a round, on each backend, against the NumPy reference."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm.backends import reference
from gpusvm.backends.cpu.backend import CpuBackend
from gpusvm.backends.cpu.workspace import CpuWorkspace
from gpusvm.backends.cuda import tuning
from gpusvm.backends.plain.backend import PlainBackend
from gpusvm.backends.protocol import BANDS, BLOCK_REDUCTION, Level, Product, Task
from gpusvm.core.arrays import round_up
from gpusvm.core.expansion import Expansion
from tests.support import KERNELS, exact_state, random_state_of

PRECISIONS = pytest.mark.parametrize("precision", [np.float32, np.float64])
EACH_KERNEL = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
RBF = KERNELS["rbf"]


def tolerance(precision):
    return 2e-5 if precision is np.float32 else 1e-12


def data(n_rows, n_features, density=1.0):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(n_rows, n_features)) * (rng.random((n_rows, n_features)) < density)
    return X * min(1, 3 / np.sqrt(n_features * density))


class Probe:
    """Opens one problem in a workspace with a working set of about ``q``, and looks inside."""

    def __init__(self, backend, X, kernel, state, precision, q):
        matrix = backend.kernel_matrix(X, kernel, q * q * np.dtype(precision).itemsize)
        opened = []
        matrix.in_waves(state, np.array([0]), precision, lambda space, _: opened.append(space))
        (self.space,) = opened
        self.on_cpu = isinstance(self.space, CpuWorkspace)
        self.assign(len(state.f))
        self.last_step = None

    def assign(self, active, step_limit=10**6):
        self.q, self.active = self.space.working_set_size(active), active
        self.step_limit = step_limit
        self.space.assign([Task(0, active, self.q, 1e-4, step_limit)])

    def read(self, name):
        return self.space._device.download(self.space.values[name])

    def order(self):
        return self.space.order.copy() if self.on_cpu else self.read("order")

    def members(self):
        if self.on_cpu:
            return self.space.members
        return self.order()[: self.active] if self.active <= self.q else self.selected

    def block(self):
        size = len(self.members())
        side = round_up(size, self.space._values.lanes) if self.on_cpu else self.q
        flat = self.space._scratch.block if self.on_cpu else self.read("blocks")
        return flat[: side * side].reshape(side, side)[:size, :size]

    def run(self, *steps):
        for step in steps:
            if not self.on_cpu and self.last_step == "select" and step != "gram":
                self.hold_the_nominees()
            self.last_step, result = step, getattr(self.space, step)()
            if not self.on_cpu and step == "select":
                self.selected = (members := self.read("members"))[members >= 0]
        return result

    def hold_the_nominees(self):
        """On CUDA that is left to ``solve``, which is here given no steps."""
        step_limit = self.step_limit
        self.assign(self.active, 0)
        self.space.solve()
        self.assign(self.active, step_limit)


@pytest.mark.parametrize("n_groups", [1, 2])
@pytest.mark.parametrize(("size", "q"), [(65, 64), (129, 128), (777, 64), (2111, 192)])
def test_select_keeps_the_last_nominees_and_adds_new_ones(backend, size, q, n_groups):
    X = data(50, 3)
    state = random_state_of(X, RBF, [size], n_groups)  # rows repeat, so f has no ties
    state.steps[0] = 12345
    probe = Probe(backend, X, RBF, state, np.float32, q)
    held = np.empty(0, int)
    for _ in range(3):
        fresh = reference.select(state, np.arange(size), held, probe.q, 12345)
        probe.run("select")
        assert_array_equal(probe.members(), np.concatenate([held, fresh]))
        held = fresh


def test_select_breaks_ties_by_position(backend):
    X = data(50, 3)
    state = random_state_of(X, RBF, [1500])
    state.f[:] = np.sign(state.batch.target)
    probe = Probe(backend, X, RBF, state, np.float32, 64)
    probe.run("select")
    assert_array_equal(probe.members(), reference.select(state, np.arange(1500), [], probe.q, 0))


@PRECISIONS
@EACH_KERNEL
@pytest.mark.parametrize(
    ("size", "n_features", "density"),
    [(5, 1, 1), (33, 7, 1), (64, 16, 1), (65, 17, 1), (127, 137, 1), (100, 90, 0.05)],
)
def test_gram_is_exact_and_symmetric(backend, kernel, precision, size, n_features, density):
    X = data(200, n_features, density)
    state = random_state_of(X, kernel, [size], seed=1)
    probe = Probe(backend, X, kernel, state, precision, 128)
    probe.run("select", "gram")
    points = X[state.batch.rows]
    expected = reference.gram(kernel, points, points)
    assert_allclose(probe.block(), expected, atol=tolerance(precision) * np.abs(expected).max())
    assert_array_equal(probe.block(), probe.block().T)


@pytest.mark.parametrize("n_groups", [1, 2])
@pytest.mark.parametrize(
    ("size", "max_steps"), [(5, 2), (31, 2), (33, 2), (1024, 2), (33, 10**6), (100, 10**6)]
)
def test_solve_takes_the_reference_steps_to_the_same_optimum(backend, size, max_steps, n_groups):
    """In between the paths part, since rounding breaks the tie that a step leaves in its pair."""
    X = data(5000, 6)
    state = random_state_of(X, RBF, [size], n_groups, seed=3)
    expected, points = copy.deepcopy(state), X[state.batch.rows]
    reference.solve(expected, np.arange(size), reference.gram(RBF, points, points), 5e-5, max_steps)
    probe = Probe(backend, X, RBF, state, np.float64, 1024)
    probe.assign(size, max_steps)
    probe.run("select", "gram", "solve", "finish")
    assert state.steps[0] >= 2
    assert_allclose(state.beta, expected.beta, atol=1e-12 if max_steps == 2 else 3e-3)


@PRECISIONS
@pytest.mark.parametrize("n_groups", [1, 2])
def test_solve_cuts_the_blocks_gap_and_stays_feasible(backend, precision, n_groups):
    X = data(300, 4)
    state = random_state_of(X, RBF, [500], n_groups)
    before, batch = copy.deepcopy(state), state.batch
    probe = Probe(backend, X, RBF, state, precision, 128)
    probe.run("select", "select", "gram", "solve", "finish")
    after = exact_state(batch, state.beta, X, RBF)
    gaps = [reference.report(each, probe.members(), [])[0] for each in (before, after)]
    assert (
        gaps[1] <= 1.01 * (BLOCK_REDUCTION if probe.on_cpu else tuning.ORDINARY.reduction) * gaps[0]
    )
    assert ((batch.lower <= state.beta) & (state.beta <= batch.upper)).all()
    assert_allclose(np.bincount(batch.group, state.beta - before.beta), 0, atol=1e-12)


@PRECISIONS
@EACH_KERNEL
@pytest.mark.parametrize(
    ("size", "n_features", "density"), [(63, 3, 1), (257, 33, 1), (300, 260, 1), (191, 70, 0.1)]
)
def test_update_applies_the_change(backend, kernel, precision, size, n_features, density):
    X = data(400, n_features, density)
    state = random_state_of(X, kernel, [size])
    expected = copy.deepcopy(state)
    probe = Probe(backend, X, kernel, state, precision, 160)
    probe.run("select", "select", "gram", "solve", "update", "finish")
    changed = np.flatnonzero(state.beta != expected.beta)
    delta = (state.beta - expected.beta)[changed]
    reference.update(expected, kernel, X, np.arange(size), changed, delta)
    assert len(changed) > 1
    assert_allclose(state.f, expected.f, atol=tolerance(precision) * np.abs(delta).sum())


@pytest.mark.parametrize("n_groups", [1, 2])
@pytest.mark.parametrize("size", [70, 1025, 2300])
def test_report_and_shrink_agree_on_the_bands(backend, size, n_groups):
    X = data(50, 3)
    state = random_state_of(X, RBF, [size], n_groups)
    # Most variables at a bound are made non-violators, at distances that span the bands.
    outward = (state.beta == state.batch.lower) * 1.0 - (state.beta == state.batch.upper)
    rng = np.random.default_rng(0)
    state.f[:] = rng.normal(size=size) + outward * 2.0 ** rng.uniform(0, 14, size)
    probe = Probe(backend, X, RBF, state, np.float32, 64)
    probe.run("select")
    gap, bands = reference.report(state, np.arange(size), probe.members())
    (report,) = probe.run("report")
    assert report.gap == gap
    assert_array_equal(report.within, np.bincount(bands, minlength=BANDS)[:BANDS].cumsum())

    probe.space.shrink([Level(0, size, int(report.within[3]), 3, 0)])
    assert_array_equal(probe.order(), np.argsort(bands > 3, kind="stable"))


@PRECISIONS
def test_widen_brings_every_level_up_to_date(backend, precision):
    X = data(300, 5)
    state = random_state_of(X, RBF, [900])
    state.batch.target[:] -= 4.0 ** np.linspace(0, 7, 900) * np.where(
        state.beta == state.batch.lower, 1, -1.0 * (state.beta == state.batch.upper)
    )
    state.f[:] = exact_state(state.batch, state.beta, X, RBF).f
    probe = Probe(backend, X, RBF, state, precision, 64)
    levels, active = [], 900
    for band in (6, 0):
        inner = int(probe.space.report()[0].within[band])
        assert inner < active
        levels.append(Level(0, active, inner, band, sum(level.inner for level in levels)))
        probe.space.shrink(levels[-1:])
        probe.assign(active := inner)
        probe.run("select", "gram", "solve", "update")
    assert sum(level.inner for level in levels) <= 900
    for level in reversed(levels):
        probe.space.widen([level])
    probe.run("finish")
    assert (state.beta != state.batch.start).any()
    assert_allclose(
        state.f, exact_state(state.batch, state.beta, X, RBF).f, atol=100 * tolerance(precision)
    )


@EACH_KERNEL
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_multiply_is_float64_whatever_the_input(backend, kernel, dtype):
    X, rng = data(400, 19).astype(dtype), np.random.default_rng(0)
    products = [
        Product(
            *(rng.integers(400, size=n).astype(np.int32) for n in shape), rng.normal(size=shape[1])
        )
        for shape in [(1, 1), (0, 5), (5, 0), (130, 300), (64, 65)]
    ]
    results = backend.kernel_matrix(X, kernel, None).multiply(products)
    for (rows, columns, weights), result in zip(products, results, strict=True):
        assert_allclose(result, reference.gram(kernel, X[rows], X[columns]) @ weights, atol=1e-11)


@PRECISIONS
@EACH_KERNEL
@pytest.mark.parametrize(
    ("n_rows", "n_vectors", "n_outputs", "density"),
    [(1, 1, 1, 1), (65, 49, 1, 0.1), (130, 200, 11, 1)],
)
def test_evaluator(backend, kernel, precision, n_rows, n_vectors, n_outputs, density):
    X, rng = data(n_rows + n_vectors, 21, density), np.random.default_rng(0)
    terms = np.nonzero(rng.random((n_vectors, n_outputs)) < 0.7)
    model = Expansion(kernel, X[n_rows:], n_outputs, *terms, rng.normal(size=len(terms[0])))
    evaluate = backend.evaluator(model, precision)
    values = evaluate(X[:n_rows])
    assert_allclose(values, reference.evaluate(model, X[:n_rows]), atol=10 * tolerance(precision))
    # A GPU cuts the vectors into more slices for fewer rows, which regroups its float64 sums.
    # So does BLAS, which the NumPy backend uses.
    regrouping = {CpuBackend: 0, PlainBackend: 1e-14 * abs(values).max()}.get(type(backend), 1e-14)
    assert_allclose(evaluate(X[n_rows - 1 : n_rows]), values[-1:], rtol=0, atol=regrouping)
