"""Fits by neighbourhood on CUDA: several blocks in a round, and skipped values."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpusvm
from gpusvm import SVC
from gpusvm.backends import reference
from gpusvm.backends.choice import open_backend
from gpusvm.backends.cuda import evaluator
from gpusvm.backends.cuda.sweeps import CudaSweeper
from gpusvm.backends.locality import CYCLE, Prices, next_limit, sweep_for
from gpusvm.backends.protocol import Product
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import RBF, Kernel
from gpusvm.core.neighbourhoods import FLOORS, Located
from gpusvm.core.readout import PLAIN
from tests.support import NAMES, assert_exact, random_state_of, sweep_small_problems

LOCAL, SMOOTH = 100.0, 2.0  # gammas
FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


def strip(n_rows, n_features=2):
    """Rows along a line, of which a local kernel sees only a short piece."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_features)) * np.r_[6, 0.3, np.full(n_features - 2, 0.02)]
    return X, (np.sin(4 * X[:, 0]) + 0.3 * rng.normal(size=n_rows) > 0).astype(float)


@pytest.fixture
def blocks(gpu, monkeypatch, stay_sparse):
    """How many each cycle's rounds had."""
    sweep_small_problems(monkeypatch)
    counts, plan = [], CudaSweeper.plan

    def counted(*given):
        counts.append((bounds := plan(*given))[0].n_rectangles)
        return bounds

    monkeypatch.setattr(CudaSweeper, "plan", counted)
    return counts


@pytest.mark.parametrize(
    ("name", "form", "n_features", "gamma"),
    [
        *((each, np.asarray, 2, LOCAL) for each in NAMES[:5]),
        ("SVC", sparse.csr_array, 2, LOCAL),
        ("SVC", np.asarray, 10, LOCAL),
        ("SVC", np.asarray, 2, SMOOTH),
    ],
)
def test_every_model_is_exact_by_sweeps(blocks, name, form, n_features, gamma):
    X, y = strip(120 if name.endswith("SVR") else 240, n_features)
    weights = np.resize([1, 1, 2, 0.5, 1, 0, 1], len(y))
    model = getattr(gpusvm, name)(gamma=gamma, tol=0.01, device="cuda").fit(form(X), y, weights)
    assert_exact(model, X, y, weights)
    assert max(blocks) > 1


def test_sweeps_give_the_same_bits_again_and_keep_to_max_iter(blocks):
    X, y = strip(240)
    models = [SVC(gamma=LOCAL, tol=0.1, device="cuda").fit(X, y) for _ in range(2)]
    assert_array_equal(models[0].dual_coef_, models[1].dual_coef_)
    with pytest.warns(match="max_iter=77"):
        assert SVC(gamma=LOCAL, max_iter=77, device="cuda").fit(X, y).n_iter_ == 77


@FORMS
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_only_values_under_the_floor_are_skipped(blocks, form, precision):
    (X, _), kernel, rng = strip(400), Kernel(RBF, LOCAL), np.random.default_rng(0)
    matrix = open_backend("cuda").kernel_matrix(form(X), kernel, None)
    matrix.in_waves(random_state_of(X, kernel, [400]), np.arange(1), precision, lambda *_: None)
    places, near = matrix._shared.neighbours._found.near_by_place(kernel, precision)
    K, skipped = reference.gram(kernel, X, X), ~near[np.ix_(places, places)]
    assert K[skipped].max() < FLOORS[precision]
    assert skipped.mean() > 0.5
    products = [
        Product(
            *(rng.permutation(400).astype(np.int32)[:k] for k in sizes), rng.normal(size=sizes[1])
        )
        for sizes in [(301, 333), (3, 70), (130, 1)]
    ]
    for found, (rows, columns, weights) in zip(
        matrix.multiply(products, precision), products, strict=True
    ):
        tolerance = 5e-3 if precision is np.float32 else 1e-10
        assert_allclose(found, K[np.ix_(rows, columns)] @ weights, rtol=0, atol=tolerance)


@pytest.mark.host_only
def test_costs_choose_the_number_of_blocks():
    def stretches(values_per_step, active, limit=np.inf):
        sweep = sweep_for(Prices(values_per_step, 132, 132, 1024), active, 1.0, limit)
        return sweep and sweep.stretches

    assert [stretches(each, 90_000) for each in (1e5, 1e6, np.inf)] == [None, 11, 59]
    assert [stretches(np.inf, each) for each in (4000, 5000, 10**7)] == [None, 4, 132]
    assert stretches(np.inf, 90_000, limit=7.5) == 7


@pytest.mark.host_only
def test_blocks_that_clash_become_fewer_and_come_back():
    sweep = sweep_for(Prices(np.inf, 132, 132, 1024), 24_000, 1.0, np.inf)
    assert [next_limit(10, sweep, each) for each in (0.2, 0.7, 1.0)] == [8, 10, 32]
    assert next_limit(1, None, 1.0) == 2


@pytest.mark.host_only
@pytest.mark.parametrize("solvers", [2, 8, 132])
def test_a_cycle_takes_every_stretch_and_then_an_ordinary_round(solvers):
    sweep = sweep_for(Prices(np.inf, solvers, 132, 1024), 90_000, 1.0, np.inf)
    *rounds, last = (sweep.at(CYCLE + turn) for turn in range(CYCLE))
    edges = np.unique(np.concatenate([each.edges(90_000) for each in rounds]), axis=0)
    assert last is None
    assert_array_equal([0, *edges[:, 1]], [*edges[:, 0], 90_000])


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_distances_beyond_float32_take_ordinary_rounds(blocks, unit):
    X, y = strip(240)
    assert_exact(SVC(gamma=LOCAL / unit**2, tol=0.1, device="cuda").fit(X * unit, y), X * unit, y)
    assert not blocks


@pytest.mark.parametrize(
    ("form", "n_features", "precision"),
    [(np.asarray, 2, np.float64), (np.asarray, 12, np.float32), (sparse.csr_array, 3, np.float32)],
)
def test_a_prediction_skips_far_vectors_once_its_rows_fill_the_card(
    gpu, monkeypatch, stay_sparse, form, n_features, precision
):
    sweep_small_problems(monkeypatch)
    monkeypatch.setattr(evaluator, "_BLOCKS_PER_MULTIPROCESSOR", 1)
    visited, locate = [], Located.near
    monkeypatch.setattr(
        Located, "near", lambda *given: visited.append(locate(*given)) or visited[0]
    )
    X, rng = strip(1250, n_features)[0], np.random.default_rng(0)
    rows, terms = X[700:], np.nonzero(rng.random((700, 2)) < 0.7)
    weights, factors = rng.normal(size=len(terms[0])), rng.random((700, 2))
    model = Expansion(Kernel(RBF, LOCAL), form(X[:700]), 2, *terms, weights, None, factors)
    read = open_backend("cuda").evaluator(model, precision).read
    if gpu.card.multiprocessors > 4:
        rows = np.tile(rows, (gpu.card.multiprocessors, 1))
    values, errors = read(form(rows), PLAIN)
    assert visited[0].mean() < 0.7
    tolerance = 1e-10 if precision is np.float64 else 5e-3  # sparse rows are not centred
    assert_allclose(
        values, reference.evaluate(replace(model, vectors=X[:700]), rows), rtol=0, atol=tolerance
    )
    few = read(form(rows[:9]), PLAIN)
    assert len(visited) == 1
    assert_allclose(few.result, values[:9], rtol=0, atol=1e-14)
    assert_allclose(few.squared_errors, errors[:9], rtol=1e-12)
