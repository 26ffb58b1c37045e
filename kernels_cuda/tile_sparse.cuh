// Inner products of sparse rows. See tile.cuh.
//
// The block indexes its 32 rows by feature, in a hash table in shared memory. A warp then runs
// along a column, 32 entries at a look-up, and each lane adds up the matches for its own row. So an
// entry of a column is read once for all rows, and only matches cost more. Matches are added in the
// order of their features, wherever the table has put them.
//
// An index of up to BATCH entries serves all columns. Longer rows are indexed a range of features
// at a time, so that an entry of a column is still looked up once, and each such index serves a
// *stretch* of several tiles.
#pragma once

constexpr int ROW_WARPS = TILE_THREADS / 32, ROW_LANES = 1;
constexpr int PATCH_ROWS = 1, PATCH_COLUMNS = TILE_COLUMNS / ROW_WARPS;
constexpr int RESIDENT_TILES = 2;
constexpr int BATCH = 8192 / sizeof(real), EMPTY = -1, NO_LIMIT = 0x7fffffff;
constexpr int STRETCH_TILES = 16 / sizeof(real), SUMS = STRETCH_TILES * PATCH_COLUMNS;  // as registers allow
static_assert(TILE_ROWS == 32, "a lane, and a bit of a word, for each row");
static_assert(SUMS <= 32, "a lane for each column of its warp");

typedef real Patch[PATCH_COLUMNS];

__device__ inline int row_warp() { return threadIdx.x / 32; }
__device__ inline int patch_row(int) { return threadIdx.x % 32; }
__device__ inline int patch_column(int j) { return j * ROW_WARPS + row_warp(); }

// How many of the rows that have a bit in `holders` come before `row`.
__device__ inline int rank_of(int row, unsigned holders) { return __popc(holders & ((1u << row) - 1)); }

// The entries of a point that are still to come.
struct Rest {
  long long at;
  int count;

  __device__ void skip(int taken) { at += taken, count -= taken; }
};

template <class Side>
__device__ inline Rest entries_of(Side side, int k) {
  if (k >= side.count) return {0, 0};
  const long long* span = side.points.starts + side.at(k);
  return {span[0], int(span[1] - span[0])};
}

// A match is copied in one piece, so it has no padding: that would be read without being written.
struct __align__(16) Match {
  real value;  // the column's
  unsigned holders;
  int first[3 - sizeof(real) / 4];  // in the first place
};

