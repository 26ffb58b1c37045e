"""How many slices the columns of a product are cut into. See slices.cuh."""

from gpusvm.backends.cuda.tuning import Card

BLOCKS_PER_MULTIPROCESSOR = 2  # at most, in a launch that is sliced


def slice_count(card: Card, row_blocks: int, column_tiles: int) -> int:
    """Enough to give each multiprocessor a block, as far as there are tiles."""
    if row_blocks >= card.multiprocessors:
        return 1
    wanted = BLOCKS_PER_MULTIPROCESSOR * card.multiprocessors // max(row_blocks, 1)
    return max(min(wanted, column_tiles), 1)
