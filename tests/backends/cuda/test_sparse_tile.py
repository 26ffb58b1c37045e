"""The sparse tile on rows of any lengths and places, and how much indexing they cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm.backends import reference
from gpusvm.backends.cuda.cache import RowCache
from gpusvm.backends.cuda.points import PlacedRows
from tests.support import KERNELS

WIDTH, PLACES = 6400, np.arange(6400)
SHAPES = {
    "short": lambda row, chance: chance < 0.004,
    "one long": lambda row, chance: chance < np.where(row == 7, 0.9, 0.002),
    "all long": lambda row, chance: chance < np.where(row < 32, 0.03, 0.002),
    "each in its own range": lambda row, chance: (row == PLACES // 200) & (chance < 0.5),
    "a full batch": lambda row, chance: (PLACES < 64) & (row < 32),
    "a batch and one": lambda row, chance: (64 + (row == 31) > PLACES) & (row < 32),
}


def products_of(device, shape, n_rows, real):
    random = np.random.default_rng(0)
    chosen = SHAPES[shape](np.arange(n_rows)[:, None], random.random((n_rows, WIDTH)))
    X = (random.normal(size=chosen.shape) * chosen).astype(np.float32)
    points = PlacedRows(device, sparse.csr_array(X)).prepare(X[0], real)
    table = RowCache(device, KERNELS["linear"], points, n_rows, whole=True).matrix
    return X, device.download(table).reshape(n_rows, -1)[:, :n_rows]


@pytest.mark.parametrize(("real", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_product_is_the_same_whichever_row_is_indexed(gpu, shape, real, tolerance):
    X, found = products_of(gpu, shape, 70, real)
    assert_allclose(found, reference.gram(KERNELS["linear"], X, X), tolerance, 10 * tolerance)
    assert (found == found.T).all()


@pytest.mark.parametrize(("shape", "n_builds"), [("short", 9), ("one long", 8 + 2 * 4)])
def test_an_index_serves_all_columns_or_a_stretch_of_them(emulate, shape, n_builds):
    """Nine blocks of rows meet five tiles of columns, which make two stretches."""
    device = emulate()
    products_of(device, shape, 270, np.float32)
    assert device.counts["store_rows"]["barriers"] <= 5 * n_builds + 9 * 5
