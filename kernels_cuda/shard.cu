// For a worker's part of a problem on several devices: what the host reads and writes of a working
// set, so that nothing as long as the rows crosses the bus. See gpusvm/cluster/part.py.
#include "working_set.cuh"

// listed (tasks, q), where -1 is a gap.   Grid: (ceil(q / threads), tasks)
extern "C" __global__ void __launch_bounds__(256)
list_members(const Task* tasks, const int* order, const int* members, int q, int* listed) {
  const WorkingSet set = working_set(tasks[blockIdx.y], order, members, q);
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k < q) listed[blockIdx.y * q + k] = k < set.size ? set.variables[k] : -1;
}

// found (2, count): beta and f.   Grid: (ceil(count / threads))
extern "C" __global__ void __launch_bounds__(256)
read_variables(const int* variables, int count, const double* beta, const double* f, double* found) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k < count) found[k] = beta[variables[k]], found[count + k] = f[variables[k]];
}

// Takes the place of `solve`, for a working set that was solved elsewhere. Grid: (1)
extern "C" __global__ void __launch_bounds__(256)
move_variables(const Task* tasks, const int* variables, int count, const double* new_beta, int steps,
               int q, double* beta, int* members, bool* held, Progress* progress) {
  for (int k = threadIdx.x; k < count; k += blockDim.x) beta[variables[k]] = new_beta[k];
  hold_nominees(tasks[0], q, members, held);
  if (threadIdx.x == 0) progress[0].steps += steps;
}
