// What the host reads between rounds: each task's gap, and how many variables are near violating.
//
// Both kernels have the grid (parts, tasks), where parts is at most the number of threads.
//   extremes (tasks, n_groups, parts)   bands (variables), by position in `order`
#include "violation.cuh"

extern "C" __global__ void __launch_bounds__(256)
find_extremes(const Task* tasks, const int* order, const double* beta, const double* f,
              const double* lower, const double* upper, const signed char* group, int n_groups,
              Candidate* extremes, Report* reports) {
  const Task task = tasks[blockIdx.y];
  for (int g = 0; g < n_groups; g++) {
    Candidate own = no_candidate();
    for (int p = blockIdx.x * blockDim.x + threadIdx.x; p < task.active; p += gridDim.x * blockDim.x) {
      const int v = order[task.first + p];
      if (group[v] == g) own = worse(own, candidate(beta[v], f[v], lower[v], upper[v]));
    }
    own = block_worst(own);
    if (threadIdx.x == 0) extremes[(blockIdx.y * n_groups + g) * gridDim.x + blockIdx.x] = own;
  }
  if (blockIdx.x == 0 && threadIdx.x < BANDS) reports[blockIdx.y].counts[threadIdx.x] = 0;
}

extern "C" __global__ void __launch_bounds__(256)
count_bands(const Task* tasks, Progress* progress, const int* order, const double* beta,
            const double* f, const double* lower, const double* upper, const signed char* group,
            const bool* held, const Candidate* extremes, int n_groups, signed char* bands,
            Report* reports) {
  __shared__ int counts[BANDS];
  const Task task = tasks[blockIdx.y];
  Report& report = reports[blockIdx.y];
  if (threadIdx.x < BANDS) counts[threadIdx.x] = 0;

  const auto worst_of = [&](int g) {
    const Candidate* parts = extremes + (blockIdx.y * n_groups + g) * gridDim.x;
    return block_worst(threadIdx.x < gridDim.x ? parts[threadIdx.x] : no_candidate());
  };
  const Candidate first = worst_of(0);  // its barriers also follow the clearing of the counts
  const Candidate second = n_groups > 1 ? worst_of(1) : first;
  const Candidate widest = gap_of(second) > gap_of(first) ? second : first;
  const double gap = fmax(gap_of(widest), 0.0);
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    report.gap = gap;
    report.magnitude = gap > 0 ? fmax(fabs(widest.rising), fabs(widest.falling)) : 0;
    Progress& standing = progress[task.slot];
    report.steps = standing.steps, report.support = standing.support;
    report.best_step = standing.joins ? standing.best_steps / standing.joins : 1;
    standing.best_steps = standing.joins = 0;
  }
  if (gap == 0) return;

  const double scale = 1 / (gap * FIRST_MARGIN);
  for (int p = blockIdx.x * blockDim.x + threadIdx.x; p < task.active; p += gridDim.x * blockDim.x) {
    const int v = order[task.first + p];
    const Candidate own = candidate(beta[v], f[v], lower[v], upper[v]);
    const Candidate worst = group[v] ? second : first;
    const double slack = -fmax(own.rising + worst.falling, own.falling + worst.rising);
    const int margins = int(fmax(fmin(slack * scale, double(1 << BANDS)), 0.0));
    const int band = slack < 0 || held[v] ? 0 : min(33 - __clz(margins), BANDS);
    bands[task.first + p] = band;
    if (band < BANDS) atomicAdd(&counts[band], 1);
  }
  __syncthreads();  // the block's counts are complete
  if (threadIdx.x < BANDS) atomicAdd(&report.counts[threadIdx.x], counts[threadIdx.x]);
}
