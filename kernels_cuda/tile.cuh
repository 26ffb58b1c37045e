// A TILE x TILE square of kernel values, computed by a block of TILE_THREADS.
//
// Thread t gets PATCH rows from patch_row() and PATCH columns from patch_column(). Features are
// added in order, so K(x, y) and K(y, x) are the same bits. In each function, row_at(r) and
// column_at(c) give the point for every place in the tile, also past the data's end.
#pragma once
#include "kernel_function.cuh"
#include "points.cuh"

constexpr int PATCH = 4;
constexpr int PATCHES = TILE / PATCH;                      // along one side
constexpr int RESIDENT_TILES = sizeof(real) == 4 ? 2 : 1;  // more would spill registers
static_assert(PATCHES * PATCHES == TILE_THREADS, "a thread for each patch");

typedef real Patch[PATCH][PATCH];

__device__ inline int patch_row() { return threadIdx.x / PATCHES * PATCH; }
__device__ inline int patch_column() { return threadIdx.x % PATCHES * PATCH; }

template <class Action>
__device__ inline void for_patch(Action action) {
#pragma unroll
  for (int i = 0; i < PATCH; i++)
#pragma unroll
    for (int j = 0; j < PATCH; j++) action(i, j);
}

#if LAYOUT == DENSE

// Features pass through shared memory, DEPTH at a time.
template <class RowAt, class ColumnAt>
__device__ inline void inner_products(Patch& patch, KernelFunction kernel, int n_features, Points rows,
                                      RowAt row_at, Points columns, ColumnAt column_at) {
  constexpr int DEPTH = 64 / sizeof(real), STRIDE = TILE_THREADS / DEPTH, LOADS = TILE / STRIDE;
  constexpr int PITCH = TILE + 4;  // spreads the stores over the banks; keeps 16-byte loads aligned
  __shared__ __align__(16) real row_features[DEPTH][PITCH];
  __shared__ __align__(16) real column_features[DEPTH][PITCH];

  // Neighbouring threads load neighbouring features of one point.
  const int load_feature = threadIdx.x % DEPTH, load_point = threadIdx.x / DEPTH;
  const real *row_source[LOADS], *column_source[LOADS];
#pragma unroll
  for (int i = 0; i < LOADS; i++) {
    row_source[i] = rows.values + (long long)row_at(load_point + i * STRIDE) * n_features;
    column_source[i] = columns.values + (long long)column_at(load_point + i * STRIDE) * n_features;
  }
  for_patch([&](int i, int j) { patch[i][j] = 0; });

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
      for (int k = 0; k < DEPTH; k++)
        for_patch([&](int i, int j) {
          sums[i][j] = term(row_features[k][patch_row() + i], column_features[k][patch_column() + j], sums[i][j]);
        });
    };
    if (sums_differences(kernel)) add_terms([](real x, real y, real sum) { return fma(x - y, x - y, sum); });
    else add_terms([](real x, real y, real sum) { return fma(x, y, sum); });
    for_patch([&](int i, int j) { patch[i][j] += sums[i][j]; });
  }
}

#elif LAYOUT == SPARSE

// Each pair of rows is merged by its own thread.
template <class RowAt, class ColumnAt>
__device__ inline void inner_products(Patch& patch, KernelFunction, int, Points rows, RowAt row_at,
                                      Points columns, ColumnAt column_at) {
  for_patch([&](int i, int j) {
    const long long* row = rows.starts + row_at(patch_row() + i);
    const long long* column = columns.starts + column_at(patch_column() + j);
    const long long row_end = row[1], column_end = column[1];
    real sum = 0;
    for (long long a = row[0], b = column[0]; a < row_end && b < column_end;) {
      const int in_row = rows.features[a], in_column = columns.features[b];
      if (in_row == in_column) sum = fma(rows.values[a], columns.values[b], sum);
      a += in_row <= in_column;
      b += in_column <= in_row;
    }
    patch[i][j] = sum;
  });
}

#endif

template <class RowAt, class ColumnAt>
__device__ inline void kernel_tile(Patch& patch, KernelFunction kernel, int n_features, Points rows,
                                   RowAt row_at, Points columns, ColumnAt column_at) {
  int row_points[PATCH], column_points[PATCH];
#if LAYOUT != TABLE
  inner_products(patch, kernel, n_features, rows, row_at, columns, column_at);
#endif
#pragma unroll
  for (int i = 0; i < PATCH; i++) {
    row_points[i] = row_at(patch_row() + i);
    column_points[i] = column_at(patch_column() + i);
  }
  for_patch([&](int i, int j) {
    const int a = row_points[i], b = column_points[j];
#if LAYOUT == TABLE  // one triangle is read, since the caller's rounding may not be symmetric
    patch[i][j] = real(rows.values[(long long)min(a, b) * n_features + max(a, b)]);
#else
    patch[i][j] = kernel_value(kernel, patch[i][j], rows.norms[a] + columns.norms[b]);
#endif
  });
}
