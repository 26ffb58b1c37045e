"""``gpusvm tune``, in place of LIBSVM's easy.py and grid.py."""

import os
import sys
import warnings
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpusvm.cli.arguments import Parser, check_output, finite, read_data, reporter
from gpusvm.cli.grid import Grid, Point
from gpusvm.cli.measures import Measure
from gpusvm.cli.predict import predict_to_file
from gpusvm.cli.scale import checked_interval
from gpusvm.cli.task import Task
from gpusvm.cli.train import add_model_options, check_model_options, default_output
from gpusvm.core.kernel import PRECOMPUTED, TRAITS
from gpusvm.io.dataset import Dataset
from gpusvm.io.extras import Extras
from gpusvm.io.files import STANDARD_STREAM, FileFault, quoted, writing
from gpusvm.io.libsvm_model import NU_SVC, ONE_CLASS, USED_BY, write_model
from gpusvm.io.scaling import Scaling

_MOST_VALUES = 1000  # of one parameter
_SPARSE = 0.25  # the fraction of nonzeros below which scaling keeps zeros zero
_PICTURES = (".png", ".svg", ".pdf")

Axes = dict[str, list[float]]  # the values of each parameter that is searched


class _Parser(Parser):
    def read(self, arguments: Sequence[str]) -> Namespace:
        # The last word is the data, even after a -resume whose own file name is left out.
        if [*arguments[-2:-1]] == ["-resume"]:
            arguments = [arguments[-1], *arguments[:-1]]
        return super().read(arguments)


def parser() -> Parser:
    parser = _Parser(
        "tune",
        "training_file [test_file]",
        "Scale the data, search for C and gamma by cross-validation, and save the best model\n"
        "with its scaling. Giving -c or -g fixes that parameter.",
        "  gpusvm tune train.txt test.txt        writes train.txt.model and test.txt.predict\n"
        "  gpusvm tune -log2c -1,7,1 -log2g -5,1,1 --heat-map search.png train.txt\n"
        "  gpusvm tune -s 3 --target price --model houses.model houses.csv",
    )
    add = parser.add_argument
    add("training_file", help="- is standard input")
    add("test_file", nargs="?", help="predicted into its name plus .predict, here")
    add("-o", "--model", metavar="FILE", help="default: the training file's name plus .model, here")
    for name, default in (("log2c", "-5,15,2"), ("log2g", "3,-15,-2")):
        text = f"the powers of two to try, or null (default {default})"
        add(f"-{name}", f"--{name}", type=_powers, default=default, metavar="A,Z,STEP", help=text)
    add("-l", "--lower", type=finite, metavar="X", help="of scaling (default -1, or 0 if sparse)")
    add("-u", "--upper", type=finite, default=1.0, metavar="X", help="of scaling (default 1)")
    parser.add_keep()
    add("--no-scale", action="store_true", help="use the features as they are")
    add("--scoring", metavar="NAME", help="one of scikit-learn's, such as f1_macro or roc_auc")
    add("--exhaustive", action="store_true", help="solve every point of the grid exactly")
    add("--heat-map", metavar="FILE", help=f"draw the scores, as {', '.join(_PICTURES)}")
    add("-out", "--scores", metavar="FILE", help="list the scores, as grid.py does")
    add = parser.add_argument_group("for scripts that call grid.py").add_argument
    add("-png", "--png", metavar="FILE", help="the heat map, unless -gnuplot is null")
    add("-gnuplot", "--gnuplot", metavar="PATH", help="not run")
    add("-svmtrain", "--svmtrain", metavar="PATH", help="not run")
    add("-resume", "--resume", nargs="?", const=True, metavar="FILE", help="the search starts anew")
    add_model_options(parser, "the number of folds (default 5)")
    parser.set_defaults(folds=5, cost=None, decision_values=False)
    return parser


def run(options: Namespace) -> None:
    grid = _grid(options)
    options.cost = options.cost or 1.0
    check_model_options(options)
    model_file = options.model or default_output(options.training_file, ".model")
    output_file = options.test_file and default_output(options.test_file, ".predict")
    _take_grid_py_options(options, grid)
    for path in filter(None, (model_file, output_file, options.heat_map, options.scores)):
        check_output(path, options.training_file, options.test_file)
    if options.heat_map:
        _check_heat_map(options.heat_map, grid)
    say = reporter(options, model_file)

    data = read_data(options.training_file, options, learns_coding=True)
    for line in _coding_lines(data):
        say(line)
    test = options.test_file and _read_test_file(options, data)
    scaling = None if options.no_scale or options.kernel == PRECOMPUTED else _scaling(data, options)
    carried: dict[str, Any] = {}
    if scaling:
        carried = {"scaling": scaling, "last_index": data.X.shape[1] - 1}
        say(f"Scaling to [{scaling.interval.lower:g}, {scaling.interval.upper:g}]")
        data = replace(data, X=scaling.apply(data.X))
    points, measure = _search(Task(data, options), grid, say)
    options.cost, options.gamma = points[0].cost, points[0].gamma
    stream = sys.stderr if model_file == STANDARD_STREAM else sys.stdout
    print(f"Best {_described(points[0], grid, measure)}", file=stream)

    model, _ = Task(data, options).train()
    model = replace(model, extras=model.extras._replace(**carried))
    write_model(model_file, model)
    say(f"Output model: {model_file}")
    if options.scores:
        _write_scores(options.scores, points, grid, measure)
    if options.heat_map:
        _draw(options.heat_map, points)
    if test:
        lines = predict_to_file(model, test, options, output_file)
        say("\n".join([*lines, f"Output prediction: {output_file}"]))


