// Entering and leaving a shrinking level. Grid: (levels).
//
// saved_order and saved_beta stack up each level's variables and their beta on entry. A level is at
// most half of the one above, so the stack fits in the problem's own stretch of these arrays.
#include "layout.cuh"
#include "reduce.cuh"

// Moves the variables up to the level's band to the front of `order`; both parts keep their order.
extern "C" __global__ void __launch_bounds__(1024)
shrink(const Level* levels, const signed char* bands, const double* beta, int* order, int* left_out,
       int* saved_order, double* saved_beta) {
  const Level level = levels[blockIdx.x];
  const int saved = level.first + level.saved_at;
  for (int start = 0, n_kept = 0; start < level.outer; start += blockDim.x) {
    const int p = start + threadIdx.x;
    const bool keep = p < level.outer && bands[level.first + p] <= level.band;
    int more;
    const int rank = n_kept + block_rank(keep, more);
    n_kept += more;
    if (p >= level.outer) continue;
    const int v = order[level.first + p];
    if (keep) {
      saved_order[saved + rank] = v;
      saved_beta[saved + rank] = beta[v];
    } else {
      left_out[level.first + p - rank] = v;
    }
  }
  __syncthreads();  // both parts are complete, and `order` has been read
  for (int p = threadIdx.x; p < level.outer; p += blockDim.x)
    order[level.first + p] =
        p < level.inner ? saved_order[saved + p] : left_out[level.first + p - level.inner];
}

// Lists the net change of beta since `shrink`, as a rectangle for update.cu on the variables left out.
extern "C" __global__ void __launch_bounds__(1024)
list_net_change(const Level* levels, const int* saved_order, const double* saved_beta,
                const double* beta, const int* rows, int* changed, real* delta, Rectangle* rectangles) {
  const Level level = levels[blockIdx.x];
  const int saved = level.first + level.saved_at;
  int n_changed = 0;
  for (int start = 0; start < level.inner; start += blockDim.x) {
    const int p = start + threadIdx.x;
    const int v = p < level.inner ? saved_order[saved + p] : -1;
    const double change = v >= 0 ? beta[v] - saved_beta[saved + p] : 0;
    int more;
    const int at = level.first + n_changed + block_rank(change != 0, more);
    n_changed += more;
    if (change != 0) {
      changed[at] = rows[v];
      delta[at] = real(change);
    }
  }
  if (threadIdx.x == 0)
    rectangles[blockIdx.x] = {level.first + level.inner, level.outer - level.inner, level.first, n_changed};
}
