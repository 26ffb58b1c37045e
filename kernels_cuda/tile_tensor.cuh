// Inner products of dense rows on tensor cores, at float32 accuracy. See tile.cuh and split.cu.
//
//   x . y = (high_x . high_y + high_x . low_y + low_x . high_y) * scale_x * scale_y
//
// Points that are `high_only` have more features in place of low halves, and need a third as many
// products.
//
// A tensor core rounds its sums towards zero, an error that would grow with their length. So it
// sums one chunk of features at a time, the small terms first, and ordinary additions do the rest.
//
// Chunks reach shared memory through a ring of STAGES, which runs on from one tile into the next.
#pragma once
#include "ptx.cuh"

constexpr int WARP_COLUMNS = 32, ROW_WARPS = TILE_COLUMNS / WARP_COLUMNS, ROW_LANES = 4;
constexpr int WARP_ROWS = TILE_ROWS / (TILE_THREADS / 32 / ROW_WARPS);
constexpr int PATCH_ROWS = WARP_ROWS / 8, PATCH_COLUMNS = WARP_COLUMNS / ROW_LANES;
constexpr int RESIDENT_TILES = 1;
constexpr int CHUNKS_PER_SUM = 8;
constexpr int PIECES = 8, FIRST_LOW_PIECE = 4;
static_assert(TILE_ROWS == TILE_COLUMNS && CHUNK * 4 == PIECES * sizeof(Piece), "see split.cu");

typedef real Patch[PATCH_ROWS * PATCH_COLUMNS];

// One chunk of each point of a side. Each point has its pieces in another order, so that the same
// piece of eight points in a row lies in eight different groups of banks.
struct Panel {
  Piece pieces[TILE_ROWS][PIECES];

  // Of the point that is `octets` times eight further on; apart, so that it is a constant offset.
  __device__ Piece* at(unsigned point, unsigned piece, int octets) {
    return pieces[point] + (piece ^ point % 8) + octets * 8 * PIECES;
  }
};

struct Stage {
  Panel rows, columns;
};
static_assert(STAGES * sizeof(Stage) == TILE_BYTES, "the host sizes the launch");

