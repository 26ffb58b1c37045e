// From decision values to what the caller asked for. gpusvm/core/readout.py has the formulas.
// A warp takes a row.
//
//   decisions (n_rows, n_outputs)   results (n_rows, n_classes)   sigmoids (2, n_outputs)
#include "reduce.cuh"

__device__ inline int pair_of(int a, int b, int n_classes) {
  const int first = min(a, b);
  return first * (2 * n_classes - first - 3) / 2 + max(a, b) - 1;
}

// Writes each class's score or, if there is no `results`, only the winner of the votes.
extern "C" __global__ void __launch_bounds__(256)
vote(const double* decisions, int n_outputs, int n_rows, int n_classes, double* results, int* winners) {
  const long long row = warp_number();
  if (row >= n_rows) return;
  int best = -1;  // packs the votes with the class, so that the lowest class wins a tie
  for (int own = threadIdx.x % 32; own < n_classes; own += 32) {
    int votes = 0;
    double confidence = 0;
    for (int other = 0; other < n_classes; other++) {
      if (other == own) continue;
      const double value = decisions[row * n_outputs + pair_of(own, other, n_classes)];
      votes += (results ? value >= 0 : value > 0) == (own < other);
      confidence += own < other ? value : -value;
    }
    if (results) results[row * n_classes + own] = votes + confidence / (3 * (fabs(confidence) + 1));
    best = max(best, votes * n_classes + n_classes - 1 - own);
  }
  best = warp_max(best);
  if (!results && threadIdx.x % 32 == 0) winners[row] = n_classes - 1 - best % n_classes;
}

// Gauss-Jordan elimination, which needs no pivoting since the matrix is positive definite. Each lane
// keeps to its own equations, which are the columns of the warp's system, with the right-hand sides
// as a last column.   systems (n_warps, n_classes + 1, n_classes)
extern "C" __global__ void __launch_bounds__(256)
couple(const double* decisions, const double* sigmoids, double least, int n_outputs, int n_rows,
       int n_classes, int n_warps, double* systems, double* results) {
  const int lane = threadIdx.x % 32;
  if (warp_number() >= n_warps) return;
  const auto at = [&](int column, int equation) -> double& {
    return systems[(warp_number() * (n_classes + 1) + column) * n_classes + equation];
  };
  for (long long row = warp_number(); row < n_rows; row += n_warps) {
    __syncwarp();  // the last row's pivots have been read
    for (int own = lane; own < n_classes; own += 32) {
      double diagonal = 1;
      for (int other = 0; other < n_classes; other++) {
        if (other == own) continue;
        const int pair = pair_of(own, other, n_classes);
        const double odds = exp(fma(decisions[row * n_outputs + pair], sigmoids[pair], sigmoids[n_outputs + pair]));
        const double r = fmin(fmax(1 / (1 + odds), least), 1 - least), lost = own < other ? 1 - r : r;
        at(other, own) = 1 - r * (1 - r);
        diagonal += lost * lost;
      }
      at(own, own) = diagonal;
      at(n_classes, own) = 1;
    }
    for (int pivot = 0; pivot < n_classes; pivot++) {
      __syncwarp();  // the pivot's equation is ready, and the one before has been read
      for (int own = lane; own < n_classes; own += 32) {
        if (own == pivot) continue;
        const double factor = at(pivot, own) / at(pivot, pivot);
        for (int column = pivot + 1; column <= n_classes; column++) at(column, own) -= factor * at(column, pivot);
      }
    }
    const auto share = [&](int own) { return fmax(at(n_classes, own) / at(own, own), 1e-300); };
    double total = 0;
    for (int own = lane; own < n_classes; own += 32) total += share(own);
    total = warp_sum(total);
    for (int own = lane; own < n_classes; own += 32) results[row * n_classes + own] = share(own) / total;
  }
}
