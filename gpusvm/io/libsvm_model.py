"""LIBSVM's model file, and the one header line that gpusvm adds where a model needs it."""

import io
import json
import re
from codecs import BOM_UTF8
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpusvm.backends.cpu.parsing import LARGEST_INDEX
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import NAMES, POLY, PRECOMPUTED, RBF, SIGMOID, Kernel
from gpusvm.io.dataset import number_or_nan
from gpusvm.io.files import FileFault, FileName, quoted, writing
from gpusvm.io.rows import read_rows, write_rows
from gpusvm.io.scaling import Interval, Scaling, checked_scaling
from gpusvm.training.prediction import column_pickers

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(len(SVM_TYPES))
CLASSIFIERS, REGRESSORS = (C_SVC, NU_SVC), (EPSILON_SVR, NU_SVR)
KERNEL_TYPES = tuple("polynomial" if name == "poly" else name for name in NAMES)

_EXTRAS_FORMAT = 1
_N_MARKS = 10
_USED_BY = {"degree": (POLY,), "gamma": (POLY, RBF, SIGMOID), "coef0": (POLY, SIGMOID)}
_FIELDS = {
    *("gpusvm", "svm_type", "kernel_type", *_USED_BY, "nr_class", "total_sv", "rho", "label"),
    *("probA", "probB", "prob_density_marks", "nr_sv"),
}
_HEADER_END = re.compile(rb"(?<=[\r\n])[ \t]*SV[ \t]*(#[^\r\n]*)?(\r\n?|\n)")


def _nothing() -> Array:
    return np.empty(0)


class Extras(NamedTuple):
    """What LIBSVM has no place for. It refuses a file that has any, rather than misread it."""

    columns: list[str] | None = None
    target: str | None = None
    class_names: list[str] | None = None  # of the labels 0, 1, ...
    scaling: Scaling | None = None
    last_index: int | None = None  # of the data before it was scaled


@dataclass(frozen=True)
class LibsvmModel:
    svm_type: int
    kernel: Kernel
    vectors: csr_array  # column j is index j; if precomputed, they pick their serial numbers
    n_support: Array  # like the next two, as in a Fit
    dual_coef: Array
    intercepts: Array
    labels: Array = field(default_factory=_nothing)  # in the file's order, which settles tied votes
    prob_a: Array = field(
        default_factory=_nothing
    )  # Platt's A of each pair, or the scale of a regression's errors
    prob_b: Array = field(default_factory=_nothing)
    density_marks: Array = field(default_factory=_nothing)
    extras: Extras = field(default_factory=Extras)

    @property
    def has_probabilities(self) -> bool:
        return bool(self.prob_a.size or self.density_marks.size or len(self.labels) == 1)


