// Lists the leaders and followers among each stretch of `order`. See targets.cuh.
//
// `left_out` is borrowed for each variable's place in `order`. Only the stretch's own variables are
// entered, so a place counts only if `order` bears it out.   Grid: (stretches)
#include "layout.cuh"
#include "reduce.cuh"

extern "C" __global__ void __launch_bounds__(1024)
pair_up(const Stretch* stretches, const int* order, int* left_out, int* leaders, int* followers, int* n_leaders) {
  const Stretch stretch = stretches[blockIdx.x];
  const int end = stretch.begin + stretch.count;
  for (int p = stretch.begin + threadIdx.x; p < end; p += blockDim.x) left_out[order[p]] = p;
  __syncthreads();  // every variable of the stretch has its place
  int count = 0;
  for (int start = stretch.begin; start < end; start += blockDim.x) {
    const int p = start + threadIdx.x, v = order[min(p, end - 1)];
    const int twin = v < stretch.middle ? v + stretch.half : v - stretch.half, place = left_out[twin];
    const bool paired = stretch.begin <= place && place < end && order[place] == twin;
    const bool leads = p < end && !(paired && twin < v);
    int more;
    const int at = stretch.begin + count + block_rank(leads, more);
    count += more;
    if (leads) leaders[at] = v, followers[at] = paired ? twin : -1;
  }
  if (threadIdx.x == 0) n_leaders[blockIdx.x] = count;
}
