// A TILE x TILE square of kernel values, computed by a block of TILE_THREADS.
//
// Thread t gets PATCH rows from patch_row() and PATCH columns from patch_column(). Features pass
// through shared memory DEPTH at a time and are added in order, so K(x, y) and K(y, x) are the
// same bits.
#pragma once
#include "kernel_function.cuh"

constexpr int PATCH = 4;
constexpr int PATCHES = TILE / PATCH;  // along one side
constexpr int RESIDENT_TILES = sizeof(real) == 4 ? 2 : 1;  // more would spill registers
constexpr int DEPTH = 16;
constexpr int PITCH = TILE + 4;  // spreads the stores over the banks and keeps 16-byte loads aligned
static_assert(PATCHES * PATCHES == TILE_THREADS && PATCHES == DEPTH, "the loader's shape");

// Rows prepared by prepare.cu: (rows, n_features) values, and their squared lengths.
struct Points {
  const real* values;
  const real* norms;
};

__device__ inline int patch_row() { return threadIdx.x / PATCHES * PATCH; }
__device__ inline int patch_column() { return threadIdx.x % PATCHES * PATCH; }

// row_at(r) and column_at(c) give the point for every place in the tile, also past the data's end.
template <class RowAt, class ColumnAt>
__device__ inline void kernel_tile(real (&patch)[PATCH][PATCH], KernelFunction kernel, int n_features,
                                   Points rows, RowAt row_at, Points columns, ColumnAt column_at) {
  __shared__ __align__(16) real row_features[DEPTH][PITCH];
  __shared__ __align__(16) real column_features[DEPTH][PITCH];

  // Neighbouring threads load neighbouring features of one point.
  const int load_feature = threadIdx.x % DEPTH, load_point = threadIdx.x / DEPTH;
  const real *row_source[PATCH], *column_source[PATCH];
#pragma unroll
  for (int i = 0; i < PATCH; i++) {
    row_source[i] = rows.values + (long long)row_at(load_point + i * PATCHES) * n_features;
    column_source[i] = columns.values + (long long)column_at(load_point + i * PATCHES) * n_features;
#pragma unroll
    for (int j = 0; j < PATCH; j++) patch[i][j] = 0;
  }

  for (int first = 0; first < n_features; first += DEPTH) {
    const int feature = first + load_feature;
    __syncthreads();  // the last features have been used
#pragma unroll
    for (int i = 0; i < PATCH; i++) {
      const int point = load_point + i * PATCHES;
      row_features[load_feature][point] = feature < n_features ? row_source[i][feature] : 0;
      column_features[load_feature][point] = feature < n_features ? column_source[i][feature] : 0;
    }
    __syncthreads();  // these features have arrived
    real sums[PATCH][PATCH] = {};  // short sums round less than one long one
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
#pragma unroll
      for (int i = 0; i < PATCH; i++)
#pragma unroll
        for (int j = 0; j < PATCH; j++)
          sums[i][j] = fma(row_features[k][patch_row() + i], column_features[k][patch_column() + j],
                           sums[i][j]);
#pragma unroll
    for (int i = 0; i < PATCH; i++)
#pragma unroll
      for (int j = 0; j < PATCH; j++) patch[i][j] += sums[i][j];
  }

  real column_norms[PATCH];
#pragma unroll
  for (int j = 0; j < PATCH; j++) column_norms[j] = columns.norms[column_at(patch_column() + j)];
#pragma unroll
  for (int i = 0; i < PATCH; i++) {
    const real row_norm = rows.norms[row_at(patch_row() + i)];
#pragma unroll
    for (int j = 0; j < PATCH; j++)
      patch[i][j] = kernel_value(kernel, patch[i][j], row_norm + column_norms[j]);
  }
}
