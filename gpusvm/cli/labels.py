"""The classes of a data file, and their weights."""

import warnings

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.io.dataset import Dataset
from gpusvm.io.files import FileFault, quoted
from gpusvm.io.words import loosely, number_or_nan
from gpusvm.training.fit import MOST_CLASSES


def read_classes(data: Dataset, is_linear: bool) -> tuple[Array, Array, list[str] | None]:
    """The labels in LIBSVM's order, each row's place among them, and their names if text."""
    is_text, cure = data.has_text_labels(), f"For regression, pass -s {11 if is_linear else 3}."
    y = np.asarray(data.y) if is_text else data.numeric_targets()
    for row in [] if is_text else np.flatnonzero((y % 1 != 0) | (np.abs(y) > 2**53))[:1]:
        raise data.fault(row, f"the label {y[row]:g} is not a whole number. {cure}")
    values, firsts, places = np.unique(y, return_index=True, return_inverse=True)
    if len(values) > (most := max(MOST_CLASSES, is_linear * len(y) // 2)):
        cause = f"it has {len(values):,} classes, and at most {most:,} fit."
        raise FileFault.at(data.path, f"{cause} {cure}")
    if is_text:
        _warn_of_misspelling(values.tolist())
        return np.arange(len(values)), places, values.tolist()
    order = np.array([1, 0]) if values.tolist() == [-1, 1] else np.argsort(firsts)
    return values[order].astype(np.int64), np.argsort(order)[places], None


def _warn_of_misspelling(names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (like := seen.setdefault(loosely(name), name)) != name:
            warnings.warn(f"{quoted(like)} and {quoted(name)} count as two classes.", stacklevel=1)
            return


def class_weights(given: list[list[str]], labels: Array, names: list[str] | None) -> Array:
    weights = np.ones(len(labels))
    for label, text in given:
        if not 0 <= (weight := number_or_nan(text)) < np.inf:
            raise ValueError(f"the weight of class {label!r} must be 0 or more, not {text!r}.")
        chosen = labels == number_or_nan(label) if names is None else np.array(names) == label
        if not chosen.any():
            warnings.warn(f"a weight is given for {label!r}, which is not a class.", stacklevel=1)
        weights[chosen] *= weight
    return weights
