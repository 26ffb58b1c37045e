// Reading the caller's dense data. A warp takes a row.
//
//   data (any, n_features)   picks (n_rows)
#include "reduce.cuh"

// Moves the picked rows to the kernel's origin, casts them and measures them.
// They become the points from `first` on.   values (points, n_features)   norms (points)
extern "C" __global__ void __launch_bounds__(256)
prepare(const source* data, const int* picks, const double* origin, int n_rows, int n_features,
        int term, int first, real* values, real* norms) {
  const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row >= n_rows) return;
  const source* given = data + (long long)picks[row] * n_features;
  double norm = 0;
  for (int k = threadIdx.x % 32; k < n_features; k += 32) {
    const real value = real(given[k] - origin[k]);
    values[(first + row) * n_features + k] = value;
    norm = term == PRODUCT ? fma(double(value), double(value), norm) : norm + fabs(double(value));
  }
  norm = warp_sum(norm);
  if (threadIdx.x % 32 == 0) norms[first + row] = real(norm);
}

// The sums of each row's values less `shift`, and of their squares.   totals (2, n_rows)
extern "C" __global__ void __launch_bounds__(256)
total_rows(const source* data, int n_rows, int n_features, double shift, double* totals) {
  const long long row = warp_number();
  if (row >= n_rows) return;
  double sum = 0, squares = 0;
  for (int k = threadIdx.x % 32; k < n_features; k += 32) {
    const double value = data[row * n_features + k] - shift;
    sum += value, squares = fma(value, value, squares);
  }
  sum = warp_sum(sum), squares = warp_sum(squares);
  if (threadIdx.x % 32 == 0) totals[row] = sum, totals[n_rows + row] = squares;
}

// What the host would otherwise need all the data for. Deviations are from the first element plus `shift`.
//   sums (warps, 6): the deviations, their squares and their magnitudes; the greatest magnitude and
//   squared norm; and 1 if a value is negative
extern "C" __global__ void __launch_bounds__(256)
summarise(const source* data, int n_rows, int n_features, double shift, double* sums) {
  const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  double deviations = 0, squares = 0, magnitudes = 0, peak = 0, largest_norm = 0;
  int negative = 0;
  for (long long row = warp; row < n_rows; row += gridDim.x * blockDim.x / 32) {
    double norm = 0;
    for (int k = threadIdx.x % 32; k < n_features; k += 32) {
      const double value = data[row * n_features + k], deviation = value - data[0] - shift;
      deviations += deviation;
      squares += deviation * deviation;
      magnitudes += fabs(deviation);
      negative |= value < 0;
      norm += value * value;
      peak = fmax(peak, value == value ? fabs(value) : infinity());
    }
    largest_norm = fmax(largest_norm, warp_sum(norm));
  }
  const double own[6] = {warp_sum(deviations), warp_sum(squares), warp_sum(magnitudes),
                         warp_max(peak), largest_norm, double(warp_max(negative))};
  if (threadIdx.x % 32 == 0)
    for (int k = 0; k < 6; k++) sums[warp * 6 + k] = own[k];
}
