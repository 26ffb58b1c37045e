// Dense rows for tensor cores: as prepare.cu, but each float32 value is split into two halves,
//
//   value = (high + low) * scale
//
// A row's scale is a power of two that brings its peak just under 2^15. So whatever the data's
// scale, the low half is as exact as a normal number wherever it matters. A chunk of a row has the
// high halves of CHUNK features and then their low halves, two to a word. A warp takes a row.
//
// Rows of small whole numbers times a `unit`, or of float16 numbers, need no low halves. With
// `high_only`, a chunk has the high halves of twice as many features, and the scale is the unit if
// there is one. A row that this changes by more than `tolerance` of its length gets a norm of -1.
//
//   data (any, n_features)   picks (n_rows)   norms, scales (points)   values (points, chunks, CHUNK)
#include "ptx.cuh"
#include "reduce.cuh"

constexpr int PEAK_EXPONENT = 14, BIAS = 127;
constexpr int LEAST_EXPONENT = -100;  // keeps the scale and its inverse normal

__device__ inline float power_of_two(int exponent) { return __int_as_float((exponent + BIAS) << 23); }

extern "C" __global__ void __launch_bounds__(256)
split(const source* data, const int* picks, const double* origin, int n_rows, int n_features,
      int first, bool high_only, float unit, float tolerance, unsigned* values, float* norms, float* scales) {
  const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row >= n_rows) return;
  const int lane = threadIdx.x % 32, words = (((n_features - 1) >> high_only) / CHUNK + 1) * CHUNK;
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
  const float scale = unit > 0 ? unit : power_of_two(exponent);
  const float inverse = unit > 0 ? 1 / unit : power_of_two(-exponent);

  double lost = 0;
  for (int k = 2 * lane; k < words << high_only; k += 64) {
    unsigned highs = 0, lows = 0;
    for (int e = 0; e < 2; e++) {
      const float value = value_of(k + e) * inverse;
      const unsigned short high = to_half(value);
      const float low = value - from_half(high);
      highs |= unsigned(high) << 16 * e;
      lows |= unsigned(to_half(low)) << 16 * e;
      lost += low * low;
    }
    unsigned* word = values + (first + row) * words + (high_only ? k / 2 : k / CHUNK * CHUNK + k % CHUNK / 2);
    word[0] = highs;
    if (!high_only) word[CHUNK / 2] = lows;
  }
  const bool fits = !high_only || warp_sum(lost) * scale * scale <= norm * tolerance * tolerance;
  if (lane == 0) norms[first + row] = fits ? float(norm) : -1, scales[first + row] = scale;
}
