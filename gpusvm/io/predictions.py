"""Files of predictions: svm-predict's, or a table for those who gave one."""

import csv
import io
import json
import re
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.io.dataset import Dataset
from gpusvm.io.files import FileName, plain_suffix, writing
from gpusvm.io.libsvm_model import ONE_CLASS, LibsvmModel
from gpusvm.io.models import Model
from gpusvm.io.words import number_or_nan

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_CELLS_PER_PIECE = 1 << 16


class Predictions(NamedTuple):
    predicted: Array  # (rows,) labels or values
    chances: Array  # (rows, classes), or (rows, 0) if they were not asked for, like the next
    values: Array  # (rows, outputs): the decision values, with the signs of the model's file


def write_predictions(path: FileName, model: Model, answers: Predictions, data: Dataset) -> None:
    (predicted, chances, values), names = answers, model.extras.class_names
    separator = _SEPARATORS.get(plain_suffix(path)) if data.columns or names else None
    if data.kept or values.shape[1]:  # LIBSVM's format has no place for these.
        separator = _SEPARATORS.get(plain_suffix(path), ",")
    classes = [names[label] if names else str(label) for label in model.labels.tolist()]
    is_novelty, n_chances = model.svm_type == ONE_CLASS, chances.shape[1]
    likely = (["normal", "outlier"] if is_novelty else classes)[:n_chances]
    if separator:
        names = names and [_as_cell(name, separator) for name in names]
        title = "prediction" if model.extras.target in (None, *data.kept) else model.extras.target
        titles = [*data.kept, str(title), *(f"P({name})" for name in likely)]
        if values.shape[1]:
            contests, values = _contests(model, classes, values)
            titles += contests
        header = [_as_cell(title, separator) for title in titles]
    else:
        names = names and [_as_word(name, alone=not n_chances) for name in names]
        titles = ["label" if is_novelty else "labels", *likely] if n_chances else []
        header = [_as_word(title, alone=False) for title in titles]
    separator = separator or " "
    forms = [*["%s"] * len(data.kept), "%s" if names else "%.17g", *["%g"] * n_chances]
    form = separator.join(forms := forms + ["%.17g"] * values.shape[1]) + "\n"
    with writing(path) as stream:
        if header:
            stream.write(f"{separator.join(header)}\n".encode())
        for start in range(0, len(predicted), step := _CELLS_PER_PIECE // len(forms) + 1):
            piece = slice(start, start + step)
            kept = [_as_cells(column[piece], separator) for column in data.kept.values()]
            first = np.array(names, object)[predicted[piece]] if names else predicted[piece]
            cells = np.column_stack([*kept, first, chances[piece], values[piece]])
            stream.write((form * len(cells) % tuple(cells.ravel().tolist())).encode())


def _contests(model: Model, classes: list[str], values: Array) -> tuple[list[str], Array]:
    """The titles of decision values, in which a positive one favours the class that is first."""
    if len(classes) == 2 and model.labels[0] < model.labels[1]:  # as in decision_function
        classes, values = classes[::-1], -values
    if len(classes) < 2:
        return ["decision"], values
    if len(classes) == 2 or isinstance(model, LibsvmModel):
        return [f"decision({a} vs {b})" for a, b in combinations(classes, 2)], values
    return [f"decision({name})" for name in classes], values


def _as_cells(texts: Array, separator: str) -> Array:
    return np.array(
        [text if text.isalnum() else _as_cell(text, separator) for text in texts], object
    )


def _as_word(text: str, alone: bool) -> str:
    """Put the text in JSON's quotes if it would break its line into more fields or lines."""
    breaks = not text.isprintable() or text.startswith('"') or (" " in text and not alone)
    return json.dumps(text, ensure_ascii=False) if breaks or not text else text


def _as_cell(text: str, separator: str) -> str:
    """Quoted as need be, and with an apostrophe before what a spreadsheet would run."""
    if re.match(r"\s*[=+\-@].", text, re.DOTALL) and not np.isfinite(number_or_nan(text)):
        text = "'" + text
    if not text:
        return text
    csv.writer(line := io.StringIO(), delimiter=separator).writerow([text])
    return line.getvalue().removesuffix("\r\n")
