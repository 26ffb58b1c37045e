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
  return sizeof(real) == 8 && LAYOUT == DENSE && kernel.by_differences;
}

__device__ inline real power(real base, int exponent) {
  real result = 1;
  for (; exponent > 0; exponent /= 2, base *= base)
    if (exponent % 2) result *= base;
  return result;
}

__device__ inline real kernel_value(KernelFunction kernel, real product, real norms) {
  if (kernel.kind == RBF) {
    if (sums_differences(kernel)) norms = 0, product /= -2;
    const real distance = fma(real(-2), product, norms);  // NaN if a far-off row overflowed
    const real noise = sizeof(real) == 8 ? norms * real(DISTANCE_NOISE) : 0;
    return distance < noise ? 1 : distance == distance ? exp(-kernel.gamma * distance) : 0;
  }
  if (kernel.kind == LINEAR) return product;
  if (kernel.kind == TANIMOTO) return norms - product > 0 ? product / (norms - product) : 1;
  const real argument = fma(kernel.gamma, product, kernel.coef0);
  return kernel.kind == POLY ? power(argument, kernel.degree) : tanh(argument);
}
