"""Files of predictions: svm-predict's, or a table for those who gave one."""

import csv
import io
import json
import re

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.io.dataset import number_or_nan
from gpusvm.io.files import FileName, plain_suffix, writing
from gpusvm.io.libsvm_model import ONE_CLASS, LibsvmModel

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_ROWS_PER_PIECE = 1 << 14


def write_predictions(
    path: FileName, model: LibsvmModel, predicted: Array, chances: Array, from_table: bool
) -> None:
    """``chances`` is (rows, classes), or (rows, 0)."""
    names, n_chances = model.extras.class_names, chances.shape[1]
    separator = _SEPARATORS.get(plain_suffix(path)) if from_table or names else None
    classes = [names[label] if names else str(label) for label in model.labels.tolist()]
    is_novelty = model.svm_type == ONE_CLASS
    classes = (["normal", "outlier"] if is_novelty else classes)[:n_chances]
    if separator:
        names = names and [_as_cell(name, separator) for name in names]
        titles = [model.extras.target or "prediction", *(f"P({name})" for name in classes)]
        header = [_as_cell(title, separator) for title in titles]
    else:
        names = names and [_as_word(name, alone=not n_chances) for name in names]
        titles = ["label" if is_novelty else "labels", *classes] if n_chances else []
        header = [_as_word(title, alone=False) for title in titles]
    separator = separator or " "
    form = separator.join(["%s" if names else "%.17g", *["%g"] * n_chances]) + "\n"
    with writing(path) as stream:
        if header:
            stream.write(f"{separator.join(header)}\n".encode())
        for start in range(0, len(predicted), _ROWS_PER_PIECE):
            piece = slice(start, start + _ROWS_PER_PIECE)
            first = np.array(names, object)[predicted[piece]] if names else predicted[piece]
            cells = np.column_stack([first, chances[piece]])
            stream.write((form * len(cells) % tuple(cells.ravel().tolist())).encode())


def _as_word(text: str, alone: bool) -> str:
    """In JSON's quotes if it would break its line into more fields or lines."""
    breaks = not text.isprintable() or text.startswith('"') or (" " in text and not alone)
    return json.dumps(text, ensure_ascii=False) if breaks or not text else text


def _as_cell(text: str, separator: str) -> str:
    """Quoted as need be, and with an apostrophe before what a spreadsheet would run."""
    if re.match(r"\s*[=+\-@].", text, re.DOTALL) and not np.isfinite(number_or_nan(text)):
        text = "'" + text
    csv.writer(line := io.StringIO(), delimiter=separator).writerow([text])
    return line.getvalue().removesuffix("\r\n")
