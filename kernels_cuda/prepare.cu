// Moves rows of the data to the kernel's origin, casts them and measures them. A warp takes a row.
//
//   data (any, n_features)   picks (n_rows)   values (n_rows, n_features)   norms (n_rows)
#include "reduce.cuh"

extern "C" __global__ void __launch_bounds__(256)
prepare(const source* data, const int* picks, const double* origin, int n_rows, int n_features,
        real* values, real* norms) {
  const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row >= n_rows) return;
  const source* given = data + (long long)picks[row] * n_features;
  double norm = 0;
  for (int k = threadIdx.x % 32; k < n_features; k += 32) {
    const real value = real(given[k] - origin[k]);
    values[row * n_features + k] = value;
    norm = fma(double(value), double(value), norm);
  }
  for (int distance = 16; distance > 0; distance /= 2)
    norm += __shfl_xor_sync(ALL_LANES, norm, distance);
  if (threadIdx.x % 32 == 0) norms[row] = real(norm);
}