def _powers(text: str) -> list[float]:
    if text == "null":
        return []
    if len(parts := text.split(",")) != 3:
        raise ArgumentTypeError(f"must be first,last,step or null, not {text!r}")
    first, last, step = map(finite, parts)
    if (
        not step
        or not 0 <= (last - first) / step < _MOST_VALUES
        or max(map(abs, (first, last))) > 500
    ):
        raise ArgumentTypeError(
            f"{text!r} must lead from first to last, within ±500, in under {_MOST_VALUES} steps"
        )
    return sorted(2 ** (first + step * k) for k in range(int((last - first) / step + 1e-9) + 1))


def _grid(options: Namespace) -> Axes:
    """Return the exponents to try, in rising order."""
    if options.svm_type == ONE_CLASS:
        raise ValueError("one_class has no labels to score a search by.")
    grid = {}
    if options.log2c and options.cost is None and options.svm_type != NU_SVC:
        grid["C"] = options.log2c
    if options.log2g and options.gamma is None and options.kernel in USED_BY["gamma"]:
        grid["gamma"] = options.log2g
    if not grid:
        raise ValueError("these options leave neither C nor gamma to search. Use gpusvm train.")
    return grid


def _take_grid_py_options(options: Namespace, grid: Axes) -> None:
    options.scores = None if options.scores == "null" else options.scores
    if options.png and options.gnuplot != "null" and len(grid) == 2:  # as grid.py would draw
        options.heat_map = options.png
    if options.resume:
        warnings.warn("-resume is ignored, and the whole grid is searched.", stacklevel=1)


def _write_scores(path: str, points: list[Point], grid: Axes, measure: Measure) -> None:
    with writing(path) as stream:
        for point in sorted(points, key=lambda point: point[:2]):
            powers = (f"log2{name}={np.log2(x):.12g} " for name, x in _place(point, grid).items())
            stream.write(f"{''.join(powers)}rate={measure.shown(point.score):g}\n".encode())


def _read_test_file(options: Namespace, training: Dataset) -> Dataset:
    if options.test_file != STANDARD_STREAM and not os.path.exists(options.test_file):
        raise FileFault.at(options.test_file, "no such test file. To name the model, pass --model.")
    known = Extras(training.columns, training.target, coding=training.coding)
    return read_data(options.test_file, options, known)


def _coding_lines(data: Dataset) -> Iterator[str]:
    for name, code in zip(data.columns or [], data.coding or [], strict=True):
        if code.categories:
            gaps = f", one of them for {code.n_gaps} empty cell(s)" if code.n_gaps else ""
            yield f"Coding {quoted(name)} as {code.width} categories{gaps}"
        elif code.n_gaps:
            cells = f"{code.n_gaps} empty cell(s) of {quoted(name)}"
            yield f"Filling {cells} with its median, {code.fill:g}"


def _scaling(data: Dataset, options: Namespace) -> Scaling:
    n_rows, width = data.X.shape
    is_sparse = data.X.nnz < _SPARSE * n_rows * (width - 1)
    lower = 0.0 if is_sparse or TRAITS[options.kernel].nonnegative else -1.0
    lower = lower if options.lower is None else options.lower
    return Scaling.of(data.X, checked_interval(lower, options.upper))


def _search(task: Task, grid: Axes, say: Callable[[str], None]) -> tuple[list[Point], Measure]:
    options, measure = task.options, Measure(task)
    if len(task.labels) == 1:
        raise FileFault.at(task.data.path, "it has only one class, so there is nothing to tune.")
    if options.scoring:
        measure = import_module("gpusvm.cli.scorers").Scorer(task, options.scoring)

    def report(point: Point, best: Point) -> None:
        say(f"Tried {_described(point, grid, measure)} (so far {measure.shown(best.score):g})")

    costs, gammas = grid.get("C", [options.cost]), grid.get("gamma", [task.kernel.gamma])
    exhaustive = bool(options.exhaustive or options.heat_map or options.scores)
    return Grid(task, measure, costs, gammas, report).search(exhaustive), measure


def _place(point: Point, grid: Axes) -> dict[str, float]:
    """The parameters that were searched, by their flags."""
    values = {"C": point.cost, "gamma": point.gamma}
    return {name[0].lower(): values[name] for name in grid}


def _described(point: Point, grid: Axes, measure: Measure) -> str:
    place = ", ".join(f"{name}={value!r}" for name, value in _place(point, grid).items())
    return f"{place} CV {measure.name}={measure.shown(point.score):g}"


def _check_heat_map(path: str, grid: Axes) -> None:
    if len(grid) < 2:
        raise ValueError("a heat map needs a search over both C and gamma.")
    if Path(path).suffix.lower() not in _PICTURES:
        raise ValueError(f"the heat map's name must end in one of {', '.join(_PICTURES)}.")
    import_module("gpusvm.plot")  # fails now, not after the search, if matplotlib is absent


def _draw(path: str, points: list[Point]) -> None:
    from matplotlib.figure import Figure

    from gpusvm.plot import search_heat_map

    figure = Figure(figsize=(8, 6), layout="constrained")
    tried = [{"C": point.cost, "gamma": point.gamma} for point in points]
    results = {"params": tried, "mean_test_score": [point.score for point in points]}
    search_heat_map(SimpleNamespace(cv_results_=results, best_index_=0), figure.subplots())
    with writing(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=120)
