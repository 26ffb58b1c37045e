// Step 4: f += K[targets, changed] * delta, fused, so that no kernel value reaches global memory.
//
// A block takes TILE_ROWS targets and runs along one slice of the changed columns.
// Grid: (ceil(most targets / TILE_ROWS) * slices, jobs)
// Layouts: DENSE SPLIT SPARSE
#include "targets.cuh"
#include "tile.cuh"

// Kahan's sum, in place of a double: most cards are very slow at float64.
struct Total {
  real sum = 0, excess = 0;

  __device__ void add(real term) {
    const real wanted = term - excess, next = sum + wanted;
    excess = (next - sum) - wanted;
    sum = next;
  }
};

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
update(const Job* jobs, const int* order, const int* rows, const int* changed, const real* delta,
       const source* values, const real* norms, const real* scales, const int* features,
       const long long* starts, int n_features, KernelFunction kernel, const int* leaders,
       const int* followers, const int* n_leaders, int slices, int slice_pitch, double* partials, double* f) {
  __shared__ double parts[ROW_WARPS][TILE_ROWS];
  const Job job = jobs[blockIdx.y];
  const Targets all = targets_of(job, order, leaders, followers, n_leaders);
  const Slice slice = slice_of(job.n_columns, TILE_COLUMNS, blockIdx.x % slices, slices);
  const int top = blockIdx.x / slices * TILE_ROWS, first = job.columns + slice.first;
  if (top >= all.count || slice.count == 0) return;

  const Points points = {values, norms, scales, features, starts};
  const auto targets = side(points, all.count - top, [&](int r) { return rows[all.variables[top + r]]; });
  const auto columns = side(points, slice.count, [&](int c) { return changed[first + c]; });
  Total totals[PATCH_ROWS];
  for_each_kernel_tile(kernel, n_features, targets, columns, [&](int left, const Patch& patch) {
    real weights[PATCH_COLUMNS], sums[PATCH_ROWS] = {};
#pragma unroll
    for (int j = 0; j < PATCH_COLUMNS; j++) {
      const int column = left + patch_column(j);
      weights[j] = column < slice.count ? delta[first + column] : 0;
    }
    for_patch(patch, [&](int i, int j, real value) { sums[i] = fma(value, weights[j], sums[i]); });
#pragma unroll
    for (int i = 0; i < PATCH_ROWS; i++) totals[i].add(sums[i]);
  });

#pragma unroll
  for (int i = 0; i < PATCH_ROWS; i++) {
    double total = double(totals[i].sum) - totals[i].excess;
    for (int distance = ROW_LANES / 2; distance > 0; distance /= 2)
      total += __shfl_xor_sync(ALL_LANES, total, distance);
    if (threadIdx.x % ROW_LANES == 0) parts[row_warp()][patch_row(i)] = total;
  }
  __syncthreads();  // each warp has given its part of every row
  if (threadIdx.x >= min(targets.count, TILE_ROWS)) return;
  double total = 0;
  for (int part = 0; part < ROW_WARPS; part++) total += parts[part][threadIdx.x];
  all.deliver(top + threadIdx.x, total, slices, slice_pitch, partials, f);
}
