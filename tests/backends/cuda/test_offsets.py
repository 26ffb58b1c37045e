"""Offsets past 32 bits, in emulated arrays of which only the ends are ever touched."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm.backends import reference
from gpusvm.backends.cuda.array import CudaArray
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.cache import RowCache
from gpusvm.backends.cuda.points import PlacedRows
from gpusvm.backends.cuda.programs import record
from gpusvm.backends.cuda.values import ComputedValues, RectangleBounds, rectangle_buffers, run
from gpusvm.backends.cuda.workspace import CudaWorkspace
from gpusvm.backends.protocol import Product, Task
from gpusvm.core.kernel import PRECOMPUTED, Kernel
from gpusvm.solver.solve import Settings, Solver
from tests.support import KERNELS, blobs, exact_state, random_state_of

PAST = 2**32
X, WEIGHTS = blobs(40, 64)[0] / 3, np.linspace(-1, 1, 40)


@pytest.fixture
def device(emulate):
    return emulate(capacity=1 << 40)


def after(device, n_zeros, buffer):
    """A copy of the buffer behind so many zeros."""
    longer = device.empty(n_zeros + buffer.size, buffer.dtype)
    longer.memory._bytes[n_zeros * buffer.dtype.itemsize :] = buffer.memory._bytes
    return longer


def product(device, values, rows, columns, weights):
    buffers = rectangle_buffers(device, values, [Product(rows, columns, weights)])
    run(values.update(buffers, RectangleBounds.within([len(rows)], [len(columns)])))
    return device.download(buffers["f"])


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_in_the_callers_rows(device, precision):
    skipped = PAST // X.shape[1]
    buffer = after(device, PAST, device.upload(X.astype(np.float32)))
    matrix = CudaBackend(device).kernel_matrix(
        CudaArray(device, buffer, (skipped + 40, 64)), KERNELS["poly"], None
    )
    rows = skipped + np.arange(40, dtype=np.int32)
    (found,) = matrix.multiply([Product(rows, rows, WEIGHTS)], precision)
    assert_allclose(found, reference.gram(KERNELS["poly"], X, X) @ WEIGHTS, atol=1e-4)


@pytest.mark.parametrize(
    ("layout", "kernel"),
    [
        ("DENSE", "rbf"),
        ("DENSE", "linear"),
        ("SPLIT", "rbf"),
        ("SPARSE", "rbf"),
        ("SPARSE", "linear"),
    ],
)
def test_in_the_points(device, layout, kernel):
    tile = device.tuning.tensor_tile if layout == "SPLIT" else None
    placed = PlacedRows(device, sparse.csr_array(X) if layout == "SPARSE" else X)
    points = placed.prepare(np.zeros(64), np.float32, None, tile)
    skipped = 0 if layout == "SPARSE" else PAST // 64
    before = {"values": PAST, "features": PAST, "norms": skipped, "scales": skipped}
    moved = {
        k: after(device, n, getattr(points, k)) for k, n in before.items() if getattr(points, k)
    }
    if layout == "SPARSE":
        moved["starts"] = device.upload(device.download(points.starts) + PAST)
    values = ComputedValues(device, KERNELS[kernel], points._replace(**moved))
    rows = skipped + np.arange(40)
    expected = reference.gram(KERNELS[kernel], X, X) @ WEIGHTS
    assert_allclose(product(device, values, rows, rows, WEIGHTS), expected, atol=1e-4)


def test_in_a_precomputed_kernel(device):
    n, kernel = 66_000, KERNELS["rbf"]
    buffer = device.empty(n * n, np.float32)
    buffer.memory._bytes.view(np.float32).reshape(n, n)[-40:, -40:] = reference.gram(kernel, X, X)
    matrix, given = Kernel(PRECOMPUTED), random_state_of(X, kernel, [50]).batch
    batch = type(given)(**{**vars(given), "rows": given.rows + (n - 40)})
    matrix = CudaBackend(device).kernel_matrix(CudaArray(device, buffer, (n, n)), matrix, None)
    state, _ = Solver(matrix, matrix, 1, Settings(1e-3)).solve(batch)
    assert exact_state(given, state.beta, X, kernel).gaps() <= 1e-3


def test_in_the_row_cache(device):
    many, kernel = blobs(66_000, 1)[0], KERNELS["rbf"]
    points = PlacedRows(device, many).prepare(np.zeros(1), np.float32)
    cache = RowCache(device, kernel, points, len(many), whole=False)
    device.write(cache.arguments["ring"], np.array([(65_990, 65_990, 0)], record("Ring")))
    rows, columns = np.arange(65_900, 66_000), np.array([5, 65_999, 300])
    found = product(
        device, ComputedValues(device, kernel, points, cache), rows, columns, WEIGHTS[:3]
    )
    lines = cache.matrix.memory._bytes.view(np.float32).reshape(-1, cache.pitch)
    assert lines[65_990:65_993, : len(many)].all()  # not where a wrapped offset would put them
    assert_allclose(
        found, reference.gram(kernel, many[rows], many[columns]) @ WEIGHTS[:3], atol=1e-5
    )


def test_in_the_blocks_of_a_wave(device):
    n, kernel = PAST // 1024**2 + 1, KERNELS["rbf"]
    state = random_state_of(X, kernel, [1] * (n - 1) + [50])
    values = ComputedValues(device, kernel, PlacedRows(device, X).prepare(np.zeros(64), np.float32))
    space = CudaWorkspace(device, values, state, np.arange(n), 1024)
    space.assign([Task(n - 1, 50, 1024, 1e-3, 10**6)])
    for step in (space.gram, space.solve, space.update, space.finish):
        step()
    assert exact_state(state.batch, state.beta, X, kernel).gaps()[-1] <= 1e-3
    assert space.values["blocks"].memory._bytes.view(np.float32)[PAST] == pytest.approx(1)
