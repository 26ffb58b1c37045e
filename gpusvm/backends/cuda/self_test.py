"""No program runs on a card before it has passed its check there. The checks are in checks.py.

Verdicts are kept on disk, so a card, driver and source are checked once. A program that cannot be
compiled or run is tried again by the next process, since the cure is usually to install something.
"""

import hashlib
import json
import os
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from gpusvm.backends.cuda import installation
from gpusvm.backends.cuda.checks import CHECKS
from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.first_use import every_program
from gpusvm.backends.cuda.programs import Program, source_folder
from gpusvm.core.errors import DeviceError, DeviceWarning

_TENSOR_CORES, _STORED_ROWS = "tensor cores", "stored rows"
_SUBSTITUTES = {_TENSOR_CORES: "plain FMA is used", _STORED_ROWS: "kernel values are recomputed"}


def _feature(file: str, layout: str) -> str:
    """What a program is part of, if that has a substitute."""
    if file in ("store.cu", "stored.cu"):
        return _STORED_ROWS
    return _TENSOR_CORES if file == "split.cu" or layout == "SPLIT" else ""


class SelfTest:
    """The verdicts on one card, which are kept in ``path`` if there is one."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.RLock()
        self._verdicts = _read(path)  # by a program's name: its feature, and what is wrong or ""
        self._loaded: set[Program] = set()
        self._cleared: set[Program] = set()  # loaded and passed
        self._under_test: set[Program] = set()
        self._reported: set[str] = set()

    def passes(self, device: Device, programs: Sequence[Program]) -> bool:
        """False if one that has a substitute fails. Raises if any other has ever failed."""
        with self._lock:
            if not self._cleared.issuperset(programs):
                self._examine(device, programs)
            for name, (feature, fault) in self._verdicts.items():
                if fault and not feature:
                    raise self._error(device, name)
            failed = [each.name for each in programs if self._fault(each)]
            for name in failed:
                if (feature := self._verdicts[name][0]) not in self._reported:
                    self._reported.add(feature)
                    note = f"The self-test of {device.name}: {self._note(name)}."
                    warnings.warn(note, DeviceWarning, stacklevel=2)
            return not failed

    def require(self, device: Device, program: Program) -> None:
        if program not in self._cleared:
            with self._lock:
                self._examine(device, [program])
                if self._fault(program):
                    raise self._error(device, program.name)

    def run_all(self, device: Device) -> str:
        """Every check afresh. Returns one line: what passed, or what is switched off and why."""
        with self._lock:
            self._verdicts, self._cleared, programs = {}, set(), every_program(device.tuning)
            self.passes(device, programs)
            failed = {
                self._verdicts[each.name][0]: each.name for each in programs if self._fault(each)
            }
            count = sum(not self._fault(each) for each in programs)
            return "; ".join([f"{count} programs passed", *map(self._note, failed.values())])

    def _fault(self, program: Program) -> str:
        return self._verdicts.get(program.name, ("", ""))[1]

    def _examine(self, device: Device, programs: Sequence[Program]) -> None:
        """A program may be used by its own check, and by those that this check sets off."""
        waiting = [each for each in programs if each not in self._under_test]
        self._load(device, [each for each in waiting if not self._fault(each)])
        for program in waiting:
            if program.name not in self._verdicts:
                self._check(device, program)
            if not self._fault(program):
                self._cleared.add(program)

    def _load(self, device: Device, programs: list[Program]) -> None:
        """Compile the programs in threads, since NVRTC works without the interpreter's lock."""
        if not (missing := [each for each in dict.fromkeys(programs) if each not in self._loaded]):
            return
        with ThreadPoolExecutor(min(len(missing), os.cpu_count() or 1)) as threads:
            results = [threads.submit(device.compile, each) for each in missing]
        for program, result in zip(missing, results, strict=True):
            error = result.exception()  # CuPy's compiler, driver and loader errors share no base
            if isinstance(error, MemoryError):
                raise error
            if error:
                self._record(program, f"cannot be compiled: {_first_line(error)}")
            else:
                self._loaded.add(program)

    def _check(self, device: Device, program: Program) -> None:
        self._under_test.add(program)
        try:
            CHECKS[program.file](device.pooled(), program.variant)
            self._record(program, "", keep=True)
        except MemoryError:
            raise
        except Exception as error:
            self._record(program, _first_line(error), keep=isinstance(error, AssertionError))
        finally:
            self._under_test.remove(program)

    def _record(self, program: Program, fault: str, keep: bool = False) -> None:
        verdict = self._verdicts[program.name] = (
            _feature(program.file, program.variant.layout),
            fault,
        )
        if keep and self._path:
            with suppress(OSError):  # the next process will then check again
                self._path.parent.mkdir(parents=True, exist_ok=True)
                partial = self._path.with_suffix(f".{os.getpid()}")
                partial.write_text(json.dumps({**_read(self._path), program.name: verdict}))
                partial.replace(self._path)

    def _note(self, name: str) -> str:
        feature, fault = self._verdicts[name]
        return f"{feature} switched off ({name}: {fault}), so {_SUBSTITUTES[feature]}"

    def _error(self, device: Device, name: str) -> DeviceError:
        fault = self._verdicts[name][1]
        if fault.startswith("cannot be compiled"):
            cure = f"With no other CuPy or NVRTC installed, {installation.advice()}"
        else:
            cure = "Update the NVIDIA driver; 'gpusvm info' runs the test again"
        return DeviceError(
            f"{device.name} fails the self-test ({name}: {fault}). {cure}. Or use device='cpu'."
        )


def verdict_path(folder: Path, identity: object) -> Path:
    """``identity`` tells the card, its driver and the compiler from any others."""
    return folder / f"{_source_digest()}-{_digest(repr(identity).encode())}.json"


def has_verdicts(folder: Path) -> bool:
    """Whether these sources have been compiled for any card."""
    with suppress(OSError):
        return any(folder.glob(f"{_source_digest()}-*.json"))
    return False


@cache
def _source_digest() -> str:
    paths = [*source_folder().glob("*.cu*"), *Path(__file__).parent.glob("*.py")]
    return _digest(b"".join(path.read_bytes() for path in sorted(paths)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _read(path: Path | None) -> dict[str, tuple[str, str]]:
    """A file that is damaged counts as none."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        if path:
            return {k: (a, b) for k, (a, b) in json.loads(path.read_text()).items()}
    return {}


def _first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    wrong = [line for line in lines if line.startswith("wrong")]
    return next(iter(wrong + lines), type(error).__name__)
