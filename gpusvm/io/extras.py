"""The one header line that gpusvm adds to a text model, for what the format has no place for."""

import json
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from gpusvm.core.arrays import Array
from gpusvm.io.coding import Code
from gpusvm.io.files import FileFault
from gpusvm.io.header import Header
from gpusvm.io.scaling import Interval, Scaling, checked_scaling

_FORMAT = 2  # It added the coding. A model that has none is still written as format 1.


class Extras(NamedTuple):
    """LIBSVM refuses a file that has any, rather than misread it."""

    columns: list[str] | None = None
    target: str | None = None
    class_names: list[str] | None = None  # of the labels 0, 1, ...
    scaling: Scaling | None = None
    last_index: int | None = None  # of the data before it was scaled
    coding: list[Code] | None = None  # of the columns

    @property
    def codes_text(self) -> bool:
        return any(code.categories for code in self.coding or [])

    def lines(self) -> list[str]:
        if all(each is None for each in self):
            return []
        given: dict[str, Any] = {"format": _FORMAT, **self._asdict()}
        if self.coding is None:
            given["format"] = 1
            del given["coding"]
        if scaling := self.scaling:
            ranges = np.column_stack([scaling.features, scaling.least, scaling.greatest])
            given["scaling"] = {"interval": scaling.interval, "ranges": ranges.tolist()}
        return [f"gpusvm {json.dumps(given)}"]


def read_extras(header: Header, labels: Array, width: int) -> Extras:
    if "gpusvm" not in header:
        return Extras()
    try:
        given = json.loads(" ".join(header.words("gpusvm")))
        later = given["format"] > _FORMAT
        extras = Extras() if later else _from_json(given)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise header.fault("gpusvm", f"cannot be read ({error})") from None
    if later:
        raise FileFault.at(header.path, "the model is from a later gpusvm. Upgrade it.")
    if extras.class_names is not None and sorted(labels) != [*range(len(extras.class_names))]:
        raise header.fault("label", "does not fit the names of the classes")
    coding = extras.coding or [Code()] * len(extras.columns or [])
    if extras.columns is not None and sum(code.width for code in coding) < width - 1:
        raise header.fault("gpusvm", "names fewer columns than the vectors have")
    return extras


def _from_json(given: dict[str, Any]) -> Extras:
    columns, names, target, scaling = (
        given[key] for key in ("columns", "class_names", "target", "scaling")
    )
    if scaling is not None:
        ranges = np.array(scaling["ranges"], float).reshape(-1, 3)
        scaling = checked_scaling(Interval(*map(float, scaling["interval"])), ranges)
    columns, names = (None if each is None else [*map(str, each)] for each in (columns, names))
    last_index = None if given["last_index"] is None else int(given["last_index"])
    coding = None if given["format"] < 2 else [*starmap(_code, given["coding"])]
    if coding is not None and len(coding) != len(columns or []):
        raise ValueError("the coding does not fit the columns")
    target = None if target is None else str(target)
    return Extras(columns, target, names, scaling, last_index, coding)


def _code(fill: Any, categories: Any, n_gaps: Any) -> Code:
    if not np.isfinite(float(fill)) or categories == []:
        raise ValueError("a column's coding is empty")
    return Code(float(fill), None if categories is None else [*map(str, categories)], int(n_gaps))
