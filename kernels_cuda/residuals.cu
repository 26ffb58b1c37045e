// The per-row work of the linear models' solver. gpusvm/core/call.py gives the formula.
//
// Problems on the same rows take each step together. The per-row arrays are (slots, n_rows), and
// blockIdx.y picks one of the `calls`, which names its problem's slot.
#include "layout.cuh"
#include "reduce.cuh"

// Looks the call's step along the direction, and moves there if `moves`. Grid: (any, calls)
//   sums (calls, warps, 4): the loss's first and second derivative, the true loss and the duality gap
extern "C" __global__ void __launch_bounds__(256, 2)
respond(const LinearCall* calls, const double* targets, const double* costs, const double* anchors,
        const double* direction, int n_rows, bool moves, double* z, double* beta, double* pull,
        double* curvature, double* sums) {
  const LinearCall call = calls[blockIdx.y];
  if (call.settled) return;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const double bound = call.kinked ? 1 : infinity();
  double first = 0, second = 0, total = 0, gap = 0;
  for (long long r = call.first + thread; r < call.first + n_rows; r += gridDim.x * blockDim.x) {
    const double target = targets[r], cost = costs[r], along = direction[r];
    const double moved = z[r] + call.step * along, residual = target - moved;
    const double lower = call.one_sided && target > 0 ? 0 : -bound;
    const double upper = call.one_sided && target < 0 ? 0 : bound;
    const double drawn = residual + call.width * anchors[r];
    const double wanted = (drawn - fmin(fmax(drawn, -call.epsilon), call.epsilon)) / call.width;
    const double unit = fmin(fmax(wanted, lower), upper);
    const bool curved = lower < wanted && wanted < upper && fabs(drawn) >= call.epsilon;
    // The residual is taken apart, so that a huge target's terms cancel exactly in the gap.
    const double inside = fmin(fmax(residual, -call.epsilon), call.epsilon), outside = residual - inside;
    const double excess = call.one_sided ? fmax(outside * target, 0.0) : fabs(outside);
    first -= cost * unit * along;
    if (curved) second += cost * along * along / call.width;
    total += cost * excess * (call.kinked ? 1 : excess);
    if (call.kinked) gap += cost * ((excess - unit * outside) + (call.epsilon * fabs(unit) - unit * inside));
    if (!moves) continue;
    z[r] = moved;
    beta[r] = unit;
    pull[r] = cost * unit;
    curvature[r] = curved ? cost : 0;
  }
  const double own[4] = {warp_sum(first), warp_sum(second), warp_sum(total), warp_sum(gap)};
  const int warp = (blockIdx.y * gridDim.x * blockDim.x + thread) / 32;
  if (threadIdx.x % 32 == 0)
    for (int k = 0; k < 4; k++) sums[warp * 4 + k] = own[k];
}

// One step of each call's line search, from the slopes that `respond` has left. The host queues
// several of these pairs before it looks. A warp takes a call. Grid: (1, calls)
extern "C" __global__ void __launch_bounds__(32)
narrow(const double* sums, int n_warps, double reduction, LinearCall* calls) {
  double first = 0, second = 0;
  for (int warp = threadIdx.x; warp < n_warps; warp += 32) {
    first += sums[(blockIdx.y * n_warps + warp) * 4];
    second += sums[(blockIdx.y * n_warps + warp) * 4 + 1];
  }
  first = warp_sum(first), second = warp_sum(second);
  LinearCall& call = calls[blockIdx.y];
  if (threadIdx.x > 0 || call.settled) return;
  const double slope = call.along + call.step * call.length + first;
  call.settled = !(fabs(slope) > reduction * fabs(call.first_slope)) || call.length == 0;
  if (call.settled) return;
  (slope < 0 ? call.low : call.high) = call.step;
  call.step -= slope / (call.length + second);
  if (!(call.low < call.step && call.step < call.high))
    call.step = call.high < infinity() ? (call.low + call.high) / 2 : 2 * call.low;
}

// out = given, times `factors` if there are any. Grid: (ceil(n_rows / 256), calls)
extern "C" __global__ void __launch_bounds__(256)
weigh(const LinearCall* calls, const double* given, const double* factors, int n_rows, double* out) {
  const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x, r = calls[blockIdx.y].first + row;
  if (row < n_rows) out[r] = factors ? given[r] * factors[r] : given[r];
}

// parts[rectangle] = sum of curvature * x * x' over the rectangle's columns, for dense rows ending in `bias`.
//   parts (rectangles, width, width), width = n_features + 1   Grid: (width, rectangles)
extern "C" __global__ void __launch_bounds__(256)
sum_outer_products(const Rectangle* rectangles, const int* rows, const double* curvature, const double* values,
                   int n_features, double bias, double* parts) {
  const Rectangle rectangle = rectangles[blockIdx.y];
  const int a = blockIdx.x, width = n_features + 1;
  for (int b = threadIdx.x; b < width; b += blockDim.x) {
    double sum = 0;
    for (int r = rectangle.columns; r < rectangle.columns + rectangle.n_columns; r++) {
      if (curvature[r] == 0) continue;
      const double* x = values + (long long)rows[r] * n_features;
      sum = fma((a < n_features ? x[a] : bias) * (b < n_features ? x[b] : bias), curvature[r], sum);
    }
    parts[((long long)blockIdx.y * width + a) * width + b] = sum;
  }
}

//   parts (calls, n_parts, size)   total (calls, size)   Grid: (ceil(size / 256), calls)
extern "C" __global__ void __launch_bounds__(256)
add_parts(const double* parts, int n_parts, int size, double* total) {
  const long long k = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= size) return;
  double sum = 0;
  for (int part = 0; part < n_parts; part++) sum += parts[((long long)blockIdx.y * n_parts + part) * size + k];
  total[(long long)blockIdx.y * size + k] = sum;
}
