// Step 3: second-order SMO within each block, by one thread block.
//
// A step raises the variable i with the least gradient g, and lowers the partner j that promises
// the greatest fall in the objective, (g[j] - g[i])^2 / (K[i][i] + K[j][j] - 2 K[i][j]). Ties go to
// the highest index, as in LIBSVM. With two groups, steps alternate between them.
//
// A thread has ITEMS neighbouring variables, and keeps in registers all that a step reads of every
// variable. i is chosen exactly, since the gap depends on it. j is chosen by a key that packs the
// index with the leading bits of the gain's root, signed so that a wrong direction loses. The thread
// that has j then takes the step in float64, while all others wait for row j anyway, so the third
// barrier costs little.
//
//   blocks (slots, q, q)   Grid: (tasks), with dynamic shared memory for a Box of each item
#include "cache.cuh"
#include "ptx.cuh"
#include "violation.cuh"
#include "working_set.cuh"

constexpr int ITEMS = SOLVE_ITEMS, INDEX_MASK = SOLVE_THREADS * ITEMS - 1;
static_assert(ITEMS == 4, "largest and item_of are written out");

extern __shared__ __align__(128) char dynamic_memory[];

struct __align__(16) Items {
  real at[ITEMS];
};

struct Box {
  double value, lower, upper;
  __device__ unsigned ways() const { return (value < upper) | (value > lower) << ITEMS; }
};
static_assert(sizeof(Box) == BOX_BYTES, "the host sizes the launch");

// Bit k says that a thread's item k can rise, and bit ITEMS + k that it can fall.
constexpr unsigned BOTH_WAYS = 1 | 1 << ITEMS;

struct __align__(16) Move {
  real step;
  unsigned up_ways, down_ways;
};

template <class Action>
__device__ inline void for_items(Action action) {
#pragma unroll
  for (int k = 0; k < ITEMS; k++) action(k);
}

__device__ inline Box& box_of(unsigned member) {
  return reinterpret_cast<Box*>(dynamic_memory)[member % ITEMS * blockDim.x + member / ITEMS];
}

__device__ inline int leading_bits(float gain) { return __float_as_int(gain); }
__device__ inline int leading_bits(double gain) { return int(__double_as_longlong(gain) >> 32); }
__device__ inline float quotient(float a, float b) { return __fdividef(a, b); }
__device__ inline double quotient(double a, double b) { return a / b; }

__device__ inline real largest(Items items) {
  return fmax(fmax(items.at[0], items.at[1]), fmax(items.at[2], items.at[3]));
}

// Registers cannot be indexed.
__device__ inline real item_of(Items items, unsigned member) {
  const real even = member & 2 ? items.at[2] : items.at[0], odd = member & 2 ? items.at[3] : items.at[1];
  return member & 1 ? odd : even;
}

// Works on copies, or the compiler would read each box again after a write to the other.
__device__ inline Move take_step(Box& riser, Box& faller, double distance) {
  Box up = riser, down = faller;
  const double room_up = up.upper - up.value, room_down = down.value - down.lower;
  const double room = room_up < room_down ? room_up : room_down, step = distance < room ? distance : room;
  riser.value = up.value = step == room_up ? up.upper : up.value + step;
  faller.value = down.value = step == room_down ? down.lower : down.value - step;
  return {real(step), up.ways(), down.ways()};
}

// `second` has both bits of the items in the second group. Returns the steps taken.
__device__ inline int take_steps(const real* block, int q, int size, Items gradient, unsigned ways,
                                 unsigned second, int n_groups, real stop, int allowed) {
  __shared__ real riser_keys[32];
  __shared__ int risers[32];
  __shared__ int fallers[32];
  __shared__ Move move;
  const int t = threadIdx.x, lane = t % 32, warp = t / 32, first = t * ITEMS;
  const int last_warp = blockDim.x / 32 - 1, listened = min(lane, last_warp);
  const real never = real(-infinity());
  const unsigned own_columns = min(first, q - ITEMS);
  const auto row_of = [&](unsigned member) {
    return *reinterpret_cast<const Items*>(block + (member * q + own_columns));
  };
  Items diagonal;
  for_items([&](int k) { diagonal.at[k] = block[min(first + k, size - 1) * (q + 1)]; });

  int steps = 0;
  for (int turn = 0, settled = 0; steps < allowed && settled < n_groups; turn = n_groups - 1 - turn) {
    const unsigned open = ways & (turn ? second : ~second);
    Items keys;
    for_items([&](int k) { keys.at[k] = open & 1 << k ? -gradient.at[k] : never; });
    const real best = largest(keys);
    int best_at = 0;
    for_items([&](int k) { best_at = keys.at[k] == best ? k : best_at; });
    if (lane == warp_winner(best)) riser_keys[warp] = best, risers[warp] = min(first + best_at, size - 1);
    __syncthreads();  // each warp has named its riser
    const int winner = min(warp_winner(riser_keys[listened]), last_warp);
    const unsigned up = risers[winner];
    const Items with_up = row_of(up);
    const real up_key = riser_keys[winner], up_diagonal = block[up * (q + 1)];

    // An item that cannot fall has a finite rise, since its column may hold anything.
    Items rises, curvatures;
    int key = 0;
    for_items([&](int k) {
      const real rise = rises.at[k] = open & 1 << (ITEMS + k) ? gradient.at[k] + up_key : -1;
      curvatures.at[k] = fmax(fma(real(-2), with_up.at[k], diagonal.at[k] + up_diagonal), real(LEAST_CURVATURE));
      key = max(key, (leading_bits(rise * rough_rsqrt(curvatures.at[k])) & ~INDEX_MASK) | (first + k));
    });
    key = warp_max(key);
    if (lane == 0) fallers[warp] = key;
    // Each warp has named its faller.
    if (!__syncthreads_or(largest(rises) > stop)) {
      settled++;
      continue;
    }
    const unsigned down = warp_max(fallers[listened]) & INDEX_MASK;
    const Items with_down = row_of(down);

    if (t == down / ITEMS)
      move = take_step(box_of(up), box_of(down), quotient(item_of(rises, down), item_of(curvatures, down)));
    __syncthreads();  // the move is published
    const Move made = move;
    if (t == up / ITEMS) ways = (ways & ~(BOTH_WAYS << up % ITEMS)) | made.up_ways << up % ITEMS;
    if (t == down / ITEMS) ways = (ways & ~(BOTH_WAYS << down % ITEMS)) | made.down_ways << down % ITEMS;
    for_items([&](int k) { gradient.at[k] = fma(made.step, with_up.at[k] - with_down.at[k], gradient.at[k]); });
    steps++;
    settled = 0;
  }
  return steps;
}

