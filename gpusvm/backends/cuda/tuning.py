"""The sizes of tiles and working sets, from a card's own properties.

They are reasoned from the hardware's limits, not measured. ``python -m bench.gpu_sweep`` times the
alternatives.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Precision

WARP = 32
CHUNK = 32  # features that tensor cores take at a time: 128 bytes of a split row
TILE_PADDING = 4  # of a row of the prediction kernel's tile, against bank conflicts
SOLVE_ITEMS = 4  # the variables that a thread of the solver has
SOLVE_THREADS: dict[Precision, int] = {np.float32: 1024, np.float64: 512}  # as registers allow
BOX_BYTES = 24  # of the solver's shared memory, for each variable

# Estimates, for one multiprocessor. A computed value has a fixed part and one for each term.
STEP_CYCLES, STORED_VALUE_CYCLES = 1400, 0.8
_VALUE_CYCLES = {"SPLIT": (0.3, 0.003), "DENSE": (0.3, 0.016), "SPARSE": (0.5, 0.1)}
_FOR_DATA_CENTRES = (60, 70, 80, 90, 100)  # other cards have far slower float64 and tensor cores

_STATIC_SHARED_BYTES = 4224  # the most that a kernel declares beside its dynamic memory
_SMALL_WORKING_SET, _LARGE_WORKING_SET = 1024, 2048


class BlockLimits(NamedTuple):
    """When the solver leaves a block. Named as its parameters."""

    reduction: float  # the fraction of its first gap that is left
    most_steps: int


# A GPU's rounds are cheap beside its serial steps, and stopping sooner than the CPU does saves 10
# to 25% of those.
ORDINARY = BlockLimits(0.3, 2**31 - 1)
# The slowest block of a sweep keeps all others waiting. Blocks overshoot where they meet, which
# inflates the next round's first gap, also that of the ordinary round at the end of a cycle.
IN_A_CYCLE = BlockLimits(0.1, 320)


class Card(NamedTuple):
    """What the driver says of a GPU."""

    model: str
    architecture: int  # ten times the compute capability
    memory_bytes: int
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    l2_bytes: int


class Tile(NamedTuple):
    """A block's share of K. See tile.cuh."""

    rows: int
    columns: int
    threads: int
    shared_bytes: int = 0  # dynamic
    stages: int = 0  # of the tensor cores' ring of chunks

    def prediction_bytes(self, real: Precision) -> int:
        """Prediction keeps the tile's values in shared memory too."""
        values = self.columns * (self.rows + TILE_PADDING)
        return self.shared_bytes + values * np.dtype(real).itemsize


PLAIN_TILE = Tile(64, 64, 256)


def sparse_tile(real: Precision) -> Tile:
    return Tile(32, 64, 256, (53 if real is np.float32 else 33) * 1024)


def tensor_tile(side: int, stages: int) -> Tile:
    return Tile(side, side, 2 * side, stages * 2 * side * 4 * CHUNK, stages)


def tensor_tiles(card: Card) -> list[Tile]:
    """List the tiles that the card can run, the most promising first: large, and then three stages
    deep.
    """
    if card.architecture < 75:
        return []
    depths = (3, 2, 4) if card.architecture >= 80 else (2,)  # older cards cannot copy ahead
    tiles = [tensor_tile(side, stages) for side in (128, 64) for stages in depths]
    return [tile for tile in tiles if tile.shared_bytes + _STATIC_SHARED_BYTES <= card.shared_bytes]


class Tuning(NamedTuple):
    """The sweep tries other sizes."""

    tensor_tile: Tile | None  # None means plain FMA
    prediction_tile: Tile | None
    working_set: int  # of a problem that has the card to itself
    stores_rows: bool = True

    def working_set_for(self, n_problems: int, real: Precision) -> int:
        """A larger set saves steps, but only pays while its block stays in the L2 cache."""
        alone = n_problems == 1 and real is np.float32
        return self.working_set if alone else min(self.working_set, _SMALL_WORKING_SET)


def value_cycles(card: Card, layout: str, real: Precision, terms: float) -> float:
    """Estimate the cycles that a multiprocessor spends on one kernel value of rows with so many
    terms.
    """
    (fixed, each), is_fast = _VALUE_CYCLES[layout], card.architecture in _FOR_DATA_CENTRES
    if real is np.float64:
        return (fixed + each * terms) * (2 if is_fast else 32)
    return fixed + each * terms * (1 if is_fast or layout != "SPLIT" else 4)


def tuning_for(card: Card) -> Tuning:
    tiles = tensor_tiles(card)
    predicting = [each for each in tiles if each.prediction_bytes(np.float32) <= card.shared_bytes]
    roomy = card.l2_bytes >= 4 * _LARGE_WORKING_SET**2
    return Tuning(
        next(iter(tiles), None),
        next(iter(predicting), None),
        _LARGE_WORKING_SET if roomy else _SMALL_WORKING_SET,
    )


BLOCKS_PER_MULTIPROCESSOR = 2  # at most, in a launch that is sliced


def slice_count(card: Card, row_blocks: int, column_tiles: int) -> int:
    """Enough to give each multiprocessor a block, as far as there are tiles."""
    if row_blocks >= card.multiprocessors:
        return 1
    wanted = BLOCKS_PER_MULTIPROCESSOR * card.multiprocessors // max(row_blocks, 1)
    return max(min(wanted, column_tiles), 1)
