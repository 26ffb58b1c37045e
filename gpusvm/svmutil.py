"""LIBSVM's Python functions, over the code of ``gpusvm train`` and ``gpusvm predict``.

Change ``from libsvm.svmutil import *`` to ``from gpusvm.svmutil import *``.
"""

import io
import os
from argparse import Namespace
from collections.abc import Sequence
from copy import copy
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from gpusvm.backends.cpu.parsing import ANY_ORDER
from gpusvm.cli.arguments import Parser
from gpusvm.cli.inference import predictions, regression_scores
from gpusvm.cli.predict import UNUSED_PROBABILITIES, rows_for, score_lines
from gpusvm.cli.scale import checked_interval
from gpusvm.cli.summary import laplace_line, summary
from gpusvm.cli.task import Task
from gpusvm.cli.train import add_model_options, check_model_options, report_folds
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import LINEAR, NAMES, POLY, PRECOMPUTED, RBF, SIGMOID
from gpusvm.io.dataset import Dataset, with_width
from gpusvm.io.files import FileFault, FileName, reading
from gpusvm.io.instances import as_rows
from gpusvm.io.libsvm_model import (
    C_SVC,
    EPSILON_SVR,
    NU_SVC,
    NU_SVR,
    ONE_CLASS,
    REGRESSORS,
    SVM_TYPES,
    LibsvmModel,
    write_model,
)
from gpusvm.io.models import read_model
from gpusvm.io.rows import read_rows
from gpusvm.io.scaling import Scaling

__all__ = [
    "C_SVC",
    "EPSILON_SVR",
    "LINEAR",
    "NU_SVC",
    "NU_SVR",
    "ONE_CLASS",
    "POLY",
    "PRECOMPUTED",
    "RBF",
    "SIGMOID",
    "csr_find_scale_param",
    "csr_scale",
    "evaluations",
    "kernel_names",
    "svm_forms",
    "svm_load_model",
    "svm_model",
    "svm_parameter",
    "svm_predict",
    "svm_problem",
    "svm_read_problem",
    "svm_save_model",
    "svm_train",
]

svm_forms = IntEnum("svm_forms", [*map(str.upper, SVM_TYPES)], start=0)  # type: ignore[misc]
kernel_names = IntEnum("kernel_names", [*map(str.upper, NAMES)], start=0)  # type: ignore[misc]

# The command line's name for each attribute of svm_parameter.
_OPTIONS = {
    **{name: name for name in ("svm_type", "degree", "gamma", "coef0", "nu", "cache_size")},
    **{name: name for name in ("shrinking", "probability", "seed", "device", "class_weight")},
    **{"kernel_type": "kernel", "C": "cost", "eps": "tol", "p": "epsilon"},
}


class _Parser(Parser):
    def __init__(self, trains: bool) -> None:
        super().__init__("svmutil", "", "", "")
        if trains:
            add_model_options(self, "")
        else:
            self.add_probability("")
            self.add_quiet()
            self.add_device()

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"Wrong options: {message}")


_TRAINING, _PREDICTION = _Parser(trains=True), _Parser(trains=False)


class svm_problem:
    """Labels, and rows as dicts, sequences, an array or a sparse matrix."""

    def __init__(self, y: Any, x: Any, isKernel: bool = False) -> None:
        X, labels = as_rows(x, first_index=int(not isKernel)), np.array(y, float).ravel()
        if len(labels) != X.shape[0]:
            raise ValueError(f"len(y) != len(x): {len(labels)} labels for {X.shape[0]} rows.")
        self.l, self.n, self.y = len(labels), X.shape[1] - 1, labels.tolist()
        self._data = Dataset("the problem", X, labels, lambda row: None)


