"""The exceptions and warnings that gpusvm adds to scikit-learn's."""


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used. The message gives the cause and the cure."""


class WorkerLostError(RuntimeError):
    """A fit on a cluster has lost workers or the scheduler, and cannot go on.

    The message says why.
    """


class DeviceWarning(UserWarning):
    """The work goes on with less: a GPU cannot be used, or a cluster has lost a worker."""