struct Index {
  Match matches[ROW_WARPS][32];
  real values[BATCH];  // for each feature, its holders' values from `first` on
  int features[2 * BATCH];
  unsigned holders[2 * BATCH];
  short first[2 * BATCH];
  int used;  // of the values
  // The batch has the features below `limit`. Its entries are numbered row after row: those of row
  // r are the ones from offsets[r] to offsets[r + 1], and entry e is at e + shifts[r] in the points.
  int limit;
  int offsets[TILE_ROWS + 1];
  long long shifts[TILE_ROWS];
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

// By one warp, whose lanes each have a row. Rows get shares of the batch by their lengths, and the
// range of features ends where the first of them has used its share up.
__device__ inline void choose_batch(Index& index, const int* features, Rest& row) {
  constexpr int LEAST = BATCH / (4 * TILE_ROWS), SHARED_OUT = BATCH - TILE_ROWS * LEAST - 1;
  const int lane = threadIdx.x;
  const float total = float(warp_sum(row.count));
  const int share = total <= BATCH ? row.count : LEAST + int(__fdividef(row.count, total) * SHARED_OUT);
  const int limit = -warp_max(-(share < row.count ? features[row.at + share] : NO_LIMIT));
  int taken = limit == NO_LIMIT ? row.count : 0;
  for (int most = min(share, row.count); taken < most;) {
    const int middle = (taken + most) / 2;
    if (features[row.at + middle] < limit) taken = middle + 1;
    else most = middle;
  }
  int all;
  const int before = warp_prefix(taken, all);
  index.offsets[lane] = before, index.shifts[lane] = row.at - before;
  if (lane == 0) index.offsets[TILE_ROWS] = all, index.limit = limit, index.used = 0;
  row.skip(taken);
}

// Calls action(row, place in the points) for this thread's share, which no long row makes larger.
template <class Action>
__device__ inline void for_batch(const Index& index, Action action) {
  for (int entry = threadIdx.x; entry < index.offsets[TILE_ROWS]; entry += TILE_THREADS) {
    int row = 0;
    for (int step = TILE_ROWS / 2; step > 0; step /= 2) row += index.offsets[row + step] <= entry ? step : 0;
    action(row, entry + index.shifts[row]);
  }
}

// Indexes the next batch. Only the first warp keeps track of the rows.
__device__ inline void build(Index& index, int bits, Points points, Rest& own_row) {
  __syncthreads();  // the last batch has been used
  if (row_warp() == 0) choose_batch(index, points.features, own_row);
  for (int slot = threadIdx.x; slot < 1 << bits; slot += TILE_THREADS)
    index.features[slot] = EMPTY, index.holders[slot] = 0;
  __syncthreads();  // the batch is chosen, and the table is empty
  for_batch(index, [&](int row, long long at) {
    const int feature = points.features[at];
    const int slot = probe(feature, bits, [&](int s) { return atomicCAS(&index.features[s], EMPTY, feature); });
    atomicOr(&index.holders[slot], 1u << row);
  });
  __syncthreads();  // every feature has all its holders
  for (int slot = threadIdx.x; slot < 1 << bits; slot += TILE_THREADS)
    if (index.holders[slot]) index.first[slot] = atomicAdd(&index.used, __popc(index.holders[slot]));
  __syncthreads();  // and room for their values
  for_batch(index, [&](int row, long long at) {
    const int slot = probe(points.features[at], bits, [&](int s) { return index.features[s]; });
    index.values[index.first[slot] + rank_of(row, index.holders[slot])] = points.values[at];
  });
  __syncthreads();  // the index is complete
}

// Calls action(the row's value, the column's) for those of its warp's matches that this lane's row has.
template <class Action>
__device__ inline void for_own_matches(const Index& index, int count, Action action) {
  const int lane = threadIdx.x % 32;
#pragma unroll 2
  for (int m = 0; m < count; m++) {
    const Match match = index.matches[row_warp()][m];
    if (match.holders >> lane & 1) action(index.values[match.first[0] + rank_of(lane, match.holders)], match.value);
  }
}

__device__ __attribute__((noinline)) real add_other_terms(KernelFunction kernel, real sum, const Index& index, int count) {
  for_own_matches(index, count, [&](real x, real y) { sum += other_term(kernel, x, y); });
  return sum;
}

// Takes the column's entries below the limit, and returns how many they were.
__device__ inline int add_matches(KernelFunction kernel, real& sum, Index& index, int bits, int limit, Points points, Rest column) {
  const int lane = threadIdx.x % 32;
  Match* matches = index.matches[row_warp()];
  for (int done = 0; done < column.count; done += 32) {
    const long long at = column.at + min(done + lane, column.count - 1);
    const int feature = points.features[at];
    const real value = points.values[at];
    const bool within = done + lane < column.count && feature < limit;
    const int slot = within ? probe(feature, bits, [&](int s) { return index.features[s]; }) : 0;
    const unsigned holders = within ? index.holders[slot] : 0;
    if (const unsigned found = __ballot_sync(ALL_LANES, holders != 0)) {
      if (holders) matches[rank_of(lane, found)] = {value, holders, {index.first[slot]}};
      __syncwarp();  // the matches are listed
      if (kernel.term != PRODUCT) sum = add_other_terms(kernel, sum, index, __popc(found));
      else for_own_matches(index, __popc(found), [&](real x, real y) { sum = fma(x, y, sum); });
      __syncwarp();  // and have been used
    }
    if (limit == NO_LIMIT) continue;
    if (const int taken = __popc(__ballot_sync(ALL_LANES, within)); taken < 32) return done + taken;
  }
  return column.count;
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

// Calls action(tile, patch) for each tile of a stretch. The sums take turns at the front, since
// registers cannot be indexed, and a copy of the action for each tile would be slow to compile.
template <class Action>
__device__ inline void for_stretch(real (&sums)[SUMS], Action action) {
#pragma unroll 1
  for (int tile = 0; tile < STRETCH_TILES; tile++) {
    Patch patch;
    for_grid<1, PATCH_COLUMNS>([&](int, int j) { patch[j] = sums[j]; });
    action(tile, patch);
    for_grid<1, SUMS - PATCH_COLUMNS>([&](int, int j) { sums[j] = sums[j + PATCH_COLUMNS]; });
    for_grid<1, PATCH_COLUMNS>([&](int, int j) { sums[SUMS - PATCH_COLUMNS + j] = patch[j]; });
  }
}

template <class Rows, class Columns, class Visit>
__device__ inline void for_each_product_tile(KernelFunction kernel, int, Rows rows, Columns columns, Visit visit) {
  Index& index = *reinterpret_cast<Index*>(dynamic_memory);
  const int lane = threadIdx.x % 32;
  const int total = int(fmin(warp_sum(entries_of(rows, lane).count), BATCH + 1.0));
  const int bits = 33 - __clz(min(max(total, 2), BATCH) - 1);  // the table is at most half full

  for (int start = 0; start < columns.count; start += STRETCH_TILES * TILE_COLUMNS) {
    real sums[SUMS] = {};
    // Lane k keeps track of the column of sums[k].
    Rest own_row = entries_of(rows, lane), own_column = entries_of(columns, start + patch_column(lane % SUMS));
    for (int limit = sums_differences(kernel) ? NO_LIMIT : 0; limit != NO_LIMIT;) {
      if (start == 0 || total > BATCH) build(index, bits, rows.points, own_row);
      limit = index.limit;
      for_stretch(sums, [&](int tile, Patch& patch) {
#pragma unroll
        for (int j = 0; j < PATCH_COLUMNS; j++) {
          const int k = tile * PATCH_COLUMNS + j;
          if (start + patch_column(k) >= columns.count) break;
          const Rest column = {__shfl_sync(ALL_LANES, own_column.at, k), __shfl_sync(ALL_LANES, own_column.count, k)};
          const int taken = add_matches(kernel, patch[j], index, bits, limit, columns.points, column);
          if (lane == k) own_column.skip(taken);
        }
      });
    }
    for_stretch(sums, [&](int tile, Patch& patch) {
      const int left = start + tile * TILE_COLUMNS;
      if (left >= columns.count) return;
#pragma unroll
      for (int j = 0; j < PATCH_COLUMNS; j++)
        if (sums_differences(kernel) && left + patch_column(j) < columns.count)
          patch[j] = squared_distance(rows.points, rows.point(lane), columns.points, columns.at(left + patch_column(j)));
      __syncthreads();  // the last visit is over
      visit(left, patch);
    });
  }
}