__device__ inline int row_warp() { return threadIdx.x / 32 % ROW_WARPS; }
__device__ inline int warp_top() { return threadIdx.x / 32 / ROW_WARPS * WARP_ROWS; }
__device__ inline int warp_left() { return row_warp() * WARP_COLUMNS; }
__device__ inline int patch_row(int i) { return warp_top() + i * 8 + threadIdx.x % 32 / 4; }
__device__ inline int patch_column(int j) { return warp_left() + j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

// A thread's part in copying a panel. Eight neighbours copy the 128 bytes of one point.
struct Copier {
  static constexpr int STRIDE = TILE_THREADS / PIECES, COPIES = TILE_ROWS / STRIDE;
  unsigned points[COPIES];

  template <class From>
  __device__ void aim(const From& from, int first) {
#pragma unroll
    for (int i = 0; i < COPIES; i++) points[i] = from.point(first + threadIdx.x / PIECES + i * STRIDE);
  }

  __device__ void start(Panel& panel, const source* values, int chunks, int chunk) const {
    const unsigned piece = threadIdx.x % PIECES, pitch = chunks * PIECES * sizeof(Piece);
    const char* from = reinterpret_cast<const char*>(values) + (chunk * PIECES + piece) * sizeof(Piece);
#pragma unroll
    for (int i = 0; i < COPIES; i++)
      start_copy(panel.at(threadIdx.x / PIECES, piece, i * STRIDE / 8), from + 1ULL * points[i] * pitch);
  }
};

// Small sums round less, so the bulk of each is set aside from time to time. Only its leading 16
// bits are, two to a register: there are not enough registers for a second patch.
struct Bulk {
  static constexpr int WORDS = PATCH_ROWS * PATCH_COLUMNS / 2;
  static constexpr unsigned LEADING = 0xffff0000u;
  unsigned words[WORDS] = {};

  __device__ float part(int k, int e) const { return __int_as_float(words[k] << 16 * e & LEADING); }

  __device__ void take_from(Patch& sums) {
    for_grid<WORDS, 2>([&](int k, int e) {
      const float before = part(k, e);
      const unsigned after = __float_as_int(before + sums[2 * k + e]) & LEADING;
      sums[2 * k + e] += before - __int_as_float(after);
      words[k] = (words[k] & ~(LEADING >> 16 * e)) | after >> 16 * e;
    });
  }

  __device__ void return_to(Patch& sums) const {
    for_grid<WORDS, 2>([&](int k, int e) { sums[2 * k + e] += part(k, e); });
  }
};

__device__ inline void add_chunk(Patch& sums, Stage& stage, bool high_only) {
  constexpr int OCTETS = WARP_COLUMNS / 8, HIGH = 0, LOW = 1;
  const unsigned lane = threadIdx.x % 32;
  unsigned b[2][OCTETS][4];
  for_grid<2, OCTETS>([&](int half, int n) {
    load_matrices(b[half][n], stage.columns.at(warp_left() + lane % 8, half * FIRST_LOW_PIECE + lane / 8, n));
  });
#pragma unroll
  for (int m = 0; m < WARP_ROWS / 16; m++) {
    unsigned a[2][2][4];
    for_grid<2, 2>([&](int half, int k) {
      load_matrices(a[half][k], stage.rows.at(warp_top() + lane % 16, half * FIRST_LOW_PIECE + 2 * k + lane / 16, 2 * m));
    });
    float chunk[OCTETS][4] = {};
    const auto add_term = [&](int of_row, int of_column) {
      for_grid<2, OCTETS>([&](int k, int n) { multiply_add(chunk[n], a[of_row][k], b[of_column][n] + 2 * k); });
    };
    if (high_only) {
      add_term(LOW, LOW);
    } else {
      add_term(LOW, HIGH);
      add_term(HIGH, LOW);
    }
    add_term(HIGH, HIGH);
    for_grid<OCTETS, 4>([&](int n, int k) { sums[(2 * m + k / 2) * PATCH_COLUMNS + 2 * n + k % 2] += chunk[n][k]; });
  }
}

template <class Rows, class Columns, class Visit>
__device__ inline void for_each_product_tile(KernelFunction, int n_features, Rows rows,
                                             Columns columns, Visit visit) {
  Stage* stages = reinterpret_cast<Stage*>(dynamic_memory);
  const int chunks = ((n_features - 1) >> rows.points.high_only) / CHUNK + 1;

  Copier row_copier, column_copier;
  row_copier.aim(rows, 0);
  column_copier.aim(columns, 0);
  int next_left = 0, next_chunk = 0;
  const auto fetch = [&](Stage& stage) {
    if (next_left < columns.count) {
      row_copier.start(stage.rows, rows.points.values, chunks, next_chunk);
      column_copier.start(stage.columns, columns.points.values, chunks, next_chunk);
      if (++next_chunk == chunks) next_chunk = 0, column_copier.aim(columns, next_left += TILE_COLUMNS);
    }
    close_group_of_copies();  // also an empty one, to keep the count
  };
  for (int ahead = 0; ahead < STAGES - 1; ahead++) fetch(stages[ahead]);

  for (int left = 0, now = 0; left < columns.count; left += TILE_COLUMNS) {
    const bool needed = warp_top() < rows.count && left + warp_left() < columns.count;
    Patch patch = {};
    Bulk bulk;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk++) {
      if (chunk > 0 && chunk % CHUNKS_PER_SUM == 0) bulk.take_from(patch);
      wait_for_copies<STAGES - 2>();
      __syncthreads();  // this stage has arrived for all, and the one before has been used
      fetch(stages[now == 0 ? STAGES - 1 : now - 1]);
      if (needed) add_chunk(patch, stages[now], rows.points.high_only);
      now = now == STAGES - 1 ? 0 : now + 1;
    }
    if (chunks > CHUNKS_PER_SUM) bulk.return_to(patch);
    real row_scales[PATCH_ROWS], column_scales[PATCH_COLUMNS];
    gather(row_scales, rows.points.scales, [&](int i) { return rows.point(patch_row(i)); });
    gather(column_scales, columns.points.scales, [&](int j) { return columns.point(left + patch_column(j)); });
    for_grid<PATCH_ROWS, PATCH_COLUMNS>([&](int i, int j) {
      real& product = patch[i * PATCH_COLUMNS + j];
      product = product * row_scales[i] * column_scales[j];
    });
    visit(left, patch);
  }
}
