"""The CUDA host code: the launcher's checks, traffic on the bus, and device memory."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm import SVC, SVR, NuSVR
from gpusvm.backends import reference
from gpusvm.backends.choice import open_backend
from gpusvm.backends.cuda.programs import Variant, record
from gpusvm.backends.protocol import Product
from gpusvm.core.expansion import Expansion
from tests.emulator.device import SMALL_CARD
from tests.support import KERNELS, assert_exact, blobs


@pytest.fixture
def prepare_arguments(gpu):
    given = {"data": np.ones(2), "picks": np.zeros(1, np.int32), "origin": np.zeros(2)}
    blank = {"values": gpu.empty(2, np.float32), "norms": gpu.empty(1, np.float32)}
    return {
        **{k: gpu.upload(v) for k, v in given.items()},
        **blank,
        "first": 0,
        "n_rows": 1,
        "n_features": 2,
        "term": 0,
    }


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("origin", np.zeros(2), TypeError),
        ("values", "a float64 buffer", TypeError),
        ("n_rows", 1.5, TypeError),
        ("n_rows", 2**31, OverflowError),
    ],
)
def test_the_launcher_refuses_a_wrong_argument(gpu, prepare_arguments, name, value, error):
    prepare_arguments[name] = prepare_arguments["data"] if isinstance(value, str) else value
    with pytest.raises(error):
        gpu.launch("prepare", (1, 1), 32, prepare_arguments, Variant(np.float32))


@pytest.mark.parametrize(
    ("grid", "threads"), [((0, 1), 32), ((1, 65536), 32), ((1, 1), 33), ((1, 1), 512)]
)
def test_the_launcher_refuses_a_wrong_shape(gpu, prepare_arguments, grid, threads):
    with pytest.raises(ValueError, match="prepare"):
        gpu.launch("prepare", grid, threads, prepare_arguments, Variant(np.float32))


@pytest.mark.usefixtures("small_working_set")
def test_only_a_few_records_cross_the_bus_between_rounds(emulate):
    device = emulate()
    X, y = blobs(1500, separation=2)
    SVC(device="cuda").fit(X, y)
    log = device.traffic()
    rounds = [k for k, entry in enumerate(log) if entry == ("launch", "solve")]
    during = log[rounds[0] : rounds[-1]]
    assert device.launches()["shrink"] > 0
    assert max(what for event, what in during if event != "launch") <= record("Report").itemsize
    assert sum(event == "download" for event, _ in during) <= len(rounds) / 2


def test_class_pairs_advance_in_the_same_launches(emulate):
    device = emulate()
    SVC(device="cuda").fit(*blobs(200, n_classes=8))
    assert device.launches()["solve"] <= 8  # for 28 pairs


def test_a_small_budget_means_more_waves_and_the_same_answer(emulate):
    X, y = blobs(600, n_classes=6, separation=3)
    device = emulate(capacity=400_000)  # the blocks of all 15 pairs would take 6 MB
    assert_exact(SVC(device="cuda").fit(X, y), X, y)
    assert device.peak <= 400_000


def test_device_memory_is_the_data_the_state_and_the_cache(emulate):
    device = emulate()
    X, y = blobs(4000, 10, separation=3.5)
    SVC(device="cuda", cache_size=0.1).fit(X, y)
    assert device.peak <= 2.5 * X.nbytes + 100 * len(X) + 0.1 * 2**20


def test_device_memory_is_handed_back_without_the_cycle_collector(emulate):
    device = emulate()
    X, y = blobs(100)
    gc.disable()
    try:
        model = SVC(device="cuda").fit(X, y)
        assert device.used == 0
        model.predict(X)
        del model
        assert device.used == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_the_linear_kernels_sum_keeps_what_is_left_after_cancelling(gpu, layout):
    half = np.random.default_rng(0).uniform(1e7, 1e8, (300, 3))
    X, rows = np.r_[[[1e-9, 0, 2e-9]], half, half[::-1]], np.arange(601, dtype=np.int32)
    weights = np.r_[1, np.repeat([1 / 3, -1 / 3], 300)]
    matrix = open_backend("cuda").kernel_matrix(layout(X), KERNELS["linear"], None)
    (found,) = matrix.multiply([Product(rows[1:9], rows, weights)])
    assert_allclose(found, X[1:9] @ X[0], rtol=1e-9)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_single_columns_on_the_same_rows_share_their_tiles(emulate, layout):
    device, X, rows = emulate(), blobs(200)[0], np.arange(199, 20, -2, dtype=np.int32)
    columns, weights = np.arange(70, dtype=np.int32)[:, None], np.linspace(1, 2, 70)[:, None]
    matrix = open_backend("cuda").kernel_matrix(layout(X), KERNELS["rbf"], None)
    found = matrix.multiply([Product(rows, *each) for each in zip(columns, weights, strict=True)])
    assert_allclose(found, weights * reference.gram(KERNELS["rbf"], X[:70], X[rows]))
    assert device.launches()["predict"] == 1


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_few_rows_against_many_columns_fill_the_card(emulate, layout, precision):
    device = emulate(card=SMALL_CARD._replace(multiprocessors=7))
    X, kernel, grids = blobs(1000, 12)[0], KERNELS["rbf"], {}
    run = device._run
    device._run = lambda *given: grids.update({given[1]: given[2]}) or run(*given)
    each, weights = np.arange(1000, dtype=np.int32), np.linspace(-1, 1, 1000)
    expected = reference.gram(kernel, X[:20], X) @ weights
    matrix = open_backend("cuda").kernel_matrix(layout(X), kernel, None)
    products = [Product(each[:20], each, weights), Product(each[:3], each[:70], weights[:70])]
    found = matrix.multiply(products, precision)
    assert_allclose(found[0], expected, atol=1e-4)
    assert_allclose(found[1], reference.gram(kernel, X[:3], X[:70]) @ weights[:70], atol=1e-4)
    model = Expansion(kernel, layout(X), 1, each, 0 * each, weights)
    values = open_backend("cuda").evaluator(model, precision)(layout(X[:20]))
    assert_allclose(values.ravel(), expected, atol=1e-4)
    assert min(np.prod(grids[name]) for name in ("update", "predict")) >= 7


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("make", [SVR, NuSVR])
def test_regression_computes_each_row_once_in_an_update(emulate, make):
    device, X, leaders = emulate(), blobs(300, 3)[0], []
    run = device._run

    def run_and_count(program, kernel, *rest):
        run(program, kernel, *rest)
        if kernel == "pair_up":
            stretches, order, *_, counts = (each._bytes.view(np.int32) for each in rest[-1])
            rows = order[stretches[0] :][: stretches[1]] % 300
            leaders.append((counts[0], len(set(rows.tolist())), len(rows)))

    device._run, y = run_and_count, np.sin(X[:, 0])
    assert_exact(make(device="cuda").fit(X, y), X, y)
    found, distinct, variables = np.transpose(leaders)
    assert (found == distinct).all()
    assert {300, 600} <= {*found, *variables} != {300, 600}  # the whole problem, and some levels
