// Step 2: the kernel values among the members of each working set.
//
// One triangle is computed and mirrored, since SMO can cycle in a block that is not symmetric.
//
// A block takes TILE_ROWS rows and `span` columns, a whole number of tiles, from the diagonal on.
//
//   blocks (slots, q, q)   Grid: (ceil(largest block / TILE_ROWS) * ceil(q / span), tasks)
// Layouts: DENSE SPLIT SPARSE
#include "tile.cuh"
#include "working_set.cuh"

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
gram(const Task* tasks, const int* order, const int* members, const int* rows, const source* values,
     const real* norms, const real* scales, const int* features, const long long* starts,
     int n_features, bool high_only, KernelFunction kernel, int q, int span, real* blocks) {
  const Task task = tasks[blockIdx.y];
  const WorkingSet set = working_set(task, order, members, q);
  const int spans = (q + span - 1) / span, top = blockIdx.x / spans * TILE_ROWS;
  const int left = top / TILE_COLUMNS * TILE_COLUMNS + blockIdx.x % spans * span;
  if (task.settled || top >= set.size || left >= set.size) return;

  const Points points = {values, norms, scales, features, starts, high_only};
  const auto down = side(points, set.size - top, [&](int r) { return set.row(rows, top + r); });
  const auto along = side(points, min(set.size - left, span), [&](int c) { return set.row(rows, left + c); });
  real* block = blocks + (long long)task.slot * q * q;
  for_each_kernel_tile(kernel, n_features, down, along, [&](int offset, const Patch& patch) {
    for_patch(patch, [&](int i, int j, real value) {
      const int row = top + patch_row(i), column = left + offset + patch_column(j);
      if (row <= column && column < set.size) block[row * q + column] = block[column * q + row] = value;
    });
  });
}
