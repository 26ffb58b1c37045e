"""Telling the kinds of model file apart, by how they start."""

import io
import os
from collections.abc import Callable
from typing import IO

from gpusvm.io.files import FileName, reading
from gpusvm.io.header import Header
from gpusvm.io.liblinear_model import LinearModel, parse_linear_model
from gpusvm.io.libsvm_model import LibsvmModel, parse_model

Model = LibsvmModel | LinearModel

_ZIP = b"PK"


def read_model[Unpacked](
    path: FileName, unpack: Callable[[FileName, IO[bytes]], Unpacked]
) -> Model | Unpacked:
    """``unpack`` is given a file of ``gpusvm.save``."""
    with reading(path) as stream:
        if (start := stream.read(len(_ZIP))) != _ZIP:
            header = Header(path, stream, start)
            return parse_linear_model(header) if "solver_type" in header else parse_model(header)
        # A zip is read from its end, which a pipe does not allow.
        is_pipe = not (os.path.isfile(path) and stream.seekable())
        return unpack(path, io.BytesIO(start + stream.read()) if is_pipe else stream)
