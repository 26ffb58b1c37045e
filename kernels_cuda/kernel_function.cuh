// The kernels' terms, and their formulas of a sum of terms and two norms. See gpusvm/core/kernel.py.
#pragma once

struct KernelFunction {
  real gamma;
  real coef0;
  int kind;
  int degree;
  bool by_differences;
  int term;
  int formula;
};

struct NormPair {
  real row, column;
};

// Whether the "product" of two rows is their squared distance.
__device__ inline bool sums_differences(KernelFunction kernel) {
  return sizeof(real) == 8 && kernel.by_differences;
}

// In this order nothing overflows, and swapping x and y changes no bit.
__device__ __attribute__((noinline)) real harmonic_mean(real x, real y) {
  return x > 0 && y > 0 ? 2 * fmin(x, y) * (fmax(x, y) / (x + y)) : 0;
}

// Any term but the product.
__device__ inline real other_term(KernelFunction kernel, real x, real y) {
  if (kernel.term == HARMONIC) return harmonic_mean(x, y);
  return fabs(fmax(fmin(x, fmax(y, real(0))), fmin(y, real(0))));
}

__device__ inline real power(real base, int exponent) {
  real result = 1;
  for (; exponent > 0; exponent /= 2, base *= base)
    if (exponent % 2) result *= base;
  return result;
}

// It is NaN if a far-off row has overflowed.
__device__ inline real distance_of(KernelFunction kernel, real product, NormPair pair) {
  if (sums_differences(kernel)) return product;
  const real norms = pair.row + pair.column, distance = fma(real(-2), product, norms);
  return sizeof(real) == 8 && distance < norms * real(DISTANCE_NOISE) ? 0 : distance;
}

// exp(-rate * distance), or 0 if the distance is NaN.
__device__ inline real decay(real rate, real distance) {
  if (sizeof(real) == 4) return __saturatef(exp2f(rate * -1.442695041f * distance));
  return distance == distance ? exp(-rate * distance) : 0;
}

// A copy of this for each value of a patch would double the time that a tile takes to compile.
__device__ __attribute__((noinline)) real other_value(KernelFunction kernel, real product, NormPair norms) {
  if (kernel.formula == LINEAR) return product;
  if (kernel.formula == TANIMOTO) {
    const real either = norms.row + norms.column - product;
    if (either - either != 0) return 0;  // a far-off row has overflowed
    return either > 0 ? product / either : 1;
  }
  if (kernel.formula == COSINE) {
    // A length that has overflowed gives NaN, since the row's direction still matters.
    if (norms.row == 0 || norms.column == 0) return 0;
    return product * (rsqrt(norms.row) * rsqrt(norms.column)) + (norms.row - norms.row) + (norms.column - norms.column);
  }
  if (kernel.formula == MATERN32) {
    const real order = kernel.kind == MATERN32 ? 3 : 5, bend = kernel.kind == MATERN32 ? 0 : real(1.0 / 3);
    const real square = fmin(order * kernel.gamma * distance_of(kernel, product, norms), real(MATERN_REACH));
    const real r = square > 0 ? square * rsqrt(square) : 0;
    return fma(fma(r, bend, real(1)), r, real(1)) * decay(1, r);
  }
  const real argument = fma(kernel.gamma, product, kernel.coef0);
  return kernel.formula == POLY ? power(argument, kernel.degree) : tanh(argument);
}

// Turns sums of terms into kernel values. Choosing the formula once for all of them leaves the
// usual one free of branches.
template <int COUNT, class Norms>
__device__ inline void to_kernel_values(KernelFunction kernel, real (&products)[COUNT], Norms norms) {
  if (kernel.formula == RBF) {
#pragma unroll
    for (int k = 0; k < COUNT; k++) products[k] = decay(kernel.gamma, distance_of(kernel, products[k], norms(k)));
  } else {
#pragma unroll
    for (int k = 0; k < COUNT; k++) products[k] = other_value(kernel, products[k], norms(k));
  }
}
