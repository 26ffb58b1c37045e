"""``gpusvm train-linear``, in place of LIBLINEAR's train."""

import math
import warnings
from argparse import SUPPRESS, ArgumentTypeError, Namespace
from collections.abc import Iterator

import numpy as np

from gpusvm.cli.arguments import (
    Parser,
    check_output,
    check_used,
    finite,
    fraction,
    if_used,
    not_negative,
    positive,
    read_data,
    reporter,
    whole,
)
from gpusvm.cli.linear_task import LinearTask
from gpusvm.cli.train import default_output, report_folds
from gpusvm.core.arrays import Array
from gpusvm.core.data import squared_norms
from gpusvm.io.liblinear_model import (
    LOGISTIC_SOLVERS,
    NOT_AN_SVM,
    SOLVERS,
    SQUARED_HINGE,
    SQUARED_TUBE,
    svm_type_of,
    write_linear_model,
)
from gpusvm.io.libsvm_model import C_SVC, EPSILON_SVR, ONE_CLASS

_SOLVER_HELP = (
    "1 or 2 squared hinge, 3 hinge, 4 Crammer-Singer, 5 l1 penalty, 11 or 12 regression by squared "
    "errors, 13 by absolute errors, 21 one-class (default 1)"
)
_TUBE_STEPS = 20
_SETTLED, _TIMES_SETTLED = 1e-3, 3  # A larger C is not tried once the weights stop moving.


def parser() -> Parser:
    parser = Parser(
        "train-linear",
        "training_file [model_file]",
        "Train a linear support vector machine, and save it in LIBLINEAR's format.",
        "  gpusvm train-linear -c 4 -B 1 train.txt      writes train.txt.model\n"
        "  gpusvm train-linear -s 11 -v 5 prices.txt    cross-validates a regression\n"
        "  gpusvm train-linear -C train.txt             searches for C",
    )
    parser.add_training_files()
    add = parser.add_argument
    add("-s", "--solver", type=_solver, metavar="N", help=_SOLVER_HELP)
    add("-c", "--cost", type=positive, metavar="C", help="default 1")
    add("-p", "--epsilon", type=if_used(not_negative), metavar="X", help="the tube (default 0.1)")
    add(
        "-n",
        "--nu",
        type=if_used(fraction),
        default=0.5,
        metavar="X",
        help="of -s 21 (default 0.5)",
    )
    add(
        "-e",
        "--tol",
        type=positive,
        metavar="X",
        help="default 0.01; 0.1 for -s 4, 0.0001 for -s 11",
    )
    add("-B", "--bias", type=finite, default=-1.0, metavar="X", help="add this feature, if from 0")
    add("-R", action="store_true", dest="frees_bias", help=SUPPRESS)
    add("-v", "--folds", type=whole(2), metavar="N", help="cross-validate, and save no model")
    add("-C", "--search", action="store_true", help="find C for -s 2, or C and -p for -s 11")
    parser.add_training_options()
    return parser


def run(options: Namespace) -> None:
    first_cost, widest_tube = options.cost, options.epsilon
    _complete(options)
    model_file = options.model_file or default_output(options.training_file, ".model")
    if not (options.folds or options.search):
        check_output(model_file, options.training_file)
    task = LinearTask(read_data(options.training_file, options), options)
    if options.search:
        _search(task, first_cost, widest_tube)
    elif options.folds:
        report_folds(task, task.cross_validate(options.folds))
    else:
        write_linear_model(model_file, task.train())
        reporter(options, model_file)(f"optimization finished, #iter = {task.steps}")


def _solver(text: str) -> int:
    if (solver := whole(0)(text)) in LOGISTIC_SOLVERS:
        raise ArgumentTypeError(f"{solver}, {LOGISTIC_SOLVERS[solver]}, {NOT_AN_SVM}")
    if solver not in SOLVERS:
        raise ArgumentTypeError(f"must be one of {', '.join(map(str, SOLVERS))}; not {text!r}")
    return solver


def _complete(options: Namespace) -> None:
    options.solver = options.solver or (SQUARED_HINGE if options.search else 1)
    options.cost, kind = options.cost or 1.0, svm_type_of(options.solver)
    options.epsilon = 0.1 if options.epsilon is None else options.epsilon
    check_used(options, "epsilon", "-p", kind == EPSILON_SVR)
    check_used(options, "nu", "-n", kind == ONE_CLASS)
    if options.frees_bias:
        raise ValueError(
            "-R is not supported: the bias is always regularised. A large -B comes close."
        )
    if options.search and options.solver not in (SQUARED_HINGE, SQUARED_TUBE):
        raise ValueError("-C is for -s 2 and -s 11, as in LIBLINEAR.")
    if kind == ONE_CLASS and options.bias >= 0:
        raise ValueError("-B is not for -s 21, which has its own rho.")
    if options.weight and kind != C_SVC:
        warnings.warn("class weights apply to classifiers only, and are ignored.", stacklevel=1)


def _search(task: LinearTask, first_cost: float | None, widest_tube: float | None) -> None:
    """Tries LIBLINEAR's values, in its order, and prints its result line."""
    options, classifies = task.options, task.kind == C_SVC
    n_folds = options.folds or 5
    print(f"Doing parameter search with {n_folds}-fold cross validation.")
    folds, best = task.draw_folds(n_folds), (math.inf, 0.0, 0.0)
    tubes = np.arange(_TUBE_STEPS)[::-1] * np.abs(task.targets).max() / _TUBE_STEPS
    for options.epsilon in [0.0] if classifies else tubes[tubes <= (widest_tube or np.inf)]:
        for error in _errors(task, folds, first_cost or _least_cost(task)):
            best = min(best, (error, options.cost, options.epsilon), key=lambda each: each[0])
    error, cost, tube = best
    if classifies:
        print(f"Best C = {cost:g}  CV accuracy = {100 * (1 - error):g}%")
    else:
        print(f"Best C = {cost:g} Best p = {tube:g}  CV MSE = {error:g}")


def _least_cost(task: LinearTask) -> float:
    """Below this C, the models differ only in scale."""
    y, options = np.abs(task.targets), task.options
    longest = squared_norms(task.data.X).max() + max(options.bias, 0) ** 2
    share = 1 / (2 * len(y))
    if task.kind == EPSILON_SVR:
        share = np.square(np.maximum(y - options.epsilon, 0)).sum() / (800 * y.sum() ** 2 or 1)
    return float(2 ** np.floor(np.log2(share / longest))) if share and longest else math.inf


def _errors(task: LinearTask, folds: list[Array], first_cost: float) -> Iterator[float]:
    """The cross-validated error as ``options.cost`` doubles."""
    options, classifies = task.options, task.kind == C_SVC
    last_cost, settled, before = 2.0**10 if classifies else 2.0**20, 0, np.empty(0)
    options.cost = min(first_cost, last_cost)
    while options.cost <= last_cost and settled < _TIMES_SETTLED:
        predicted, w = task.held_out(folds)
        misses = predicted != task.targets if classifies else np.square(predicted - task.targets)
        yield float(misses.mean())
        moved = np.linalg.norm(w - before) if len(before) else math.inf
        settled = settled + 1 if moved <= _SETTLED * np.linalg.norm(w) else 0
        before, options.cost = w, 2 * options.cost
