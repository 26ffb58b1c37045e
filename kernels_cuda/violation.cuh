// The KKT conditions, as the maxima of two keys.
#pragma once
#include "layout.cuh"
#include "reduce.cuh"

__device__ inline Candidate no_candidate() { return {-infinity(), -infinity()}; }

__device__ inline Candidate candidate(double beta, double f, double lower, double upper) {
  return {beta < upper ? -f : -infinity(), beta > lower ? f : -infinity()};
}

__device__ inline Candidate worse(Candidate a, Candidate b) {
  return {fmax(a.rising, b.rising), fmax(a.falling, b.falling)};
}

__device__ inline Candidate block_worst(Candidate own) {
  return {block_max(own.rising), block_max(own.falling)};
}

__device__ inline double gap_of(Candidate worst) { return worst.rising + worst.falling; }
