// The values of an expansion: out[o][r] = sum of weight * K(row r, vector) over the terms of output o.
//
// A block takes TILE_ROWS rows and runs along one slice of the vectors; slices.cu adds the slices.
// The terms of each tile of vectors come in *runs*, one for each output that has any (see
// core/expansion.py), so a kernel value is computed once however many class pairs use it. The tile
// waits for them in dynamic shared memory.
//
// One more output holds the square of the row's error bound, if there are `error_factors`.
//
// With an `order`, the rows are taken in it, and a block visits only the tiles of vectors that are
// listed for it in `tiles`. There is then one slice. Each list ends with the last tile, so none is
// empty and only its end is short.
//
//   order (n_rows), or null   tile_starts (blocks + 1), in `tiles`
//   out (slices, n_outputs + 1, n_rows), in the order   error_factors (n_vectors, 2)
// Grid: (ceil(n_rows / TILE_ROWS), slices)
// Layouts: DENSE SPLIT SPARSE
#include "slices.cuh"
#include "tile.cuh"

constexpr int TEAMS = TILE_THREADS / TILE_ROWS;  // a team has a thread for each row, and takes a run
constexpr int TERMS_PER_SUM = 8;                 // added in the working precision before joining a double

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
predict(const source* row_values, const real* row_norms, const real* row_scales, const int* row_features,
        const long long* row_starts, int n_rows, const int* order, const int* tile_starts, const int* tiles,
        const source* values, const real* norms, const real* scales, const int* features,
        const long long* starts, int n_vectors, int n_features, KernelFunction kernel,
        const long long* block_starts, const int* outputs, const long long* term_starts,
        const int* slots, const real* weights, const real* error_factors, int n_outputs, double* out) {
  const auto tile = reinterpret_cast<real (*)[TILE_ROWS + TILE_PADDING]>(dynamic_memory + TILE_BYTES);
  const int top = blockIdx.x * TILE_ROWS, r = threadIdx.x % TILE_ROWS, team = threadIdx.x / TILE_ROWS;
  const bool has_row = top + r < n_rows;
  const Slice slice = slice_of(n_vectors, TILE_COLUMNS, blockIdx.y, gridDim.y);
  out += blockIdx.y * (n_outputs + 1LL) * n_rows;
  if (has_row)
    for (int o = team; o <= n_outputs; o += TEAMS) out[(long long)o * n_rows + top + r] = 0;

  const auto rows = side({row_values, row_norms, row_scales, row_features, row_starts}, n_rows - top,
                         [&](int i) { return order ? order[top + i] : top + i; });
  int count = slice.count;
  if (order) {
    tiles += tile_starts[blockIdx.x];
    count = (tile_starts[blockIdx.x + 1] - tile_starts[blockIdx.x] - 1) * TILE_COLUMNS + (n_vectors - 1) % TILE_COLUMNS + 1;
  }
  const auto vectors = side({values, norms, scales, features, starts}, count, [&](int c) {
    return order ? tiles[c / TILE_COLUMNS] * TILE_COLUMNS + c % TILE_COLUMNS : slice.first + c;
  });
  for_each_kernel_tile(kernel, n_features, rows, vectors, [&](int left, const Patch& patch) {
    for_patch(patch, [&](int i, int j, real value) { tile[patch_column(j)][patch_row(i)] = value; });
    __syncthreads();  // the tile is complete
    if (!has_row) return;

    // The last team has the fewest runs, and none if there is one output.
    if (error_factors && team == TEAMS - 1) {
      const real* factors = error_factors + 2LL * vectors.at(left);
      const real norm = row_norms[rows.at(r)];
      real sum = 0;
      for (int c = 0; c < min(count - left, TILE_COLUMNS); c++) {
        const real error = tile[c][r] * fma(norm, factors[2 * c + 1], factors[2 * c]);
        sum = fma(error, error, sum);
      }
      out[(long long)n_outputs * n_rows + top + r] += sum;
    }
    const long long* runs = block_starts + vectors.at(left) / TILE_COLUMNS;
    for (long long run = runs[0] + team; run < runs[1]; run += TEAMS) {
      double& result = out[(long long)outputs[run] * n_rows + top + r];
      double total = result;
      const long long first = term_starts[run];
      const int count = int(term_starts[run + 1] - first);
      for (int part = 0; part < count; part += TERMS_PER_SUM) {
        real sum = 0;
#pragma unroll
        for (int k = 0; k < TERMS_PER_SUM; k++) {
          const long long term = first + min(part + k, count - 1);
          const real more = fma(tile[slots[term]][r], weights[term], sum);
          sum = part + k < count ? more : sum;
        }
        total += sum;
      }
      result = total;
    }
  });
}
