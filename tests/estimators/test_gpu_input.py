"""Input that is already on the GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpusvm
from gpusvm import SVC
from gpusvm.backends import reference
from gpusvm.backends.choice import from_gpu
from gpusvm.core.kernel import RBF, Kernel
from gpusvm.core.readout import Readout
from gpusvm.estimators.inputs import library_of, on_host
from gpusvm.prediction.predictor import Predictor
from tests.emulator.device import TensorOnDevice
from tests.prediction.test_accuracy import model_with_heavy_pairs
from tests.support import NAMES, blobs

METHODS = ("predict", "decision_function", "predict_proba", "predict_log_proba", "score_samples")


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
    monkeypatch.setattr("gpusvm.prediction.predictor._ELEMENTS_PER_CHUNK", 150)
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


@pytest.mark.usefixtures("dispatch")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        *(getattr(gpusvm, name)() for name in NAMES),
        SVC(probability=True, break_ties=True, random_state=0),
        SVC(kernel="linear", decision_function_shape="ovo"),
        SVC(device="cpu"),
        SVC(history=True, max_iter=10**5),
        gpusvm.SVR(epsilon=10),  # it has no vectors
        gpusvm.MultipleKernelSVC(),
    ],
)
def test_with_dispatch_results_are_in_the_inputs_library(to_gpu, model, n_classes, monkeypatch):
    monkeypatch.setattr("gpusvm.prediction.predictor._ELEMENTS_PER_CHUNK", 150)
    X, y = blobs(60, n_classes=n_classes)
    rows, _ = to_gpu(X), model.fit(to_gpu(X), to_gpu(3 * y))
    for method in filter(lambda name: hasattr(model, name), METHODS):
        found, expected = getattr(model, method)(rows), getattr(model, method)(X)
        assert (type(found), found.device, type(expected)) == (type(rows), rows.device, np.ndarray)
        assert_allclose(on_host(found), expected, atol=1e-9, strict=True)


@pytest.mark.usefixtures("dispatch")
@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_with_dispatch_text_labels_are_numpys(to_gpu, name):
    X, y = blobs(40, n_classes=3)
    model = getattr(gpusvm, name)().fit(X, np.array(list("abc"))[y])
    assert_array_equal(model.predict(to_gpu(X)), model.predict(X), strict=True)


@pytest.mark.usefixtures("dispatch")
def test_with_dispatch_only_error_bounds_reach_the_host(emulate):
    device, (model, rows) = emulate(), model_with_heavy_pairs(Kernel(RBF, 1.0), 1e5, 1)
    predictor, given = Predictor(model, np.zeros(1), 1e-3), TensorOnDevice(rows)
    predictor.apply(rows, "cuda")
    device.log.clear()
    values = predictor.apply(from_gpu(given), "cuda", Readout(library=library_of(given)))
    # The 30 rows near the heavy vectors, and no others, are done again in float64.
    assert [size for event, size in device.log if event == "download"] == [8 * len(rows), 8 * 30]
    assert_allclose(values._values, reference.evaluate(model, rows), rtol=0, atol=1e-3)


def test_a_linear_model_follows_its_coefficients_on_the_gpu(to_gpu):
    X, y = blobs(40)
    model = gpusvm.LinearSVR(random_state=0).fit(X, y)
    model.predict(to_gpu(X))
    model.coef_[0] += 1
    assert_allclose(model.predict(to_gpu(X)), X @ model.coef_ + model.intercept_)
