"""Few calls to the driver for memory, and all of it handed back."""

from copy import deepcopy

import numpy as np
import pytest

from gpusvm import SVC, LinearSVC
from tests.emulator.device import CARDS, GIB, MIB, TensorOnDevice
from tests.support import blobs, documents


@pytest.fixture
def h100(emulate):
    """Its memory, with tiles that are quick to emulate."""
    return emulate(capacity=CARDS["H100"].memory_bytes)


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize(
    ("model", "data", "at_first"),
    [
        (SVC(), blobs(1100, 12, separation=6), 2),
        (SVC(), blobs(400, 70, n_classes=4, separation=8), 2),
        (SVC(), documents(300, 5000), 2),
        (SVC(probability=True, random_state=0), blobs(400, n_classes=4, separation=6), 3),
        (LinearSVC(), blobs(2000, n_classes=3), 2),
    ],
)
def test_a_warm_fit_allocates_once_and_a_warm_prediction_never(h100, model, data, at_first):
    for most in (at_first, 1):
        h100.log.clear()
        model.set_params(device="cuda").fit(*data)
        assert 0 < h100.allocations() <= most
        assert h100.used == 0
    model.predict(data[0])
    h100.log.clear()
    for n_rows in (1, 100, None):
        model.predict(data[0][:n_rows])
    assert h100.allocations() == 0


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_a_warm_prediction_of_rows_on_the_gpu_never_allocates(h100, kind):
    X, y = blobs(300, n_classes=3)
    model = deepcopy(kind().fit(X, y))  # if Numba compiles in the fit, its garbage holds the model
    model.predict(TensorOnDevice(X))
    h100.log.clear()
    for n_rows in (1, 100, None):
        model.predict(TensorOnDevice(X[:n_rows]))
    assert h100.allocations() == 0
    del model
    assert h100.used == 0


def test_a_fit_hands_its_memory_back_beside_a_model_that_keeps_its_own(h100):
    X, y = blobs(300)
    model = SVC(device="cuda").fit(X, y)
    model.predict(X)
    kept = h100.used
    SVC(device="cuda").fit(X, y)
    assert h100.used == kept > 0
    del model
    assert h100.used == 0


def test_a_smaller_cache_size_is_not_given_the_last_fits_memory(emulate):
    device, (X, y) = emulate(), blobs(600, separation=4)
    SVC(device="cuda").fit(X, y)
    assert device.peak > 2 * MIB
    device.peak = 0
    SVC(device="cuda", cache_size=0.1).fit(X, y)
    assert device.peak < MIB / 2


def test_what_other_jobs_have_to_spare_is_free(emulate):
    device = emulate(capacity=GIB)
    jobs = [device.pooled() for _ in range(20)]
    for job in jobs:
        job.empty(40 * MIB, np.uint8)
    assert 0 < device.used < GIB / 8
    assert device.free_bytes() == GIB
    assert device.pooled().empty(GIB, np.uint8).size == device.peak


def test_buffers_never_overlap_and_their_places_join_up_again(emulate, monkeypatch):
    device, random, live = emulate(), np.random.default_rng(0), []
    part = device._part

    def placed(slab, offset, n_bytes):
        memory = part(slab, offset, n_bytes)
        memory.offset = offset
        return memory

    monkeypatch.setattr(device, "_part", placed)
    job = device.pooled()
    job.reserve(MIB)
    for _ in range(500):
        live = [each for each in live if random.random() < 0.95]
        live.append(job.upload(np.zeros(random.integers(1, 9000), np.uint8)))
        ends = sorted((each.memory.offset, each.memory.offset + each.size) for each in live)
        assert (np.diff(np.ravel(ends)) >= 0).all()
    live.clear()
    job.empty(MIB, np.uint8)
    assert device.allocations() == 1
