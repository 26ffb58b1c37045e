// Steps 2 and 4 from stored rows: of the row cache, of a whole matrix of inner products, or of the
// caller's precomputed kernel. The kernel function is applied on reading.
//
//   matrix (slots, pitch)   A row's slot is given by its ticket if `capacity`, else by its number.
#include "cache.cuh"
#include "kernel_function.cuh"
#include "targets.cuh"
#include "working_set.cuh"

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr int READS = 8;  // that a thread has under way at once

// Always from the same triangle, since the rounding of the two may differ.
__device__ inline real symmetric_entry(const source* matrix, int pitch, int a, int b) {
  return real(matrix[(long long)min(a, b) * pitch + max(a, b)]);
}

__device__ inline real norm_of(const real* norms, int row) { return norms ? norms[row] : 0; }

// From a whole matrix. A warp takes a row of the block. Grid: (ceil(largest block / WARPS), tasks)
extern "C" __global__ void __launch_bounds__(256, 2)
gather_block(const Task* tasks, const int* order, const int* members, const int* rows,
             const source* matrix, int pitch, const real* norms, KernelFunction kernel, int q, real* blocks) {
  const Task task = tasks[blockIdx.y];
  const WorkingSet set = working_set(task, order, members, q);
  const int member = blockIdx.x * WARPS + threadIdx.x / 32;
  if (task.settled || member >= set.size) return;
  const int row = set.row(rows, member);
  real* out = blocks + ((long long)task.slot * q + member) * q;
  for (int first = threadIdx.x % 32; first < set.size; first += 32 * READS) {
    real values[READS], others[READS];
#pragma unroll
    for (int k = 0; k < READS; k++) {
      const int other = set.row(rows, min(first + 32 * k, set.size - 1));
      values[k] = symmetric_entry(matrix, pitch, row, other);
      others[k] = norm_of(norms, other);
    }
    to_kernel_values(kernel, values, [&](int k) { return NormPair{norm_of(norms, row), others[k]}; });
#pragma unroll
    for (int k = 0; k < READS; k++)
      if (first + 32 * k < set.size) out[first + 32 * k] = values[k];
  }
}

// For the rectangles that do not come from `solve`. Grid: (any, rectangles)
extern "C" __global__ void __launch_bounds__(256, 2)
claim_rows(const Rectangle* rectangles, const int* changed, Ring* ring, int* claimed, long long* tickets,
           int* owners, int capacity, int reserve) {
  const Rectangle rectangle = rectangles[blockIdx.y];
  for (int c = blockIdx.x * THREADS + threadIdx.x; c < rectangle.n_columns; c += gridDim.x * THREADS)
    claim(changed[rectangle.columns + c], ring, claimed, tickets, owners, capacity, reserve);
}

// A block takes 32 targets, and its warps share out one slice of the columns.
// Grid: (ceil(most targets / 32) * slices, rectangles)
extern "C" __global__ void __launch_bounds__(256, 2)
update_stored(const Rectangle* rectangles, const int* order, const int* rows, const int* changed, const real* delta,
              const source* matrix, int pitch, const real* norms, KernelFunction kernel, Ring* ring,
              const long long* tickets, int capacity, const int* followers,
              const int* n_leaders, int slices, int slice_pitch, double* partials, double* f) {
  __shared__ int slots[THREADS];
  __shared__ real column_norms[THREADS];
  __shared__ real weights[THREADS];
  __shared__ double parts[WARPS][32];
  const int t = threadIdx.x, lane = t % 32, warp = t / 32, top = blockIdx.x / slices * 32;
  if (capacity && blockIdx.x == 0 && blockIdx.y == 0 && t == 0) ring->filled = ring->issued, ring->round++;
  const Rectangle rectangle = rectangles[blockIdx.y];
  const Targets all = targets_of(rectangle, order, followers, n_leaders);
  const Slice slice = slice_of(rectangle.n_columns, THREADS, blockIdx.x % slices, slices);
  if (top >= all.count || slice.count == 0) return;

  const int row = rows[all.variables[min(top + lane, all.count - 1)]];
  const real norm = norm_of(norms, row);
  double total = 0;
  for (int left = 0; left < slice.count; left += THREADS) {
    const int count = min(slice.count - left, THREADS), at = rectangle.columns + slice.first + left + min(t, count - 1);
    __syncthreads();  // the last columns have been used
    slots[t] = capacity ? int(tickets[changed[at]] % capacity) : changed[at];
    column_norms[t] = norm_of(norms, changed[at]);
    weights[t] = t < count ? delta[at] : 0;
    __syncthreads();  // these columns are listed
    real sum = 0;
    for (int first = warp * READS; first < count; first += WARPS * READS) {
      real values[READS];
#pragma unroll
      for (int k = 0; k < READS; k++)
        values[k] = kernel.kind == PRECOMPUTED ? symmetric_entry(matrix, pitch, slots[first + k], row)
                                               : real(matrix[(long long)slots[first + k] * pitch + row]);
      to_kernel_values(kernel, values, [&](int k) { return NormPair{norm, column_norms[first + k]}; });
#pragma unroll
      for (int k = 0; k < READS; k++) sum = fma(values[k], weights[first + k], sum);
    }
    total += sum;
  }
  parts[warp][lane] = total;
  __syncthreads();  // each warp has given its part of every target
  if (warp > 0 || top + lane >= all.count) return;
  for (int part = 1; part < WARPS; part++) total += parts[part][lane];
  if (slices == 1) all.add(top + lane, total, f);
  else partials[partials_start(slices, slice_pitch) + top + lane] = total;
}