// Also lists the change as a rectangle for the update, claims its rows if there is a row cache, and
// makes this round's nominees the held half of the next working set. A sweep has no `held`.
extern "C" __global__ void __launch_bounds__(SOLVE_THREADS)
solve(Task* tasks, const int* order, const real* blocks, const int* rows, const double* f,
      const double* lower, const double* upper, const signed char* group, int n_groups, int q,
      double reduction, int most_steps, double* beta, int* members, bool* held, Progress* progress, int* changed, real* delta, Rectangle* rectangles,
      Ring* ring, int* claimed, long long* tickets, int* owners, int capacity, int reserve) {
  const Task task = tasks[blockIdx.x];
  const int t = threadIdx.x;
  if (task.settled) {
    if (t == 0) rectangles[blockIdx.x] = {0, 0, 0, 0};
    return;
  }
  const WorkingSet set = working_set(task, order, members, q);
  const bool whole = task.active <= q;
  const auto variable_of = [&](int k) { return t * ITEMS + k < set.size ? set.variables[t * ITEMS + k] : -1; };
  Progress& standing = progress[task.slot];
  const long long steps_left = min(task.step_limit - standing.steps, 1LL * most_steps);

  double errors[ITEMS];
  unsigned ways = 0, second = 0;
  Candidate own[2] = {no_candidate(), no_candidate()};
  for_items([&](int k) {
    const int given = variable_of(k), v = given < 0 ? order[task.first] : given;
    const Box box = box_of(t * ITEMS + k) = {beta[v], lower[v], upper[v]};
    errors[k] = f[v];
    if (given < 0) return;
    ways |= box.ways() << k;
    const Candidate next = candidate(box.value, errors[k], box.lower, box.upper);
    if (group[v]) second |= BOTH_WAYS << k, own[1] = worse(own[1], next);
    else own[0] = worse(own[0], next);
  });

  double gap = 0, middle[2] = {};
#pragma unroll
  for (int g = 0; g < 2; g++) {
    if (g == n_groups) break;
    const Candidate worst = block_worst(own[g]);
    gap = fmax(gap, gap_of(worst));
    // Only differences of f matter, and float32 keeps those best near zero.
    if (gap_of(worst) > 0 && sizeof(real) == 4) middle[g] = (worst.falling - worst.rising) / 2;
  }
  Items gradient;
  for_items([&](int k) { gradient.at[k] = real(errors[k] - (second >> k & 1 ? middle[1] : middle[0])); });

  if (whole && held) reduction = sizeof(real) == 4 ? FLOAT32_REDUCTION : 0;  // no other block is to come
  const real stop = real(fmax(task.goal * GOAL_OVERSHOOT, gap * reduction));
  const int allowed = gap > task.goal ? int(min(steps_left, 1LL * BLOCK_STEPS_PER_VARIABLE * set.size)) : 0;
  const int steps = take_steps(blocks + (long long)task.slot * q * q, q, set.size, gradient, ways, second,
                               n_groups, stop, allowed);

  int n_changed = 0;
  for (int k = 0; k < ITEMS; k++) {
    const int v = variable_of(k);
    const double value = box_of(t * ITEMS + k).value, before = v < 0 ? 0 : beta[v];
    const bool moved = v >= 0 && value != before;
    int more;
    const int at = task.first + n_changed + block_rank(moved, more);
    n_changed += more;
    if (!moved) continue;
    if (value == 0 || before == 0) atomicAdd(&standing.support, value == 0 ? -1 : 1);
    beta[v] = value;
    changed[at] = rows[v];
    delta[at] = real(value - before);
    if (capacity) claim(rows[v], ring, claimed, tickets, owners, capacity, reserve);
  }

  // The barriers of the last ranking have followed every read of the members.
  if (held) hold_nominees(task, q, members, held);
  if (t == 0) {
    standing.steps += steps;
    tasks[blockIdx.x].settled = allowed <= 0;
    rectangles[blockIdx.x] = {task.first, task.active, task.first, n_changed};
  }
}
