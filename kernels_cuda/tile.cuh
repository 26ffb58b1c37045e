// Tiles of TILE_ROWS x TILE_COLUMNS kernel values, each computed by a block of TILE_THREADS.
//
// Each layout has its own way to the inner products, behind the same names:
//
//   for_each_product_tile   calls visit(left, patch) for the tiles that cover the first TILE_ROWS
//                           rows and all the columns; a block barrier precedes each call
//   patch                   a thread's share: value i * PATCH_COLUMNS + j is at row patch_row(i)
//                           and column left + patch_column(j)
//   ROW_LANES, ROW_WARPS    the threads that share a row: neighbouring lanes, in so many warps, of
//                           which this one is number row_warp()
//
// A pair of points gets the same bits wherever it lies in a tile. Past the end of either side the
// values mean nothing. The launch must give TILE_BYTES of dynamic shared memory.
#pragma once
#include "kernel_function.cuh"
#include "points.cuh"
#include "reduce.cuh"

extern __shared__ __align__(128) char dynamic_memory[];

template <int ROWS, int COLUMNS, class Action>
__device__ inline void for_grid(Action action) {
#pragma unroll
  for (int i = 0; i < ROWS; i++)
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) action(i, j);
}

template <int COUNT, class At>
__device__ inline void gather(real (&values)[COUNT], const real* from, At at) {
#pragma unroll
  for (int k = 0; k < COUNT; k++) values[k] = from[at(k)];
}

#if LAYOUT == DENSE
#include "tile_plain.cuh"
#elif LAYOUT == SPLIT
#include "tile_tensor.cuh"
#else
#include "tile_sparse.cuh"
#endif

// Calls action(i, j, value).
template <class Action>
__device__ inline void for_patch(const Patch& patch, Action action) {
  for_grid<PATCH_ROWS, PATCH_COLUMNS>([&](int i, int j) { action(i, j, patch[i * PATCH_COLUMNS + j]); });
}

template <class Rows, class Columns, class Visit>
__device__ inline void for_each_kernel_tile(KernelFunction kernel, int n_features, Rows rows,
                                            Columns columns, Visit visit) {
  for_each_product_tile(kernel, n_features, rows, columns, [&](int left, Patch& patch) {
    // The rows' are read again for each tile, since registers are short in between.
    real row_norms[PATCH_ROWS], column_norms[PATCH_COLUMNS];
    gather(row_norms, rows.points.norms, [&](int i) { return rows.point(patch_row(i)); });
    gather(column_norms, columns.points.norms, [&](int j) { return columns.point(left + patch_column(j)); });
    to_kernel_values(kernel, patch, [&](int k) {
      return NormPair{row_norms[k / PATCH_COLUMNS], column_norms[k % PATCH_COLUMNS]};
    });
    visit(left, patch);
  });
}
