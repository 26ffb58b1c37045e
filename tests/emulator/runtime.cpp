// The scheduler: one fiber for each CUDA thread, one block at a time.
//
// A warp runs alone until it reaches a barrier, which is the order most likely to expose a missing
// one. With a seed, blocks, warps and lanes are shuffled as well.
#include "runtime.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "banks.h"
#include "races.h"

Index3 threadIdx, blockIdx, blockDim, gridDim;
char* dynamic_memory;
unsigned dynamic_bytes;

namespace {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 32 * 1024 + 320;  // the odd size spreads stacks over the cache sets

enum class Status { ready, in_exchange, at_barrier, done };
using Context = void* [5];

struct Fiber {
  Context context;
  bool alive;  // has a stack that is parked between kernels
  Status status;
  int site;
  uint64_t passed;
  emulator::Copies copies;
};

Fiber fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
Context scheduler;
int current = -1;

void (*kernel)(void**);
void** arguments;
uint64_t exchanged[32];
emulator::Combine combine_lanes;
bool any_vote;
bool watched;  // the kernels report their accesses
Access moment;
std::vector<Region> regions;
std::string fault;
Banks banks;

struct Counts {
  uint64_t barriers, shared_requests, bank_conflicts;
} counts;

// The built-in jumps save three words, where swapcontext makes a system call.
__attribute__((noinline)) void resume(Context context) { __builtin_longjmp(context, 1); }

__attribute__((noinline)) void park(Status status, int site, uint64_t passed) {
  Fiber& fiber = fibers[current];
  fiber.status = status, fiber.site = site, fiber.passed = passed;
  if (!__builtin_setjmp(fiber.context)) resume(scheduler);
}

void fiber_main() {
  for (;;) {
    fibers[current].copies.count = 0;
    kernel(arguments);
    emulator::require(fibers[current].copies.count == 0, "a copy is still under way at the end");
    park(Status::done, 0, 0);
  }
}

__attribute__((noinline)) void start_fiber(int thread) {
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&start, fiber_main, 0);
  fibers[thread].alive = true;
  setcontext(&start);
}

__attribute__((noinline)) void run_fiber(int thread) {
  threadIdx = {unsigned(current = moment.thread = thread), 0, 0};
  if (!__builtin_setjmp(scheduler)) fibers[current].alive ? resume(fibers[current].context) : start_fiber(current);
  current = -1;
}

bool fail(const std::string& what) {
  fault = "block " + std::to_string(moment.block) + ", thread " + std::to_string(moment.thread) + ": " + what;
  if (current >= 0) park(Status::done, 0, 0);  // never resumed
  return false;
}

bool together(const Fiber* first, int count) {
  return std::all_of(first, first + count, [&](const Fiber& other) {
    return other.status == first->status && other.site == first->site;
  });
}

std::vector<int> arranged(int count, unsigned seed, std::mt19937& random) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (seed) std::shuffle(order.begin(), order.end(), random);
  return order;
}

bool run_warp(int warp, const std::vector<int>& lanes) {
  Fiber* own = fibers + 32 * warp;
  for (;;) {
    for (int lane : lanes) {
      run_fiber(32 * warp + lane);
      if (!fault.empty()) return false;
    }
    if (!together(own, 32)) return fail("the lanes of a warp have diverged");
    if (watched) banks.settle(counts.shared_requests, counts.bank_conflicts);
    if (own->status != Status::in_exchange) return true;
    for (int lane = 0; lane < 32; lane++) exchanged[lane] = own[lane].passed;
    if (combine_lanes) combine_lanes(exchanged);
    if (!fault.empty()) return false;
  }
}

bool run_block(unsigned seed, std::mt19937& random) {
  for (;; moment.phase++) {
    const std::vector<int> lanes = arranged(32, seed, random);
    for (int warp : arranged(blockDim.x / 32, seed, random))
      if (!run_warp(warp, lanes)) return false;
    if (!together(fibers, blockDim.x)) return fail("the warps have diverged at a barrier");
    if (fibers->status == Status::done) return true;
    counts.barriers++;
    any_vote = std::any_of(fibers, fibers + blockDim.x, [](const Fiber& each) { return each.passed; });
  }
}

