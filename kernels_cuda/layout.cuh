// The records that host and device share. The host reads their layout from this file, so keep to
// one field a line. It also defines `real`, the working precision, and the constants in capitals.
//
// A wave's variables lie end to end. `order` lists each problem's variables with the active ones
// first, and a problem's stretch of every per-variable array starts at the same index, `first`.
#pragma once

// What the next rounds are to do for one problem.
struct Task {
  double goal;
  long long step_limit;
  int slot;  // the problem's place in the wave
  int first;
  int active;
  bool settled;  // by a round that found nothing to do; the rounds queued behind it return at once
};

// One problem's standing between kernels.
struct Progress {
  long long steps;
  double best_steps;  // summed over the joint steps of sweeps since the last report
  int joins;          // how many those were
  int support;        // nonzero coefficients
};

// The blocks that a task has in a round of a sweep, among those of all tasks.
struct Team {
  int first;
  int blocks;
};

// The part of K that one update covers.
// f[order[targets + r]] += sum over c of K(that variable, changed[columns + c]) * delta[columns + c]
struct Rectangle {
  int targets;
  int n_targets;
  int columns;
  int n_columns;
};

// The counts of the row cache. See cache.cuh.
struct Ring {
  unsigned long long issued;  // tickets
  long long filled;           // tickets whose rows have been stored
  int round;
};

struct Report {
  double gap;
  double magnitude;
  double best_step;
  long long steps;
  int support;
  int counts[BANDS];
};

// A shrinking of one problem from `outer` active variables to `inner`.
struct Level {
  int first;
  int outer;
  int inner;
  int band;
  int saved_at;
};

// Part of the `order` of a problem whose two halves have the same rows.
struct Stretch {
  int begin;
  int count;
  int middle;  // the first variable of the second half
  int half;
};

// What one linear problem asks of a launch: its loss, and a step along a line.
struct LinearCall {
  double epsilon;
  double width;
  double step;
  double along;  // these three are a LineSearch; see gpusvm/backends/protocol.py
  double length;
  double first_slope;
  double low;  // the line search's bracket
  double high;
  int first;  // of the problem's stretch of the per-row arrays
  bool kinked;
  bool one_sided;
  bool settled;  // the line search has ended
};

// A variable's f as a candidate for the least among those that can rise, and for the greatest
// among those that can fall. The first is negated, so that both are found by a maximum.
struct Candidate {
  double rising;
  double falling;
};
