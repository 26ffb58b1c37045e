"""A deep copy of any object in which some parts are exchanged, however deep they lie."""

import io
import pickle
from collections.abc import Callable
from types import FunctionType, GeneratorType, ModuleType
from typing import Any


def copy_with(whole: Any, exchange: Callable[[Any], Any], classes: dict[type, type]) -> Any:
    """``exchange`` gives a part's substitute, or None. Instances of ``classes`` change class.

    Pickling is the one walk that reaches every part. Code is passed by reference, as in deepcopy.
    """
    known: dict[int, tuple[Any, Any]] = {}  # the part is held so that its id is not used again

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if id(part) not in known:
                is_code = isinstance(part, type | FunctionType | GeneratorType | ModuleType)
                if (substitute := part if is_code else exchange(part)) is None:
                    return None
                known[id(part)] = part, substitute
            return id(part)

        def reducer_override(self, part: Any) -> Any:
            if type(part) not in classes:
                return NotImplemented
            return _blank, (classes[type(part)],), vars(part), None, None, _fill

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return known[key][1]

    Writer(stream := io.BytesIO()).dump(whole)
    stream.seek(0)
    try:
        return Reader(stream).load()
    finally:
        known.clear()  # the classes above hold it until the collector runs


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill(part: Any, attributes: dict[str, Any]) -> None:
    vars(part).update(attributes)
