"""Pictures of fitted models. Each function draws on the given Axes, or a new one, and returns it.

A model may be wrapped in a Pipeline or a fitted search.
"""

from collections.abc import Sequence
from copy import copy
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from gpusvm.core.arrays import Array
from gpusvm.core.data import as_dense
from gpusvm.core.readout import class_pairs
from gpusvm.estimators import docstrings
from gpusvm.estimators.inputs import on_host

try:
    from matplotlib import colormaps, pyplot
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Plots need matplotlib: pip install 'gpusvm[plot]'") from error

_RESOLUTION = 300
_CURVES = {
    "train_score": "training score",
    "eval_score": "evaluation score",
    "objective": "objective",
    "gap": "gap",
}
_MOST_TICKS = 16
_MOST_WRITTEN_COLUMNS = 11


@docstrings.described(
    docstrings.AXES,
    model="""fitted estimator
        It may be inside a Pipeline or a fitted search.""",
    X="""array of shape (n_samples, 2)
        The points, which also set the range of the picture.""",
    y="""array of shape (n_samples,) or None
        Their labels. Without them, the points have their predicted colours.""",
)
def decision_regions(model: Any, X: Any, y: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the regions of a classifier or novelty detector on two features, under some points.

    An SVM also gets dashed margins, and rings round its support vectors.

    Examples
    --------
    >>> import gpusvm
    >>> from gpusvm import plot
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]
    >>> ax = plot.decision_regions(gpusvm.SVC().fit(X, y), X, y)
    """
    view, points = _View(model), _read_points(X, 2, "decision_regions")
    if is_regressor(view.last):
        raise TypeError("A regression has no regions. svr_tube draws one on a single feature.")
    y = view.predict(points) if y is None else column_or_1d(on_host(y))
    check_consistent_length(points, y)
    xx, yy = np.meshgrid(*(_span(column, 0.1) for column in points.T))
    grid = np.column_stack([xx.ravel(), yy.ravel()])
    one_class = is_outlier_detector(view.last)
    classes = [1, -1] if one_class else view.last.classes_.tolist()
    names = {1: "inlier", -1: "outlier"} if one_class else {}
    labels = list(dict.fromkeys(classes + np.unique(y).tolist()))
    ax = ax or _new_axes()

    predicted = view.predict(grid).reshape(xx.shape)
    leads = _leads(view, grid) if one_class or _has_margin(view.last) else []
    leads = [lead.reshape(xx.shape) for lead in leads]
    # A lead gives a smoother line than the labels do, but knows nothing of tied votes.
    for side in leads[:1] if len(leads) == 2 else [(predicted == each) - 0.5 for each in classes]:
        ax.contour(xx, yy, side, [0], colors="0.2", linewidths=0.8)
    for k, (label, colour) in enumerate(zip(labels, _colours(len(labels)), strict=True)):
        ax.contourf(xx, yy, predicted == label, [0.5, 1.5], colors=[colour], alpha=0.18)
        if k < len(leads) and not one_class:
            ax.contour(xx, yy, leads[k], [1], colors=[colour], linewidths=1, linestyles="dashed")
        if (y == label).any():
            name, own = str(names.get(label, label)), points[y == label]
            ax.scatter(own[:, 0], own[:, 1], s=16, color=colour, lw=0, label=name, zorder=3)
    if (vectors := view.support_vectors(points)) is not None:
        _ring(ax, *vectors.T)
    ax.set(xlim=(xx.min(), xx.max()), ylim=(yy.min(), yy.max()))
    if view.names is not None:
        ax.set(xlabel=view.names[0], ylabel=view.names[1])
    # A row in the padding hides no points.
    spacing: dict[str, Any] = {"columnspacing": 0.6, "handletextpad": 0, "borderaxespad": 0.1}
    ax.legend(loc="upper center", ncols=4, fontsize="x-small", **spacing)
    return ax


@docstrings.described(
    docstrings.AXES,
    model="""fitted estimator
        It may be inside a Pipeline or a fitted search.""",
    X="""array of shape (n_samples, 1)
        The training samples.""",
)
def svr_tube(model: Any, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """Draw a regression on one feature, with its ε-tube and rings round its support vectors.

    Examples
    --------
    >>> import gpusvm
    >>> from gpusvm import plot
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 4, 9]
    >>> ax = plot.svr_tube(gpusvm.SVR().fit(X, y), X, y)
    """
    view, points = _View(model), _read_points(X, 1, "svr_tube")
    y = column_or_1d(on_host(y))
    check_consistent_length(points, y)
    support = view.support_rows(points)
    if not (is_regressor(view.last) and {"epsilon", "nu"} & set(vars(view.last))):
        raise TypeError(f"svr_tube needs an SVR, NuSVR or LinearSVR, not {view.last!r}.")
    if not getattr(view.last, "nu", 0):
        epsilon = view.last.epsilon
    elif support is None:
        raise ValueError("A NuSVR's tube is found from its training set, and X is not that.")
    else:  # the nearest support vectors lie on the tube
        epsilon = min(np.abs(y - view.predict(points))[support], default=0.0)
    line = _span(points[:, 0], 0.03)
    fitted = view.predict(line[:, None])
    ax = ax or _new_axes()
    edges = fitted - epsilon, fitted + epsilon
    ax.fill_between(line, *edges, color="C1", alpha=0.25, lw=0, label=f"ε = {epsilon:.3g}")
    ax.plot(line, fitted, color="C1", label="prediction")
    ax.scatter(points[:, 0], y, s=16, color="C0", lw=0, zorder=3)
    if support is not None:
        _ring(ax, points[support, 0], y[support])
    ax.set(xlim=(line[0], line[-1]), xlabel=None if view.names is None else view.names[0])
    ax.legend(fontsize="small")
    return ax


@docstrings.described(
    docstrings.AXES,
    model="""fitted estimator
        It must have been fitted with history=True.""",
    curves="""str or sequence of str
        Any of "train_score", "eval_score", "objective" and "gap". By default, the scores.""",
    label="""str
        The model's name in the legend.""",
)
def training_curves(
    model: Any, ax: Axes | None = None, *, curves: str | Sequence[str] = (), label: str = ""
) -> Axes:
    """Draw curves of ``history_`` against the step.

    One call draws in one colour, so that several models can be compared on one Axes.

    Examples
    --------
    >>> import gpusvm
    >>> from gpusvm import plot
    >>> model = gpusvm.SVC(history=True).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> ax = plot.training_curves(model, curves="gap")
    """
    history = getattr(_View(model).last, "history_", None)
    if history is None:
        raise ValueError("The model has no history_. Fit it with history=True.")
    recorded = [name for name in _CURVES if name in history]
    names = [curves] if isinstance(curves, str) else list(curves)
    names = names or [name for name in recorded if name.endswith("score")]
    if missing := [name for name in names if name not in recorded]:
        raise ValueError(f"history_ has no curve {missing[0]!r}, only {recorded}.")
    ax, colour = ax or _new_axes(), None
    for name, style in zip(names, ("-", "--", ":", "-."), strict=False):
        text = f"{label}, {_CURVES[name]}" if label else _CURVES[name]
        (line,) = ax.plot(history["step"], history[name], style, color=colour, label=text)
        colour = line.get_color()
    ax.set(xlabel="step", xscale="log")
    if names == ["gap"] and (history["gap"] > 0).any():
        ax.set_yscale("log")
    ax.legend(fontsize="small")
    return ax


