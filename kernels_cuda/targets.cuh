// Whose f a block of an update changes, and how its sums get there.
//
// In regression two variables share each row. Where both are among a rectangle's targets, one *leads* and
// the other follows: the row is computed once, for the leader, and both get the sum.
//
// With one slice a block adds to f itself. With more it leaves its sums for `add_slices`.
//   followers (variables), placed as `order`   n_leaders (rectangles)   partials (rectangles, slices, slice_pitch)
#pragma once
#include "layout.cuh"
#include "slices.cuh"

struct Targets {
  const int* variables;
  const int* followers;
  int count;

  __device__ void add(int r, double sum, double* f) const {
    f[variables[r]] += sum;
    if (followers && followers[r] >= 0) f[followers[r]] += sum;
  }
};

// Of the rectangle that is the block's blockIdx.y. Where there are `followers`, `order` lists the leaders.
__device__ inline Targets targets_of(Rectangle rectangle, const int* order, const int* followers,
                                     const int* n_leaders) {
  if (!followers || rectangle.n_targets == 0) return {order + rectangle.targets, nullptr, rectangle.n_targets};
  return {order + rectangle.targets, followers + rectangle.targets, n_leaders[blockIdx.y]};
}

// Where the sums of the block's slice start in `partials`.
__device__ inline int partials_start(int slices, int slice_pitch) {
  return (blockIdx.y * slices + blockIdx.x % slices) * slice_pitch;
}
