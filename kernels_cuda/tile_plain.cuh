// Sums over dense rows by plain FMA: for float64, few features or other terms, and in place of tensor
// cores. Features pass through shared memory, DEPTH at a time. See tile.cuh.
#pragma once

constexpr int PATCH_ROWS = 4, PATCH_COLUMNS = 4;
constexpr int ROW_LANES = TILE_COLUMNS / PATCH_COLUMNS, ROW_WARPS = 1;
constexpr int RESIDENT_TILES = sizeof(real) == 4 ? 2 : 1;  // more would spill registers
static_assert(TILE_ROWS == TILE_COLUMNS && ROW_LANES * ROW_LANES == TILE_THREADS, "a patch each");

typedef real Patch[PATCH_ROWS * PATCH_COLUMNS];

__device__ inline int patch_row(int i) { return threadIdx.x / ROW_LANES * PATCH_ROWS + i; }
__device__ inline int patch_column(int j) { return threadIdx.x % ROW_LANES * PATCH_COLUMNS + j; }
__device__ inline int row_warp() { return 0; }

template <class Rows, class Columns, class Visit>
__device__ inline void for_each_product_tile(KernelFunction kernel, int n_features, Rows rows,
                                             Columns columns, Visit visit) {
  constexpr int DEPTH = 64 / sizeof(real), STRIDE = TILE_THREADS / DEPTH, LOADS = TILE_ROWS / STRIDE;
  constexpr int PITCH = TILE_ROWS + 4;  // spreads the stores over the banks; keeps loads aligned
  __shared__ __align__(16) real row_features[DEPTH][PITCH];
  __shared__ __align__(16) real column_features[DEPTH][PITCH];

  // Neighbouring threads load neighbouring features of one point.
  const int load_feature = threadIdx.x % DEPTH, load_point = threadIdx.x / DEPTH;
  const real *row_source[LOADS], *column_source[LOADS];
  const auto aim = [&](const real* (&sources)[LOADS], const auto& from, int first) {
#pragma unroll
    for (int i = 0; i < LOADS; i++)
      sources[i] = from.points.values + (long long)from.point(first + load_point + i * STRIDE) * n_features;
  };
  aim(row_source, rows, 0);

  for (int left = 0; left < columns.count; left += TILE_COLUMNS) {
    aim(column_source, columns, left);
    Patch patch = {};
    for (int first = 0; first < n_features; first += DEPTH) {
      const int feature = first + load_feature;
      __syncthreads();  // the last features have been used
#pragma unroll
      for (int i = 0; i < LOADS; i++) {
        const int point = load_point + i * STRIDE;
        row_features[load_feature][point] = feature < n_features ? row_source[i][feature] : 0;
        column_features[load_feature][point] = feature < n_features ? column_source[i][feature] : 0;
      }
      __syncthreads();  // these features have arrived
      Patch sums = {};  // short sums round less than one long one
      const auto add_terms = [&](auto term) {
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
          if (k % 4 == 0 && first + k >= n_features) break;
          for_grid<PATCH_ROWS, PATCH_COLUMNS>([&](int i, int j) {
            real& sum = sums[i * PATCH_COLUMNS + j];
            sum = term(row_features[k][patch_row(i)], column_features[k][patch_column(j)], sum);
          });
        }
      };
      if (kernel.term != PRODUCT) {
#pragma unroll 1  // so that it adds little to the time that every job spends compiling
        for (int k = 0; k < min(DEPTH, n_features - first); k++)
          for_grid<PATCH_ROWS, PATCH_COLUMNS>([&](int i, int j) {
            sums[i * PATCH_COLUMNS + j] += other_term(kernel, row_features[k][patch_row(i)], column_features[k][patch_column(j)]);
          });
      } else if (sums_differences(kernel)) add_terms([](real x, real y, real sum) { return fma(x - y, x - y, sum); });
      else add_terms([](real x, real y, real sum) { return fma(x, y, sum); });
#pragma unroll
      for (int k = 0; k < PATCH_ROWS * PATCH_COLUMNS; k++) patch[k] += sums[k];
    }
    visit(left, patch);
  }
}
