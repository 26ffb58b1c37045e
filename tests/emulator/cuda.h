// The part of CUDA C++ that the kernels use, for g++. Whatever is missing here fails to compile.
#pragma once
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "runtime.h"

#define __global__
#define __device__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using std::exp, std::fabs, std::fma, std::fmax, std::fmin, std::tanh;

// One type for both, since CUDA's mixed overloads turn negative numbers into large ones.
template <class T>
inline T min(T a, T b) { return b < a ? b : a; }
template <class T>
inline T max(T a, T b) { return a < b ? b : a; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

template <class To, class From>
inline To same_bits(From from) {
  To to = 0;
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }

inline void __syncthreads(int site = __builtin_LINE()) { emulator::barrier(false, site); }
inline int __syncthreads_or(int vote, int site = __builtin_LINE()) {
  return emulator::barrier(vote, site);
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int distance, int site = __builtin_LINE()) {
  const uint64_t* lanes = emulator::exchange(same_bits<uint64_t>(value), mask, site);
  return same_bits<T>(lanes[(threadIdx.x ^ distance) % 32]);
}

inline unsigned __ballot_sync(unsigned mask, int vote, int site = __builtin_LINE()) {
  const uint64_t* lanes = emulator::exchange(vote != 0, mask, site);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= unsigned(lanes[lane]) << lane;
  return votes;
}

inline int atomicAdd(int* total, int more) { return emulator::atomic_add(total, more); }

// Calls a kernel on an array of pointers to its arguments, as the driver does.
template <class... Parameters, size_t... I>
void unpack(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Parameters*>(arguments[I])...);
}
template <class... Parameters>
void unpack(void (*kernel)(Parameters...), void** arguments) {
  unpack(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

// The compiler's own word on the size of each argument, and of what each pointer points at.
template <class... Parameters>
void measure(void (*)(Parameters...), size_t* sizes) {
  ((*sizes++ = sizeof(std::remove_pointer_t<Parameters>)), ...);
}
