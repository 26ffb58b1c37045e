// The variables of a task's block: all the active ones if they fit, else its row of `members`.
//
// A row has the last round's nominees, which are *held*, and then this round's. -1 is a gap.
//   members (slots, q)
#pragma once
#include "layout.cuh"

struct WorkingSet {
  const int* variables;
  int size;

  // A gap gets some row, whose values nothing uses.
  __device__ int row(const int* rows, int k) const { return rows[max(variables[k], 0)]; }
};

__device__ inline WorkingSet working_set(const Task& task, const int* order, const int* members, int q) {
  if (task.active <= q) return {order + task.first, task.active};
  return {members + task.slot * q, q};
}

// Makes this round's nominees the held half of the next working set. A whole block calls it.
__device__ inline void hold_nominees(const Task& task, int q, int* members, bool* held) {
  int* own = members + task.slot * q;
  for (int k = threadIdx.x; k < q / 2; k += blockDim.x) {
    const int old = own[k], fresh = task.active <= q ? -1 : own[q / 2 + k];
    if (old >= 0) held[old] = false;
    if (fresh >= 0) held[fresh] = true;
    own[k] = fresh;
  }
}
