"""Bits, counts, pixels and float16 numbers take cheaper products, and lose nothing by it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import SVC
from gpusvm.backends import reference
from gpusvm.backends.cpu import evaluator
from gpusvm.backends.cpu.loops.points import BITS, PAIRS
from gpusvm.backends.cpu.loops.simd import HAS_PAIR_PRODUCTS
from gpusvm.backends.cpu.rows import PreparedRows
from gpusvm.backends.cuda.products import multiply
from gpusvm.backends.cuda.shared import SharedRows
from gpusvm.backends.protocol import Product
from gpusvm.core.arrays import spread
from gpusvm.core.kernel import KINDS, PRODUCT, RBF, Kernel
from gpusvm.core.whole_numbers import unit_of
from tests.support import assert_exact

IN_PAIRS = PAIRS if HAS_PAIR_PRODUCTS else PRODUCT


def data(kind, n_rows=200, width=301):
    random, shape = np.random.default_rng(0), (n_rows, width)
    pixels = random.integers(0, 256, shape)
    X = {
        "bits": lambda: 1.0 * (random.random(shape) < np.linspace(0.1, 0.9, width)),
        "pixels": lambda: pixels * 1.0,
        "pixels / 255": lambda: pixels / 255,
        "float32 pixels / 255": lambda: pixels.astype(np.float32) / np.float32(255),
        "largest counts": lambda: random.choice(
            [-2048.0, 0, 2047, 2048], shape, p=[0.4, 0.2, 0.2, 0.2]
        ),
        "larger counts": lambda: pixels * 100.0 + random.integers(0, 100, shape),
        "float16": lambda: random.normal(size=shape).astype(np.float16).astype(np.float32),
    }[kind.removesuffix(" but one")]()
    if kind.endswith("but one"):
        X[np.setdiff1d(np.arange(n_rows), spread(n_rows, 63))[5], -1] += (
            0.123456  # outside the sample
        )
    return X


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("values", "unit"),
    [
        ([0, 3, -7], 1),
        ([0, 1 / 255, 1], 1 / 255),
        ([0.5, 1.25, -0.25], 0.25),
        ([0, 0], None),
        ([1, 2049], None),
        ([1, np.pi], None),
        ([1e-300, 1], None),
        ([1, np.inf], None),
    ],
)
def test_the_unit(values, unit):
    assert unit_of(np.array(values, float)) == unit


@pytest.mark.host_only
@pytest.mark.parametrize("name", ["rbf", "poly", "tanimoto"])
@pytest.mark.parametrize(
    ("kind", "width", "terms"),
    [
        ("bits", 8100, (BITS, BITS)),
        ("bits", 333, (BITS, BITS)),
        ("pixels", 301, (IN_PAIRS, IN_PAIRS)),
        ("pixels / 255", 1030, (IN_PAIRS, IN_PAIRS)),
        ("float32 pixels / 255", 301, (IN_PAIRS, PRODUCT)),
        ("largest counts", 1030, (IN_PAIRS, IN_PAIRS)),
        ("larger counts", 301, (PRODUCT, PRODUCT)),
        ("bits but one", 333, (PRODUCT, PRODUCT)),
        ("pixels but one", 301, (PRODUCT, PRODUCT)),
    ],
)
def test_packed_rows_give_the_kernels_values(name, kind, width, terms):
    X = data(kind, width=width)
    if kind == "bits":
        X[0], X[1] = 1, 0  # a full row fills the counters, and its words look like NaN
    if kind == "largest counts":
        X[0], X[1], X[2:] = 2048, -2048, X[2:] * (np.arange(198) % 3 > 0)[:, None]
    kernel, rows = Kernel(KINDS[name], 1 / (width * X.var()), 1.0), np.arange(192, dtype=np.int32)
    expected = reference.gram(kernel, *[X[rows].astype(float)] * 2)
    for precision, term, error in zip((np.float32, np.float64), terms, (3e-6, 1e-13), strict=True):
        values = PreparedRows(X, kernel).values(kernel, precision)
        assert values.points.term == term
        values.store_square(rows, block := np.empty(192**2, precision))
        assert_allclose(block.reshape(192, 192), expected, atol=error * expected.max(), rtol=0)


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("kind", "kernel"),
    [("float32 pixels / 255", "rbf"), ("pixels", "cosine")]
    + [("bits", each) for each in ("rbf", "tanimoto", "minmax", "chi2", "laplacian")],
)
@pytest.mark.parametrize("n_rows", [80, 700])  # the larger model is evaluated in float32
def test_a_rows_prediction_is_its_own_whether_or_not_it_is_whole(kind, kernel, n_rows, monkeypatch):
    X, y = data(kind, n_rows, 401), np.arange(n_rows) % 3
    model = SVC(kernel=kernel, device="cpu").fit(X, y)
    assert_exact(model, X, y)
    rows = X[:70].copy()
    rows[::3, 5] += 0.3
    found = model.decision_function(rows)
    for some in (slice(0, 1), slice(1, 2), slice(0, None, 3), slice(1, None, 3), slice(2, 6)):
        assert_array_equal(model.decision_function(rows[some]), found[some])
    monkeypatch.setattr(evaluator, "packing_for", lambda *_: None)
    plain = SVC(kernel=kernel, device="cpu").fit(X, y).decision_function(rows)
    assert_allclose(found, plain, atol=0 if kind == "bits" else 1e-4, rtol=0)


@pytest.mark.parametrize(
    "kind",
    [
        "bits",
        "float32 pixels / 255",
        "float16",
        "larger counts",
        "pixels but one",
        "float16 but one",
    ],
)
@pytest.mark.parametrize("width", [33, 130])
def test_tensor_cores_take_high_halves_alone_where_those_are_exact(gpu, kind, width):
    X, rows = data(kind, 100, width), np.arange(100, dtype=np.int32)
    kernel, shared = Kernel(RBF, 1 / (width * X.var())), SharedRows(gpu, X, None)
    shared.norms(kernel)
    high_only = shared.at_hand(kernel, np.float32)._points.high_only
    assert high_only == (kind in ("bits", "float32 pixels / 255", "float16"))
    weights = np.linspace(-1, 1, 40)
    (found,) = multiply(shared, kernel, [Product(rows, rows[:40], weights)], np.float32)
    X = X.astype(float)
    assert_allclose(found, reference.gram(kernel, X, X[:40]) @ weights, atol=3e-6)


def test_a_fit_on_pixels_is_exact(device, small_working_set, monkeypatch):
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)
    X = data("float32 pixels / 255", 150, 400)
    y = X[:, :9].sum(axis=1) > 4.5
    assert_exact(SVC(C=5, device=device).fit(X, y), X, y)
