// The part of CUDA C++ that the kernels use, for g++. Whatever is missing here fails to compile.
#pragma once
#include <type_traits>
#include <utility>

#include "ptx.h"
#include "runtime.h"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// Not from <cmath>, which would take most of each program's time to compile.
#define MATHS(name, arguments, ...)                                                   \
  template <class T>                                                                  \
  inline T name(__VA_ARGS__) {                                                        \
    if constexpr (std::is_same_v<T, float>) return __builtin_##name##f arguments;     \
    else return __builtin_##name arguments;                                           \
  }
MATHS(exp, (a), T a)
MATHS(log1p, (a), T a)
MATHS(sqrt, (a), T a)
MATHS(fabs, (a), T a)
MATHS(tanh, (a), T a)
MATHS(fmax, (a, b), T a, T b)
MATHS(fmin, (a, b), T a, T b)
MATHS(fma, (a, b, c), T a, T b, T c)
template <class T>
inline T rsqrt(T a) { return 1 / sqrt(a); }
inline float exp2f(float a) { return __builtin_exp2f(a); }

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
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline int __float_as_int(float value) { return same_bits<int>(value); }

inline float __saturatef(float value) { return value > 0 ? min(value, 1.0f) : 0; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fdividef(float a, float b) { return a * (1 / b); }

inline size_t __cvta_generic_to_shared(const void* place) {
  return static_cast<const char*>(place) - dynamic_memory;
}

inline void __syncthreads(int site = __builtin_LINE()) { emulator::barrier(false, site); }
inline int __syncthreads_or(int vote, int site = __builtin_LINE()) {
  return emulator::barrier(vote, site);
}

inline void __syncwarp(int site = __builtin_LINE()) { emulator::warp_barrier(site); }

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int distance, int site = __builtin_LINE()) {
  const uint64_t* lanes = emulator::exchange(same_bits<uint64_t>(value), mask, site);
  return same_bits<T>(lanes[(threadIdx.x ^ distance) % 32]);
}

template <class T>
inline T __shfl_sync(unsigned mask, T value, int lane, int site = __builtin_LINE()) {
  return __shfl_xor_sync(mask, value, threadIdx.x ^ lane, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, int site = __builtin_LINE()) {
  return *emulator::exchange(vote != 0, mask, site, [](uint64_t* lanes) {
    for (int lane = 1; lane < 32; lane++) lanes[0] |= lanes[lane] << lane;
  });
}

#if __CUDA_ARCH__ >= 800
inline int __reduce_max_sync(unsigned mask, int value, int site = __builtin_LINE()) {
  return *emulator::exchange(value, mask, site, [](uint64_t* lanes) {
    for (int lane = 1; lane < 32; lane++) lanes[0] = max(int(lanes[0]), int(lanes[lane]));
  });
}
#endif

// One fiber runs at a time, so only the race checker has to be told.
template <class T, class Change>
inline T atomically(T* place, Change change) {
  emulator::set_atomic(true);
  const T old = *place;
  *place = change(old);
  emulator::set_atomic(false);
  return old;
}
template <class T>
inline T atomicAdd(T* place, T more) { return atomically(place, [&](T old) { return old + more; }); }
template <class T>
inline T atomicMax(T* place, T other) { return atomically(place, [&](T old) { return max(old, other); }); }
template <class T>
inline T atomicMin(T* place, T other) { return atomically(place, [&](T old) { return min(old, other); }); }
template <class T>
inline T atomicOr(T* place, T bits) { return atomically(place, [&](T old) { return old | bits; }); }
inline int atomicCAS(int* place, int expected, int next) {
  return atomically(place, [&](int old) { return old == expected ? next : old; });
}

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
