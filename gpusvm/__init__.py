"""Exact support vector machines, trained by SMO on NVIDIA GPUs or on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpusvm.core.errors import DeviceError, DeviceWarning
    from gpusvm.estimators.svc import SVC

__version__ = "0.1.0"
__all__ = ["SVC", "DeviceError", "DeviceWarning"]

# Resolved on first use, since importing scikit-learn takes most of a second.
_HOMES = {
    "SVC": "gpusvm.estimators.svc",
    "DeviceError": "gpusvm.core.errors",
    "DeviceWarning": "gpusvm.core.errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpusvm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
