// The per-row work of the linear models' solver. gpusvm/core/loss.py gives the formula.
#include "layout.cuh"
#include "reduce.cuh"

struct Loss {
  double epsilon;
  double width;
  bool kinked;
  bool one_sided;
};

// Looks `step` along the direction, and moves there if `moves`.
//   sums (warps, 4): the loss's first and second derivative, the true loss and the duality gap
extern "C" __global__ void __launch_bounds__(256)
respond(const double* targets, const double* costs, const double* anchors, const double* direction,
        int n_rows, Loss loss, double step, bool moves, double* z, double* beta, double* pull,
        double* curvature, double* sums) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const double bound = loss.kinked ? 1 : infinity();
  double first = 0, second = 0, total = 0, gap = 0;
  for (long long r = thread; r < n_rows; r += gridDim.x * blockDim.x) {
    const double target = targets[r], cost = costs[r], along = direction[r];
    const double moved = z[r] + step * along, residual = target - moved;
    const double lower = loss.one_sided && target > 0 ? 0 : -bound;
    const double upper = loss.one_sided && target < 0 ? 0 : bound;
    const double drawn = residual + loss.width * anchors[r];
    const double wanted = (drawn - fmin(fmax(drawn, -loss.epsilon), loss.epsilon)) / loss.width;
    const double unit = fmin(fmax(wanted, lower), upper);
    const bool curved = lower < wanted && wanted < upper && fabs(drawn) >= loss.epsilon;
    // The residual is taken apart, so that a huge target's terms cancel exactly in the gap.
    const double inside = fmin(fmax(residual, -loss.epsilon), loss.epsilon), outside = residual - inside;
    const double excess = loss.one_sided ? fmax(outside * target, 0.0) : fabs(outside);
    first -= cost * unit * along;
    if (curved) second += cost * along * along / loss.width;
    total += cost * excess * (loss.kinked ? 1 : excess);
    if (loss.kinked) gap += cost * ((excess - unit * outside) + (loss.epsilon * fabs(unit) - unit * inside));
    if (!moves) continue;
    z[r] = moved;
    beta[r] = unit;
    pull[r] = cost * unit;
    curvature[r] = curved ? cost : 0;
  }
  const double own[4] = {warp_sum(first), warp_sum(second), warp_sum(total), warp_sum(gap)};
  if (threadIdx.x % 32 == 0)
    for (int k = 0; k < 4; k++) sums[thread / 32 * 4 + k] = own[k];
}

extern "C" __global__ void __launch_bounds__(256)
weigh(const double* curvature, int n_rows, double* pull) {
  const long long r = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (r < n_rows) pull[r] *= curvature[r];
}

// parts[job] = sum of curvature * x * x' over the job's columns, for dense rows ending in `bias`.
//   parts (jobs, width, width), width = n_features + 1   Grid: (width, jobs)
extern "C" __global__ void __launch_bounds__(256)
sum_outer_products(const Job* jobs, const double* curvature, const double* values, int n_features,
                   double bias, double* parts) {
  const Job job = jobs[blockIdx.y];
  const int a = blockIdx.x, width = n_features + 1;
  for (int b = threadIdx.x; b < width; b += blockDim.x) {
    double sum = 0;
    for (int r = job.columns; r < job.columns + job.n_columns; r++) {
      if (curvature[r] == 0) continue;
      const double* x = values + (long long)r * n_features;
      sum = fma((a < n_features ? x[a] : bias) * (b < n_features ? x[b] : bias), curvature[r], sum);
    }
    parts[((long long)blockIdx.y * width + a) * width + b] = sum;
  }
}

//   parts (n_parts, size)   total (size)
extern "C" __global__ void __launch_bounds__(256)
add_parts(const double* parts, int n_parts, int size, double* total) {
  const long long k = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (k >= size) return;
  double sum = 0;
  for (int part = 0; part < n_parts; part++) sum += parts[(long long)part * size + k];
  total[k] = sum;
}
