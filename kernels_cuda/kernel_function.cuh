// The kernel formulas, from an inner product and the sum of the two squared norms.
#pragma once

struct KernelFunction {
  real gamma;
  real coef0;
  int kind;
  int degree;
  bool by_differences;
};

// Whether the "product" of two rows is their squared distance. See gpusvm/core/kernel.py.
__device__ inline bool sums_differences(KernelFunction kernel) {
  return sizeof(real) == 8 && kernel.by_differences;
}

__device__ inline real power(real base, int exponent) {
  real result = 1;
  for (; exponent > 0; exponent /= 2, base *= base)
    if (exponent % 2) result *= base;
  return result;
}

// The distance is NaN if a far-off row has overflowed, and the value is then 0.
__device__ inline real rbf_value(KernelFunction kernel, real product, real norms) {
  if (sums_differences(kernel)) norms = 0, product /= -2;
  const real distance = fma(real(-2), product, norms);
  if (sizeof(real) == 4) return __saturatef(exp2f(kernel.gamma * -1.442695041f * distance));
  const real noise = norms * real(DISTANCE_NOISE);
  return distance < noise ? 1 : distance == distance ? exp(-kernel.gamma * distance) : 0;
}

// A copy of this for each value of a patch would double the time that a tile takes to compile.
__device__ __attribute__((noinline)) real other_value(KernelFunction kernel, real product, real norms) {
  if (kernel.kind == LINEAR || kernel.kind == PRECOMPUTED) return product;
  if (kernel.kind == TANIMOTO) {
    const real either = norms - product;
    if (either - either != 0) return 0;  // a far-off row has overflowed
    return either > 0 ? product / either : 1;
  }
  const real argument = fma(kernel.gamma, product, kernel.coef0);
  return kernel.kind == POLY ? power(argument, kernel.degree) : tanh(argument);
}

// Turns inner products into kernel values. Choosing the formula once for all of them leaves the
// usual one free of branches.
template <int COUNT, class Norms>
__device__ inline void to_kernel_values(KernelFunction kernel, real (&products)[COUNT], Norms norms) {
  if (kernel.kind == RBF) {
#pragma unroll
    for (int k = 0; k < COUNT; k++) products[k] = rbf_value(kernel, products[k], norms(k));
  } else {
#pragma unroll
    for (int k = 0; k < COUNT; k++) products[k] = other_value(kernel, products[k], norms(k));
  }
}
