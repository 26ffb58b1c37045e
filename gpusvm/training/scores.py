"""A fit's decision values on other rows of the matrix that it was trained on."""

import numpy as np

from gpusvm.backends.protocol import Product
from gpusvm.core.arrays import Array, spread
from gpusvm.solver.precision import ERROR_SAFETY, float32_suits, heaviest
from gpusvm.solver.solve import Solver
from gpusvm.training.fit import Fit, terms_of

_PROBES = 8  # of each sort
_WORTH_FLOAT32 = 128  # rows


def decision_values(solver: Solver, fit: Fit, support: Array, rows: Array) -> Array:
    """Return (rows, outputs) decision values within ``tol`` of float64.

    ``support`` counts in the matrix's rows.
    """
    vectors, outputs, weights = terms_of(fit.dual_coef, fit.n_support)
    order = np.argsort(outputs, kind="stable")
    edges = np.searchsorted(outputs[order], np.arange(1, len(fit.intercepts)))
    terms = [(support[vectors[own]], weights[own]) for own in np.split(order, edges)]
    precision = np.float32 if _float32_will_do(solver, terms, rows) else np.float64
    products = [Product(rows, *each) for each in terms]
    return np.column_stack(solver.matrix.multiply(products, precision)) + fit.intercepts


def _float32_will_do(solver: Solver, terms: list[tuple[Array, Array]], rows: Array) -> bool:
    """Judge float32 by the error bound of the worst output and row, and by measuring at that
    output.
    """
    if len(rows) < _WORTH_FLOAT32:
        return False
    norms, rounding, tol = solver.matrix.norms(), solver.rounding, solver.settings.tol
    if not float32_suits(solver.kernel, float(norms.max())):
        return False
    factors = rounding.vector_factors(norms)
    vectors, weights = max(terms, key=lambda each: np.square(factors[each[0]] * each[1]).sum())
    errors = np.abs(factors[vectors] * weights)
    if not np.linalg.norm(errors) * rounding.row_factors(norms[rows]).max() <= tol:
        return False
    probes = np.append(rows[spread(len(rows), _PROBES)], vectors[heaviest(errors, _PROBES)])
    product = Product(probes, vectors, weights)
    fast, exact = (solver.matrix.multiply([product], each)[0] for each in (np.float32, np.float64))
    return bool(ERROR_SAFETY * np.abs(fast - exact).max() <= tol)
