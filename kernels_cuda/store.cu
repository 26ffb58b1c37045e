// Computes the rows of inner products that have drawn a ticket since the last round. See cache.cuh.
//
//   matrix (capacity, pitch)   Grid: (ceil(n_rows / TILE_ROWS), slices)
// Layouts: DENSE SPLIT SPARSE
#include "layout.cuh"
#include "slices.cuh"
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
store_rows(const Ring* ring, const int* owners, int capacity, const source* values, const real* norms,
           const real* scales, const int* features, const long long* starts, int n_rows,
           int n_features, bool high_only, KernelFunction kernel, int pitch, real* matrix) {
  const Slice slice = slice_of(int(ring->issued - ring->filled), TILE_COLUMNS, blockIdx.y, gridDim.y);
  const int top = blockIdx.x * TILE_ROWS, count = slice.count;
  if (count == 0) return;
  const int first_slot = int((ring->filled + slice.first) % capacity);
  const auto slot_of = [&](int c) { return first_slot + c - (c < capacity - first_slot ? 0 : capacity); };

  const Points points = {values, norms, scales, features, starts, high_only};
  const auto everyone = side(points, n_rows - top, [&](int r) { return top + r; });
  const auto missing = side(points, count, [&](int c) { return owners[slot_of(c)]; });
  for_each_product_tile(kernel, n_features, everyone, missing, [&](int left, const Patch& patch) {
    for_patch(patch, [&](int i, int j, real product) {
      const int row = top + patch_row(i), c = left + patch_column(j);
      if (row < n_rows && c < count) matrix[(long long)slot_of(c) * pitch + row] = product;
    });
  });
}
