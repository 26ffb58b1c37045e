"""Choosing the subcommand, and turning its errors into messages and exit codes."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from gpusvm import __version__
from gpusvm.core.errors import DeviceError

COMMANDS = {
    "train": "train a model; takes the arguments of svm-train",
    "train-linear": "train a linear model; takes the arguments of LIBLINEAR's train",
    "predict": "apply a model; takes the arguments of svm-predict",
    "scale": "scale features to an interval; takes the arguments of svm-scale",
    "tune": "scale, search for C and gamma, and save the best model",
    "run": "run a Python script or module, with scikit-learn's SVMs replaced by gpusvm's",
    "compile": "compile the CPU's loops ahead of their first use, as for an image",
    "info": "show the versions, and which device would run and why",
}
_HELP = """\
usage: gpusvm COMMAND [options] FILE...

Exact support vector machines, on NVIDIA GPUs or on the CPU.

commands:
{}

examples:
  gpusvm train -c 8 -g 0.5 train.txt my.model
  gpusvm predict test.txt my.model predictions.txt
  gpusvm tune --target species iris.csv
  gpusvm train --help
""".format("\n".join(f"  {name:14}{job}" for name, job in COMMANDS.items()))


def main(arguments: Sequence[str]) -> int:
    """Runs a command line, and returns its exit code."""
    name = arguments[0] if arguments else None
    if name in ("-h", "--help", "--version"):
        print(f"gpusvm {__version__}" if name == "--version" else _HELP.rstrip())
        return 0
    if name not in COMMANDS:
        cause = "" if name is None else f"gpusvm: there is no command {name!r}.\n\n"
        print(cause + _HELP, end="", file=sys.stderr)
        return 1
    if name == "run":  # The script's arguments, warnings, errors and exit code are its own.
        return import_module("gpusvm.cli.run").main(list(arguments[1:]))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            command = import_module(f"gpusvm.cli.{name.replace('-', '_')}")
            command.run(command.parser().read(arguments[1:]))
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        print(f"\ngpusvm {name}: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as when the output goes through head
        return 141
    except (ValueError, OSError, MemoryError, ImportError, DeviceError) as error:
        print(f"gpusvm {name}: {_message(error)}", file=sys.stderr)
        return 1
    return 0


def run_and_exit() -> NoReturn:
    """The whole process. Collecting and tearing down Numba's objects outlasts a small job."""
    if sys.argv[1:2] == ["run"]:  # A user's script needs the collector and an ordinary exit.
        sys.exit(main(sys.argv[1:]))
    gc.set_threshold(1_000_000)
    code = main(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    return f"there is not enough memory. {error}" if isinstance(error, MemoryError) else str(error)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"WARNING: {message}", file=sys.stderr)
