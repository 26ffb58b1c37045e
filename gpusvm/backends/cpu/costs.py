"""What the CPU's work costs, for choosing between ways to do it.

The unit is one float32 multiply-add of a dense inner product, on one core. Arithmetic keeps its
price on wider vectors, so memory becomes dearer. ``python -m bench.calibrate`` measures each cost.
"""

from typing import NamedTuple

from joblib import cpu_count

from gpusvm.backends.cpu.loops.simd import VECTOR_BYTES

_CORES_PER_BUS = 6  # that are taken to fill a memory bus; with more, each reads more slowly


class Costs(NamedTuple):
    # In float32. Each is twice as much in float64.
    kernel_function: float  # of one value, with its part of the weighted sum
    sparse_entry: float  # in an inner product
    word_of_pairs: float  # two 16-bit products
    word_of_bits: float
    # Of memory.
    read_byte: float  # along a stored kernel row
    write_byte: float  # with its part of a fresh page
    gather_value: float  # picked from a stored kernel row


def costs_for(vector_bytes: int, cores: int) -> Costs:
    """``cores`` are the machine's: a limit on threads must not change a choice, and so the bits."""
    width, crowding = vector_bytes / 128, max(cores / _CORES_PER_BUS, 1)
    return Costs(20, 3, 1.25, 3.5, 3.5 * width * crowding, 10 * width * crowding, 200 * width)


COSTS = costs_for(VECTOR_BYTES, cpu_count())
