"""While Numba compiles our loops: say so, and let Ctrl-C through."""

import signal
import threading
from typing import Any

from numba.core import event

from gpusvm.runtime.warm_up import tell


class _Pause(event.Listener):
    """LLVM calls back into Python, where a KeyboardInterrupt would be printed and dropped. So the
    signal is only noted, and raised between the compiler's passes."""

    def __init__(self) -> None:
        self._depth, self._has_told = 0, False
        self._listening = self._interrupted = False

    def on_start(self, happening: Any) -> None:
        if happening.kind == "numba:run_pass":
            self._raise_if_interrupted()
        elif _is_ours(happening):
            self._depth += 1
            if not self._has_told:
                self._has_told = True
                tell("gpusvm is compiling its loops, which takes up to a minute, once.")
            if _in_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                self._listening = True
                signal.signal(signal.SIGINT, self._note)

    def on_end(self, happening: Any) -> None:
        if happening.kind == "numba:compile" and _is_ours(happening):
            self._depth -= 1
            if self._listening and not self._depth:
                self._listening = False
                signal.signal(signal.SIGINT, signal.default_int_handler)
                self._raise_if_interrupted()

    def _note(self, *_: object) -> None:
        self._interrupted = True

    def _raise_if_interrupted(self) -> None:
        if self._interrupted and _in_main_thread():
            self._interrupted = False
            raise KeyboardInterrupt


def _is_ours(happening: Any) -> bool:
    return str(happening.data["dispatcher"].py_func.__module__).startswith("gpusvm.")


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def watch() -> None:
    """Numba compiles under one lock, so the listener needs none."""
    listener = _Pause()
    for kind in ("numba:compile", "numba:run_pass"):
        event.register(kind, listener)
