"""LIBSVM's model file."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.core.kernel import NAMES, TRAITS, Kernel
from gpusvm.io.extras import Extras, read_extras
from gpusvm.io.files import FileFault, FileName, writing
from gpusvm.io.header import Header
from gpusvm.io.rows import write_rows
from gpusvm.io.text.parsing import LARGEST_INDEX
from gpusvm.prediction.predictor import Predictor, column_pickers

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(len(SVM_TYPES))
CLASSIFIERS, REGRESSORS = (C_SVC, NU_SVC), (EPSILON_SVR, NU_SVR)
KERNEL_TYPES = tuple("polynomial" if name == "poly" else name for name in NAMES)

USED_BY = {
    name: tuple(kind for kind, traits in enumerate(TRAITS) if name in traits.parameters)
    for name in ("degree", "gamma", "coef0")
}

_N_MARKS = 10
_ENDLESS = 1e300  # outweighs every kernel sum as infinity does, and gives no NaN further on
_ENOUGH_ALIKE = 8  # vectors that end at one index show that a model's vectors are full


def _nothing() -> Array:
    return np.empty(0)


@dataclass(frozen=True)
class LibsvmModel:
    svm_type: int
    kernel: Kernel
    vectors: csr_array  # column j is index j; if precomputed, they pick their serial numbers
    n_support: Array  # like the next two, as in a Fit
    dual_coef: Array
    intercepts: Array
    labels: Array = field(default_factory=_nothing)  # in the file's order, which settles tied votes
    # Platt's A of each pair, or the scale of a regression's errors.
    prob_a: Array = field(default_factory=_nothing)
    prob_b: Array = field(default_factory=_nothing)
    density_marks: Array = field(default_factory=_nothing)
    extras: Extras = field(default_factory=Extras)
    predictors: dict[int, Predictor] = field(default_factory=dict, init=False)  # by the rows' width

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "predictors": {}}

    @property
    def has_probabilities(self) -> bool:
        return bool(self.prob_a.size or self.density_marks.size or len(self.labels) == 1)


def write_model(path: FileName, model: LibsvmModel) -> None:
    kernel, vectors, classifies = model.kernel, model.vectors, model.svm_type in CLASSIFIERS
    fields: dict[str, Any] = {
        **{name: [getattr(kernel, name)] for name in USED_BY if kernel.kind in USED_BY[name]},
        "nr_class": [len(model.labels) if classifies else 2],
        "total_sv": [vectors.shape[0]],
        "rho": 0.0 - model.intercepts,
        "label": model.labels,
        "probA": model.prob_a,
        "probB": model.prob_b,
        "prob_density_marks": model.density_marks,
        "nr_sv": model.n_support if classifies else [],
    }
    lines = [f"svm_type {SVM_TYPES[model.svm_type]}", f"kernel_type {KERNEL_TYPES[kernel.kind]}"]
    for name, values in fields.items():
        if len(values) or name == "rho":
            lines.append(" ".join([name, *(f"{value:.17g}" for value in values)]))
    if kernel.is_precomputed:
        vectors = csr_array(vectors.indices[:, None].astype(float))
    with writing(path) as stream:
        stream.write("\n".join([*model.extras.lines(), *lines, "SV", ""]).encode())
        write_rows(stream, model.dual_coef.T, vectors, 17)


def parse_model(header: Header) -> LibsvmModel:
    svm_type = header.choice("svm_type", SVM_TYPES)
    classifies, kernel = svm_type in CLASSIFIERS, _kernel(header)
    n_classes = header.whole_number("nr_class", *((1, 2**31) if classifies else (2, 2)))
    n_pairs, total = n_classes * (n_classes - 1) // 2, header.whole_number("total_sv", 0, 2**31)
    intercepts = -_thresholds(header, n_pairs, svm_type)

    dual_coef, vectors, lines = header.rows(n_classes - 1)
    if vectors.shape[0] != total:
        raise header.fault("total_sv", f"is {total}, but {vectors.shape[0]} support vectors follow")
    if total and header.last_byte not in b"\r\n":
        _check_last_vector(header, vectors)
    if kernel.is_precomputed:
        serials = serial_numbers(vectors)
        for line in lines[serials == 0][:1]:
            cause = "expected 0:N, the vector's serial number from 1."
            raise FileFault.at(header.path, cause, line)
        vectors = column_pickers(serials, int(serials.max(initial=0)) + 1)

    n_support, labels = np.array([total], np.int32), _nothing()
    if classifies:
        n_support = header.whole_numbers("nr_sv", n_classes, 0, total).astype(np.int32)
        if n_support.sum() != total:
            raise header.fault("nr_sv", f"adds up to {n_support.sum()}, but total_sv is {total}")
        labels = header.labels(n_classes)
    arrays = (vectors, n_support, np.ascontiguousarray(dual_coef.T), intercepts, labels)
    extras = read_extras(header, labels, vectors.shape[1])
    estimates = _probabilities(header, n_pairs, svm_type)
    return LibsvmModel(svm_type, kernel, *arrays, extras=extras, **estimates)


def serial_numbers(X: csr_array) -> Array:
    """Return index 0 of each row of a precomputed kernel, or 0 where that is not a whole number
    from 1.
    """
    values = X[:, :1].toarray().ravel()
    return np.where(
        (values >= 1) & (values <= LARGEST_INDEX) & (values % 1 == 0), values, 0
    ).astype(int)


def _kernel(header: Header) -> Kernel:
    kernel = Kernel(header.choice("kernel_type", KERNEL_TYPES))
    if kernel.kind in USED_BY["degree"]:
        kernel = kernel._replace(degree=header.whole_number("degree", 0, 2**31 - 1))
    if kernel.kind in USED_BY["coef0"]:
        kernel = kernel._replace(coef0=header.number("coef0"))
    if kernel.kind in USED_BY["gamma"]:
        kernel = kernel._replace(gamma=header.number("gamma"))
    if kernel.gamma < 0:
        raise header.fault("gamma", "is negative")
    return kernel


def _thresholds(header: Header, n_pairs: int, svm_type: int) -> Array:
    """svm-train writes inf for a weightless class or a nu of 1, and nan where it has failed."""
    rho = header.numbers("rho", n_pairs, finite=svm_type in REGRESSORS)
    if np.isnan(rho).any():
        message = "has a rho of nan, so its training failed. As in LIBSVM, that counts as inf."
        warnings.warn(f"{header.path} {message}", stacklevel=1)
    return np.nan_to_num(rho, nan=_ENDLESS, posinf=_ENDLESS, neginf=-_ENDLESS)


def _probabilities(header: Header, n_pairs: int, svm_type: int) -> dict[str, Array]:
    fields = (
        {"probA": "prob_a", "probB": "prob_b"} if svm_type in CLASSIFIERS else {"probA": "prob_a"}
    )
    count = n_pairs
    if svm_type == ONE_CLASS:
        fields, count = {"prob_density_marks": "density_marks"}, _N_MARKS
    if not any(name in header for name in fields):
        return {}
    found = {own: header.numbers(name, count, finite=False) for name, own in fields.items()}
    if not np.isfinite([*found.values()]).all():
        message = "has probability estimates that are not finite, which are left out."
        warnings.warn(f"{header.path} {message}", stacklevel=1)
        return {}
    return found


def _check_last_vector(header: Header, vectors: csr_array) -> None:
    """Only the other vectors can show whether a last line that has no line break is whole."""
    ends = np.where(np.diff(vectors.indptr), np.append(-1, vectors.indices)[vectors.indptr[1:]], -1)
    others, last = ends[:-1], ends[-1]
    if len(others) >= _ENOUGH_ALIKE and last < others.min() == others.max():
        cause = f"its last line has no line break, and lacks the index {others[0]} of all others."
        raise FileFault.at(header.path, f"the model is cut short: {cause}")
    if not header.last_byte.isspace() or last < ends.max():
        header.doubt_the_end()
