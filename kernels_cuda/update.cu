// Step 4: f += K[targets, changed] * delta, fused, so that no kernel value reaches global memory.
//
// A block takes TILE targets and runs along all the changed columns.
// Grid: (ceil(most targets / TILE), jobs)
// Layouts: DENSE SPARSE TABLE
#include "layout.cuh"
#include "reduce.cuh"
#include "tile.cuh"

constexpr int TILES_PER_SUM = 4;  // added in the working precision before joining a double

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
update(const Job* jobs, const int* order, const int* rows, const int* changed, const real* delta,
       const source* values, const real* norms, const int* features, const long long* starts,
       int n_features, KernelFunction kernel, double* f) {
  const Job job = jobs[blockIdx.y];
  const int top = blockIdx.x * TILE;
  if (top >= job.n_targets || job.n_columns == 0) return;

  const auto variable_at = [&](int r) { return order[job.targets + min(top + r, job.n_targets - 1)]; };
  const Points points = {values, norms, features, starts};
  double totals[PATCH] = {};
  for (int start = 0; start < job.n_columns; start += TILES_PER_SUM * TILE) {
    real sums[PATCH] = {};
    for (int left = start; left < min(start + TILES_PER_SUM * TILE, job.n_columns); left += TILE) {
      Patch patch;
      kernel_tile(patch, kernel, n_features, points, [&](int r) { return rows[variable_at(r)]; }, points,
                  [&](int c) { return changed[job.columns + min(left + c, job.n_columns - 1)]; });
#pragma unroll
      for (int j = 0; j < PATCH; j++) {
        const int column = left + patch_column() + j;
        const real weight = column < job.n_columns ? delta[job.columns + column] : 0;
#pragma unroll
        for (int i = 0; i < PATCH; i++) sums[i] = fma(patch[i][j], weight, sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < PATCH; i++) totals[i] += sums[i];
  }

  // The PATCHES threads that share a row are neighbours in a warp.
#pragma unroll
  for (int i = 0; i < PATCH; i++) {
    for (int distance = PATCHES / 2; distance > 0; distance /= 2)
      totals[i] += __shfl_xor_sync(ALL_LANES, totals[i], distance);
    const int r = patch_row() + i;
    if (patch_column() == 0 && top + r < job.n_targets) f[variable_at(r)] += totals[i];
  }
}
