// Inner products of sparse rows. See tile.cuh.
//
// The block indexes its 32 rows by feature, in a hash table in shared memory, BATCH entries at a
// time. A warp then runs along a column, 32 entries at a look-up, and each lane adds up the matches
// for its own row. So an entry of a column is read once for all rows, and only matches cost more.
// Matches are added in the order of their features, wherever the table has put them.
#pragma once

constexpr int ROW_WARPS = TILE_THREADS / 32, ROW_LANES = 1;
constexpr int PATCH_ROWS = 1, PATCH_COLUMNS = TILE_COLUMNS / ROW_WARPS;
constexpr int RESIDENT_TILES = 2;
constexpr int BATCH = 8192 / sizeof(real), EMPTY = -1;
constexpr int INDEXERS = TILE_THREADS / TILE_ROWS;  // threads that enter one row into the table
static_assert(TILE_ROWS == 32, "a lane, and a bit of a word, for each row");

typedef real Patch[PATCH_COLUMNS];

__device__ inline int row_warp() { return threadIdx.x / 32; }
__device__ inline int patch_row(int) { return threadIdx.x % 32; }
__device__ inline int patch_column(int j) { return j * ROW_WARPS + row_warp(); }

// How many of the rows that have a bit in `holders` come before `row`.
__device__ inline int rank_of(int row, unsigned holders) { return __popc(holders & ((1u << row) - 1)); }

struct __align__(16) Match {
  real value;  // the column's
  unsigned holders;
  int first;
};

struct Index {
  Match matches[ROW_WARPS][32];
  real values[BATCH];  // for each feature, its holders' values from `first` on
  int features[2 * BATCH];
  unsigned holders[2 * BATCH];
  short first[2 * BATCH];
  int used;  // of the values
};
static_assert(sizeof(Index) <= TILE_BYTES, "the host sizes the launch");

// The slot that holds the feature or is free for it, by `read`ing a table of 2^bits slots.
template <class Read>
__device__ inline int probe(int feature, int bits, Read read) {
  for (unsigned slot = feature * 2654435761u >> (32 - bits);; slot = (slot + 1) & ((1 << bits) - 1)) {
    const int found = read(slot);
    if (found == feature || found == EMPTY) return slot;
  }
}

// Each thread enters its share of the entries from `begin` to `end`, of its own row.
__device__ inline void build(Index& index, int bits, Points points, long long begin, long long end) {
  const int row = threadIdx.x / INDEXERS;
  begin += threadIdx.x % INDEXERS;
  __syncthreads();  // the last batch has been used
  for (int slot = threadIdx.x; slot < 1 << bits; slot += TILE_THREADS)
    index.features[slot] = EMPTY, index.holders[slot] = 0;
  if (threadIdx.x == 0) index.used = 0;
  __syncthreads();  // the table is empty
  for (long long at = begin; at < end; at += INDEXERS) {
    const int feature = points.features[at];
    const int slot = probe(feature, bits, [&](int s) { return atomicCAS(&index.features[s], EMPTY, feature); });
    atomicOr(&index.holders[slot], 1u << row);
  }
  __syncthreads();  // every feature has all its holders
  for (int slot = threadIdx.x; slot < 1 << bits; slot += TILE_THREADS)
    if (index.holders[slot]) index.first[slot] = atomicAdd(&index.used, __popc(index.holders[slot]));
  __syncthreads();  // and room for their values
  for (long long at = begin; at < end; at += INDEXERS) {
    const int slot = probe(points.features[at], bits, [&](int s) { return index.features[s]; });
    index.values[index.first[slot] + rank_of(row, index.holders[slot])] = points.values[at];
  }
  __syncthreads();  // the index is complete
}

__device__ inline real add_matches(real sum, Index& index, int bits, Points points, int column) {
  const int lane = threadIdx.x % 32;
  Match* matches = index.matches[row_warp()];
  const long long end = points.starts[column + 1];
  for (long long start = points.starts[column]; start < end; start += 32) {
    const long long at = min(start + lane, end - 1);
    const real value = points.values[at];
    const int slot = probe(points.features[at], bits, [&](int s) { return index.features[s]; });
    const unsigned holders = start + lane < end ? index.holders[slot] : 0;
    const unsigned found = __ballot_sync(ALL_LANES, holders != 0);
    if (!found) continue;
    if (holders) matches[rank_of(lane, found)] = {value, holders, index.first[slot]};
    __syncwarp();  // the matches are listed
#pragma unroll 2
    for (int m = 0; m < __popc(found); m++) {
      const Match match = matches[m];
      if (match.holders >> lane & 1)
        sum = fma(index.values[match.first + rank_of(lane, match.holders)], match.value, sum);
    }
    __syncwarp();  // and have been used
  }
  return sum;
}

// Every entry of either row counts, so an index is of no use, and each thread merges its own pair.
__device__ inline real squared_distance(Points rows, int row, Points columns, int column) {
  const long long row_end = rows.starts[row + 1], column_end = columns.starts[column + 1];
  real sum = 0;
  for (long long a = rows.starts[row], b = columns.starts[column]; a < row_end || b < column_end;) {
    const int in_row = a < row_end ? rows.features[a] : 0x7fffffff;
    const int in_column = b < column_end ? columns.features[b] : 0x7fffffff;
    const real x = in_row <= in_column ? rows.values[a++] : 0;
    const real y = in_column <= in_row ? columns.values[b++] : 0;
    sum = fma(x - y, x - y, sum);
  }
  return sum;
}

template <class Rows, class Columns, class Visit>
__device__ inline void for_each_product_tile(KernelFunction kernel, int, Rows rows, Columns columns, Visit visit) {
  Index& index = *reinterpret_cast<Index*>(dynamic_memory);

  // The rows' entries are numbered end to end, and this thread's row has `length` from `offset`.
  const long long* starts = rows.points.starts;
  const int own_row = threadIdx.x / INDEXERS;
  const int indexed = sums_differences(kernel) ? 0 : min(rows.count, TILE_ROWS);
  long long total = 0, offset = 0, begin = 0, length = 0;
#pragma unroll 4
  for (int r = 0; r < indexed; r++) {
    const long long* span = starts + rows.at(r);
    if (r == own_row) offset = total, begin = span[0], length = span[1] - span[0];
    total += span[1] - span[0];
  }
  const int bits = 33 - __clz(int(min(max(total, 2LL), 1LL * BATCH)) - 1);  // at most half full

  for (int left = 0; left < columns.count; left += TILE_COLUMNS) {
    Patch patch = {};
    for (long long first = 0; first < max(total, 1LL); first += BATCH) {
      build(index, bits, rows.points, begin + max(first - offset, 0LL), begin + min(first + BATCH - offset, length));
#pragma unroll
      for (int j = 0; j < PATCH_COLUMNS; j++) {
        if (left + patch_column(j) >= columns.count) break;
        const int column = columns.at(left + patch_column(j));
        patch[j] = sums_differences(kernel)
                       ? squared_distance(rows.points, rows.point(patch_row(0)), columns.points, column)
                       : add_matches(patch[j], index, bits, columns.points, column);
      }
    }
    visit(left, patch);
  }
}