void touch(const void* place, size_t bytes, bool writes, const void* instruction) {
  if (current < 0) return;
  for (Region& region : regions)
    if (region.holds(place)) {
      if (region.is_shared() && instruction) banks.note(instruction, current % 32, place, bytes);
      if (const char* wrong = region.touch(place, bytes, writes, moment)) fail(wrong);
      return;
    }
}

}  // namespace

bool emulator::barrier(bool vote, int site) {
  park(Status::at_barrier, site, vote);
  return any_vote;
}

void emulator::warp_barrier(int site) {
  exchange(0, ~0u, site, [](uint64_t*) { moment.warp_phase++; });
}

const uint64_t* emulator::exchange(uint64_t value, unsigned mask, int site, Combine combine) {
  require(mask == ~0u, "only whole warps are emulated");
  combine_lanes = combine;
  park(Status::in_exchange, site, value);
  return exchanged;
}

void emulator::set_atomic(bool atomic) { moment.atomic = atomic; }

void emulator::note_access(const void* place, size_t bytes, bool writes, const void* instruction) {
  if (watched) touch(place, bytes, writes, instruction);
}

bool emulator::is_allocated(const void* place, size_t bytes) {
  return std::any_of(regions.begin(), regions.end(), [&](const Region& region) {
    return region.holds(place) && region.holds(static_cast<const char*>(place) + bytes - 1);
  });
}

void emulator::require(bool holds, const char* what) {
  if (!holds) fail(what);
}

emulator::Copies& emulator::own_copies() { return fibers[current].copies; }

void emulator::declare_shared(void* start, size_t bytes) {
  for (const Region& region : regions)
    if (region.holds(start)) return;
  memset(start, 0xff, bytes);  // NaN, or -1
  regions.emplace_back(start, bytes, 2, true);
}

extern "C" {

struct Allocation {
  void* start;
  size_t bytes, grain;
};

// Returns a description of the first fault, or an empty string. Bank conflicts are counted only
// where the kernels report their accesses.
const char* launch(void (*entry)(void**), void** values, unsigned grid_x, unsigned grid_y,
                   unsigned threads, unsigned shared_bytes, unsigned seed, const Allocation* buffers,
                   unsigned n_buffers, Counts* counted) {
  dynamic_memory = static_cast<char*>(aligned_alloc(128, (shared_bytes + 127) / 128 * 128));
  dynamic_bytes = shared_bytes;
  counts = {};
  banks = {};
  kernel = entry, arguments = values;
  gridDim = {grid_x, grid_y, 1}, blockDim = {threads, 1, 1};
  fault.clear();
  moment.atomic = false;
  regions.clear();
  for (unsigned k = 0; k < n_buffers; k++)
    regions.emplace_back(buffers[k].start, buffers[k].bytes, buffers[k].grain, false);

  std::mt19937 random(seed);
  for (unsigned block : arranged(grid_x * grid_y, seed, random)) {
    blockIdx = {block % grid_x, block / grid_x, 0};
    moment.block = block;
    regions.erase(regions.begin() + n_buffers, regions.end());  // the last block's shared memory
    if (shared_bytes) emulator::declare_shared(dynamic_memory, shared_bytes);
    if (run_block(seed, random)) continue;
    for (Fiber& fiber : fibers) fiber.alive = false;
    break;
  }
  free(dynamic_memory);
  *counted = counts;
  return fault.c_str();
}

#define TOUCH(bytes, writes) touch(place, bytes, writes, __builtin_return_address(0))
#define HOOKS(bytes)                                             \
  void __tsan_read##bytes(void* place) { TOUCH(bytes, false); } \
  void __tsan_write##bytes(void* place) { TOUCH(bytes, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* place, size_t bytes) { TOUCH(bytes, false); }
void __tsan_write_range(void* place, size_t bytes) { TOUCH(bytes, true); }
void __tsan_init() { watched = true; }
}