@docstrings.described(
    docstrings.AXES,
    search="""fitted search
        gpusvm's or scikit-learn's. Its candidates must vary in two parameters.""",
)
def search_heat_map(search: Any, ax: Axes | None = None) -> Axes:
    """Draw the mean test score over two parameters, with the best cell framed.

    Examples
    --------
    >>> import gpusvm
    >>> from gpusvm import plot
    >>> search = gpusvm.GridSearchCV(gpusvm.SVC(), {"C": [1, 10], "gamma": [0.1, 1]}, cv=2)
    >>> ax = plot.search_heat_map(search.fit([[0], [1], [2], [3]], [0, 0, 1, 1]))
    """
    if not hasattr(search, "cv_results_"):
        raise ValueError("search_heat_map needs a fitted search, which has cv_results_.")
    results = search.cv_results_
    metric = "score" if "mean_test_score" in results else search.refit
    if f"mean_test_{metric}" not in results:
        raise ValueError("The search has several metrics. Name the one to draw as its refit.")
    tried = results["params"]
    values = {
        name: _in_order([each.get(name) for each in tried])
        for name in sorted({name for each in tried for name in each})
    }
    names = [name for name in values if len(values) == 2 or len(values[name]) > 1]
    if len(names) != 2:
        raise ValueError(f"A heat map needs a search over two parameters, not over {names}.")
    cells = [tuple(values[name].index(each.get(name)) for name in names) for each in tried]
    scores = np.full([len(values[name]) for name in names], np.nan)
    for cell, score in zip(cells, results[f"mean_test_{metric}"], strict=True):
        scores[cell] = score
    if np.isnan(scores).all():
        raise ValueError("The search has no scores to draw: all are NaN.")

    ax = ax or _new_axes()
    # Poor settings would take up the whole scale, and hide the differences near the best.
    least, quartile, top = np.nanquantile(scores, [0, 0.25, 1])
    floor = quartile if quartile < top else least
    image = ax.imshow(scores, origin="lower", aspect="auto", vmin=floor)
    ax.figure.colorbar(image, ax=ax, extend="min", label=f"mean test {metric}")
    for axis, name in zip((ax.yaxis, ax.xaxis), names, strict=True):
        every = -(-len(values[name]) // _MOST_TICKS)
        axis.set_ticks(range(len(values[name]))[::every], _tick_labels(values[name])[::every])
        axis.set_label_text(name.rpartition("__")[2])
    if scores.shape[1] > _MOST_WRITTEN_COLUMNS:
        ax.tick_params("x", labelrotation=90)
    elif scores.shape[0] <= _MOST_TICKS:
        for row, column in np.argwhere(~np.isnan(scores)):
            score = scores[row, column]
            ink = "black" if score > floor + 0.6 * (top - floor) else "white"
            ax.text(column, row, f"{score:#.3g}", color=ink, size=7, ha="center", va="center")
    best = getattr(search, "best_index_", None)
    row, column = divmod(np.nanargmax(scores), scores.shape[1]) if best is None else cells[best]
    corner = (column - 0.5, row - 0.5)
    ax.add_patch(pyplot.Rectangle(corner, 1, 1, fill=False, ec="red", lw=2, clip_on=False))
    return ax


class _View:
    """A model as its last step, and the way there from plain points."""

    def __init__(self, model: Any) -> None:
        check_is_fitted(model)
        self.names = getattr(model, "feature_names_in_", None)
        self.last, self._transformers = model, []
        while isinstance(self.last, Pipeline) or hasattr(self.last, "best_estimator_"):
            if isinstance(self.last, Pipeline):
                *steps, self.last = (step for _, step in self.last.steps)
                self._transformers += [each for each in steps if each not in (None, "passthrough")]
            else:
                self.last = self.last.best_estimator_

    def transform(self, points: Array) -> Any:
        if self.names is not None:  # it was fitted on a data frame, and warns without the names
            import pandas

            points = pandas.DataFrame(points, columns=self.names)
        for step in self._transformers:
            points = step.transform(points)
        return points

    def predict(self, points: Array) -> Array:
        return self.last.predict(self.transform(points))

    def support_rows(self, points: Array) -> Array | None:
        """Which points are support vectors; None unless they are a kernel model's training set."""
        if getattr(self.last, "shape_fit_", [0])[0] != len(points):
            return None
        support, vectors = self.last.support_, as_dense(self.last.support_vectors_)
        rows = np.asarray(as_dense(self.transform(points)))[support]
        return support if not vectors.size or np.allclose(rows, vectors) else None

    def support_vectors(self, points: Array) -> Array | None:
        """Return the support vectors in the space of the points, if they can be placed there."""
        if not self._transformers and getattr(self.last, "support_vectors_", np.empty(0)).size:
            return as_dense(self.last.support_vectors_)
        support = self.support_rows(points)
        return None if support is None else points[support]


def _has_margin(model: Any) -> bool:
    is_kernel_svm = hasattr(model, "support_") and (hasattr(model, "C") or hasattr(model, "nu"))
    return is_kernel_svm or isinstance(model, LinearSVC)


def _leads(view: _View, points: Array) -> list[Array]:
    """Return by how much each class beats its nearest rival, which is 1 on its margin."""
    model = copy(view.last)
    model.decision_function_shape = "ovo"
    values = model.decision_function(view.transform(points))
    if values.ndim == 1:
        return [values, -values] if is_outlier_detector(model) else [-values, values]
    classes = range(len(model.classes_))
    if isinstance(model, LinearSVC):  # one against the rest: two margins are 2 apart
        return [(values[:, k] - np.delete(values, k, 1).max(axis=1)) / 2 for k in classes]
    first, second = class_pairs(len(classes))
    return [np.c_[values[:, first == k], -values[:, second == k]].min(axis=1) for k in classes]


def _read_points(X: Any, n_features: int, function: str) -> Array:
    points = as_dense(check_array(on_host(X), accept_sparse=True, dtype=np.float64, input_name="X"))
    if points.shape[1] != n_features:
        raise ValueError(
            f"{function} draws models of {n_features} feature(s), and X has {points.shape[1]}. "
            "Fit a model on fewer, chosen or from PCA."
        )
    return points


def _span(values: Array, padding: float) -> Array:
    room = padding * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - room, values.max() + room, _RESOLUTION)


def _new_axes() -> Axes:
    return pyplot.subplots(layout="constrained")[1]


def _colours(count: int) -> Array:
    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    return colormaps["turbo"](np.linspace(0, 1, count))


def _ring(ax: Axes, x: Array, y: Array) -> None:
    ax.scatter(x, y, s=60, fc="none", ec="0.15", lw=0.7, label="support vector", zorder=4)


def _in_order(values: list[Any]) -> list[Any]:
    """The distinct values: numbers in order, then the rest as they came. Some cannot be hashed."""
    numbers = sorted({value for value in values if isinstance(value, Real)})
    rest = [value for value in values if not isinstance(value, Real)]
    return numbers + [value for k, value in enumerate(rest) if value not in rest[:k]]


def _tick_labels(values: list[Any]) -> list[str]:
    if all(isinstance(value, Real) and float(value) > 0 for value in values):
        for base in (10, 2):
            powers = np.log(values) / np.log(base)
            if np.allclose(powers, powers.round()) and np.abs(powers).max() > 2:
                return [f"${base}^{{{round(power)}}}$" for power in powers]
    return [f"{value:.3g}" if isinstance(value, Real) else str(value) for value in values]
