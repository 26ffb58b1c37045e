"""LIBLINEAR's model file."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.io.extras import Extras, read_extras
from gpusvm.io.files import FileFault, FileName, writing
from gpusvm.io.header import Header
from gpusvm.io.libsvm_model import C_SVC, CLASSIFIERS, EPSILON_SVR, ONE_CLASS
from gpusvm.io.rows import write_rows
from gpusvm.io.text.parsing import LARGEST_INDEX

SOLVERS = {
    1: "L2R_L2LOSS_SVC_DUAL",
    2: "L2R_L2LOSS_SVC",
    3: "L2R_L1LOSS_SVC_DUAL",
    4: "MCSVM_CS",
    5: "L1R_L2LOSS_SVC",
    11: "L2R_L2LOSS_SVR",
    12: "L2R_L2LOSS_SVR_DUAL",
    13: "L2R_L1LOSS_SVR_DUAL",
    21: "ONECLASS_SVM",
}
LOGISTIC_SOLVERS = {0: "L2R_LR", 6: "L1R_LR", 7: "L2R_LR_DUAL"}
SQUARED_HINGE, HINGE, CRAMMER_SINGER, L1_PENALTY, SQUARED_TUBE, TUBE = 2, 3, 4, 5, 11, 13
NOT_AN_SVM = "is logistic regression, and gpusvm has only support vector machines."


def svm_type_of(solver: int) -> int:
    return C_SVC if solver < 10 else EPSILON_SVR if solver < 20 else ONE_CLASS


@dataclass(frozen=True)
class LinearModel:
    solver: int
    w: Array  # (features, outputs), from index 1
    bias: float  # the value of an added feature, or negative for none
    bias_weights: Array  # (outputs,)
    labels: Array  # Of two, the first is the positive one; of more, each has its output.
    rho: float = 0.0
    extras: Extras = field(default_factory=Extras)
    has_probabilities = False

    @property
    def svm_type(self) -> int:
        return svm_type_of(self.solver)

    @property
    def intercepts(self) -> Array:
        return max(self.bias, 0.0) * self.bias_weights - self.rho


def write_linear_model(path: FileName, model: LinearModel) -> None:
    lines = [*model.extras.lines(), f"solver_type {SOLVERS[model.solver]}"]
    lines.append(f"nr_class {len(model.labels) or 2}")
    if len(model.labels):
        lines.append(" ".join(["label", *map(str, model.labels)]))
    lines += [f"nr_feature {len(model.w)}", f"bias {model.bias:.17g}"]
    if model.svm_type == ONE_CLASS:
        lines.append(f"rho {model.rho:.17g}")
    w = model.w if model.bias < 0 else np.vstack([model.w, model.bias_weights])
    with writing(path) as stream:
        stream.write("\n".join([*lines, "w", ""]).encode())
        write_rows(stream, w, csr_array((len(w), 1)), 17)


def parse_linear_model(header: Header) -> LinearModel:
    if (name := " ".join(header.words("solver_type"))) in LOGISTIC_SOLVERS.values():
        raise FileFault.at(header.path, f"its solver, {name}, {NOT_AN_SVM}")
    solver = [*SOLVERS][header.choice("solver_type", tuple(SOLVERS.values()))]
    classifies = svm_type_of(solver) in CLASSIFIERS
    n_classes = header.whole_number("nr_class", *((1, 2**31) if classifies else (2, 2)))
    labels = header.labels(n_classes) if classifies else np.empty(0, np.int64)
    n_features, bias = header.whole_number("nr_feature", 0, LARGEST_INDEX), header.number("bias")
    rho = header.number("rho") if svm_type_of(solver) == ONE_CLASS else 0.0

    n_outputs = 1 if n_classes == 2 and solver != CRAMMER_SINGER else n_classes
    w, entries, _ = header.rows(n_outputs)
    if len(w) != n_features + (bias >= 0) or entries.nnz:
        raise header.fault("nr_feature", f"is {n_features}, but {len(w)} lines of weights follow")
    if not header.last_byte.isspace():
        header.doubt_the_end()
    bias_weights = w[-1] if bias >= 0 else np.zeros(n_outputs)
    extras = read_extras(header, labels, n_features + 1)
    return LinearModel(solver, w[:n_features], bias, bias_weights, labels, rho, extras)
