// Finds accesses to one place that no barrier puts in order, whatever order they happened to run in.
//
// Kernels built with -fsanitize=thread report each load and store to the hooks in runtime.cpp, which
// stand in for the sanitizer's own library.
#pragma once
#include <cstddef>
#include <string>
#include <vector>

struct Access {
  int thread = -1;  // none
  unsigned block = 0;
  unsigned phase = 0;  // barriers passed
  unsigned warp_phase = 0;  // barriers of its warp alone
  bool atomic = false;

  bool concurrent_with(const Access& later) const {
    if (thread < 0 || (atomic && later.atomic)) return false;
    if (block != later.block) return true;
    const bool warp_orders = thread / 32 == later.thread / 32 && warp_phase != later.warp_phase;
    return phase == later.phase && thread != later.thread && !warp_orders;
  }
};

class Region {
 public:
  // `grain` is the smallest unit in which the region is accessed.
  Region(void* start, size_t bytes, size_t grain, bool shared)
      : start_(static_cast<char*>(start)), bytes_(bytes), grain_(grain), shared_(shared) {}

  bool holds(const void* place) const { return offset_of(place) < bytes_; }
  bool is_shared() const { return shared_; }

  // Notes an access; returns what is wrong with it, or null.
  const char* touch(const void* place, size_t bytes, bool writes, const Access& now) {
    const size_t offset = offset_of(place);
    if (offset + bytes > bytes_) return "access runs past the end of its array";
    cells_.resize((bytes_ + grain_ - 1) / grain_);
    for (size_t at = offset / grain_; at * grain_ < offset + bytes; at++) {
      Cell& cell = cells_[at];
      if (cell.writer.concurrent_with(now)) return "race with an earlier write";
      if (writes) {
        for (const Access& reader : cell.readers)
          if (reader.concurrent_with(now)) return "race with an earlier read";
        cell.writer = now;
      } else if (shared_ && cell.writer.thread < 0) {
        return "read of shared memory that nothing wrote";
      } else {
        // Any writer differs from one of two concurrent readers. One from another warp is kept
        // apart, since no barrier of the first one's warp puts it in order.
        const Access& first = cell.readers[0];
        const bool same_warp = first.block == now.block && first.thread / 32 == now.thread / 32;
        cell.readers[!first.concurrent_with(now) ? 0 : same_warp ? 1 : 2] = now;
      }
    }
    return nullptr;
  }

 private:
  struct Cell {
    Access writer, readers[3];
  };
  size_t offset_of(const void* place) const { return static_cast<const char*>(place) - start_; }

  char* start_;
  size_t bytes_, grain_;
  bool shared_;
  std::vector<Cell> cells_;
};
