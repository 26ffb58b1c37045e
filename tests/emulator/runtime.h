// What emulated kernels ask of the scheduler in runtime.cpp.
#pragma once
#include <cstddef>
#include <cstdint>

struct Index3 {
  unsigned x, y, z;
};
extern Index3 threadIdx, blockIdx, blockDim, gridDim;
extern char* dynamic_memory;
extern unsigned dynamic_bytes;

namespace emulator {

// `site` tells call sites apart: threads that wait at different ones have diverged.
// Returns whether any thread of the block passed true.
bool barrier(bool vote, int site);

// Orders the memory accesses of a warp's lanes, which `exchange` does not.
void warp_barrier(int site);

// Waits for the warp, and returns what each of its 32 lanes passed, after `combine` has had them.
using Combine = void (*)(uint64_t* lanes);
const uint64_t* exchange(uint64_t value, unsigned mask, int site, Combine combine = nullptr);

void set_atomic(bool atomic);

// For what the compiler does not report. `instruction` is any address that identifies it.
void note_access(const void* place, size_t bytes, bool writes, const void* instruction);

// Whether all of it lies within one of the launch's arrays.
bool is_allocated(const void* place, size_t bytes);

// Ends the launch unless `holds`.
void require(bool holds, const char* what);

// The running thread's copies that have yet to land, in groups. The last group is open.
struct Copy {
  void* to;
  const void* from;
  unsigned group;
};
struct Copies {
  static constexpr int MOST = 64;
  Copy pending[MOST];
  int count;
  unsigned open_group;
};
Copies& own_copies();

// Called wherever a __shared__ variable is declared.
void declare_shared(void* start, size_t bytes);

}  // namespace emulator
