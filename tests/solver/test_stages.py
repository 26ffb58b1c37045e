"""Where a pass takes a problem."""

import numpy as np
import pytest

from gpusvm.solver.stages import Stage, Stages

F32, F64, STUCK, DONE = Stage


@pytest.mark.parametrize(
    ("gaps", "error", "falling", "expected"),
    [
        ([1, 0.4, 0.1, 0], 0, True, [F32, F32, F32, DONE]),
        ([1, 0.4], 0.1, True, [F64, F64]),  # float32's error has grown too large
        ([1, 0.9, 0.9, 0.9], 0, False, [F32, F64, STUCK, DONE]),
        ([1, 0.9, 0.9, 0.4, 0.4], 0, False, [F32, F64, STUCK, F64, STUCK]),
        ([0.005] * 10, 0, True, [F32, F64, *[STUCK] * 7, DONE]),  # a near miss gets more passes
    ],
)
def test_the_stages_after_each_pass(gaps, error, falling, expected):
    stages, found, one = Stages(np.array([True]), 1e-3), [], np.ones(1)
    stages.is_factored[:] = True
    for k, gap in enumerate(gaps):
        stages.advance(
            one * gap > 1e-3, one < 0, one * gap, one * 1e-3, -one * k * falling, one * error
        )
        found.append(stages.of_problems[0])
    assert found == expected
