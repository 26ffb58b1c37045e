"""A fit's decision values on other rows of the matrix that it was trained on."""

import numpy as np

from gpusvm.backends.protocol import Product
from gpusvm.core.arrays import Array, spread
from gpusvm.solver.precision import ERROR_SAFETY, float32_suits
from gpusvm.solver.solve import Solver
from gpusvm.training.fit import Fit, terms_of

_PROBES = 8  # of each sort
_WORTH_FLOAT32 = 128  # rows


def decision_values(solver: Solver, fit: Fit, support: Array, rows: Array) -> Array:
    """(rows, outputs), within ``tol`` of float64. ``support`` counts in the matrix's rows."""
    vectors, outputs, weights = terms_of(fit.dual_coef, fit.n_support)
    order = np.argsort(outputs, kind="stable")
    edges = np.searchsorted(outputs[order], np.arange(1, len(fit.intercepts)))
    terms = [(support[vectors[own]], weights[own]) for own in np.split(order, edges)]

    def values(some: Array, precision: type) -> Array:
        products = [Product(some, *each) for each in terms]
        return np.column_stack(solver.matrix.multiply(products, precision)) + fit.intercepts

    if len(rows) >= _WORTH_FLOAT32:
        norms = solver.matrix.norms()
        if float32_suits(solver.kernel, float(norms.max())):
            fast = values(rows, np.float32)
            probes = np.append(spread(len(rows), _PROBES), np.argsort(norms[rows])[-_PROBES:])
            error = np.abs(fast[probes] - values(rows[probes], np.float64)).max()
            if ERROR_SAFETY * error <= solver.settings.tol:
                return fast
    return values(rows, np.float64)
