"""Calls to CUDA on one card: in its context, with its errors as ours, and waits that can end."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpusvm.core.errors import DeviceError

_OUT_OF_MEMORY, _NOT_READY = 2, 600  # in both of CUDA's interfaces
_SPIN_SECONDS = 0.005  # a longer wait sleeps between its looks at the card
_NAP_SECONDS = 1e-4


class Context:
    def __init__(self, cuda: Any, index: int) -> None:
        """``cuda`` is ``cupy.cuda``."""
        self.cuda, self._index = cuda, index

    @contextmanager
    def entered(self) -> Iterator[Any]:
        """Gives CUDA's runtime, and afterwards leaves the thread with the context that it had.

        CuPy's ``with Device`` goes back by selecting the earlier device. That makes a context on
        GPU 0 if the thread had none, and so fails if that card is full or exclusive. GPU 0's own
        context may stay, and must: CuPy's launches assume that one which they have seen is there.
        """
        driver, runtime = self.cuda.driver, self.cuda.runtime
        try:
            before = driver.ctxGetCurrent()
            try:
                runtime.setDevice(self._index)
                yield runtime
            finally:
                if before or self._index:
                    driver.ctxSetCurrent(before)
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            if error.status == _OUT_OF_MEMORY:
                raise MemoryError(f"cuda:{self._index} is out of memory.") from error
            raise DeviceError(
                f"cuda:{self._index} has failed ({error}). After a fault, CUDA works again only in "
                "a new process. Use device='cpu' meanwhile."
            ) from error

    def is_done(self, status: int) -> bool:
        """Interpret the answer to a query.

        CuPy's ``done`` would take a fault for work under way.
        """
        if status not in (0, _NOT_READY):
            raise self.cuda.runtime.CUDARuntimeError(status)
        return status == 0

    def wait(self, event: Any) -> None:
        """Wait for the event by polling, since the driver's own wait would not let Ctrl-C
        through.
        """
        start = time.monotonic()
        while not self.is_done(self.cuda.runtime.eventQuery(event.ptr)):
            if time.monotonic() - start > _SPIN_SECONDS:
                time.sleep(_NAP_SECONDS)
