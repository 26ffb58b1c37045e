"""Local kernels on the CPU: cells, skipped values, and several blocks in a round."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

import gpusvm
from gpusvm import SVC
from gpusvm.backends import reference
from gpusvm.backends.cpu import neighbours
from gpusvm.backends.cpu.matrix import CpuMatrix
from gpusvm.backends.cpu.sweeps import Sweeper
from gpusvm.backends.cpu.workspace import CpuWorkspace
from gpusvm.backends.locality import Sweep, is_local
from gpusvm.backends.protocol import Task
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import POLY, RBF, Kernel
from gpusvm.core.neighbourhoods import FLOORS
from gpusvm.prediction.predictor import Predictor
from tests.support import NAMES, assert_exact, exact_state, random_state_of

pytestmark = [pytest.mark.host_only, pytest.mark.usefixtures("stay_sparse")]
KERNEL = Kernel(RBF, 60.0)
FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
PRECISIONS = pytest.mark.parametrize("precision", [np.float32, np.float64])


def table(n_rows, n_classes=2, seed=0):
    """Two numbers and a category, some of whose values are rare. A few rows are repeated."""
    rng = np.random.default_rng(seed)
    numbers, kinds = 2 * rng.random((n_rows, 2)), np.minimum(rng.geometric(0.4, n_rows), 14) - 1
    X = np.c_[numbers, np.eye(14)[kinds]]
    X[::50] = X[1::50]
    signal = np.sin(5 * numbers + kinds[:, None]).sum(axis=1) + 0.4 * rng.normal(size=n_rows)
    return X, np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal)


@pytest.fixture
def sweeps(monkeypatch):
    """The number of blocks in each round that went by neighbourhood."""
    counts, solve = [], Sweeper.solve
    monkeypatch.setattr(
        Sweeper, "solve", lambda *given: counts.append(len(given[2])) or solve(*given)
    )
    return counts


def test_only_a_kernel_that_fades_within_the_data_is_local():
    X = table(5000)[0]
    assert is_local(KERNEL, X)
    assert not any(is_local(each, X) for each in (Kernel(RBF, 1.0), Kernel(POLY, 60.0)))


@FORMS
def test_cells_match_the_reference(form):
    X = table(1500)[0]
    rows = CpuMatrix(form(X), KERNEL, None)._rows
    found = rows.neighbourhoods()
    nearest, leads = reference.cells(X, X[found.landmarks])
    assert_allclose(X[found.landmarks[found.cells.of_rows]], X[found.landmarks[nearest]])
    assert_allclose(found.cells.leads, leads, atol=found.cells.rounding)
    for tour in (found.tour(0), found.tour(1)):
        path = np.argsort(tour)
        assert sorted(tour) == list(range(len(tour)))
        assert found.distances[path[:-1], path[1:]].mean() < 0.7 * found.distances.mean()


@FORMS
@PRECISIONS
@pytest.mark.parametrize("offset", [0, 30])
def test_only_values_under_the_floor_are_skipped(form, precision, offset):
    X, rng = table(2000)[0], np.random.default_rng(0)
    X[:700, :2] += offset  # where float32 distances are least exact
    matrix, K = CpuMatrix(form(X), KERNEL, None), reference.gram(KERNEL, X, X)
    near = matrix._rows.near_values(values := matrix.values(precision))
    skipped = ~near.near[np.ix_(near.places, near.places)]
    assert K[skipped].max() < FLOORS[precision]
    assert skipped.mean() > (0.2 if offset else 0.5)
    rows, columns = (rng.permutation(2000).astype(np.int32)[:size] for size in (1203, 900))
    weights = rng.normal(size=900)
    expected = values.multiply(rows, columns, weights)
    tolerance = 30 * np.finfo(precision).eps
    assert_allclose(near.multiply(rows, columns, weights), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("n_groups", [1, 2])
@pytest.mark.parametrize("blocks_clash", [False, True])
def test_a_round_of_several_blocks_matches_the_reference(n_groups, blocks_clash):
    X = table(4200)[0]
    if blocks_clash:
        X[:1500] = X[0] + 0.001 * X[:1500]  # a crowd that takes up several stretches
    state, matrix = random_state_of(X, KERNEL, [4200], n_groups), CpuMatrix(X, KERNEL, None)
    if blocks_clash:
        state = exact_state(state.batch, 0 * state.beta, X, KERNEL)
    beta, f, objective = state.beta.copy(), state.f.copy(), state.objectives()[0]
    sweep = Sweep(tour=3, stretches=20, part=0, parts=1, q=128, stop=0.0)

    def take_a_round(space: CpuWorkspace, _):
        found = matrix._rows.neighbourhoods()
        places = found.tour(sweep.tour)[found.cells.of_rows]
        expected = reference.sweep_blocks(state, np.arange(4200), places, sweep)
        space.assign([Task(0, 4200, 512, 1e-3, 10**6, sweep)])
        for step in (space.select, space.gram, space.solve):
            step()
        assert_array_equal(space.members, np.concatenate(expected))
        delta = state.beta - beta
        share = reference.join(f, delta, exact_state(state.batch, state.beta, X, KERNEL).f - f)
        assert share <= 1
        space.update()
        assert_allclose(state.beta, beta + share * delta, atol=1e-9)

    matrix.in_waves(state, np.arange(1), np.float64, take_a_round)
    assert_allclose(state.f, exact_state(state.batch, state.beta, X, KERNEL).f, atol=1e-8)
    assert_allclose(state.batch.sums(state.beta), state.batch.sums(beta), atol=1e-9)
    assert state.objectives()[0] < objective


def test_blocks_that_overshoot_together_are_cut_to_the_best_step():
    """Three equal directions: the whole step goes three times as far as is best."""
    assert reference.join(-np.ones(3), np.ones(3), np.full(3, 3.0)) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("name", "form"), [*((each, np.asarray) for each in NAMES[:5]), ("SVC", sparse.csr_array)]
)
def test_every_model_is_exact_by_sweeps(sweeps, name, form):
    X, y = table(7000 if name.endswith("SVR") else 13_000, 3 if form is sparse.csr_array else 2)
    weights = np.resize([1, 1, 2, 0.5, 1, 0, 1], len(y))
    model = getattr(gpusvm, name)(gamma=KERNEL.gamma, device="cpu").fit(form(X), y, weights)
    assert_exact(model, X, y, weights)
    assert max(sweeps) > 1


def test_sweeps_give_the_same_bits_again_and_keep_to_max_iter(sweeps):
    X, y = table(13_000)
    models = [SVC(gamma=KERNEL.gamma, device="cpu").fit(X, y) for _ in range(2)]
    assert_array_equal(models[0].dual_coef_, models[1].dual_coef_)
    with threadpool_limits(1), pytest.warns(match="max_iter=777"):
        assert (
            SVC(gamma=KERNEL.gamma, max_iter=777, cache_size=0.5, device="cpu").fit(X, y).n_iter_
            == 777
        )


def test_a_local_fit_computes_a_fraction_of_rows_times_vectors(monkeypatch):
    (X, y), counts, multiply = table(13_000), [], neighbours.NearValues.multiply

    def counted(near, rows, columns, weights):
        down, across = (
            np.bincount(near.places[each], minlength=len(near.near)) for each in (rows, columns)
        )
        counts.append(down @ near.near @ across)
        return multiply(near, rows, columns, weights)

    monkeypatch.setattr(neighbours.NearValues, "multiply", counted)
    model = SVC(gamma=KERNEL.gamma, device="cpu").fit(X, y)
    assert 0 < sum(counts) < 2 * len(X) * len(model.support_)


@FORMS
@pytest.mark.parametrize("tol", [1e-3, 0])
def test_a_prediction_that_skips_does_not_depend_on_the_other_rows(form, tol):
    vectors, rng, rows = table(4500)[0], np.random.default_rng(0), table(400, seed=1)[0]
    terms = np.nonzero(rng.random((4500, 3)) < 0.7)
    weights = rng.normal(size=len(terms[0]))
    predictor = Predictor(Expansion(KERNEL, form(vectors), 3, *terms, weights), np.zeros(3), tol)
    values = predictor.apply(form(rows), "cpu")
    expected = reference.evaluate(Expansion(KERNEL, vectors, 3, *terms, weights), rows)
    assert_allclose(values, expected, rtol=0, atol=tol or 1e-11)
    with_far_rows = np.r_[rows[:100], rows[:2] * [[1e4], [1e30]]]
    for some in (rows[:1], rows[:30], with_far_rows):
        found = predictor.apply(form(some), "cpu")[:100]
        assert_allclose(found, values[: len(found)], rtol=0, atol=1e-14)
