// What emulated kernels ask of the scheduler in runtime.cpp.
#pragma once
#include <cstddef>
#include <cstdint>

struct Index3 {
  unsigned x, y, z;
};
extern Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// `site` tells call sites apart: threads that wait at different ones have diverged.
// Returns whether any thread of the block passed true.
bool barrier(bool vote, int site);

// Waits for the warp, and returns what each of its 32 lanes passed.
const uint64_t* exchange(uint64_t value, unsigned mask, int site);

int atomic_add(int* total, int more);

// Called wherever a __shared__ variable is declared.
void declare_shared(void* start, size_t bytes);

}  // namespace emulator
