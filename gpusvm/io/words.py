"""Reading one word of a file as a number, and comparing names."""

import math
import unicodedata


def number_or_nan(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def loosely(text: str) -> str:
    """Return a key that is the same for texts that differ only in case, in width or by a
    full stop.
    """
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")
