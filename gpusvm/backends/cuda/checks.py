"""The self-test's checks: for each .cu file, its kernels against NumPy on tiny inputs.

A check is given one variant of its file. It takes its inputs from the host where it can, so that
a rectangle compiles nothing for the sake of a check, and a failure is laid to the right program.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpusvm.backends import reference
from gpusvm.backends.cuda.array import CudaArray
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.cache import RowCache
from gpusvm.backends.cuda.device import Device, Launch
from gpusvm.backends.cuda.logistic import logistic_pass
from gpusvm.backends.cuda.neighbours import neighbourhoods_of, placed_near
from gpusvm.backends.cuda.points import THREADS, PlacedRows, Points, total_rows
from gpusvm.backends.cuda.programs import Variant, record
from gpusvm.backends.cuda.readout import start_readout
from gpusvm.backends.cuda.shard import CudaShard
from gpusvm.backends.cuda.sweeps import Sweeping
from gpusvm.backends.cuda.tuning import CHUNK, Tile
from gpusvm.backends.cuda.values import (
    NO_TWINS,
    ComputedValues,
    MatrixValues,
    RectangleBounds,
    Values,
    rectangle_buffers,
    rectangles_end_to_end,
    run,
)
from gpusvm.backends.cuda.workspace import CudaWorkspace
from gpusvm.backends.locality import Prices, Sweep
from gpusvm.backends.protocol import BANDS, Level, LineSearch, Product, Solving, Task
from gpusvm.core.arrays import Array, Precision, offsets_of, round_up
from gpusvm.core.data import row_totals
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import (
    HARMONIC,
    LINEAR,
    NORM_POWERS,
    OVERLAP,
    PRECOMPUTED,
    PRODUCT,
    RBF,
    TRAITS,
    Kernel,
)
from gpusvm.core.loss import Loss
from gpusvm.core.neighbourhoods import Cells, Neighbourhoods
from gpusvm.core.problem import Batch, State
from gpusvm.core.readout import PROBABILITIES, SCORES, WINNERS, Readout

Check = Callable[[Device, Variant], None]
CHECKS: dict[str, Check] = {}

_TOLERANCE: dict[Precision, float] = {np.float32: 5e-6, np.float64: 1e-12}  # of a kernel value
_ROWS = 140  # more than one tile of any size
_FEATURES = {"DENSE": 19, "SPARSE": 200, "SPLIT": 130}  # enough for the loops over them to go round
_GOAL = 1e-3
_RBF = Kernel(RBF, 0.7)
_OTHER_KERNELS = [
    Kernel(k, 0.5, 0.3) for k in range(len(TRAITS)) if k not in (LINEAR, RBF, PRECOMPUTED)
]


def _checks(file: str) -> Callable[[Check], Check]:
    return lambda check: CHECKS.setdefault(file, check)


@_checks("prepare.cu")
def _prepare(device: Device, variant: Variant) -> None:
    X, origin, picks = _rows("SPLIT"), np.linspace(0, 0.1, _FEATURES["SPLIT"]), np.arange(9, 99, 2)
    placed = CudaArray(device, device.upload(X.astype(variant.source)), X.shape)
    for term in (PRODUCT, OVERLAP):
        points = PlacedRows(device, placed).prepare(origin, variant.real, picks, None, term)
        _assert_same_points(device, points, _points(device, X[picks] - origin, variant, term))
    if variant.real is np.float64:
        expected = (np.abs(X).max(), X.var(), np.square(X).sum(axis=1).max(), True)
        found, deviation = (*placed.summary, placed.deviation()), np.abs(X - X.mean()).mean()
        assert_allclose(found, (*expected, deviation), err_msg="wrong summary")
        totals = total_rows(device, placed.buffer, X.shape[1], 0.5)
        assert_allclose(totals, row_totals(X, 0.5), err_msg="wrong totals of rows")


@_checks("split.cu")
def _split(device: Device, variant: Variant) -> None:
    X, origin, picks = _rows("SPLIT"), np.linspace(0, 0.1, _FEATURES["SPLIT"]), np.arange(9, 99, 2)
    placed = PlacedRows(device, X.astype(variant.source))
    points = placed.prepare(origin, np.float32, picks, variant.tile)
    _assert_same_points(device, points, _points(device, X[picks] - origin, points.variant))
    X[1:] = np.rint(X[1:] * 64) / 64
    placed = PlacedRows(device, X.astype(variant.source))
    points = placed.prepare(0 * origin, np.float32, None, variant.tile, unit=1 / 64)
    halves = device.download(points.values).view(np.float16).reshape(len(X), -1)
    assert_array_equal(halves[1:, : X.shape[1]], X[1:] * 64, "wrong whole numbers")
    assert_array_equal(np.flatnonzero(device.download(points.norms) < 0), [0], "wrong misfits")


@_checks("select.cu")
def _select(device: Device, variant: Variant) -> None:
    size, q = 1500, 64
    state = _state([size], n_groups=2)
    space = _workspace(device, _NoValues(device, variant.real), state, q)
    space.select()
    members = device.download(space.values["members"])[q // 2 :]
    expected = reference.select(state, np.arange(size), np.empty(0, int), q, 0)
    assert_array_equal(members[members >= 0], expected, "wrong working set")


@_checks("gram.cu")
def _gram(device: Device, variant: Variant) -> None:
    for kernel, X, size in _kernels(variant):
        points = _points(device, X, variant, kernel.term)
        _check_blocks(device, ComputedValues(device, kernel, points), _gram_of(kernel, X), size)
    if variant.layout == "SPLIT":
        X = _rows("SPLIT").astype(np.float16).astype(np.float64)
        points = _high_only(device, X, variant)
        _check_blocks(device, ComputedValues(device, _RBF, points), _gram_of(_RBF, X), 20)


@_checks("solve.cu")
def _solve(device: Device, variant: Variant) -> None:
    for n_groups in (1, 2):
        state = _state([290], n_groups)  # for several warps
        change = _solve_block(device, _NoValues(device, variant.real), state, _rows("DENSE"))
        state.f[:] += change
        assert_allclose(state.gaps(), 0, 0, 1.1 * _GOAL, err_msg="wrong solution of a block")


@_checks("update.cu")
def _update(device: Device, variant: Variant) -> None:
    for kernel, X, size in _kernels(variant):
        points = _points(device, X, variant, kernel.term)
        _check_products(device, ComputedValues(device, kernel, points), _gram_of(kernel, X), size)


@_checks("cells.cu")
def _cells(device: Device, variant: Variant) -> None:
    X = _rows(variant.layout)
    found = neighbourhoods_of(device, _points(device, X, variant), X, with_leads=True)
    assert found, "wrong norms"
    cells, landmarks = found.cells, X[found.landmarks]
    nearest, leads = reference.cells(X, landmarks)
    assert_array_equal(cells.of_rows, nearest, "wrong cells")
    distances = np.square(X[:, None] - landmarks).sum(axis=2)
    ours = np.r_[cells.leads.ravel(), cells.remoteness, found.distances.ravel()]
    expected = np.r_[leads.ravel(), distances.min(axis=1), distances[found.landmarks].ravel()]
    assert_allclose(ours, expected, 0, cells.rounding, err_msg="wrong distances of cells")


@_checks("near.cu")
def _near(device: Device, variant: Variant) -> None:
    random, (height, n_columns) = np.random.default_rng(0), (7, 1100)
    places = np.sort(random.integers(40, size=n_columns)).astype(np.int16)
    near, order = random.random((40, 40)) < 0.2, np.arange(0, n_columns, 100, dtype=np.int32)
    given = {"order": order, "rectangles": rectangles_end_to_end([len(order)], [n_columns])}
    given |= dict.fromkeys(("rows", "changed"), np.arange(n_columns, dtype=np.int32))
    values: dict[str, Any] = {name: device.upload(array) for name, array in given.items()}
    values |= {"granules": device.empty(600, np.int32), "near_counts": device.empty(2, np.int32)}
    values |= {**NO_TWINS, "slices": 1, "width": 64}
    tile = Tile(height, 64, THREADS)
    run(placed_near(device, places, near).bind(device, values, (2, 1), tile, n_columns))
    granules, counts = (device.download(values[name]) for name in ("granules", "near_counts"))
    for block, listed in enumerate(granules.reshape(2, -1)):
        reached = near[places[order[block * height :][:height]]][:, places].any(axis=0)
        expected = np.union1d(np.flatnonzero(reached) // 4 * 4, [n_columns - 4])
        assert_array_equal(listed[: counts[block] // 4], expected, "wrong near columns")


@_checks("sweeps.cu")
def _sweeps(device: Device, variant: Variant) -> None:
    """Around blocks whose steps come from the host, and are far too long together."""
    state, X, sweep = _state([700]), _rows("DENSE"), Sweep(2, 3, 0, 1, 64, 0.0)
    nearest, leads = reference.cells(X, X[:40])
    cells = Cells(nearest.astype(np.int16), leads, np.zeros(_ROWS), 0.0)
    found = Neighbourhoods(cells, np.arange(40), np.square(X[:40, None] - X[:40]).sum(axis=2))
    sweeping = Sweeping(found, Prices(np.inf, 8, 8, 64, 0))
    space = CudaWorkspace(
        device, _NoValues(device, variant.real), state, np.arange(1), 64, sweeping
    )
    space.assign([Task(0, 700, 64, _GOAL, 10**5, sweep)])
    space.select()
    values, rows = space.values, state.batch.rows
    by_place = np.argsort(found.tour(0)[nearest[rows]], kind="stable")
    unseeded = sweep._replace(tour=0)  # stripes are rotated alike in every round
    expected = reference.sweep_blocks(state, by_place, found.tour(2)[nearest], unseeded)
    members = device.download(values["block_members"], 3 * 64)
    assert_array_equal(members[members >= 0], np.concatenate(expected), "wrong blocks")

    delta, firsts = np.zeros(700), sweep.edges(700)[:, 0]
    rectangles, listed = np.zeros(3, record("Rectangle")), np.zeros(700, int)
    rectangles["columns"], rectangles["n_columns"] = firsts, [len(each) for each in expected]
    for first, block in zip(firsts, expected, strict=True):
        delta[block], listed[first:][: len(block)] = -state.f[block], block
    change = _gram_of(_RBF, X[rows]) @ delta + 2 * delta
    given = {
        "block_rectangles": rectangles,
        "block_changed": rows[listed],
        "beta": state.beta + delta,
    }
    given |= {"block_delta": delta[listed].astype(variant.real), "f": state.f + change}
    for name, array in given.items():
        device.write(values[name], array)
    space.update()
    _assert_listed(space, device, rows, delta, 1e-5)
    share, before = reference.join(state.f, delta, change), np.r_[state.beta, state.f]
    space.finish()
    after = before + share * np.r_[delta, change]
    assert_allclose(np.r_[state.beta, state.f], after, 0, 1e-12, err_msg="wrong joint step")

    levels = [Level(0, 700, 350, 0, 0), Level(0, 350, 175, 0, 350)]
    for level in levels:
        device.write(values["bands"], np.arange(700, dtype=np.int8) % 2)
        space.shrink([level])
    for level, kept in zip(levels[::-1], (by_place[::2], by_place), strict=True):
        space.widen([level])
        assert_array_equal(device.download(values["order"], level.outer), kept, "wrong order")


@_checks("linear.cu")
def _linear(device: Device, variant: Variant) -> None:
    X = _rows(variant.layout)
    values = ComputedValues(device, Kernel(LINEAR), _points(device, X, variant))
    _check_products(device, values, X @ X.T, _ROWS)


@_checks("report.cu")
def _report(device: Device, variant: Variant) -> None:
    state = _state([100, 1500], n_groups=2)
    reports = _workspace(device, _NoValues(device, variant.real), state, 64).report()
    for problem, report in enumerate(reports):
        active = np.arange(len(state.f))[state.batch.span(problem)]
        gap, bands = reference.report(state, active, np.empty(0, int))
        within = np.bincount(bands, minlength=BANDS)[:BANDS].cumsum()
        assert_array_equal([report.gap, *report.within], [gap, *within], "wrong gap or bands")


@_checks("levels.cu")
def _levels(device: Device, variant: Variant) -> None:
    state = _state([700])
    space = _workspace(device, _NoValues(device, variant.real), state, 64)
    bands = (np.arange(700) * 7 % 11).astype(np.int8)
    order, inner = np.argsort(bands > 3, kind="stable"), np.count_nonzero(bands <= 3)
    level, moved, beta = Level(0, 700, int(inner), 3, 0), order[:inner:3], state.beta.copy()
    device.write(space.values["bands"], bands)
    space.shrink([level])
    assert_array_equal(device.download(space.values["order"]), order, "wrong order")
    beta[moved] += 0.5
    device.write(space.values["beta"], beta)
    space.widen([level])
    _assert_listed(space, device, state.batch.rows, beta - state.beta)


@_checks("stored.cu")
def _stored(device: Device, variant: Variant) -> None:
    K: Array = _gram_of(_RBF, _rows("DENSE")).astype(variant.source)
    values = MatrixValues(device, Kernel(PRECOMPUTED), variant.real, device.upload(K), _ROWS)
    _check_blocks(device, values, K, _ROWS)
    _check_products(device, values, K, _ROWS)


@_checks("store.cu")
def _store(device: Device, variant: Variant) -> None:
    """The row cache, as a product and as the solver claim its rows."""
    X = _rows(variant.layout)
    points = _points(device, X, variant)
    values = ComputedValues(device, _RBF, points, RowCache(device, _RBF, points, _ROWS, False))
    _check_products(device, values, _gram_of(_RBF, X), 70)
    state = _state([100])
    before = state.f.copy()
    change = _solve_block(device, values, state, X)
    assert_allclose(state.f - before, change, 0, 100 * _TOLERANCE[variant.real], err_msg="wrong f")


@_checks("predict.cu")
def _predict(device: Device, variant: Variant) -> None:
    form = sparse.csr_array if variant.layout == "SPARSE" else np.asarray
    for kernel, X, size in _kernels(variant):
        if variant.layout == "DENSE" and variant.real is np.float32:
            X = X[:, :8]  # wider rows would go to the tensor cores
        vectors, outputs = np.nonzero(np.arange(size * 3).reshape(size, 3) % 4)
        model = Expansion(kernel, X[:size], 3, vectors, outputs, np.cos(np.arange(len(vectors))))
        factors = np.tile([0.1, 0.0], (size, 1))
        given = replace(model, vectors=form(model.vectors), error_factors=factors)
        reading = CudaBackend(device).evaluator(given, variant.real).read(form(X[:21]), Readout())
        errors = np.square(0.1 * reference.gram(kernel, X[:21], X[:size])).sum(axis=1)
        found, expected = np.column_stack(reading), np.c_[reference.evaluate(model, X[:21]), errors]
        tolerance = 10 * _TOLERANCE[variant.real]
        assert_allclose(found, expected, 0, tolerance, err_msg="wrong prediction")


@_checks("residuals.cu")
def _residuals(device: Device, variant: Variant) -> None:
    X, targets, costs = (
        _rows("SPLIT")[:, :40],
        np.resize([1.0, -1.0], _ROWS),
        np.linspace(1, 2, _ROWS),
    )
    loss, w, design = Loss(False, True), np.linspace(-2, 2, 41), np.c_[X, np.ones(_ROWS)]
    beta, curved, losses, _ = reference.linear_rows(loss, design @ w, targets, np.zeros(_ROWS))
    hessian = design.T * (costs * curved) @ design
    on_device = CudaBackend(device).linear_design(X, 1.0)

    def take_a_step(_: int) -> Solving:
        residuals = on_device.residuals(targets, costs)
        line = LineSearch((costs * beta) @ design @ w / 2 - 2, 1.0, 1e-9)  # it is least at w
        step = yield residuals.search(w / 2, loss, line)
        pull, total, _gap = yield residuals.advance(2.0, loss)
        bent, matrix = (yield residuals.curvature_times(w)), (yield residuals.curvature_matrix())
        found = np.r_[step, pull, total, bent, matrix.ravel()]
        expected = np.r_[2, design.T @ (costs * beta), costs @ losses, hessian @ w, hessian.ravel()]
        assert_allclose(found, expected, 1e-9, 1e-9, err_msg="wrong sums")

    on_device.run_each(take_a_step, 2)


@_checks("slices.cu")
def _slices(device: Device, variant: Variant) -> None:
    sums, order = np.cos(np.arange(2 * 41 * 5.0)).reshape(2, 41, 5), np.arange(41, dtype=np.int32)
    given = {"out": sums, "partials": sums, "intercepts": np.arange(40.0), "order": order}
    given |= {"f": np.ones(41), "rectangles": rectangles_end_to_end([41], [70])}
    values: dict[str, Any] = {name: device.upload(array) for name, array in given.items()}
    values |= {"decisions": device.empty(200, float), "squared_errors": device.empty(5, float)}
    values |= {
        **NO_TWINS,
        "slices": 2,
        "n_outputs": 40,
        "n_rows": 5,
        "width": 64,
        "slice_pitch": 41,
    }
    for kernel in ("sum_decisions", "add_slices"):
        device.launch(kernel, (1, 1), THREADS, values)
    found = [device.download(values[name]) for name in ("decisions", "squared_errors", "f")]
    totals, parts = sums.sum(axis=0), sums.ravel()[:82].reshape(2, 41)
    expected = [(totals[:40].T + np.arange(40)).ravel(), totals[40], 1 + parts.sum(axis=0)]
    assert_allclose(np.concatenate(found), np.concatenate(expected), 1e-12, err_msg="wrong sums")


@_checks("shard.cu")
def _shard(device: Device, variant: Variant) -> None:
    state, q = _state([300]), 64
    space = CudaShard(device, _NoValues(device, variant.real), state, np.arange(1), q)
    space.assign([Task(0, 300, q, _GOAL, 10**5)])
    held = np.arange(0, 300, 9, dtype=np.int32)[: q // 2]
    device.write(space.values["members"], np.append(np.full(q // 2, -1, np.int32), held))
    assert_array_equal(space.working_set(), held, "wrong members")
    space.move(held, held / 7, 5)
    assert_array_equal(space.read(held), (held / 7, state.f[held]), "wrong variables")
    assert_array_equal(np.flatnonzero(device.download(space.values["held"])), held, "wrong held")


@_checks("twins.cu")
def _twins(device: Device, variant: Variant) -> None:
    order = np.random.default_rng(0).permutation(400).astype(np.int32)
    stretch, own = np.array([(50, 300, 200, 200)], record("Stretch")), order[50:350]
    values = {name: device.empty(400, np.int32) for name in ("left_out", *NO_TWINS)}
    values |= {"order": device.upload(order), "stretches": device.upload(stretch)}
    device.launch("pair_up", (1, 1), 128, values)
    (count,) = device.download(values["n_leaders"], 1)
    leaders, followers = (device.download(values[k])[50:][:count] for k in ("leaders", "followers"))
    assert_array_equal(np.sort(leaders % 200), np.unique(own % 200), "wrong leaders")
    assert_array_equal(
        followers, np.where(np.isin(leaders + 200, own), leaders + 200, -1), "wrong twins"
    )


@_checks("readout.cu")
def _readout(device: Device, variant: Variant) -> None:
    random, n_classes, n_pairs = np.random.default_rng(0), 34, 561
    decisions = random.normal(size=(9, n_pairs)).round(1)
    for kind in (WINNERS, SCORES, PROBABILITIES):
        readout = Readout(kind, n_classes, random.normal(size=(2, n_pairs)))
        found = device.download(start_readout(device, readout, device.upload(decisions), 9))
        assert_allclose(found, readout(decisions).ravel(), 1e-9, err_msg="wrong votes or coupling")


@_checks("logistic.cu")
def _logistic(device: Device, variant: Variant) -> None:
    random = np.random.default_rng(0)
    given = np.array([0, 9, 700]), random.normal(size=700), random.random(700) < 0.3
    targets, sigmoids = random.random((2, 2)), random.normal(size=(2, 2))
    found = logistic_pass(device, *given, targets)(*sigmoids)
    assert_allclose(
        found, reference.logistic_pass(*given, targets)(*sigmoids), 1e-9, err_msg="wrong sums"
    )


def _rows(layout: str) -> Array:
    """Return rows of about unit length, whose values float32 holds exactly."""
    random, shape = np.random.default_rng(0), (_ROWS, _FEATURES[layout])
    densities = np.resize([0.02, 0.1, 0.9], (_ROWS, 1)) if layout == "SPARSE" else 1.0
    X = random.normal(size=shape) * (random.random(shape) < densities)
    return (X / np.sqrt(shape[1] * densities)).astype(np.float32).astype(np.float64)


def _kernels(variant: Variant) -> list[tuple[Kernel, Array, int]]:
    """List each kernel that the variant serves, with rows that it accepts and how many to use."""
    others = [*_OTHER_KERNELS, *[_RBF._replace(by_differences=True)] * (variant.real is np.float64)]
    X = _rows(variant.layout)
    scaled = {PRODUCT: X, OVERLAP: X / 8, HARMONIC: X / 8}  # with norms of about 1
    return [(_RBF, X, _ROWS)] + [
        (each, abs(scaled[each.term]) if each.traits.nonnegative else scaled[each.term], 20)
        for each in others
        if each.term == PRODUCT or variant.layout != "SPLIT"
    ]


def _gram_of(kernel: Kernel, X: Array) -> Array:
    return reference.gram(kernel, X, X)


def _points(device: Device, X: Array, variant: Variant, term: int = PRODUCT) -> Points:
    """Make points on the host, as prepare.cu or split.cu would on the device."""
    if variant.layout == "SPARSE":
        return PlacedRows(device, sparse.csr_array(X)).prepare(X[0], variant.real, term=term)
    X = X.astype(variant.real)
    norms = device.upload(
        (np.abs(X, dtype=np.float64) ** NORM_POWERS[term]).sum(axis=1).astype(variant.real)
    )
    if variant.layout == "DENSE":
        return Points(device.upload(X), norms, X.shape[1])
    scales = np.ldexp(np.float32(1), np.frexp(np.abs(X).max(axis=1))[1] - 15)
    scaled = np.pad(X / scales[:, None], ((0, 0), (0, -X.shape[1] % CHUNK))).reshape(-1, CHUNK)
    high = scaled.astype(np.float16)
    values = device.upload(np.c_[high, (scaled - high).astype(np.float16)].view(np.uint32))
    return Points(values, norms, X.shape[1], "SPLIT", variant.tile, device.upload(scales))


def _high_only(device: Device, X: Array, variant: Variant) -> Points:
    """Make points without low halves, from rows of float16 numbers."""
    halves = np.pad(X, ((0, 0), (0, -X.shape[1] % (2 * CHUNK)))).astype(np.float16)
    values, scales = map(device.upload, (halves.view(np.uint32), np.ones(len(X), np.float32)))
    return _points(device, X, variant)._replace(values=values, scales=scales, high_only=True)


def _assert_same_points(device: Device, found: Points, expected: Points) -> None:
    for name, tolerance in [
        ("values", 0),
        ("scales", 0),
        ("norms", _TOLERANCE[found.variant.real]),
    ]:
        if getattr(expected, name):
            ours, theirs = (device.download(getattr(each, name)) for each in (found, expected))
            assert_allclose(ours, theirs, tolerance, err_msg=f"wrong {name} of rows")


def _state(sizes: list[int], n_groups: int = 1) -> State:
    """Classifiers at a start with variables on both bounds and between, and any f."""
    n, random = sum(sizes), np.random.default_rng(0)
    rows, signs = np.arange(n, dtype=np.int32) * 3 % _ROWS, np.resize([1.0, -1.0], n)
    start, group = signs * random.choice([0, 0, 0.5, 1], n), np.arange(n) // 2 % n_groups
    bounds = np.minimum(signs, 0), np.maximum(signs, 0)
    batch = Batch(offsets_of(sizes), rows, signs, *bounds, start, group.astype(np.int8), n_groups)
    steps, errors = np.zeros(len(sizes), np.int64), np.zeros(len(sizes))
    return State(batch, start.copy(), random.normal(size=n), steps, np.zeros(n), errors)


class _NoValues(MatrixValues):
    """A stand-in for checks of the steps that compute no kernel values."""

    def __init__(self, device: Device, real: Precision) -> None:
        super().__init__(device, Kernel(PRECOMPUTED), real, device.empty(0, real), 0)

    def update(self, *given: object, **more: object) -> list[Launch]:
        return []


def _workspace(device: Device, values: Values, state: State, q: int) -> CudaWorkspace:
    sizes = state.batch.sizes.tolist()
    space = CudaWorkspace(device, values, state, np.arange(len(sizes)), q)
    space.assign([Task(problem, size, q, _GOAL, 10**5) for problem, size in enumerate(sizes)])
    return space


def _check_blocks(device: Device, values: Values, K: Array, size: int) -> None:
    state, q = _state([size, 9]), round_up(size, 32)
    space = _workspace(device, values, state, q)
    space.gram()
    for problem, block in enumerate(device.download(space.values["blocks"]).reshape(-1, q, q)):
        rows = state.batch.rows[state.batch.span(problem)]
        found, tolerance = block[: len(rows), : len(rows)], _TOLERANCE[values.real] * K.max()
        assert_allclose(found, K[np.ix_(rows, rows)], 0, tolerance, err_msg="wrong kernel values")


def _check_products(device: Device, values: Values, K: Array, size: int) -> None:
    rows = np.arange(size, dtype=np.int32)
    products = [Product(rows[::-1], rows, np.cos(rows)), Product(rows[:5], rows[3:7], rows[:4] / 4)]
    buffers = rectangle_buffers(device, values, products)
    run(values.update(buffers, RectangleBounds.within([size, 5], [size, 4])))
    expected = np.concatenate([K[np.ix_(each[0], each[1])] @ each[2] for each in products])
    tolerance = 10 * _TOLERANCE[values.real] * K.max()
    assert_allclose(device.download(buffers["f"]), expected, 0, tolerance, err_msg="wrong products")


def _solve_block(device: Device, values: Values, state: State, X: Array) -> Array:
    """A round on one problem, whose block comes from the host. Returns what f should gain."""
    batch, size = state.batch, len(state.f)
    block, q = _gram_of(_RBF, X[batch.rows]), round_up(size, 32)
    space = _workspace(device, values, state, q)
    padded = np.pad(block, (0, q - size), constant_values=-np.inf)  # a fit leaves anything there
    device.write(space.values["blocks"], padded.astype(values.real))
    space.solve()
    space.update()
    space.finish()
    change = state.beta - batch.start
    _assert_listed(space, device, batch.rows, change)
    assert_allclose(batch.sums(change), 0, 0, 1e-12, err_msg="wrong sum of coefficients")
    assert_array_equal(state.beta, np.clip(state.beta, batch.lower, batch.upper), "wrong bounds")
    return block @ change


def _assert_listed(
    space: CudaWorkspace, device: Device, rows: Array, change: Array, tolerance: float = 1e-6
) -> None:
    """Check that the workspace has listed this change of β for its update, in any order."""
    (count,) = device.download(space.values["rectangles"])["n_columns"]
    changed, delta = (device.download(space.values[name], count) for name in ("changed", "delta"))
    found, expected = np.bincount(changed, delta, _ROWS), np.bincount(rows, change, _ROWS)
    assert_allclose(found, expected, 0, tolerance, err_msg="wrong list of changes")
