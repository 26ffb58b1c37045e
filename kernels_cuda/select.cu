// Step 1: the working set, q variables, without a sort.
//
// The active variables are cut into stripes, and each stripe is rotated by a hash, so that periodic
// data is no trap. The same place in every stripe makes a *segment*. Each of q / 4 segments
// nominates its most violating pair, and the last round's nominees, which are *held*, fill the other
// half of the set. The worst pair of all is therefore always in it.
//
//   nominees, kept (slots, q / 2), -1 for none   members (slots, q)
#include "violation.cuh"

// Grid: (q / 4, tasks).
extern "C" __global__ void __launch_bounds__(256)
nominate(const Task* tasks, const Progress* progress, const int* order, const double* beta,
         const double* f, const double* lower, const double* upper, const signed char* group,
         const bool* held, int n_groups, int q, int* nominees) {
  const Task task = tasks[blockIdx.y];
  if (task.active <= q) return;
  const int segments = q / 4 / n_groups;
  const int own_group = blockIdx.x / segments, segment = blockIdx.x % segments;
  const unsigned seed = unsigned(progress[task.slot].steps);

  Candidate own = no_candidate();
  int rising_at = 0, falling_at = 0;
  for (int stripe = threadIdx.x; stripe <= (task.active - 1) / segments; stripe += blockDim.x) {
    const int rotation = ((stripe + seed) * 2654435761u >> 16) % segments;
    const int position = stripe * segments + (segment + segments - rotation) % segments;
    if (position >= task.active) continue;
    const int v = order[task.first + position];
    if (held[v] || group[v] != own_group) continue;
    const Candidate next = candidate(beta[v], f[v], lower[v], upper[v]);
    if (next.rising > own.rising) rising_at = position;
    if (next.falling > own.falling) falling_at = position;
    own = worse(own, next);
  }

  // Among equals, the earliest position.
  const Candidate worst = block_worst(own);
  const Candidate earliest = block_worst({own.rising == worst.rising ? -rising_at : -infinity(),
                                          own.falling == worst.falling ? -falling_at : -infinity()});
  if (threadIdx.x > 0) return;
  const int rising = worst.rising > -infinity() ? order[task.first - int(earliest.rising)] : -1;
  const int falling = worst.falling > -infinity() ? order[task.first - int(earliest.falling)] : -1;
  int* pair = nominees + task.slot * (q / 2) + 2 * blockIdx.x;
  pair[0] = rising;
  pair[1] = falling == rising ? -1 : falling;
}

// Lists the members and decides how far to solve their block. Grid: (tasks), with q threads.
extern "C" __global__ void __launch_bounds__(1024)
assemble(const Task* tasks, const int* order, const int* nominees, const double* beta,
         const double* f, const double* lower, const double* upper, const signed char* group,
         int n_groups, int q, int* kept, bool* held, int* members, Progress* progress) {
  const Task task = tasks[blockIdx.x];
  const int t = threadIdx.x, half = q / 2;
  const bool whole = task.active <= q;
  const int at = task.slot * half + t % half;
  const int old = kept[at], fresh = whole ? -1 : nominees[at];
  const int v = whole ? (t < task.active ? order[task.first + t] : -1) : (t < half ? old : fresh);

  int size;
  const int rank = block_rank(v >= 0, size);  // its barriers also part the reads above from this:
  if (t < half) {
    if (old >= 0) held[old] = false;
    if (fresh >= 0) held[fresh] = true;
    kept[at] = fresh;
  }
  if (v >= 0) members[task.slot * q + rank] = v;

  Progress& own = progress[task.slot];
  double gap = 0;
  for (int g = 0; g < n_groups; g++) {
    const bool counts = v >= 0 && group[v] == g;
    const Candidate worst =
        block_worst(counts ? candidate(beta[v], f[v], lower[v], upper[v]) : no_candidate());
    gap = fmax(gap, gap_of(worst));
    // Only differences of f matter, and float32 keeps those best near zero.
    const bool centred = gap_of(worst) > 0 && sizeof(real) == 4;
    if (t == 0) own.middle[g] = centred ? (worst.falling - worst.rising) / 2 : 0;
  }
  if (t > 0) return;
  const double reduction = !whole ? BLOCK_REDUCTION : sizeof(real) == 4 ? FLOAT32_REDUCTION : 0;
  own.stop = fmax(task.goal * GOAL_OVERSHOOT, gap * reduction);
  own.size = gap > task.goal && own.steps < task.step_limit ? size : 0;
}
