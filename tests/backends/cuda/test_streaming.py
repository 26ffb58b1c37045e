"""CUDA fits on more data than the device holds."""

import numpy as np
import pytest
from scipy import sparse

from gpusvm import SVC, SVR, LinearSVC, NuSVC
from gpusvm.backends.cuda.backend import CudaBackend
from tests.backends.cuda.test_memory import assert_fits_and_predicts
from tests.support import blobs


def test_a_memmap_of_four_times_the_device(emulate, tmp_path):
    X, y = blobs(2200, 3, separation=2.5)
    wide = X @ np.linalg.qr(np.random.default_rng(0).normal(size=(180, 3)))[0].T
    np.save(tmp_path / "X.npy", wide)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    device = emulate(capacity=X.nbytes // 4)
    assert_fits_and_predicts(SVC(device="cuda", gamma=0.1), X, y)

    # Rounds on a shrunken active set follow each other with nothing on the bus.
    gaps = np.diff([k for k, entry in enumerate(device.log) if entry == ("launch", "solve")])
    assert (gaps <= 4).mean() > 0.5


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize(
    ("model", "n_classes", "layout"),
    [
        (SVC(kernel="linear", C=0.01), 2, np.asarray),
        (SVC(probability=True, random_state=0), 3, np.asarray),
        (NuSVC(nu=0.2), 2, np.asarray),
        (SVR(epsilon=0.4), 2, np.asarray),
        (SVC(), 2, lambda X: sparse.csr_array(X * (np.arange(X.shape[1]) % 5 == 0))),
    ],
)
def test_every_kind_of_fit_streams(emulate, monkeypatch, model, n_classes, layout):
    monkeypatch.setattr(CudaBackend, "can_stream", lambda *_: True)  # with even fewer rows
    X, y = blobs(160, 200, n_classes, separation=14)
    X = layout(X)
    emulate(capacity=X.size * 8 * 3 // 4 + 10_000)
    assert_fits_and_predicts(model.set_params(device="cuda"), X, y)


def test_what_cannot_stream_is_refused_at_once(emulate):
    device, (X, y) = emulate(capacity=500_000), blobs(1000, 100)
    for model, data in [(LinearSVC(), X), (SVC(kernel="precomputed"), X @ X.T)]:
        with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes on cuda:0, and 500,000 are"):
            model.set_params(device="cuda").fit(data, y)
    assert not device.log