class svm_parameter:
    """The options of ``gpusvm train``, as attributes with LIBSVM's names that may be changed."""

    kernel_type: int
    gamma: float

    def __init__(self, options: str | list[str] | None = None) -> None:
        self.parse_options(options or "")

    def parse_options(self, options: str | list[str]) -> None:
        given = _TRAINING.read(options.split() if isinstance(options, str) else options)
        for name, option in _OPTIONS.items():
            value = getattr(given, option)
            setattr(self, name, getattr(value, "number", value))  # Training checks it again.
        self.gamma, self.quiet = self.gamma or 0.0, given.quiet
        self.cross_validation, self.nr_fold = bool(given.folds), given.folds or 0
        self.nr_weight = len(given.weight)
        self.weight_label = [int(label) for label, _ in given.weight]
        self.weight = [float(weight) for _, weight in given.weight]

    def __str__(self) -> str:
        return "\n".join(f" {name}: {value}" for name, value in vars(self).items()).strip()

    def _options(self) -> Namespace:
        words = ["-q"] * self.quiet + ["-v", str(self.nr_fold)] * bool(self.cross_validation)
        for name, option in _OPTIONS.items():
            if (value := getattr(self, name)) is not None:
                text = value if isinstance(value, str) else repr(float(value))
                words.append(f"--{option.replace('_', '-')}={text}")
        for k in range(self.nr_weight):
            words += ["--weight", str(self.weight_label[k]), str(self.weight[k])]
        check_model_options(options := _TRAINING.read(words))
        return options


class svm_node(NamedTuple):
    index: int  # type: ignore[assignment]
    value: float


class svm_model:
    """LIBSVM's attributes and methods, to read. Changing them does not change the model."""

    def __init__(self, model: LibsvmModel, param: svm_parameter, support: Sequence[int]) -> None:
        self._model, self.param, self.sv_indices = model, param, [int(k) + 1 for k in support]
        param.kernel_type, param.gamma, coef0, degree = model.kernel[:4]
        vars(param).update(svm_type=model.svm_type, coef0=coef0, degree=degree)
        self.nr_class, self.l = len(model.labels) or 2, model.vectors.shape[0]
        self.label, self.rho = model.labels.tolist(), (0.0 - model.intercepts).tolist()
        self.nSV = model.n_support.tolist() if self.label else []
        self.sv_coef = model.dual_coef.tolist()
        self.probA, self.probB = model.prob_a.tolist(), model.prob_b.tolist()
        self.prob_density_marks = model.density_marks.tolist()

    @cached_property
    def SV(self) -> list[list[svm_node]]:
        return [[*map(svm_node._make, [*row.items(), (-1, 0.0)])] for row in self.get_SV()]

    def get_SV(self) -> list[dict[int, float]]:
        if self._model.kernel.is_table:
            return [{0: float(serial)} for serial in self._model.vectors.indices]
        return _as_dicts(self._model.vectors)

    def get_sv_coef(self) -> list[tuple[float, ...]]:
        return [*zip(*self.sv_coef, strict=True)]

    def get_sv_indices(self) -> list[int]:
        """Rows of the training set, from 1. As in LIBSVM, they are 0 for a loaded model."""
        return [*self.sv_indices] or [0] * self.l

    def get_labels(self) -> list[int]:
        return [*self.label] or [0, 0]

    def get_svm_type(self) -> int:
        return self._model.svm_type

    def get_nr_class(self) -> int:
        return self.nr_class

    def get_nr_sv(self) -> int:
        return int(self.l)

    def get_svr_probability(self) -> float:
        return self.probA[0] if self.probA and self._model.svm_type in REGRESSORS else 0.0

    def is_probability_model(self) -> bool:
        return bool(self.probA or self.prob_density_marks)


def svm_train(arg1: Any, arg2: Any = None, arg3: Any = None) -> Any:
    """``svm_train(y, x, options)`` or ``svm_train(problem, options)``.

    The options are text or an ``svm_parameter``. With ``-v``, it returns the cross-validated
    accuracy or mean squared error instead of a model.
    """
    given = arg2 if isinstance(arg1, svm_problem) else arg3
    param = given if isinstance(given, svm_parameter) else svm_parameter(given)
    if not isinstance(problem := arg1, svm_problem):
        problem = svm_problem(arg1, arg2, isKernel=param.kernel_type == PRECOMPUTED)
    if not problem.l:
        raise ValueError("The problem has no rows.")
    task = Task(problem._data, options := param._options())
    param.gamma = task.kernel.gamma  # LIBSVM, too, leaves its default there.
    if options.folds:
        return report_folds(task, task.cross_validate(options.folds))
    model, fit = task.train()
    if not options.quiet:
        print("\n".join(summary(task, model, fit)))
    return svm_model(model, copy(param), fit.support.tolist() if fit else [])


