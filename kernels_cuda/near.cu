// For each block of an update, the columns that are near any of its targets. See near.cuh.
//
//   near (n_cells, words): a bit for each cell that a cell's rows may have kernel values with
// Grid: that of the update
#include "near.cuh"
#include "reduce.cuh"
#include "targets.cuh"

extern "C" __global__ void __launch_bounds__(256)
list_near(const Rectangle* rectangles, const int* order, const int* rows, const int* changed, const int* followers,
          const int* n_leaders, const short* places, const unsigned* near, int words, int height,
          int width, int slices, int granule_bits, int granule_pitch, int* granules, int* near_counts) {
  __shared__ unsigned reached[MOST_CELLS / 32];
  const Rectangle rectangle = rectangles[blockIdx.y];
  const Slice slice = slice_of(rectangle.n_columns, width, blockIdx.x % slices, slices);
  const int top = blockIdx.x / slices * height, t = threadIdx.x;
  const int n_targets = min(targets_of(rectangle, order, followers, n_leaders).count - top, height);
  if (n_targets <= 0 || slice.count == 0) return;

  if (t < words) reached[t] = 0;
  __syncthreads();  // no cell is reached yet
  for (int k = t; k < n_targets * words; k += blockDim.x)
    atomicOr(&reached[k % words], near[places[rows[order[rectangle.targets + top + k / words]]] * words + k % words]);
  __syncthreads();  // all targets have had their say

  const int* columns = changed + rectangle.columns + slice.first;
  const int last = (slice.count - 1) >> granule_bits;
  int* listed = granules + block_number() * granule_pitch;
  int count = 0;
  for (int start = 0; start <= last; start += blockDim.x) {
    const int granule = start + t, first = min(granule, last) << granule_bits;
    const int size = min(slice.count - first, 1 << granule_bits);
    bool wanted = granule == last;
    for (int c = first; c < first + size; c++) wanted |= reached[places[columns[c]] / 32] >> places[columns[c]] % 32 & 1;
    int more;
    const int at = count + block_rank(wanted && granule <= last, more);
    count += more;
    if (wanted && granule <= last) listed[at] = rectangle.columns + slice.first + first;
    if (granule == last) near_counts[block_number()] = (at << granule_bits) + size;
  }
}
