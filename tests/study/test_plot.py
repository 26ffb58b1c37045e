"""What the pictures contain, read back from their Axes."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpusvm import SVC, SVR, LinearSVC, LinearSVR, NuSVR, OneClassSVM, plot
from tests.support import blobs

pytestmark = [pytest.mark.host_only, pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax, label):
    return [each.get_offsets() for each in ax.collections if each.get_label() == label]


def lines_at(ax, level):
    sets = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    return [each.get_paths()[0].vertices for each in sets if each.levels[0] == level]


def searched(grid, scores):
    results = {"params": list(ParameterGrid(grid)), "mean_test_score": np.array(scores)}
    return SimpleNamespace(cv_results_=results)


@pytest.mark.parametrize("model", [SVC(), LinearSVC()], ids=repr)
def test_the_boundary_and_the_margins_lie_at_their_decision_values(ax, model):
    X, y = blobs(60, 2)
    assert plot.decision_regions(model.fit(X, y), sparse.csr_array(X), y, ax) is ax
    for line, value in zip(lines_at(ax, 0) + lines_at(ax, 1), (0, -1, 1), strict=True):
        np.testing.assert_allclose(model.decision_function(line), value, atol=0.01)
    np.testing.assert_array_equal(drawn(ax, "1")[0], X[y == 1])


def test_each_of_several_classes_has_a_margin_against_its_nearest_rival(ax):
    X, y = blobs(90, 2, 3, separation=4)
    model = SVC(kernel="linear").fit(X, y)
    plot.decision_regions(model, X[:20], y[:20], ax)
    np.testing.assert_array_equal(drawn(ax, "support vector")[0], model.support_vectors_)
    assert model.decision_function_shape == "ovr"
    values = model.set_params(decision_function_shape="ovo").decision_function(lines_at(ax, 1)[1])
    np.testing.assert_allclose(np.minimum(-values[:, 0], values[:, 2]), 1, atol=0.05)


def test_a_searched_pipeline_is_drawn_in_the_space_of_its_data_frame(ax):
    X, y = blobs(60, 2)
    X, y = pd.DataFrame(100 * X, columns=["width", "height"]), np.array(["cat", "dog"])[y]
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1]}, cv=2).fit(X, y)
    plot.decision_regions(search, X, y, ax)
    rings = X.to_numpy()[search.best_estimator_[-1].support_]
    np.testing.assert_array_equal(drawn(ax, "support vector")[0], rings)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")
    ax.clear()
    assert not drawn(plot.decision_regions(search, X[::-1], y[::-1], ax), "support vector")


def test_a_novelty_detector_has_a_boundary_and_no_margin(ax):
    X, _ = blobs(60, 2)
    model = OneClassSVM(nu=0.2).fit(X)
    plot.decision_regions(model, X, ax=ax)
    np.testing.assert_allclose(model.decision_function(lines_at(ax, 0)[0]), 0, atol=0.01)
    np.testing.assert_array_equal(drawn(ax, "outlier")[0], X[model.predict(X) < 0])
    assert not lines_at(ax, 1)


def test_any_classifier_gets_its_regions_on_a_new_axes():
    X, y = blobs(30, 2, 3)
    ax = plot.decision_regions(KNeighborsClassifier(1).fit(X, y), X, y)
    pyplot.close(ax.figure)
    assert (len(lines_at(ax, 0)), lines_at(ax, 1), drawn(ax, "support vector")) == (3, [], [])


@pytest.mark.parametrize("model", [SVR(epsilon=0.2), NuSVR(nu=0.3), LinearSVR(epsilon=0.4)])
def test_the_tube_holds_the_points_that_are_not_support_vectors(ax, model):
    X = np.linspace(0, 6, 50)[:, None]
    y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 50)
    plot.svr_tube(model.fit(X, y), X, y, ax)
    edge = ax.collections[0].get_paths()[0].vertices
    half_widths = np.abs(edge[:, 1] - model.predict(edge[:, :1]))
    np.testing.assert_allclose(half_widths, getattr(model, "epsilon", half_widths[0]))
    if hasattr(model, "support_"):
        misses = np.abs(y - model.predict(X))
        assert np.delete(misses, model.support_).max() < half_widths[0] + 2e-3
        assert misses[model.support_].min() > half_widths[0] - 2e-3
        np.testing.assert_array_equal(drawn(ax, "support vector")[0][:, 1], y[model.support_])


def test_the_heat_map_sorts_its_axes_and_frames_the_best_cell(ax):
    search = searched({"svc__C": [1000, 1], "svc__gamma": [0.5, "scale", 0.1]}, np.arange(6.0))
    search.cv_results_["mean_test_score"][0] = np.nan  # a fit that failed
    plot.search_heat_map(search, ax)
    np.testing.assert_array_equal(ax.images[0].get_array().data, [[5, 3, 4], [2, np.nan, 1]])
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("C", "gamma")
    assert [each.get_text() for each in ax.get_xticklabels()] == ["0.1", "0.5", "scale"]
    assert ax.patches[0].get_xy() == (-0.5, -0.5)


def test_the_heat_map_takes_the_refit_metric_and_ignores_fixed_parameters(ax):
    grid = {"C": [1, 10], "class_weight": [None, {0: 9}], "kernel": ["rbf"]}
    search = GridSearchCV(SVC(), grid, cv=2, scoring=["accuracy", "f1"], refit="f1").fit(*blobs(40))
    scores = plot.search_heat_map(search, ax).images[0].get_array()
    np.testing.assert_array_equal(scores.ravel(), search.cv_results_["mean_test_f1"])


def test_what_cannot_be_drawn_is_refused_with_the_cause(ax):
    X, y = blobs(30)
    model = SVC().fit(X, y)
    with pytest.raises(ValueError, match=r"2 feature.*X has 5"):
        plot.decision_regions(model, X, y, ax)
    with pytest.raises(TypeError, match="svr_tube"):
        plot.decision_regions(SVR().fit(X[:, :2], y), X[:, :2], y, ax)
    with pytest.raises(TypeError, match="needs an SVR"):
        plot.svr_tube(SVC().fit(X[:, :1], y), X[:, :1], y, ax)
    with pytest.raises(ValueError, match="history=True"):
        plot.training_curves(model, ax)
    with pytest.raises(ValueError, match="fitted search"):
        plot.search_heat_map(model, ax)
    with pytest.raises(ValueError, match=r"two parameters, not over \['C'\]"):
        plot.search_heat_map(searched({"C": [1, 2]}, [0, 1]), ax)
