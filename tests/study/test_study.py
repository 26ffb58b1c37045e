"""What the classes to study have in common: scikit-learn's contract, saving and curves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import svm
from sklearn.base import clone
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import check_estimator

from gpusvm import KernelPerceptron, MultipleKernelSVC, TextbookSVC, load, plot, save
from tests.support import blobs

pytestmark = [
    pytest.mark.host_only,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
STEPWISE = [TextbookSVC(random_state=0), KernelPerceptron(max_iter=200, random_state=0)]
ALL = [*STEPWISE, MultipleKernelSVC()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", ALL, ids=repr)
def test_check_estimator(model):
    results = check_estimator(model, expected_failed_checks=_get_expected_failed_checks(svm.SVC()))
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_a_saved_or_pickled_model_is_the_same(model, tmp_path):
    X, y = blobs(60, n_classes=3)
    options = {"history": True} if model in STEPWISE else {"kernels": [{}, {"columns": slice(2)}]}
    model = clone(model).set_params(**options).fit(X, y)
    save(model, tmp_path / "model")
    for loaded in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
        np.testing.assert_equal(getattr(loaded, "history_", 0), getattr(model, "history_", 0))


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_a_weightless_class_is_never_predicted(model):
    X, y = blobs(60, n_classes=3, separation=5)
    assert set(clone(model).fit(X, y, y != 0).predict(X)) == {1, 2}


@pytest.mark.parametrize("model", STEPWISE, ids=repr)
def test_each_point_of_the_history_is_the_model_of_that_many_steps(model):
    X, y = blobs(150, n_classes=3)
    X, y = pd.DataFrame(X, columns=list("abcde")), np.array(["x", "y", "z"])[y]
    training, held_out = (X[:90], y[:90]), (X[90:], y[90:])
    plain = clone(model).fit(*training)
    recorded = clone(model).set_params(history=True).fit(*training, eval_set=held_out)
    np.testing.assert_array_equal(recorded.dual_coef_, plain.dual_coef_)
    history, steps = recorded.history_, recorded.history_["step"]
    assert list(history) == ["step", "objective", "gap", "train_score", "eval_score"]
    assert {curve.shape for curve in history.values()} == {steps.shape}
    assert (steps[0], steps[-1], np.diff(steps).min()) == (1, plain.n_iter_.max(), 1)
    for k in (0, 21, -1):
        stopped = clone(model).set_params(max_iter=int(steps[k])).fit(*training)
        assert history["train_score"][k] == stopped.score(*training)
        assert history["eval_score"][k] == stopped.score(*held_out)
        if isinstance(model, TextbookSVC):
            assert history["objective"][k] == stopped.dual_objective_
            assert history["gap"][k] == stopped.kkt_gap_


def test_the_perceptrons_curves_are_its_losses():
    X, y = blobs(80, separation=0.5)
    model = KernelPerceptron(kernel="linear", max_iter=30, history=True, random_state=0).fit(X, y)
    losses = np.maximum((1 - 2 * y) * model.decision_function(X), 0)
    assert model.history_["objective"][-1] == pytest.approx(losses.sum())
    assert model.history_["gap"][-1] == pytest.approx(losses.max())


def test_a_refit_starts_a_new_history_or_drops_it():
    X, y = blobs(30)
    model = TextbookSVC(history=True, random_state=0)
    steps = model.fit(X, y, eval_set=(X, y)).history_["step"]
    assert model.fit(X, y).history_["step"].tolist() == steps.tolist()
    assert "eval_score" not in model.history_
    assert not hasattr(model.set_params(history=False).fit(X, y), "history_")


def test_a_bad_eval_set_is_refused_and_the_model_kept():
    X, y = blobs(30)
    model = TextbookSVC(history=True).fit(X, y)
    history, values = model.history_, model.decision_function(X)
    with pytest.raises(ValueError, match="eval_set cannot be scored: X has 2 features"):
        model.fit(2 * X, y, eval_set=(X[:, :2], y))
    with pytest.raises(ValueError, match="one pair"):
        model.fit(X, y, eval_set=[(X, y)])
    with pytest.raises(ValueError, match="needs history=True"):
        model.set_params(history=False).fit(X, y, eval_set=(X, y))
    assert model.history_ is history
    np.testing.assert_array_equal(model.decision_function(X), values)


def test_the_curves_are_drawn():
    X, y = blobs(40)
    model, ax = TextbookSVC(history=True).fit(X, y, eval_set=(X[:9], y[:9])), Figure().subplots()
    train, held_out = plot.training_curves(model, ax, label="SVM").lines
    assert train.get_color() == held_out.get_color()
    np.testing.assert_array_equal(held_out.get_ydata(), model.history_["eval_score"])
    assert plot.training_curves(model, Figure().subplots(), curves="gap").get_yscale() == "log"
    with pytest.raises(ValueError, match="no curve 'loss'"):
        plot.training_curves(model, ax, curves="loss")
