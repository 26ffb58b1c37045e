// Adding up the slices of an update or a prediction, in order. See slices.cuh.
#include "reduce.cuh"
#include "targets.cuh"

// Ends an update that was cut into slices of `width` columns. Grid: (ceil(most targets / 256), rectangles)
extern "C" __global__ void __launch_bounds__(256)
add_slices(const Rectangle* rectangles, const int* order, const int* followers, const int* n_leaders,
           int width, int slices, int slice_pitch, const double* partials, double* f) {
  const Rectangle rectangle = rectangles[blockIdx.y];
  const Targets all = targets_of(rectangle, order, followers, n_leaders);
  const int r = blockIdx.x * blockDim.x + threadIdx.x;
  if (r >= all.count) return;
  double total = 0;
  for (int slice = 0; slice < slices; slice++)
    if (slice_of(rectangle.n_columns, width, slice, slices).count > 0)
      total += partials[(blockIdx.y * slices + slice) * slice_pitch + r];
  all.add(r, total, f);
}

// Ends a prediction. A warp takes a row, and a value that is not finite makes its squared error NaN.
//   out (slices, n_outputs + 1, n_rows), whose last output is the squared error
//   order (n_rows), the rows that `out` holds, or null   decisions (n_rows, n_outputs)
extern "C" __global__ void __launch_bounds__(256)
sum_decisions(const double* out, const double* intercepts, int slices, int n_outputs, int n_rows,
              const int* order, double* decisions, double* squared_errors) {
  const long long place = warp_number();
  if (place >= n_rows) return;
  const long long row = order ? order[place] : place;
  double error = 0;
  for (int o = threadIdx.x % 32; o <= n_outputs; o += 32) {
    double total = 0;
    for (int slice = 0; slice < slices; slice++) total += out[(slice * (n_outputs + 1LL) + o) * n_rows + place];
    if (o < n_outputs) decisions[row * n_outputs + o] = total += intercepts[o];
    error += o < n_outputs ? total - total : total;
  }
  error = warp_sum(error);
  if (threadIdx.x % 32 == 0) squared_errors[row] = error;
}
