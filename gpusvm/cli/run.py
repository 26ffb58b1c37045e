"""``gpusvm run``: a Python program as it is, on our estimators."""

import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import gpusvm

_HELP = """\
usage: gpusvm run SCRIPT [ARGUMENT...]
       gpusvm run -m MODULE [ARGUMENT...]

Run a Python program, with gpusvm's estimators and searches under scikit-learn's names.

examples:
  gpusvm run train.py --folds 5
  gpusvm run -m pytest tests
"""


def main(arguments: list[str]) -> int:
    """The program's own errors and exit pass through."""
    match arguments:
        case ["-h" | "--help", *_]:
            print(_HELP, end="")
            return 0
        case ["-m", module, *rest]:
            return _run_module(module, rest)
        case [script, *rest] if not script.startswith("-"):
            return _run_script(script, rest)
    return _refuse(f"it needs a script, or -m and a module.\n\n{_HELP.rstrip()}")


def _run_script(script: str, arguments: list[str]) -> int:
    """Unlike runpy, this leaves argv[0] as typed and the module in place until the exit."""
    path = Path(script).absolute()
    try:
        source = path.read_bytes()
    except OSError as error:
        return _refuse(f"{script}: {error.strerror}.")
    _prepare([script, *arguments], str(path.resolve().parent))
    sys.modules["__main__"] = program = ModuleType("__main__")
    program.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(program))
    return 0


def _run_module(module: str, arguments: list[str]) -> int:
    _prepare(["-m", *arguments], os.getcwd())
    if module.startswith(".") or not find_spec(module.partition(".")[0]) or not find_spec(module):
        return _refuse(f"there is no module {module!r}.")
    runpy.run_module(module, run_name="__main__", alter_sys=True)
    return 0


def _prepare(argv: list[str], folder: str) -> None:
    gpusvm.patch_sklearn()
    sys.argv[:] = argv
    if not sys.flags.safe_path:  # Python put this command's folder where the program's belongs
        sys.path[0] = folder


def _refuse(cause: str) -> int:
    print(f"gpusvm run: {cause}", file=sys.stderr)
    return 1
