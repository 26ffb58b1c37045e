// The row cache: whole rows of inner products, which all problems and all kernel functions share.
//
// A row that a round needs and the cache lacks draws the next *ticket*, and so overwrites the
// oldest slot of a ring of `capacity`. The host promises that a round draws at most `reserve`
// tickets, and a row that so many could overwrite counts as absent. Which row gets which ticket
// is left to chance, but no value depends on it.
//
// A round claims its rows, then `store_rows` computes the new ones, and `update_stored` ends it.
//   tickets (rows), -1 for none   claimed (rows), the last round to claim each   owners (capacity)
#pragma once
#include "layout.cuh"

__device__ inline void claim(int row, Ring* ring, int* claimed, long long* tickets, int* owners,
                             int capacity, int reserve) {
  const int round = ring->round;
  if (atomicMax(&claimed[row], round) == round) return;  // another thread is seeing to it
  if (tickets[row] >= max(ring->filled + reserve - capacity, 0LL)) return;
  const long long ticket = atomicAdd(&ring->issued, 1ULL);
  tickets[row] = ticket;
  owners[ticket % capacity] = row;
}
