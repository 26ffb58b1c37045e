"""CUDA with too little memory: allocations that fail, and prediction in chunks."""

from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm import SVC, SVR
from gpusvm.backends.choice import open_backend
from gpusvm.backends.cuda.pool import Pool
from gpusvm.core.expansion import Expansion
from tests.support import KERNELS, assert_exact, blobs


def assert_fits_and_predicts(model, X, y):
    assert_exact(model.fit(X, y), X, y)
    assert model.device_ == "cuda:0"
    method = "predict" if isinstance(model, SVR) else "decision_function"
    values = getattr(model, method)(X)
    assert_allclose(values, getattr(model.set_params(device="cpu"), method)(X), atol=model.tol)


def refuse(owner, monkeypatch, refused, method="_allocate"):
    """Makes allocations fail where ``refused(number, n_bytes)``; returns the counter."""
    allocate, numbers = getattr(owner, method), count()

    def allocate_or_fail(*given):
        if refused(next(numbers), given[-1]):
            raise MemoryError("refused")
        return allocate(*given)

    monkeypatch.setattr(owner, method, allocate_or_fail)
    return numbers


@pytest.mark.usefixtures("small_working_set")
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
@pytest.mark.parametrize(("method", "least"), [("take", 30), ("_allocate", 1)])
def test_any_one_allocation_may_fail(emulate, kernel, method, least):
    """Of a buffer from the pool, or of a slab from the driver."""
    X, y = blobs(100, 70, separation=5)  # wide enough for a row cache
    X = X @ X.T if kernel == "precomputed" else X
    for failing in count():
        device = emulate()
        with pytest.MonkeyPatch.context() as patch:
            owner = Pool if method == "take" else device
            numbers = refuse(owner, patch, lambda k, _, failing=failing: k == failing, method)
            assert_fits_and_predicts(SVC(device="cuda", kernel=kernel, tol=0.1), X, y)
        assert device.used == 0
        if next(numbers) <= failing:
            break
    assert failing > least


@pytest.mark.parametrize("largest", [300_000, 30_000])
def test_memory_that_is_free_but_cannot_be_had(emulate, monkeypatch, largest):
    """As when it is fragmented, or another process takes it first."""
    device, (X, y) = emulate(), blobs(330, 70, n_classes=3, separation=6)
    refuse(device, monkeypatch, lambda _, n_bytes: n_bytes > largest)
    assert_fits_and_predicts(SVC(device="cuda"), X, y)


def test_a_device_that_gives_nothing_ends_in_a_memory_error(emulate, monkeypatch):
    device, (X, y) = emulate(), blobs(40)
    model = SVC(device="cuda").fit(X, y)
    refuse(device, monkeypatch, lambda *_: True)
    for call in (model.predict, lambda X: SVC(device="cuda").fit(X, y)):
        with pytest.raises(MemoryError, match="refused"):
            call(X)


def test_a_chunk_goes_up_before_the_last_one_is_fetched(emulate):
    device, X = emulate(capacity=100_000), blobs(1000)[0]
    each = np.arange(10)
    open_backend("cuda").evaluator(
        Expansion(KERNELS["rbf"], X[:10], 10, each, each, each), np.float64
    )(X)
    log = device.traffic()
    following = [log[k + 1][0] for k, entry in enumerate(log) if entry[1] == "sum_decisions"]
    assert following[:-1] == ["upload"] * (len(following) - 1) != []