def svm_predict(
    y: Any, x: Any, m: svm_model, options: str = ""
) -> tuple[list[float], tuple[float, float, float], list[list[float]]]:
    """The predictions, their ``evaluations``, and the decision values or ``-b 1``'s probabilities.

    ``y`` may be empty if it is not known.
    """
    given, model = _prediction_options(options), m._model
    X = as_rows(x, first_index=int(not model.kernel.is_table))
    data = Dataset("x", X, np.array(y if len(y) else [0] * X.shape[0], float), lambda row: None)
    if given.probability and not model.has_probabilities:
        raise ValueError("Model does not support probability estimates. Train it with -b 1.")
    if not X.shape[0]:
        return [], (np.nan, np.nan, np.nan), []
    wanted = bool(given.probability)
    answers = predictions(model, rows_for(model, data), given.device, wanted, not wanted)
    scores = evaluations(data.y, answers.predicted)
    if not given.quiet:
        if m.is_probability_model() and (not wanted or model.svm_type in REGRESSORS):
            print(laplace_line(model) if wanted else UNUSED_PROBABILITIES)
        print("\n".join(score_lines(model, data, answers.predicted)))
    details = answers.chances if wanted else answers.values
    return answers.predicted.astype(float).tolist(), scores, details.tolist()


def evaluations(ty: Any, pv: Any, useScipy: bool = True) -> tuple[float, float, float]:
    """The accuracy in percent, the mean squared error and the squared correlation."""
    actual, predicted = np.asarray(ty, float).ravel(), np.asarray(pv, float).ravel()
    if len(actual) != len(predicted):
        raise ValueError("len(ty) must be equal to len(pv)")
    error, correlation = regression_scores(predicted, actual)
    return float(100 * (actual == predicted).mean()), float(error), float(correlation)


def svm_read_problem(data_source: FileName | IO[Any], return_scipy: bool = False) -> Any:
    """Labels and rows: a list and dicts, or an array and a ``csr_matrix``."""
    if isinstance(data_source, str | os.PathLike):
        with reading(data_source) as stream:
            labels, X, _ = read_rows(stream, data_source, manner=ANY_ORDER)
    else:
        text = data_source.read()
        stream = io.BytesIO(text.encode() if isinstance(text, str) else text)
        labels, X, _ = read_rows(stream, "the file", manner=ANY_ORDER)
    if not return_scipy:
        return labels.ravel().tolist(), _as_dicts(X)
    first = int(X.indices.all())  # LIBSVM keeps index 0 if the file has it.
    X.eliminate_zeros()
    shape = X.shape[0], int(X.indices.max(initial=first)) + 1 - first
    return labels.ravel(), sparse.csr_matrix((X.data, X.indices - first, X.indptr), shape)


def svm_save_model(model_file_name: FileName, model: svm_model) -> None:
    write_model(model_file_name, model._model)


def svm_load_model(model_file_name: FileName) -> svm_model | None:
    """None if there is no such file, as in LIBSVM. A damaged one raises a ``ValueError``."""
    if not os.path.exists(model_file_name):
        print(f"can't open model file {model_file_name}")
        return None
    model = read_model(model_file_name, lambda *_: None)
    if not isinstance(model, LibsvmModel) or model.extras.class_names or model.extras.codes_text:
        raise FileFault.at(model_file_name, "LIBSVM could not hold this model. Use gpusvm.load.")
    return svm_model(model, svm_parameter(), [])


def csr_find_scale_param(x: Any, lower: float = -1, upper: float = 1) -> dict[str, Array]:
    """For ``csr_scale``, which then maps each column that varies onto [lower, upper]."""
    scaling = Scaling.of(sparse.csr_array(x), checked_interval(lower, upper))
    coef, offset = np.zeros((2, x.shape[1]))
    coef[scaling.features] = (upper - lower) / (scaling.greatest - scaling.least)
    offset[scaling.features] = lower - coef[scaling.features] * scaling.least
    return {"coef": coef, "offset": offset}


def csr_scale(x: Any, scale_param: dict[str, Array]) -> Any:
    X = with_width(sparse.csr_array(x), len(scale_param["coef"]))
    offsets = sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array([scale_param["offset"]])
    return sparse.csr_matrix(X @ sparse.diags_array(scale_param["coef"]) + offsets)


@lru_cache  # Parsing would take longer than predicting one row.
def _prediction_options(options: str) -> Namespace:
    return _PREDICTION.read(options.split())


def _as_dicts(X: sparse.csr_array) -> list[dict[int, float]]:
    indices, values = X.indices.tolist(), X.data.tolist()
    spans = pairwise(X.indptr.tolist())
    return [dict(zip(indices[start:end], values[start:end], strict=True)) for start, end in spans]
