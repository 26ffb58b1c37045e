"""The exceptions and warnings that gpusvm adds to scikit-learn's."""


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used. The message gives the cause and the cure."""


class WorkerLostError(RuntimeError):
    """A fit on a cluster lost one of its workers, or the scheduler."""


class DeviceWarning(UserWarning):
    """A GPU is present but cannot be used, so the work runs on the CPU."""
