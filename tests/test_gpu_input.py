"""Input that is already on the GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpusvm
from gpusvm import SVC
from tests.emulator.device import TensorOnDevice
from tests.support import NAMES, blobs


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_gpu_arrays_give_the_host_arrays_model(to_gpu, name, dtype):
    X, y = blobs(90, n_classes=3)
    X, weights = (3 * X).astype(dtype), np.linspace(0.8, 1.2, 90)
    make = getattr(gpusvm, name)
    model = make(tol=1e-6).fit(to_gpu(X), to_gpu(y), to_gpu(weights))
    assert (model.device_, model.n_features_in_) == ("cuda:0", 5)
    expected = make(device="cpu", tol=1e-6).fit(X, y, weights)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    assert_allclose(getattr(model, method)(to_gpu(X)), getattr(expected, method)(X), atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "poly", "precomputed"])
def test_other_kernels_and_chunks(to_gpu, kernel, monkeypatch):
    monkeypatch.setattr("gpusvm.training.prediction._ELEMENTS_PER_CHUNK", 150)
    X, y = blobs(70, n_classes=3)
    X = X @ X.T if kernel == "precomputed" else X
    model, expected = (
        SVC(kernel=kernel, tol=1e-7).fit(to_gpu(X), y),
        SVC(kernel=kernel, tol=1e-7).fit(X, y),
    )
    assert_allclose(model.decision_function(to_gpu(X)), expected.decision_function(X), atol=1e-5)


def test_bad_gpu_arrays_get_the_usual_errors(to_gpu):
    X, y = blobs(40)
    model = SVC().fit(X, y)
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(to_gpu(X[:, :4]))
    with pytest.raises(ValueError, match="Expected 2D array"):
        model.predict(to_gpu(X[0]))
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        SVC().fit(to_gpu(X), y[1:])
    X[17, 3] = np.nan
    with pytest.raises(ValueError, match="contains NaN"):
        SVC().fit(to_gpu(X), y)


def test_the_cpu_takes_gpu_arrays_when_told_to(to_gpu):
    X, y = blobs(40)
    assert SVC(device="cpu").fit(to_gpu(X), y).device_ == "cpu"


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_the_rows_never_visit_the_host(emulate, name):
    device, (X, y) = emulate(), blobs(1000, 40, separation=6)
    getattr(gpusvm, name)().fit(TensorOnDevice(X), y).predict(TensorOnDevice(X))
    assert max(what for event, what in device.traffic() if event != "launch") < X.nbytes / 8
