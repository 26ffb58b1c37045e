"""A tree of plain values and arrays in one zip file: model.json, and a .npy file for each array.

Reading runs no code from the file, and the zip's checksums cover all of it.
"""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from gpusvm.core.arrays import Array
from gpusvm.io.files import FileFault, FileName, writing

ARCHIVE_VERSION = 1

_INDEX = "model.json"
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_SPANS: dict[str, Any] = {"range": range, "slice": slice}
_MATRICES = {"csr_array": sparse.csr_array, "csr_matrix": sparse.csr_matrix}
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError)

# An object of any other type is stored as a name and a state.
TakeApart = Callable[[Any], tuple[str, Any]]
Rebuild = Callable[[str, Any], Any]


def write_archive(path: FileName, value: Any, take_apart: TakeApart) -> None:
    encoder = _Encoder(take_apart)
    index = {"format": "gpusvm", "version": ARCHIVE_VERSION, "model": encoder.encode(value)}
    with writing(path) as stream, zipfile.ZipFile(_Sequential(stream), "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, allow_nan=False))
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def parse_archive(path: FileName, stream: IO[bytes], rebuild: Rebuild) -> Any:
    try:
        with zipfile.ZipFile(stream) as archive:
            if any(each.compress_type != zipfile.ZIP_STORED for each in archive.infolist()):
                raise ValueError("gpusvm.save compresses no member, and this file does.")
            index = json.loads(archive.read(_INDEX))
            if index["version"] > ARCHIVE_VERSION:
                raise ValueError("It is from a later gpusvm. Upgrade it.")
            return _Decoder(archive, rebuild).decode(index["model"])
    except (zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise FileFault.at(path, f"the model is damaged or cut short: {error}") from None
    except _DAMAGE as error:
        cause = error if isinstance(error, ValueError) else f"it is damaged ({error!r})."
        raise FileFault.at(path, f"the model cannot be loaded: {cause}") from None


class _Sequential(io.RawIOBase):
    """Hides ``seek``, which pipes and compressors cannot honour."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        return int(self._stream.write(data))


class _Encoder:
    """JSON holds None, booleans, text and finite numbers; all else is [kind, content]."""

    def __init__(self, take_apart: TakeApart) -> None:
        self._take_apart = take_apart
        self.arrays: list[Array] = []

    def encode(self, value: Any) -> Any:
        kind = type(value).__name__
        if isinstance(value, np.generic):
            return ["scalar", self.encode(np.asarray(value))]
        if isinstance(value, float) and not math.isfinite(value):
            return ["float", str(value)]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, PurePath):
            return ["path", str(value)]
        if isinstance(value, Mapping):
            return ["dict", [self._each(item) for item in value.items()]]
        if type(value) in _SEQUENCES.values():
            return [kind, self._each(value)]
        if type(value) in _SPANS.values():
            return [kind, self._each((value.start, value.stop, value.step))]
        if sparse.issparse(value):
            csr = value.tocsr()
            return [type(csr).__name__, self._each((csr.data, csr.indices, csr.indptr, csr.shape))]
        if not isinstance(value, np.ndarray):
            return ["object", self._each(self._take_apart(value))]
        if value.dtype.hasobject:
            return ["objects", self._each((value.ravel().tolist(), value.shape))]
        self.arrays.append(value)
        return ["array", len(self.arrays) - 1]

    def _each(self, values: Any) -> list[Any]:
        return [self.encode(each) for each in values]


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile, rebuild: Rebuild) -> None:
        self._archive, self._rebuild = archive, rebuild

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, content = node
        if kind == "float":
            return float(content)
        if kind == "path":
            return Path(content)
        if kind == "scalar":
            return self.decode(content)[()]
        if kind == "array":
            return self._array(content)
        if kind == "dict":
            return {self.decode(key): self.decode(value) for key, value in content}
        parts = [self.decode(each) for each in content]
        if kind == "object":
            return self._rebuild(*parts)
        if kind == "objects":
            return np.fromiter(parts[0], object).reshape(parts[1])
        if kind in _MATRICES:
            matrix = _MATRICES[kind](tuple(parts[:3]), parts[3])
            matrix.check_format(full_check=True)  # compiled loops trust the indices
            return matrix
        return _SPANS[kind](*parts) if kind in _SPANS else _SEQUENCES[kind](parts)

    def _array(self, number: int) -> Array:
        # Read whole, so that the checksum is tested before NumPy believes the array's header.
        content = self._archive.read(f"{number}.npy")
        return npy.read_array(io.BytesIO(content), allow_pickle=False)
