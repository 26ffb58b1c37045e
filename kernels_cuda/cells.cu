// Each row's nearest landmark, and the leads of gpusvm/core/neighbourhoods.py.
//
// A landmark's *nearness* to a row is the row's norm less their squared distance. Without `leads`,
// the launch raises each row's entry of `nearest`, which packs a nearness above its landmark's number.
// With them, it lowers each lead to what the rows of its cell show. Both are atomic, and give the same
// bits in any order.
//
//   picks (n_rows), or null for all points   nearest (n_rows)   leads (n_cells, n_cells), as float32 bits
// Grid: (ceil(n_rows / TILE_ROWS))
// Layouts: DENSE SPLIT SPARSE
#include "tile.cuh"

constexpr unsigned SIGN = 0x80000000u;

// Unsigned numbers in the order of the floats, and back.
__device__ inline unsigned key_of(float value) {
  const unsigned bits = __float_as_int(value);
  return bits & SIGN ? ~bits : bits | SIGN;
}
__device__ inline float value_of(unsigned key) { return __int_as_float(key & SIGN ? key ^ SIGN : ~key); }

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
find_cells(const source* row_values, const real* row_norms, const real* row_scales, const int* row_features,
           const long long* row_starts, const int* picks, int n_rows,
           const source* values, const real* norms, const real* scales, const int* features,
           const long long* starts, const int* landmarks, int n_cells,
           int n_features, bool high_only, unsigned long long* nearest, int* leads) {
  const int top = blockIdx.x * TILE_ROWS;
  const auto rows = side({row_values, row_norms, row_scales, row_features, row_starts, high_only}, n_rows - top,
                         [&](int r) { return picks ? picks[top + r] : top + r; });
  const auto columns = side({values, norms, scales, features, starts, high_only}, n_cells,
                            [&](int c) { return landmarks[c]; });
  KernelFunction products = {};
  products.term = PRODUCT;
  for_each_product_tile(products, n_features, rows, columns, [&](int left, const Patch& patch) {
    real own_norms[PATCH_COLUMNS];
    gather(own_norms, norms, [&](int j) { return columns.point(left + patch_column(j)); });
#pragma unroll
    for (int i = 0; i < PATCH_ROWS; i++) {
      if (patch_row(i) >= rows.count) continue;
      unsigned long long* entry = nearest + top + patch_row(i);
      unsigned long long best = leads ? *entry : 0;
#pragma unroll
      for (int j = 0; j < PATCH_COLUMNS; j++) {
        const unsigned cell = left + patch_column(j);
        const float nearness = float(fma(real(2), patch[i * PATCH_COLUMNS + j], -own_norms[j]));
        if (cell >= n_cells) continue;
        if (!leads) best = max(best, 1ULL * key_of(nearness) << 32 | ~cell);
        else atomicMin(&leads[~unsigned(best) * n_cells + cell], __float_as_int(fmax(value_of(best >> 32) - nearness, 0.0f)));
      }
      if (!leads) atomicMax(entry, best);
    }
  });
}
