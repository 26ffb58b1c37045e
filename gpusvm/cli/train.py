"""``gpusvm train``, in place of svm-train."""

import math
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from gpusvm.cli.arguments import (
    Parser,
    check_output,
    check_used,
    finite,
    fraction,
    if_used,
    listed,
    not_negative,
    number,
    one_of,
    positive,
    read_data,
    reporter,
    switch,
    whole,
)
from gpusvm.cli.examples import Examples
from gpusvm.cli.inference import regression_scores
from gpusvm.cli.summary import summary
from gpusvm.cli.task import Task
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import POLY, RBF
from gpusvm.io.files import STANDARD_STREAM
from gpusvm.io.libsvm_model import (
    C_SVC,
    EPSILON_SVR,
    KERNEL_TYPES,
    NU_SVC,
    NU_SVR,
    ONE_CLASS,
    REGRESSORS,
    SVM_TYPES,
    USED_BY,
    write_model,
)

# Each option's flag, and the kernels or the types that use it.
_SOMETIMES_USED = {
    "degree": ("-d", "kernel", USED_BY["degree"]),
    "gamma": ("-g", "kernel", USED_BY["gamma"]),
    "coef0": ("-r", "kernel", USED_BY["coef0"]),
    "cost": ("-c", "svm_type", (C_SVC, *REGRESSORS)),
    "nu": ("-n", "svm_type", (NU_SVC, ONE_CLASS, NU_SVR)),
    "epsilon": ("-p", "svm_type", (EPSILON_SVR,)),
}


def parser() -> Parser:
    parser = Parser(
        "train",
        "training_file [model_file]",
        "Train a support vector machine, and save it in LIBSVM's format.",
        "  gpusvm train -c 8 -g 0.5 train.txt                 writes train.txt.model\n"
        "  gpusvm train -s 3 -p 0.2 -v 5 prices.txt.gz        cross-validates a regression\n"
        "  gpusvm train -b 1 -w1 5 -w-1 1 train.txt my.model  with probabilities and weights\n"
        "  gpusvm train --target species --kernel linear iris.csv",
    )
    parser.add_training_files()
    add_model_options(parser, "cross-validate in N folds, and save no model")
    return parser


def add_model_options(parser: Parser, folds_help: str) -> None:
    def add(short: str, long: str, kind: Any, default: object, metavar: str, help: str) -> None:
        help += "" if default is None else f" (default {default})"
        kind = if_used(kind) if long[2:] in _SOMETIMES_USED else kind
        parser.add_argument(short, long, type=kind, default=default, metavar=metavar, help=help)

    cost = number("a positive number", lambda x: x > 0)
    add("-s", "--svm-type", one_of(SVM_TYPES), C_SVC, "TYPE", listed(SVM_TYPES))
    add("-t", "--kernel", one_of(KERNEL_TYPES, poly=POLY), RBF, "TYPE", listed(KERNEL_TYPES))
    add("-d", "--degree", whole(0), 3, "N", "of the polynomial kernel")
    add("-g", "--gamma", not_negative, None, "X", "of the kernel (default 1 / features)")
    add("-r", "--coef0", finite, 0.0, "X", "of the polynomial and sigmoid kernels")
    add("-c", "--cost", cost, 1.0, "C", "of c_svc, epsilon_svr and nu_svr")
    add("-n", "--nu", fraction, 0.5, "X", "of nu_svc, one_class and nu_svr")
    add("-p", "--epsilon", not_negative, 0.1, "X", "the tube of epsilon_svr")
    add("-m", "--cache-size", positive, None, "MB", "for kernel values (default automatic)")
    add("-e", "--tol", positive, 0.001, "X", "the KKT gap to stop at")
    add("-v", "--folds", whole(2), None, "N", folds_help)
    parser.add_argument(
        "-h", "--shrinking", type=switch, default=1, metavar="0|1", help="default 1"
    )
    parser.add_probability("also fit probability estimates (default 0)")
    parser.add_training_options()


def check_model_options(options: Namespace) -> None:
    for name, (flag, choice, users) in _SOMETIMES_USED.items():
        check_used(options, name, flag, getattr(options, choice) in users)
    if options.svm_type == NU_SVR and options.cost == math.inf:
        raise ValueError("nu_svr needs a finite -c.")
    if options.weight and options.svm_type != C_SVC:
        warnings.warn("class weights apply to c_svc only, and are ignored.", stacklevel=1)
        options.weight = []


def default_output(data_file: str, suffix: str) -> str:
    """Name the model's file, which goes in the current folder wherever the data is."""
    return ("stdin" if data_file == STANDARD_STREAM else Path(data_file).name) + suffix


def run(options: Namespace) -> None:
    check_model_options(options)
    model_file = options.model_file or default_output(options.training_file, ".model")
    if not options.folds:
        check_output(model_file, options.training_file)
    task = Task(read_data(options.training_file, options), options)
    if options.folds:
        report_folds(task, task.cross_validate(options.folds))
        return
    model, fit = task.train()
    write_model(model_file, model)
    if not options.quiet:
        reporter(options, model_file)("\n".join(summary(task, model, fit)))


def report_folds(task: Examples, predicted: Array) -> float:
    """Prints even under -q, as svm-train does, since scripts read these lines."""
    if task.kind in REGRESSORS:
        error, correlation = regression_scores(predicted, task.targets)
        print(f"Cross Validation Mean squared error = {error:g}")
        print(f"Cross Validation Squared correlation coefficient = {correlation:g}")
        return float(error)
    accuracy = 100 * (predicted == task.targets).mean()
    print(f"Cross Validation Accuracy = {accuracy:g}%")
    return float(accuracy)
