// Where a product has too few rows to give every multiprocessor a block, its columns are cut into
// *slices*, each with blocks of its own. Their sums are then added in order, so no bit is left to chance.
#pragma once

struct Slice {
  int first;
  int count;
};

// Whole tiles of `width` columns are dealt out evenly. A slice may be empty.
__device__ inline Slice slice_of(int n_columns, int width, int slice, int slices) {
  const long long tiles = (n_columns + width - 1) / width;
  const int first = int(tiles * slice / slices) * width, end = int(tiles * (slice + 1) / slices) * width;
  return {first, max(min(end, n_columns) - first, 0)};
}
