// Reductions over a warp and over a block. Every thread must take part, and blocks are whole warps.
// The order of operations is fixed, so the same input gives the same bits.
#pragma once

constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

__device__ inline long long warp_number() { return ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32; }

// NaN loses to every number.
template <class T>
__device__ inline T warp_max(T value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value = fmax(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

__device__ inline double warp_sum(double value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

// The sum over the lower lanes; `total` is that over all.
__device__ inline int warp_prefix(int value, int& total) {
  int before = 0;
  total = value;
  for (int distance = 1; distance < 32; distance *= 2) {
    const int more = __shfl_xor_sync(ALL_LANES, total, distance);
    before += threadIdx.x & distance ? more : 0;
    total += more;
  }
  return before;
}

__device__ inline int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(ALL_LANES, value);
#else
  for (int distance = 16; distance > 0; distance /= 2)
    value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
#endif
}

// The highest lane that holds the warp's greatest value. Floats are compared, exactly, as integers
// that have the same order, since those take one instruction to reduce. No value may be NaN.
__device__ inline int warp_winner(float value) {
  const int bits = __float_as_int(value), key = bits < 0 ? bits ^ 0x7fffffff : bits;
  return 31 - __clz(__ballot_sync(ALL_LANES, key == warp_max(key)));
}

__device__ inline int warp_winner(double value) {
  const long long bits = __double_as_longlong(value), key = bits < 0 ? bits ^ (~0ULL >> 1) : bits;
  const int high = int(key >> 32), low = int(unsigned(key) ^ 0x80000000u);
  const bool leads = high == warp_max(high);
  const int best_low = warp_max(leads ? low : int(0x80000000u));
  return 31 - __clz(__ballot_sync(ALL_LANES, leads && low == best_low));
}

__device__ inline double block_max(double value) {
  __shared__ double of_warp[32];
  const int lane = threadIdx.x % 32;
  value = warp_max(value);
  __syncthreads();  // the last call's readers are done
  if (lane == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();  // every warp has published
  return warp_max(lane < blockDim.x / 32 ? of_warp[lane] : -infinity());
}

// How many lower threads pass `chosen`; `total` is how many do in all.
__device__ inline int block_rank(bool chosen, int& total) {
  __shared__ int of_warp[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const unsigned votes = __ballot_sync(ALL_LANES, chosen);
  __syncthreads();  // the last call's readers are done
  if (lane == 0) of_warp[warp] = __popc(votes);
  __syncthreads();  // every warp has published
  int rank = __popc(votes & ((1u << lane) - 1));
  total = 0;
  for (int other = 0; other < blockDim.x / 32; other++) {
    if (other < warp) rank += of_warp[other];
    total += of_warp[other];
  }
  return rank;
}
