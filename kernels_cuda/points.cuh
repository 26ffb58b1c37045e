// Rows of data, in the LAYOUT that the program is compiled for.
//
//   DENSE    values (rows, n_features), from prepare.cu
//   SPARSE   row r has values and ascending features from starts[r] to starts[r + 1]
//   TABLE    values (rows, n_features) are the kernel's own, and there are no norms
#pragma once

struct Points {
  const source* values;
  const real* norms;  // squared lengths
  const int* features;
  const long long* starts;
};
