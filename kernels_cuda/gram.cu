// Step 2: the kernel values among the members of each working set.
//
//   members (slots, q)   blocks (slots, q, q)   Grid: (tiles * tiles, tasks), tiles = ceil(q / TILE)
// Layouts: DENSE SPARSE TABLE
#include "layout.cuh"
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
gram(const Task* tasks, const Progress* progress, const int* members, const int* rows,
     const source* values, const real* norms, const int* features, const long long* starts,
     int n_features, KernelFunction kernel, int q, real* blocks) {
  const int slot = tasks[blockIdx.y].slot, size = progress[slot].size;
  const int tiles = (q + TILE - 1) / TILE;
  const int top = blockIdx.x / tiles * TILE, left = blockIdx.x % tiles * TILE;
  if (top >= size || left >= size) return;

  const auto point_of = [&](int member) { return rows[members[slot * q + min(member, size - 1)]]; };
  const Points points = {values, norms, features, starts};
  Patch patch;
  kernel_tile(patch, kernel, n_features, points, [&](int r) { return point_of(top + r); }, points,
              [&](int c) { return point_of(left + c); });

  real* block = blocks + (long long)slot * q * q;
  for_patch([&](int i, int j) {
    const int row = top + patch_row() + i, column = left + patch_column() + j;
    if (row < size && column < size) block[row * q + column] = patch[i][j];
  });
}
