// The linear kernel needs no kernel values: a rectangle's columns are summed into a weight vector, and
// its targets are projected on that. The linear models make their passes with the same two kernels.
//
// Every row has one more feature, which holds `bias`.   w (rectangles, n_features + 1)
// Layouts: DENSE SPARSE
#include "layout.cuh"
#include "reduce.cuh"

constexpr int READS = 8;  // that a thread has under way at once

// On unscaled data the terms nearly cancel, so a sum can carry its rounding errors along. The
// intrinsics keep the compiler from fusing the operations.
__device__ inline void add_exactly(double a, double b, double& sum, double& error) {
  const double term = __dmul_rn(a, b), next = __dadd_rn(sum, term), taken = next - sum;
  error += fma(a, b, -term) + ((sum - (next - taken)) + (term - taken));
  sum = next;
}

// w[rectangle] = sum of delta * row over the rectangle's columns. If `exactly`, w has as much again after it,
// for the errors. Grid: (any if DENSE, else 1; rectangles).
extern "C" __global__ void __launch_bounds__(256, 2)
sum_rows(const Rectangle* rectangles, const int* changed, const real* delta, const source* values,
         const int* features, const long long* starts, int n_features, double bias, bool exactly,
         double* w) {
  const Rectangle rectangle = rectangles[blockIdx.y];
  double* own = w + blockIdx.y * (n_features + 1LL);
  double* errors = own + (exactly ? gridDim.y * (n_features + 1LL) : 0);
  for (int k = blockIdx.x * blockDim.x + threadIdx.x; k <= n_features; k += gridDim.x * blockDim.x) {
    double sum = 0, error = 0;
    const int end = LAYOUT == DENSE || k == n_features ? rectangle.columns + rectangle.n_columns : 0;
    for (int first = rectangle.columns; first < end; first += READS) {
      double weights[READS], read[READS];
#pragma unroll
      for (int c = 0; c < READS; c++) {
        const int at = min(first + c, end - 1);
        const long long place = (long long)changed[at] * n_features + k;
        weights[c] = first + c < end ? delta[at] : 0;
        read[c] = k < n_features && weights[c] != 0 ? values[place] : bias;
      }
#pragma unroll
      for (int c = 0; c < READS; c++)
        if (exactly) add_exactly(weights[c], read[c], sum, error);
        else sum = fma(weights[c], read[c], sum);
    }
    if (exactly) errors[k] = 0;
    own[k] = sum + error;
  }
#if LAYOUT == SPARSE
  // One row at a time, in place of atomics, whose order would change the rounding.
  __syncthreads();  // w has been cleared
  for (int c = rectangle.columns; c < rectangle.columns + rectangle.n_columns; c++) {
    if (delta[c] == 0) continue;
    for (long long at = starts[changed[c]] + threadIdx.x; at < starts[changed[c] + 1]; at += blockDim.x)
      if (exactly) add_exactly(delta[c], values[at], own[features[at]], errors[features[at]]);
      else own[features[at]] += double(delta[c]) * values[at];
    __syncthreads();  // this row has been added
  }
  for (int k = threadIdx.x; exactly && k < n_features; k += blockDim.x) own[k] += errors[k];
#endif
}

// f = (f if `adds`) + row * w[rectangle] for each target. A warp takes a target.
// Grid: (ceil(most targets / warps), rectangles)
extern "C" __global__ void __launch_bounds__(256)
project(const Rectangle* rectangles, const int* order, const int* rows, const source* values,
        const int* features, const long long* starts, int n_features, double bias, const double* w,
        bool adds, double* f) {
  const Rectangle rectangle = rectangles[blockIdx.y];
  const int target = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (target >= rectangle.n_targets) return;
  const double* own = w + blockIdx.y * (n_features + 1LL);
  const int v = order[rectangle.targets + target];
  const long long start = LAYOUT == DENSE ? (long long)rows[v] * n_features : starts[rows[v]];
  const int length = LAYOUT == DENSE ? n_features : int(starts[rows[v] + 1] - start);
  double sum = 0;
  for (int k = lane; k < length; k += 32)
    sum = fma(double(values[start + k]), own[LAYOUT == DENSE ? k : features[start + k]], sum);
  sum = warp_sum(sum) + bias * own[n_features];
  if (lane == 0) f[v] = adds ? f[v] + sum : sum;
}
