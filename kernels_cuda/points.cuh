// Rows of data, in the LAYOUT that the program is compiled for.
//
//   DENSE    values (rows, n_features), from prepare.cu
//   SPLIT    values (rows, chunks, CHUNK) and scales (rows), for tensor cores, from split.cu
//   SPARSE   row r has values and ascending features from starts[r] to starts[r + 1]
#pragma once

struct Points {
  const source* values;
  const real* norms;  // by the kernel's term
  const real* scales;
  const int* features;
  const long long* starts;
  bool high_only;  // of SPLIT points whose low halves would all be zero; see split.cu
};

// The rows or the columns of a stretch of K: `count` of the points, of which the k-th is at(k).
template <class At>
struct Side {
  Points points;
  int count;
  At at;

  // Places past the end repeat the last point.
  __device__ int point(int k) const { return at(min(k, count - 1)); }
};

template <class At>
__device__ inline Side<At> side(Points points, int count, At at) {
  return {points, count, at};
}