def write_model(path: FileName, model: LibsvmModel) -> None:
    kernel, vectors, classifies = model.kernel, model.vectors, model.svm_type in CLASSIFIERS
    fields: dict[str, Any] = {
        **{name: [getattr(kernel, name)] for name in _USED_BY if kernel.kind in _USED_BY[name]},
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
    if any(each is not None for each in model.extras):
        lines.insert(0, f"gpusvm {_extras_as_json(model.extras)}")
    for name, values in fields.items():
        if len(values) or name == "rho":
            lines.append(" ".join([name, *(f"{value:.17g}" for value in values)]))
    if kernel.kind == PRECOMPUTED:
        vectors = csr_array(vectors.indices[:, None].astype(float))
    with writing(path) as stream:
        stream.write("\n".join([*lines, "SV", ""]).encode())
        write_rows(stream, model.dual_coef.T, vectors, 17)


def parse_model(path: FileName, content: bytes) -> LibsvmModel:
    content = content.removeprefix(BOM_UTF8)
    end = _HEADER_END.search(content)
    header = _Header(path, content[: end.end() if end else None].splitlines())
    if not end or not content.endswith((b"\n", b"\r")):
        lacking = (
            "its last line lacks the line break that ends a whole one"
            if end
            else "its header has no line SV"
        )
        raise FileFault.at(path, f"the model is cut short: {lacking}.")
    svm_type = header.choice("svm_type", SVM_TYPES)
    classifies, kernel = svm_type in CLASSIFIERS, header.kernel()
    n_classes = header.whole_number("nr_class", *((1, 2**31) if classifies else (2, 2)))
    n_pairs, total = n_classes * (n_classes - 1) // 2, header.whole_number("total_sv", 0, 2**31)
    intercepts = -header.numbers("rho", n_pairs)

    body = io.BytesIO(content[end.end() :])
    dual_coef, vectors, lines = read_rows(body, path, n_classes - 1, header.n_lines + 1)
    if vectors.shape[0] != total:
        raise header.fault("total_sv", f"is {total}, but {vectors.shape[0]} support vectors follow")
    if kernel.kind == PRECOMPUTED:
        serials = serial_numbers(vectors)
        for line in lines[serials == 0][:1]:
            raise FileFault.at(path, "expected 0:N, the vector's serial number from 1.", line)
        vectors = column_pickers(serials, int(serials.max(initial=0)) + 1)

    n_support, optional = np.array([total], np.int32), {}
    if classifies:
        n_support = header.whole_numbers("nr_sv", n_classes, 0, total).astype(np.int32)
        if n_support.sum() != total:
            raise header.fault("nr_sv", f"adds up to {n_support.sum()}, but total_sv is {total}")
        optional["labels"] = header.whole_numbers("label", n_classes, -(2**53), 2**53)
        if len(np.unique(optional["labels"])) < n_classes:
            raise header.fault("label", "names a class twice")
    if svm_type == ONE_CLASS:
        if "prob_density_marks" in header:
            optional["density_marks"] = header.numbers("prob_density_marks", _N_MARKS)
    elif "probA" in header or "probB" in header:
        optional["prob_a"] = header.numbers("probA", n_pairs)
        if classifies:
            optional["prob_b"] = header.numbers("probB", n_pairs)
    extras = header.extras(optional.get("labels", np.empty(0)), vectors.shape[1])
    arrays = (vectors, n_support, np.ascontiguousarray(dual_coef.T), intercepts)
    return LibsvmModel(svm_type, kernel, *arrays, extras=extras, **optional)


def serial_numbers(X: csr_array) -> Array:
    """Index 0 of each row of a precomputed kernel; 0 where that is not a whole number from 1."""
    values = X[:, :1].toarray().ravel()
    return np.where(
        (values >= 1) & (values <= LARGEST_INDEX) & (values % 1 == 0), values, 0
    ).astype(int)


class _Header:
    def __init__(self, path: FileName, lines: list[bytes]) -> None:
        self._path, self.n_lines = path, len(lines)
        self._fields: dict[str, tuple[int, str]] = {}
        for number, line in enumerate(lines, 1):
            name, rest, *_ = *line.decode(errors="replace").split(maxsplit=1), "", ""
            if name in self._fields:
                raise FileFault.at(path, f"the model has a second {name}.", number)
            if name in _FIELDS:
                self._fields[name] = number, rest if name == "gpusvm" else rest.partition("#")[0]
            elif name not in ("", "SV") and not name.startswith("#"):
                cause = "the model is damaged" if self._fields else "this is not a model file"
                raise FileFault.at(path, f"{cause}: it has {quoted(name)} in its header.", number)

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def fault(self, name: str, cause: str) -> FileFault:
        line = self._fields[name][0] if name in self else None
        return FileFault.at(self._path, f"the model is damaged: {name} {cause}.", line)

    def text(self, name: str) -> str:
        if name not in self:
            raise self.fault(name, "is missing")
        return self._fields[name][1].strip()

    def choice(self, name: str, choices: tuple[str, ...]) -> int:
        if self.text(name) not in choices:
            raise self.fault(name, f"is {quoted(self.text(name))}, not one of {', '.join(choices)}")
        return choices.index(self.text(name))

    def numbers(self, name: str, count: int) -> Array:
        words = self.text(name).split()
        if len(words) != count:
            raise self.fault(name, f"has {len(words)} value(s), where {count} are due")
        values = np.array([*map(number_or_nan, words)], float)
        for place in np.flatnonzero(~np.isfinite(values))[:1]:
            raise self.fault(name, f"has {quoted(words[place])}, which is not a finite number")
        return values

    def whole_numbers(self, name: str, count: int, least: int, most: int) -> Array:
        values = self.numbers(name, count)
        for value in values[(values % 1 != 0) | (values < least) | (values > most)][:1]:
            raise self.fault(name, f"has {value:g}, not a whole number from {least} to {most}")
        return values.astype(np.int64)

    def whole_number(self, name: str, least: int, most: int) -> int:
        return int(self.whole_numbers(name, 1, least, most)[0])

    def kernel(self) -> Kernel:
        kernel = Kernel(self.choice("kernel_type", KERNEL_TYPES))
        if kernel.kind in _USED_BY["degree"]:
            kernel = kernel._replace(degree=self.whole_number("degree", 0, 2**31 - 1))
        if kernel.kind in _USED_BY["coef0"]:
            kernel = kernel._replace(coef0=self.numbers("coef0", 1).item())
        if kernel.kind in _USED_BY["gamma"]:
            kernel = kernel._replace(gamma=self.numbers("gamma", 1).item())
        if kernel.gamma < 0:
            raise self.fault("gamma", "is negative")
        return kernel

    def extras(self, labels: Array, width: int) -> Extras:
        if "gpusvm" not in self:
            return Extras()
        try:
            given = json.loads(self.text("gpusvm"))
            later = given["format"] > _EXTRAS_FORMAT
            extras = Extras() if later else _extras_from_json(given)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise self.fault("gpusvm", f"cannot be read ({error})") from None
        if later:
            raise FileFault.at(self._path, "the model is from a later gpusvm. Upgrade it.")
        if extras.class_names is not None and sorted(labels) != [*range(len(extras.class_names))]:
            raise self.fault("label", "does not fit the names of the classes")
        if extras.columns is not None and len(extras.columns) < width - 1:
            raise self.fault("gpusvm", "names fewer columns than the vectors have")
        return extras


def _extras_as_json(extras: Extras) -> str:
    given: dict[str, Any] = {"format": _EXTRAS_FORMAT, **extras._asdict()}
    if scaling := extras.scaling:
        ranges = np.column_stack([scaling.features, scaling.least, scaling.greatest])
        given["scaling"] = {"interval": scaling.interval, "ranges": ranges.tolist()}
    return json.dumps(given)


def _extras_from_json(given: dict[str, Any]) -> Extras:
    columns, names, target, scaling = (
        given[key] for key in ("columns", "class_names", "target", "scaling")
    )
    if scaling is not None:
        ranges = np.array(scaling["ranges"], float).reshape(-1, 3)
        scaling = checked_scaling(Interval(*map(float, scaling["interval"])), ranges)
    columns, names = (None if each is None else [*map(str, each)] for each in (columns, names))
    last_index = None if given["last_index"] is None else int(given["last_index"])
    return Extras(columns, None if target is None else str(target), names, scaling, last_index)
