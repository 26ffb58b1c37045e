"""Turning a table's columns into features: filling empty cells, and coding text."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpusvm.core.arrays import Array
from gpusvm.io.files import quoted
from gpusvm.io.words import loosely, number_or_nan

_GAPS = {"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_QUANTITY = re.compile(r"[$€£]?\s*[-+−]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?[%$€£]?")
_FEW = 10  # A column with so few values may name its categories by numbers.
_MOST_CATEGORIES = 1000


class Texts(NamedTuple):
    distinct: list[str]
    places: Array  # (rows,)


class Code(NamedTuple):
    """A column of numbers is one feature, and a column of text has one for each category."""

    fill: float = 0.0
    categories: list[str] | None = None
    n_gaps: int = 0  # in training

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


def is_gap(text: str) -> bool:
    return loosely(text) in _GAPS


def holds_quantities(texts: Texts) -> bool:
    """Whether the column is of numbers.

    A cell that is none is then a mistake, and must not make categories of them all.
    """
    written = [loosely(text) for text in texts.distinct if not is_gap(text)]
    count = sum(bool(_QUANTITY.fullmatch(text)) for text in written)
    return count == len(written) or count > max(_FEW, len(written) / 2)


def learn(cells: Array | Texts) -> Code | None:
    """Learn a column's coding.

    Returns None for text such as names or dates, of which too little repeats.
    """
    if not isinstance(cells, Texts):
        known = cells[~np.isnan(cells)]
        return Code(float(np.median(known)) if len(known) else 0.0, None, len(cells) - len(known))
    own = [*map(_category, cells.distinct)]
    categories, n_gaps = sorted(set(own)), int((np.array(own) == "")[cells.places].sum())
    most = min(max(_FEW, (len(cells.places) - n_gaps) / 2), _MOST_CATEGORIES)
    return Code(0.0, categories, n_gaps) if len(categories) <= most else None


def encode(
    names: Sequence[str], columns: Sequence[Array | Texts], coding: Sequence[Code]
) -> csr_array:
    """The first feature has index 1. A number is NaN where its cell is empty."""
    shape = len(columns), len(first.places if isinstance(first := columns[0], Texts) else first)
    values, indices, index = np.empty(shape), np.empty(shape, np.int32), 1
    for k, (name, cells, code) in enumerate(zip(names, columns, coding, strict=True)):
        if isinstance(cells, Texts):
            places = _places(name, cells, code)
            values[k], indices[k] = places >= 0, index + places
        else:
            if (gaps := np.isnan(cells)).any() and not code.n_gaps:
                message = f"{gaps.sum()} empty cell(s) of {quoted(name)} count as {code.fill:g}"
                warnings.warn(f"{message}, its median in training.", stacklevel=1)
            values[k], indices[k] = np.where(gaps, code.fill, cells), index
        index += code.width
    values = np.ascontiguousarray(values.T)
    present = values != 0
    starts = np.append(0, np.cumsum(np.count_nonzero(present, axis=1)))
    starts = starts.astype(np.int32 if values.size < 2**31 else int)
    return csr_array((values[present], indices.T[present], starts), (shape[1], index))


def _category(text: str) -> str:
    """Return a cell's category, which is the same however a spreadsheet or pandas has
    spelled it.
    """
    if is_gap(text := text.strip()):
        return ""
    return repr(number) if np.isfinite(number := number_or_nan(text)) else loosely(text)


def _places(name: str, texts: Texts, code: Code) -> Array:
    known = {category: place for place, category in enumerate(code.categories or [])}
    places = np.array([known.get(_category(text), -1) for text in texts.distinct])[texts.places]
    if len(rows := np.flatnonzero(places < 0)):
        example = quoted(texts.distinct[texts.places[rows[0]]])
        message = f"{len(rows)} cell(s) of {quoted(name)}, such as {example}, are in no category"
        warnings.warn(f"{message} that training saw.", stacklevel=1)
    return places
