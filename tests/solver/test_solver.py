"""The whole loop, on batches of general problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpusvm.solver.solve import Settings, Solver
from tests.support import KERNELS, blobs, exact_state, random_state_of

pytestmark = pytest.mark.usefixtures("small_working_set")


def solve(backend, X, kernel, batch, settings, cache_bytes=None):
    matrix = backend.kernel_matrix(X, kernel, cache_bytes)
    return Solver(matrix, kernel, X.shape[1], settings).solve(batch)


@pytest.mark.parametrize("seed", range(12))
def test_random_batches_end_feasible_and_exact(backend, seed):
    rng = np.random.default_rng(seed)
    kernel = list(KERNELS.values())[seed % 4]
    X = blobs(600, int(rng.integers(1, 12)), seed=seed)[0].astype(rng.choice(["f4", "f8"]))
    sizes = [1, 2, int(rng.integers(3, 200)), int(rng.integers(769, 900))]
    batch = random_state_of(X, kernel, sizes, n_groups=1 + seed % 3 // 2, seed=seed).batch
    settings = Settings(tol=1e-2, shrinking=seed % 5 > 0)
    state, gaps = solve(backend, X, kernel, batch, settings, rng.choice([None, 70_000]))

    true_gaps = exact_state(batch, state.beta, X, kernel).gaps()
    assert (true_gaps <= settings.tol).all()
    assert_allclose(gaps, true_gaps, atol=1e-9)
    assert ((batch.lower <= state.beta) & (state.beta <= batch.upper)).all()
    sums = np.repeat(2 * np.arange(len(sizes)), sizes) + batch.group
    assert_allclose(np.bincount(sums, state.beta - batch.start), 0, atol=1e-10)


def test_the_step_limit_is_met_exactly(backend):
    X = blobs(500)[0]
    batch = random_state_of(X, KERNELS["rbf"], [100, 900]).batch
    state, gaps = solve(backend, X, KERNELS["rbf"], batch, Settings(1e-3, max_steps=37))
    assert state.steps.tolist() == [37, 37]
    assert_allclose(gaps, exact_state(batch, state.beta, X, KERNELS["rbf"]).gaps())
