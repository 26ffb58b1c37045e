"""Which build of CuPy suits this machine, and the command that installs it.

The Makefile runs this file before anything is installed, so it uses only the standard library.
"""

import re
import subprocess
from functools import cache

_OLDEST_FOR_CUDA_13 = 7.5  # compute capability


@cache
def suitable_version() -> int | None:
    """The newest CUDA that the driver runs and that compiles for every card, if there is one."""
    driver = re.search(r"CUDA (?:\w+ )?Version *: *(\d+)", _ask_driver())
    if driver is None:
        return None
    cards = re.findall(r"\d+\.\d+", _ask_driver("--query-gpu=compute_cap", "--format=csv,noheader"))
    has_old_card = any(float(each) < _OLDEST_FOR_CUDA_13 for each in cards)
    return 12 if int(driver[1]) < 13 or has_old_card else 13


def advice() -> str:
    """It names CuPy's own package, which serves however gpusvm was installed."""
    if version := suitable_version():
        return f"pip install 'cupy-cuda{version}x[ctk]'"
    return (
        "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12 or "
        "the card is older than a T4"
    )


def _ask_driver(*options: str) -> str:
    try:
        return subprocess.check_output(
            ["nvidia-smi", *options], stderr=subprocess.DEVNULL, text=True, timeout=20
        )
    except (OSError, subprocess.SubprocessError):
        return ""


if __name__ == "__main__" and (found := suitable_version()):
    print(f"cuda{found}")
