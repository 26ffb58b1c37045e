// The values of an expansion: out[o][r] = sum of weight * K(row r, vector) over the terms of output o.
//
// A block takes TILE rows and runs along the vectors. The terms of each tile of vectors come in
// *runs*, one for each output that has any (see core/expansion.py), so a kernel value is computed
// once however many class pairs use it.
//
//   out (n_outputs, n_rows)   Grid: (ceil(n_rows / TILE))
// Layouts: DENSE SPARSE
#include "tile.cuh"

constexpr int TEAMS = TILE_THREADS / TILE;  // a team has a thread for each row, and takes a run
constexpr int TERMS_PER_SUM = 8;            // added in the working precision before joining a double

extern "C" __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
predict(const source* row_values, const real* row_norms, const int* row_features,
        const long long* row_starts, int n_rows,
        const source* values, const real* norms, const int* features, const long long* starts,
        int n_vectors, int n_features, KernelFunction kernel,
        const long long* block_starts, const int* outputs, const long long* term_starts,
        const int* slots, const real* weights, int n_outputs, double* out) {
  __shared__ real tile[TILE][TILE + 1];
  const int top = blockIdx.x * TILE, r = threadIdx.x % TILE, team = threadIdx.x / TILE;
  const bool has_row = top + r < n_rows;
  if (has_row)
    for (int o = team; o < n_outputs; o += TEAMS) out[(long long)o * n_rows + top + r] = 0;

  for (int left = 0; left < n_vectors; left += TILE) {
    Patch patch;
    kernel_tile(patch, kernel, n_features, {row_values, row_norms, row_features, row_starts},
                [&](int i) { return min(top + i, n_rows - 1); }, {values, norms, features, starts},
                [&](int c) { return min(left + c, n_vectors - 1); });
    // The last tile has been used, and `out` written. A dense tile's own barriers see to that.
    if (LAYOUT == SPARSE) __syncthreads();
    for_patch([&](int i, int j) { tile[patch_row() + i][patch_column() + j] = patch[i][j]; });
    __syncthreads();  // the tile is complete
    if (!has_row) continue;

    const long long* runs = block_starts + left / TILE;
    for (long long run = runs[0] + team; run < runs[1]; run += TEAMS) {
      const long long stop = term_starts[run + 1];
      double total = 0;
      for (long long part = term_starts[run]; part < stop; part += TERMS_PER_SUM) {
        real sum = 0;
        for (long long term = part; term < min(part + TERMS_PER_SUM, stop); term++)
          sum = fma(tile[r][slots[term]], weights[term], sum);
        total += sum;
      }
      out[(long long)outputs[run] * n_rows + top + r] += total;
    }
  }
}
