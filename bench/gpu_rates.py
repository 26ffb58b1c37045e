"""The hardware rates from which ``make gpu-budget`` estimates a GPU's time. None is measured here.

Peaks are from NVIDIA's data sheets, for dense arithmetic at the boost clock.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bench.gpu_replay import Work


class Rates(NamedTuple):
    multiprocessors: int
    clock: float  # cycles a second
    tensor: float  # FP16 operations a second, with float32 sums
    float32: float
    float64: float
    memory: float  # bytes a second
    bus: float


RATES = {
    "H100": Rates(132, 1.98e9, 989e12, 67e12, 34e12, 3350e9, 25e9),
    "RTX 4090": Rates(128, 2.52e9, 165e12, 82.6e12, 1.29e12, 1008e9, 20e9),
    "T4": Rates(40, 1.59e9, 65e12, 8.1e12, 0.25e12, 320e9, 10e9),
}

# Assumed for every card.
SHARE_OF_PEAK = 0.5
FUNCTION_OPERATIONS = {"tensor": 16, "float32": 16, "float64": 50}  # for each kernel value
STEP_CYCLES = 1550  # of a pair step; twice that in float64
SOLVERS_PER_MULTIPROCESSOR = 2  # that run without slowing each other
LAUNCH_SECONDS = 8e-6  # of a launch or copy, with CuPy's share
WAIT_SECONDS = 15e-6
ALLOCATION_SECONDS = 3e-4  # with the freeing


def modelled_seconds(works: Iterable[Work], host_seconds: float, rates: Rates) -> dict[str, float]:
    """By step. Nothing is taken to overlap, not even the host's work with the card's."""
    seconds: dict[str, float] = defaultdict(float)
    for work in works:
        seconds[work.step] += _seconds_of(work, rates)
        if work.step != "allocations":
            seconds["launches and waits"] += LAUNCH_SECONDS + WAIT_SECONDS * work.waits
    return {**seconds, "host": host_seconds}


def _seconds_of(work: Work, rates: Rates) -> float:
    if work.step == "allocations":
        return ALLOCATION_SECONDS
    if work.step == "copies":
        return work.n_bytes / rates.bus
    if work.step == "solve":
        at_once = SOLVERS_PER_MULTIPROCESSOR * rates.multiprocessors
        cycles = STEP_CYCLES * (2 if work.precision == "float64" else 1)
        return max(work.longest_chain, work.pair_steps / at_once) * cycles / rates.clock
    plain = rates.float64 if work.precision == "float64" else rates.float32
    # Tensor cores take three products of halves for each one of float32.
    products = 2 * work.multiply_adds / (rates.tensor / 3 if work.precision == "tensor" else plain)
    functions = (work.values + work.values_read) * FUNCTION_OPERATIONS[work.precision] / plain
    in_use = min(max(work.blocks, 1) / rates.multiprocessors, 1)
    return max(products + functions, work.n_bytes / rates.memory) / (SHARE_OF_PEAK * in_use)
