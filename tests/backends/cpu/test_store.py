"""Stored kernel values: the plan, eviction, and threads that share a store."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm.backends import reference
from gpusvm.backends.cpu.loops.lazy_block import fetch_rows
from gpusvm.backends.cpu.loops.simd import aligned_empty
from gpusvm.backends.cpu.rows import PreparedRows
from gpusvm.backends.cpu.store import Store, StoredValues
from gpusvm.backends.cpu.symmetry import multiply_by_symmetry
from gpusvm.backends.cpu.values import KernelValues
from gpusvm.backends.storage_plan import Demand, Storage, plan_storage
from tests.support import KERNELS, blobs

pytestmark = pytest.mark.host_only
ROWS = np.arange(320, dtype=np.int32)


def rows_and_values(n_features, kernel="rbf", n_rows=320, precision=np.float32):
    X = blobs(n_rows, n_features)[0] / np.sqrt(n_features / 2)
    return X, PreparedRows(X, KERNELS[kernel]).values(KERNELS[kernel], precision)


def stored(values, capacity, shared=False, rows=ROWS):
    memory = aligned_empty(len(rows) * capacity, np.float32)
    if not shared:
        return StoredValues(values, Store(values, rows, memory))
    products = values._replace(kernel=KERNELS["linear"])
    return StoredValues(values, Store(products, rows, memory, values.points.norms))


def block_of(values, rows):
    block = np.full(len(rows) ** 2, np.nan, np.float32)
    if source := values.store_square(rows, block):
        fetch_rows(source, block, len(rows), np.arange(len(rows)))
        assert_array_equal(source.diagonal, block[:: len(rows) + 1])
    return block


@pytest.mark.parametrize(
    ("demand", "capacity", "compute_cost", "expected"),
    [
        (Demand(100, 10**4, 10), 100, 1.2, Storage.NOTHING),
        (Demand(100, 10**4), 100, 9, Storage.ALL),
        (Demand(100, 10**4, 10), 99, 9, Storage.ROWS),
        (Demand(100, 9999, 10), 100, 9, Storage.ROWS),
        (Demand(100, 0, 10), 19, 9, Storage.NOTHING),
        (Demand(100, 0, 80), 100, 9, Storage.ROWS),
        (Demand(100, 0, 0), 100, 9, Storage.NOTHING),
        (Demand(100, 0, 10, is_local=True), 100, 9, Storage.NOTHING),
    ],
)
def test_the_plan(demand, capacity, compute_cost, expected):
    assert plan_storage(demand, capacity, compute_cost, read_cost=1) is expected


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("capacity", [1, 7, 40, 300, 320])
def test_the_same_values_at_any_capacity(capacity, shared):
    (X, values), random = rows_and_values(1600, n_rows=500), np.random.default_rng(capacity)
    rows = np.sort(random.permutation(500)[:320]).astype(np.int32)
    through, K = stored(values, capacity, shared, rows), reference.gram(KERNELS["rbf"], X, X)
    for n_targets in [320, 320, 50, 5, 320, 100] * 3:
        targets, changed = random.permutation(rows)[:n_targets], random.permutation(rows[:60])[:45]
        delta = random.normal(size=45)
        expected = K[np.ix_(targets, changed)] @ delta
        assert_allclose(through.multiply(targets, changed, delta), expected, atol=1e-5)
    assert np.count_nonzero(through.store.row_starts >= 0) == min(capacity, 60)
    members = np.r_[rows[60:70], changed, changed[:9]]
    assert_array_equal(block_of(through, members), block_of(values, members))


def test_the_lines_used_longest_ago_are_evicted():
    through = stored(rows_and_values(1600)[1], 6)
    for columns in ([0, 1, 2], [3, 4, 5], [0, 6], [7, 8]):
        through.multiply(ROWS, ROWS[columns], np.ones(len(columns)))
    assert np.flatnonzero(through.store.row_starts >= 0).tolist() == [0, 4, 5, 6, 7, 8]


def test_cheap_lines_are_stored_only_once_they_would_have_paid():
    through, counts = stored(rows_and_values(16)[1], 320), []
    for _ in range(30):
        through.multiply(ROWS, ROWS[:20], np.ones(20))
        counts.append(np.count_nonzero(through.store.row_starts >= 0))
    assert (counts[0], counts[-1]) == (0, 20 * (through.cost < through.direct.cost))


def test_the_whole_matrix_is_stored_once_blocks_have_cost_as_much():
    (_, values), random = rows_and_values(2000, "linear"), np.random.default_rng(0)
    through, counts = stored(values, 320), []
    for _ in range(12):
        members = random.permutation(ROWS)[:128]
        assert_array_equal(block_of(through, members), block_of(values, members))
        counts.append(np.count_nonzero(through.store.row_starts >= 0))
    assert (counts[0], counts[-1]) == (0, 320)


def test_threads_compute_each_line_once_and_get_the_same_bits(monkeypatch):
    (_, values), computed, real = rows_and_values(300), [], KernelValues.store
    monkeypatch.setattr(KernelValues, "store", lambda *a: (computed.extend(a[2]), real(*a)))
    through, start = stored(values, 320, shared=True), threading.Barrier(8)

    def work(seed):
        random = np.random.default_rng(seed)
        start.wait()
        for _ in range(20):
            given = ROWS, random.permutation(ROWS)[:30], random.normal(size=30)
            assert_array_equal(through.multiply(*given), values.multiply(*given))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sorted(computed) == ROWS.tolist()


def test_a_thread_that_waits_for_a_line_is_released_if_its_maker_fails(monkeypatch):
    store, real = stored(rows_and_values(300)[1], 10, shared=True).store, KernelValues.store
    begun, waiting = threading.Event(), threading.Event()

    def fail(*_):
        begun.set(), waiting.wait(10)
        raise KeyboardInterrupt

    monkeypatch.setattr(KernelValues, "store", fail)
    real_wait = store._changed.wait
    store._changed.wait = lambda *a: (waiting.set(), real_wait(*a))
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(store.admit, ROWS[:10])
        begun.wait(10)
        assert pool.submit(store.admit, ROWS[:5]).result(10) is False
        assert isinstance(first.exception(), KeyboardInterrupt)
    monkeypatch.setattr(KernelValues, "store", real)
    assert store.admit(ROWS[10:20])  # the slots were given back


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("shared_rows", [0, 100, 1000])
def test_products_by_symmetry(kernel, shared_rows):
    X, values = rows_and_values(5, kernel, 2500, np.float64)
    random = np.random.default_rng(0)
    order = random.permutation(2500).astype(np.int32)
    rows, columns = order[:1200], order[1200 - shared_rows :][:1100]
    rows, columns = np.r_[rows, rows[-30:]], np.r_[columns, columns[:30]]  # as in regression
    weights = random.normal(size=len(columns))
    expected = reference.gram(KERNELS[kernel], X[rows], X[columns]) @ weights
    assert_allclose(multiply_by_symmetry(values, rows, columns, weights), expected, atol=1e-10)
