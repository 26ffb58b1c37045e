"""``python -m bench.scale [ROWS ...]``: a local kernel on ever more rows, at a constant density."""

import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bench.measure import PREDICTED_ROWS, measure
from gpusvm.core.arrays import Array

_C, _GAMMA, _DENSITY = 10.0, 300.0, 10_000  # rows in a unit square
_REACH = (35 / _GAMMA) ** 0.5  # further off, a kernel value is under 1e-15


def waves(n_rows: int) -> tuple[Array, Array]:
    random = np.random.default_rng(0)
    X = random.random((n_rows, 2)) * (n_rows / _DENSITY) ** 0.5
    return X, np.where(np.sin(9 * X).sum(axis=1) + 0.3 * random.normal(size=n_rows) > 0, 1, -1)


def kkt_gap(model: Any, X: Array, y: Array) -> float:
    """In float64, by SciPy's own search for neighbours."""
    beta, f = np.zeros(len(y)), -y.astype(float)
    beta[model.support_] = coefficients = model.dual_coef_[0]
    vectors = KDTree(X[model.support_])
    for rows in np.array_split(KDTree(X).indices, len(X) // 2000 + 1):
        pairs = KDTree(X[rows]).sparse_distance_matrix(vectors, _REACH, output_type="ndarray")
        terms = np.exp(-_GAMMA * pairs["v"] ** 2) * coefficients[pairs["j"]]
        f[rows] += np.bincount(pairs["i"], terms, len(rows))
    return float(f[beta > _C * np.minimum(y, 0)].max() - f[beta < _C * np.maximum(y, 0)].min())


if __name__ == "__main__":
    for n_rows in map(int, sys.argv[1:] or (10**4, 10**5, 10**6)):
        X, y = waves(n_rows)
        with tempfile.TemporaryDirectory() as folder:
            job = "SVC", {"C": _C, "gamma": _GAMMA}, X, y, X[:PREDICTED_ROWS]
            (path := Path(folder, "job")).write_bytes(pickle.dumps(job))
            row = measure("gpusvm-cpu", path, 3600)
        print(
            f"{n_rows:9,} rows: fit {row['fit_s']:.2f} s, peak {row['peak_mb']:.0f} MB, "
            f"{len(row['model'].support_):,} vectors, gap {kkt_gap(row['model'], X, y):.2g}",
            flush=True,
        )
