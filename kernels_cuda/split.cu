// Dense rows for tensor cores: as prepare.cu, but each float32 value is split into two halves,
//
//   value = (high + low) * scale
//
// A row's scale is a power of two that brings its peak just under 2^15. So whatever the data's
// scale, the low half is as exact as a normal number wherever it matters. A chunk of a row has the
// high halves of CHUNK features and then their low halves, two to a word. A warp takes a row.
//
//   data (any, n_features)   picks (n_rows)   norms, scales (points)   values (points, chunks, CHUNK)
#include "ptx.cuh"
#include "reduce.cuh"

constexpr int PEAK_EXPONENT = 14, BIAS = 127;
constexpr int LEAST_EXPONENT = -100;  // keeps the scale and its inverse normal

__device__ inline float power_of_two(int exponent) { return __int_as_float((exponent + BIAS) << 23); }

extern "C" __global__ void __launch_bounds__(256)
split(const source* data, const int* picks, const double* origin, int n_rows, int n_features,
      int first, unsigned* values, float* norms, float* scales) {
  const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row >= n_rows) return;
  const int lane = threadIdx.x % 32, padded = (n_features + CHUNK - 1) / CHUNK * CHUNK;
  const source* given = data + (long long)picks[row] * n_features;
  const auto value_of = [&](int k) { return k < n_features ? float(given[k] - origin[k]) : 0.0f; };

  double norm = 0;
  int exponent = LEAST_EXPONENT;
  for (int k = lane; k < n_features; k += 32) {
    const float value = value_of(k);
    norm = fma(double(value), double(value), norm);
    exponent = max(exponent, (__float_as_int(value) >> 23 & 0xff) - BIAS);
  }
  norm = warp_sum(norm);
  exponent = warp_max(exponent) - PEAK_EXPONENT;
  if (lane == 0) norms[first + row] = float(norm), scales[first + row] = power_of_two(exponent);

  for (int k = 2 * lane; k < padded; k += 64) {
    unsigned highs = 0, lows = 0;
    for (int e = 0; e < 2; e++) {
      const float value = value_of(k + e) * power_of_two(-exponent);
      const unsigned short high = to_half(value);
      highs |= unsigned(high) << 16 * e;
      lows |= unsigned(to_half(value - from_half(high))) << 16 * e;
    }
    unsigned* word = values + (first + row) * padded + k / CHUNK * CHUNK + k % CHUNK / 2;
    word[0] = highs;
    word[CHUNK / 2] = lows;
  }
}
