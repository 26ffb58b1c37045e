// Skipping the kernel values that neighbourhoods show to be under the floor.
//
// A block's slice of the columns is cut into *granules* of 2^granule_bits. The block takes those that
// are listed for it, end to end. The last is always listed, so no list is empty and only its end is short.
//   granules (blocks, granule_pitch), where each starts in `changed`   near_counts (blocks), in columns
#pragma once

__device__ inline int block_number() { return blockIdx.y * gridDim.x + blockIdx.x; }
