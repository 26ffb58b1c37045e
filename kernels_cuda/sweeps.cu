// What a round of a sweep adds to the four steps. See gpusvm/backends/locality.py.
//
// Each block of the sweep is a Task of its own, over a stretch of `toured`, so the usual kernels
// nominate, compute and solve it. Their changes then become one rectangle for each problem, and after the
// update that joint step is cut back if it has gone too far.
//
// A problem that has several blocks keeps its `order` sorted by `places`, each data row's cell. The
// cells are numbered along the first tour, and any other tour only moves whole runs of `order`.
//
// The grid is (parts, tasks) unless a kernel says otherwise.
//   path (n_cells), the cells along this round's tour   beta_before, f_before (variables), placed as `order`
//   slopes, curvatures (tasks, warps of a task)
#include "layout.cuh"
#include "reduce.cuh"

template <class Action>
__device__ inline void for_positions(int count, Action action) {
  for (int p = blockIdx.x * blockDim.x + threadIdx.x; p < count; p += gridDim.x * blockDim.x) action(p);
}

// Lists the active variables in the order of the tour, and notes where the round starts from.
extern "C" __global__ void __launch_bounds__(1024)
take_tour(const Task* tasks, const Team* teams, const int* order, const int* rows, const short* places,
          const short* path, int n_cells, const double* beta, const double* f, int* toured,
          double* beta_before, double* f_before) {
  __shared__ int starts[MOST_CELLS + 1];
  __shared__ int shifts[MOST_CELLS];
  const Task task = tasks[blockIdx.y];
  const int* active = order + task.first;
  if (teams[blockIdx.y].blocks == 1) {
    for_positions(task.active, [&](int p) { toured[task.first + p] = active[p]; });
    return;
  }
  for (int cell = threadIdx.x; cell <= n_cells; cell += blockDim.x) {
    int low = 0;
    for (int high = task.active; low < high;) {
      const int middle = (low + high) / 2;
      if (places[rows[active[middle]]] < cell) low = middle + 1;
      else high = middle;
    }
    starts[cell] = low;
  }
  __syncthreads();  // every cell's run is known
  for (int k = threadIdx.x, passed = 0; threadIdx.x < 32 && k - threadIdx.x < n_cells; k += 32) {
    const int cell = path[min(k, n_cells - 1)];
    int total;
    const int before = warp_prefix(k < n_cells ? starts[cell + 1] - starts[cell] : 0, total);
    if (k < n_cells) shifts[cell] = passed + before - starts[cell];
    passed += total;
  }
  __syncthreads();  // and so is its place in the tour
  for_positions(task.active, [&](int p) {
    const int v = active[p];
    toured[task.first + p + shifts[places[rows[v]]]] = v;
    beta_before[task.first + p] = beta[v], f_before[task.first + p] = f[v];
  });
}

// Makes one rectangle of the blocks' changes, and the blocks ready for another round.
// Grid: (most blocks of a task, tasks)
extern "C" __global__ void __launch_bounds__(256)
merge_changes(const Task* tasks, const Team* teams, const Rectangle* block_rectangles, const int* block_changed,
              const real* block_delta, Task* block_tasks, Progress* block_progress, Progress* progress,
              int* changed, real* delta, Rectangle* rectangles) {
  const Task task = tasks[blockIdx.y];
  const Team team = teams[blockIdx.y];
  if (blockIdx.x >= team.blocks) return;
  double earlier = 0;
  for (int b = threadIdx.x % 32; b < blockIdx.x; b += 32) earlier += block_rectangles[team.first + b].n_columns;
  const int before = int(warp_sum(earlier));
  const Rectangle own = block_rectangles[team.first + blockIdx.x];
  for (int c = threadIdx.x; c < own.n_columns; c += blockDim.x) {
    changed[task.first + before + c] = block_changed[own.columns + c];
    delta[task.first + before + c] = block_delta[own.columns + c];
  }
  if (blockIdx.x < team.blocks - 1 || threadIdx.x >= 32) return;

  double steps = 0, support = 0;
  for (int b = team.first + threadIdx.x; b < team.first + team.blocks; b += 32) {
    steps += block_progress[b].steps, support += block_progress[b].support;
    block_progress[b].steps = block_progress[b].support = 0;
    block_tasks[b].settled = false;
  }
  steps = warp_sum(steps), support = warp_sum(support);
  if (threadIdx.x > 0) return;
  progress[task.slot].steps += (long long)steps;
  progress[task.slot].support += int(support);
  rectangles[blockIdx.y] = {task.first, task.active, task.first, before + own.n_columns};
}

// Each warp's part of the objective's slope and curvature along the joint step.
extern "C" __global__ void __launch_bounds__(256)
measure_step(const Task* tasks, const Team* teams, const int* order, const double* beta, const double* f,
             const double* beta_before, const double* f_before, double* slopes, double* curvatures) {
  const Task task = tasks[blockIdx.y];
  if (teams[blockIdx.y].blocks == 1) return;
  double slope = 0, curvature = 0;
  for_positions(task.active, [&](int p) {
    const int at = task.first + p, v = order[at];
    const double change = beta[v] - beta_before[at];
    slope = fma(change, f_before[at], slope);
    curvature = fma(change, f[v] - f_before[at], curvature);
  });
  slope = warp_sum(slope), curvature = warp_sum(curvature);
  const long long own = blockIdx.y * gridDim.x * (blockDim.x / 32) + warp_number();
  if (threadIdx.x % 32 == 0) slopes[own] = slope, curvatures[own] = curvature;
}

// See `join` in gpusvm/backends/reference.py. The launch has the shape of the one before.
extern "C" __global__ void __launch_bounds__(256)
cut_step(const Task* tasks, const Team* teams, const int* order, const double* beta_before,
         const double* f_before, const double* slopes, const double* curvatures, double* beta, double* f,
         Progress* progress) {
  const Task task = tasks[blockIdx.y];
  if (teams[blockIdx.y].blocks == 1) return;
  const int warps = gridDim.x * (blockDim.x / 32);
  double slope = 0, curvature = 0;
  for (int w = threadIdx.x % 32; w < warps; w += 32)
    slope += slopes[blockIdx.y * warps + w], curvature += curvatures[blockIdx.y * warps + w];
  slope = warp_sum(slope), curvature = warp_sum(curvature);
  const double best = curvature > 0 ? fmax(-slope / curvature, 0.0) : 1;
  Progress& standing = progress[task.slot];
  if (blockIdx.x == 0 && threadIdx.x == 0) standing.joins++, standing.best_steps += fmin(best, 1.0);
  if (!(best < LEAST_WHOLE_STEP)) return;
  for_positions(task.active, [&](int p) {
    const int at = task.first + p, v = order[at];
    const double whole = beta[v], cut = fma(best, whole - beta_before[at], beta_before[at]);
    if ((whole == 0) != (cut == 0)) atomicAdd(&standing.support, cut == 0 ? -1 : 1);
    beta[v] = cut;
    f[v] = fma(best, f[v] - f_before[at], f_before[at]);
  });
}

// After widening, the variables go back to the sorted order in which the level above has saved them.
// Grid: (parts, levels)
extern "C" __global__ void __launch_bounds__(256)
restore_order(const Level* levels, const int* first_order, const int* saved_order, int* order) {
  const Level level = levels[blockIdx.y];
  const int* sorted = level.saved_at ? saved_order + (level.saved_at - level.outer) : first_order;
  for_positions(level.outer, [&](int p) { order[level.first + p] = sorted[level.first + p]; });
}
