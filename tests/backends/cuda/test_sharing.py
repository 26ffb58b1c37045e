"""One table or row cache on the device, for all problems and kernels over a data set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC, GridSearchCV
from gpusvm.backends import reference
from gpusvm.backends.choice import open_backend
from gpusvm.backends.protocol import Product
from gpusvm.core.kernel import POLY, RBF, Kernel
from gpusvm.solver.solve import Settings, Solver
from tests.support import assert_exact, blobs, exact_state, random_state_of

pytestmark = pytest.mark.usefixtures("small_working_set")
TILES = ("gram", "update", "store_rows")


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)


def solve_and_multiply(matrix, kernel, X, sizes):
    batch = random_state_of(X, kernel, sizes).batch
    state, _ = Solver(matrix, kernel, X.shape[1], Settings(0.5)).solve(batch)
    assert exact_state(batch, state.beta, X, kernel).gaps().max() <= 0.51
    rows, weights = np.arange(len(X), dtype=np.int32), np.linspace(-1, 1, 20)
    (found,) = matrix.multiply([Product(rows, rows[:20], weights)], np.float32)
    assert_allclose(found, reference.gram(kernel, X, X[:20]) @ weights, atol=1e-4)
    return state


@pytest.mark.usefixtures("in_float32")
def test_one_table_serves_every_gamma(emulate):
    device, X = emulate(), blobs(100, 130)[0] / 2.5
    first = open_backend("cuda").kernel_matrix(X, Kernel(RBF), None)
    matrices = {gamma: first.with_kernel(Kernel(RBF, gamma)) for gamma in (0.1, 0.02)}
    for gamma in (0.1, 0.02, 0.1):
        solve_and_multiply(matrices[gamma], Kernel(RBF, gamma), X, [80, 80])
    assert device.log.count(("upload", X.nbytes)) == 1
    assert [device.launches()[each] for each in ("split", "store_rows", "gram")] == [1, 1, 0]
    before = device.launches()
    rows = np.arange(100, dtype=np.int32)
    matrices[0.02].multiply([Product(rows, rows, np.ones(100))], np.float32)
    assert device.launches() - before == {"update_stored": 1}


@pytest.mark.parametrize("float32", [False, True])
def test_kernels_with_other_inner_products_take_turns(gpu, request, float32):
    if float32:
        request.getfixturevalue("in_float32")
    X = blobs(100, 20)[0] / 3 + 0.5
    first = open_backend("cuda").kernel_matrix(X, Kernel(RBF), None)
    kernels = [Kernel(RBF, 0.3), Kernel(POLY, 0.1, 1.0), Kernel(RBF, 0.3, by_differences=True)]
    matrices = [first.with_kernel(kernel) for kernel in kernels]
    for k in (0, 1, 2, 0):
        solve_and_multiply(matrices[k], kernels[k], X, [80, 80])


def test_a_search_computes_inner_products_once(emulate):
    device, (X, y) = emulate(), blobs(90, 70, n_classes=3, separation=3)
    grid = {"C": [0.5, 5], "gamma": [0.005, 0.05]}
    ours, on_cpu = (
        GridSearchCV(SVC(device=each), grid, cv=3, refit=False).fit(X, y)
        for each in ("cuda", "cpu")
    )
    assert_allclose(ours.cv_results_["mean_test_score"], on_cpu.cv_results_["mean_test_score"])
    assert sum(device.launches()[each] for each in TILES) == 1


def test_class_pairs_on_wide_rows_share_a_table(emulate):
    device, (X, y) = emulate(), blobs(120, 70, n_classes=4, separation=5)
    assert_exact(SVC(device="cuda").fit(X, y), X, y)
    assert [device.launches()[each] for each in TILES] == [0, 0, 1]


@pytest.mark.usefixtures("in_float32")
def test_class_pairs_on_tensor_cores_share_a_row_cache(emulate):
    device, (X, y) = emulate(), blobs(150, 130, n_classes=3, separation=8)
    assert_exact(SVC(device="cuda").fit(X, y), X, y)
    assert device.launches()["store_rows"] >= device.launches()["solve"] > 0


def rows_computed(matrix):
    (cache,) = matrix._shared._stores.values()
    return int(matrix._shared.device.download(cache.arguments["ring"])["issued"][0]), cache.capacity


def test_with_room_no_row_is_computed_twice(emulate):
    emulate()
    X, kernel = blobs(300, 70)[0] / 3, Kernel(RBF, 0.1)
    matrix = open_backend("cuda").kernel_matrix(X, kernel, None)
    state = solve_and_multiply(matrix, kernel, X, [200])
    computed, _ = rows_computed(matrix)
    support = set(state.batch.rows[state.beta != 0])
    assert len(support) <= computed <= len({*state.batch.rows, *range(20)})


def test_a_cache_that_goes_round_gives_the_same_bits_in_any_order(emulate, monkeypatch):
    """Tickets are drawn by whichever thread comes first."""
    monkeypatch.setattr("gpusvm.backends.cuda.backend.LARGEST_WORKING_SET", 32)
    X, kernel, results = blobs(300, 70)[0] / 3, Kernel(RBF, 0.1), []
    for seed in range(3):
        emulate(seed=seed)
        matrix = open_backend("cuda").kernel_matrix(X, kernel, 400_000).with_kernel(kernel)
        results.append(solve_and_multiply(matrix, kernel, X, [160, 160]).f)
        computed, capacity = rows_computed(matrix)
        assert capacity < min(len(X), computed)
    for result in results[1:]:
        assert_array_equal(result, results[0])
