// Step 1: the new half of the working set, without a sort.
//
// The active variables are cut into stripes, and each stripe is rotated by a hash, so that periodic
// data is no trap. The same place in every stripe makes a *segment*. Each of q / 4 segments
// nominates its most violating pair that is not held, so the worst pair of all is always in the set.
//
// The blocks of a sweep have no `held` half, and so twice the segments.
//
// A warp takes a segment. Grid: (segments / warps, tasks)
#include "violation.cuh"

// The position of the warp's greatest key, the earliest among equals; or -1 if it has none.
__device__ inline int earliest_best(double key, int position) {
  const double best = warp_max(key);
  const int earliest = -warp_max(key == best ? -position : -0x7fffffff);
  return best > -infinity() ? earliest : -1;
}

extern "C" __global__ void __launch_bounds__(256, 2)
nominate(const Task* tasks, const Progress* progress, const int* order, const double* beta,
         const double* f, const double* lower, const double* upper, const signed char* group,
         const bool* held, int n_groups, int q, int* members) {
  const Task task = tasks[blockIdx.y];
  if (task.settled || task.active <= q) return;
  const int kept = held ? q / 2 : 0, segments = (q - kept) / 2 / n_groups;
  const int pair = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  const int own_group = pair / segments, segment = pair % segments;
  const unsigned seed = unsigned(progress[task.slot].steps);

  Candidate own = no_candidate();
  int rising_at = 0, falling_at = 0;
#pragma unroll 4
  for (int stripe = threadIdx.x % 32; stripe <= (task.active - 1) / segments; stripe += 32) {
    const int rotation = ((stripe + seed) * 2654435761u >> 16) % segments;
    const int position = stripe * segments + (segment + segments - rotation) % segments;
    // No load depends on a branch, so that those of several stripes are under way at once.
    const int v = order[task.first + min(position, task.active - 1)];
    const Candidate next = candidate(beta[v], f[v], lower[v], upper[v]);
    const bool eligible = (position < task.active) & !(held && held[v]) & (group[v] == own_group);
    if (eligible && next.rising > own.rising) own.rising = next.rising, rising_at = position;
    if (eligible && next.falling > own.falling) own.falling = next.falling, falling_at = position;
  }

  const int rising = earliest_best(own.rising, rising_at), falling = earliest_best(own.falling, falling_at);
  if (threadIdx.x % 32 > 0) return;
  int* nominees = members + task.slot * q + kept + 2 * pair;
  nominees[0] = rising < 0 ? -1 : order[task.first + rising];
  nominees[1] = falling < 0 || falling == rising ? -1 : order[task.first + falling];
}
