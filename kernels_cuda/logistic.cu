// The pass that fits Platt's sigmoids: each problem's loss, and its derivatives by A and B.
// gpusvm/backends/reference.py has the formulas.
//
//   targets (problems, 2)   sigmoids (2, problems)   sums (problems, warps, 6)
// Grid: (any, problems), for problems from `first_problem`
#include "reduce.cuh"

extern "C" __global__ void __launch_bounds__(256)
logistic_sums(const long long* offsets, const double* values, const bool* first, const double* targets,
              const double* sigmoids, int first_problem, int n_problems, double* sums) {
  const int k = first_problem + blockIdx.y, thread = blockIdx.x * blockDim.x + threadIdx.x;
  const double A = sigmoids[k], B = sigmoids[n_problems + k];
  double own[6] = {};
  for (long long at = offsets[k] + thread; at < offsets[k + 1]; at += gridDim.x * blockDim.x) {
    const double value = values[at], target = targets[2 * k + first[at]];
    const double x = fma(A, value, B), faded = exp(-fabs(x)), p = (x > 0 ? faded : 1) / (1 + faded);
    const double miss = target - p, bend = p * (1 - p);
    own[0] += log1p(faded) + fmax(x, 0.0) - (1 - target) * x;
    own[1] += miss * value, own[2] += miss;
    own[3] += bend * value * value, own[4] += bend * value, own[5] += bend;
  }
  const long long warp = ((long long)k * gridDim.x * blockDim.x + thread) / 32;
#pragma unroll
  for (int term = 0; term < 6; term++) {
    const double total = warp_sum(own[term]);
    if (thread % 32 == 0) sums[warp * 6 + term] = total;
  }
}
