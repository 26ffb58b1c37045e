// Step 3: second-order SMO within each block, one thread for each variable.
//
// A step raises the variable i with the least gradient g, and lowers the partner j that promises
// the greatest fall in the objective, (g[j] - g[i])^2 / (K[i][i] + K[j][j] - 2 K[i][j]). Ties go to
// the highest index, as in LIBSVM. With two groups, steps alternate between them.
//
// Each choice costs one barrier, because a warp's winner publishes all that the step needs of it.
//
//   blocks (slots, q, q)   Grid: (tasks), with q threads
#include "layout.cuh"
#include "reduce.cuh"

struct Offer {
  double room;  // how far the variable would move, if only it had a say
  real key;
  real diagonal;
  int index;
  int padding;  // named, so that every byte that is copied has been written
};

__device__ inline void publish(Offer* board, const Offer& own) {
  if (threadIdx.x % 32 == warp_winner(own.key)) board[threadIdx.x / 32] = own;
}

__device__ inline Offer best_offer(const Offer* board) {
  const int lane = threadIdx.x % 32, last = blockDim.x / 32 - 1;
  return board[min(warp_winner(board[min(lane, last)].key), last)];
}

extern "C" __global__ void __launch_bounds__(1024)
solve(const Task* tasks, const int* members, const real* blocks, const int* rows, const double* f,
      const double* lower, const double* upper, const signed char* group, int n_groups, int q,
      double* beta, Progress* progress, int* changed, real* delta, Job* jobs) {
  __shared__ Offer risers[32];
  __shared__ Offer fallers[32];
  const Task& task = tasks[blockIdx.x];
  Progress& standing = progress[task.slot];
  const int t = threadIdx.x, size = standing.size;
  if (size == 0) {
    if (t == 0) jobs[blockIdx.x] = {0, 0, 0, 0};
    return;
  }

  // Spare threads shadow the last member, in a group that never moves.
  const int own = min(t, size - 1), v = members[task.slot * q + own];
  const int own_group = t < size ? group[v] : -1;
  const real* column = blocks + (long long)task.slot * q * q + own;
  const real diagonal = column[own * q], stop = real(standing.stop), never = real(-infinity());
  const double least = lower[v], most = upper[v];
  const int allowed = int(min(task.step_limit - standing.steps, 1LL * BLOCK_STEPS_PER_VARIABLE * size));
  double value = beta[v];
  real gradient = real(f[v] - standing.middle[group[v]]);

  int steps = 0;
  for (int turn = 0, settled = 0; steps < allowed && settled < n_groups; turn = n_groups - 1 - turn) {
    const bool can_rise = own_group == turn && value < most;
    publish(risers, {most - value, can_rise ? -gradient : never, diagonal, own});
    __syncthreads();  // the risers are published, and the last step's fallers have been read
    const Offer up = best_offer(risers);

    const real with_up = column[up.index * q];
    const real rise = own_group == turn && value > least ? gradient + up.key : never;
    const real curvature = fmax(fma(real(-2), with_up, diagonal + up.diagonal), real(LEAST_CURVATURE));
    const real distance = rise / curvature;
    publish(fallers, {fmin(double(distance), value - least), rise > 0 ? rise * distance : never, 0, own});
    // The fallers are published, and the risers have been read.
    if (!__syncthreads_or(rise > stop)) {
      settled++;
      continue;
    }
    const Offer down = best_offer(fallers);

    const double step = fmin(up.room, down.room);
    if (t == up.index) value = step == most - value ? most : value + step;
    if (t == down.index) value = step == value - least ? least : value - step;
    gradient = fma(real(step), with_up - column[down.index * q], gradient);
    steps++;
    settled = 0;
  }

  const double change = t < size ? value - beta[v] : 0;
  int n_changed;
  const int rank = block_rank(change != 0, n_changed);  // its barriers follow every read of beta
  if (change != 0) {
    if (value == 0 || beta[v] == 0) atomicAdd(&standing.support, value == 0 ? -1 : 1);
    beta[v] = value;
    changed[task.first + rank] = rows[v];
    delta[task.first + rank] = real(change);
  }
  if (t == 0) {
    standing.steps += steps;
    jobs[blockIdx.x] = {task.first, task.active, task.first, n_changed};
  }
}
