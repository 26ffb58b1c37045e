"""Each example runs, draws, and shows what it says."""

import runpy

import matplotlib
import pytest
from matplotlib import pyplot

from tests.support import ROOT

pytestmark = pytest.mark.host_only

CLAIMS = {
    "iris": lambda scores, **_: scores["SVM"] > 0.78,
    "linear_margin": lambda model, tip, **_: model.decision_function([tip]) == pytest.approx(1),
    "novelty": lambda kept, flagged, **_: kept > 0.9 and flagged > 0.8,
    "probabilities": lambda loss, **_: loss < 0.32,
    "regression": lambda models, X, y, **_: all(each.score(X, y) > 0.9 for each in models.values()),
    "two_spirals": lambda scores, **_: min(map(min, scores.values())) >= 0.975,
    "xor": lambda scores, weights, **_: (
        scores["linear"] < 0.75 and min(scores["rbf"], weights[1]) > 0.95
    ),
}


@pytest.mark.parametrize("name", sorted(each.stem for each in (ROOT / "examples").glob("*.py")))
def test_the_example_shows_what_it_says(name, monkeypatch):
    matplotlib.use("agg")
    pyplot.close("all")  # those of earlier tests
    monkeypatch.setattr(pyplot, "show", lambda: None)
    variables = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    (number,) = pyplot.get_fignums()
    pyplot.figure(number).canvas.draw()
    pyplot.close(number)
    assert CLAIMS[name](**variables)
