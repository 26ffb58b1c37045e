// Step 4: f += K[targets, changed] * delta, fused, so that no kernel value reaches global memory.
//
// A block takes TILE_ROWS targets and runs along one slice of the changed columns, or the part of
// it that near.cu has listed. The columns have points of their own, which may be the same.
// Grid: (ceil(most targets / TILE_ROWS) * slices, rectangles)
// Layouts: DENSE SPLIT SPARSE
#include "near.cuh"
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

// The tensor tile has too few registers for a total of each row, so two lanes that share their rows
// keep every other one each.
constexpr int FOLD = LAYOUT == SPLIT ? 2 : 1;

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
update(const Rectangle* rectangles, const int* order, const int* rows, const int* changed, const real* delta,
       const source* values, const real* norms, const real* scales, const int* features,
       const long long* starts,
       const source* column_values, const real* column_norms, const real* column_scales,
       const int* column_features, const long long* column_starts, int n_features, bool high_only, KernelFunction kernel,
       const int* granules, const int* near_counts, int granule_bits, int granule_pitch,
       const int* followers, const int* n_leaders, int slices, int slice_pitch, double* partials, double* f) {
  __shared__ double parts[ROW_WARPS][TILE_ROWS];
  const Rectangle rectangle = rectangles[blockIdx.y];
  const Targets all = targets_of(rectangle, order, followers, n_leaders);
  const Slice slice = slice_of(rectangle.n_columns, TILE_COLUMNS, blockIdx.x % slices, slices);
  const int top = blockIdx.x / slices * TILE_ROWS;
  if (top >= all.count || slice.count == 0) return;
  const int first_target = rectangle.targets + top;
  __shared__ int first_partial;  // the tile leaves no register for it
  if (threadIdx.x == 0) first_partial = partials_start(slices, slice_pitch) + top;

  const Points points = {values, norms, scales, features, starts, high_only};
  const auto targets = side(points, all.count - top, [&](int r) { return rows[order[first_target + r]]; });
  const int first = granules ? block_number() * granule_pitch : rectangle.columns + slice.first;
  const auto place_of = [&](int c) {
    return granules ? granules[first + (c >> granule_bits)] + (c & ((1 << granule_bits) - 1)) : first + c;
  };
  const int count = granules ? near_counts[block_number()] : slice.count;
  const Points column_points = {column_values, column_norms, column_scales, column_features, column_starts};
  const auto columns = side(column_points, count, [&](int c) { return changed[place_of(c)]; });
  const bool odd = threadIdx.x % FOLD;
  Total totals[PATCH_ROWS / FOLD];
  for_each_kernel_tile(kernel, n_features, targets, columns, [&](int left, const Patch& patch) {
    real weights[PATCH_COLUMNS], sums[PATCH_ROWS] = {};
#pragma unroll
    for (int j = 0; j < PATCH_COLUMNS; j++) {
      const int column = left + patch_column(j);
      weights[j] = column < count ? delta[place_of(column)] : 0;
    }
    for_patch(patch, [&](int i, int j, real value) { sums[i] = fma(value, weights[j], sums[i]); });
#pragma unroll
    for (int i = 0; i < PATCH_ROWS; i += FOLD) {
      const real own = odd ? sums[i + FOLD - 1] : sums[i], other = odd ? sums[i] : sums[i + FOLD - 1];
      totals[i / FOLD].add(FOLD == 1 ? own : own + __shfl_xor_sync(ALL_LANES, other, 1));
    }
  });

#pragma unroll
  for (int i = 0; i < PATCH_ROWS; i += FOLD) {
    double total = double(totals[i / FOLD].sum) - totals[i / FOLD].excess;
    for (int distance = ROW_LANES / 2; distance >= FOLD; distance /= 2)
      total += __shfl_xor_sync(ALL_LANES, total, distance);
    if (threadIdx.x % ROW_LANES < FOLD) parts[row_warp()][patch_row(i + odd)] = total;
  }
  __syncthreads();  // each warp has given its part of every row
  if (threadIdx.x >= min(targets.count, TILE_ROWS)) return;
  double total = 0;
  for (int part = 0; part < ROW_WARPS; part++) total += parts[part][threadIdx.x];
  if (slices == 1) Targets{order, followers, 0}.add(first_target + threadIdx.x, total, f);
  else partials[first_partial + threadIdx.x] = total;
}
