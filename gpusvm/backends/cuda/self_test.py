"""Every kernel against the NumPy reference, on tiny inputs, before a card is first used."""

import warnings
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpusvm.backends import reference
from gpusvm.backends.cuda.array import CudaArray
from gpusvm.backends.cuda.backend import CudaBackend
from gpusvm.backends.cuda.device import Device
from gpusvm.backends.cuda.workspace import CudaWorkspace
from gpusvm.backends.protocol import Level, Task, Workspace
from gpusvm.core.arrays import Array, Precision, offsets_of
from gpusvm.core.data import Matrix, as_dense
from gpusvm.core.errors import DeviceError, DeviceWarning
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import LINEAR, POLY, PRECOMPUTED, RBF, SIGMOID, TANIMOTO, Kernel
from gpusvm.core.loss import Loss
from gpusvm.core.problem import Batch, State

_FLOATS = (np.float32, np.float64)
_TOLERANCE: dict[Precision, float] = {np.float32: 5e-6, np.float64: 1e-12}  # of a kernel value
_ROWS, _WORKING_SET = 140, 64
_SIZES = (40, 100)  # one problem fits the working set, and one takes rounds
_WIDE = 290  # features; enough for a row cache, and for every loop over them to go round
_GOAL = 1e-3
_RBF, _LINEAR = Kernel(RBF, 0.7), Kernel(LINEAR)
_OTHER_KERNELS = (Kernel(POLY, 0.5, 0.5), Kernel(SIGMOID, 0.5, -0.3), Kernel(TANIMOTO))


def run_self_test(device: Device) -> None:
    """Sets ``device.self_test``. What has a substitute is switched off if it fails."""
    wanted = device.tuning
    device.tuning = wanted._replace(
        tensor_tile=None, prediction_tile=None, stores_rows=False, working_set=_WORKING_SET
    )
    required = {"dense rows": _dense, "sparse rows": _sparse, "linear models": _linear_models}
    for name, check in required.items():
        try:
            check(device)
        except AssertionError as error:
            raise DeviceError(
                f"{device.name} fails the self-test for {name} ({_first_line(error)}). "
                "Update the NVIDIA driver, or use device='cpu'."
            ) from error

    passed, notes = list(required), []
    optional = [
        ("tensor cores", _tensor_cores, ("tensor_tile", "prediction_tile"), "plain FMA is used"),
        ("stored rows", _stored_rows, ("stores_rows",), "kernel values are recomputed"),
    ]
    for name, check, fields, instead in optional:
        without = device.tuning
        device.tuning = without._replace(**{field: getattr(wanted, field) for field in fields})
        if device.tuning == without:
            continue  # the card has none
        if cause := _failure(check, device):
            device.tuning = without
            notes.append(f"{name} switched off ({cause}), so {instead}")
            warnings.warn(f"The self-test of {device.name}: {notes[-1]}.", DeviceWarning, 2)
        else:
            passed.append(name)
    device.tuning = device.tuning._replace(working_set=wanted.working_set)
    device.self_test = "; ".join([f"passed: {', '.join(passed)}", *notes])


def _failure(check: Callable[[Device], None], device: Device) -> str | None:
    try:
        check(device)
    except MemoryError:
        raise
    except Exception as error:  # a wrong value, or any of CuPy's compiler and launch errors
        return _first_line(error)
    return None


def _first_line(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    wrong = [line for line in lines if line.startswith("wrong")]
    return next(iter(wrong + lines), type(error).__name__)


def _rows(n_features: int, density: float = 1.0) -> Array:
    """Of about unit length, and exact in float32."""
    random = np.random.default_rng(0)
    X = random.normal(size=(_ROWS, n_features)) * (random.random((_ROWS, n_features)) < density)
    return (X / np.sqrt(n_features * density)).astype(np.float32).astype(np.float64)


def _sparse_rows() -> Matrix:
    return sparse.csr_array(_rows(60, 0.1))


def _dense(device: Device) -> None:
    X = _rows(19)
    table = reference.gram(_RBF, X, X)
    for real, source in product(_FLOATS, _FLOATS):
        _check_rounds(device, X.astype(source), _RBF if real is source else _LINEAR, real)
        _check_rounds(device, table.astype(source), Kernel(PRECOMPUTED), real)
    for real, kernel in product(_FLOATS, (_RBF, *_OTHER_KERNELS)):
        _check_prediction(device, X, kernel, real)
    for source in _FLOATS:
        summary = CudaArray(device, device.upload(X.astype(source)), X.shape).summary
        expected = (np.abs(X).max(), X.var(), np.square(X).sum(axis=1).max())
        assert_allclose(summary, expected, err_msg="wrong summary")


def _sparse(device: Device) -> None:
    for real in _FLOATS:
        _check_rounds(device, _sparse_rows(), _RBF, real)
        _check_rounds(device, _sparse_rows(), _LINEAR, real)
        _check_prediction(device, _sparse_rows(), _RBF, real)


def _tensor_cores(device: Device) -> None:
    _check_rounds(device, _rows(_WIDE), _RBF, np.float32)
    _check_prediction(device, _rows(_WIDE).astype(np.float32), _RBF, np.float32)


def _stored_rows(device: Device) -> None:
    for real in _FLOATS:
        _check_rounds(device, _rows(_WIDE), _RBF, real)
        _check_rounds(device, _sparse_rows(), _RBF, real)
    _check_rounds(device, _rows(3), _RBF, np.float32, n_rows=_SIZES[1], shared=True)


def _check_rounds(
    device: Device,
    X: Matrix,
    kernel: Kernel,
    real: Precision,
    n_rows: int = _ROWS,
    shared: bool = False,
) -> None:
    """Two classifiers, from a start that is not zero, down a level and up again."""
    X, n = X[:n_rows], sum(_SIZES)
    K = X if kernel.kind == PRECOMPUTED else reference.gram(kernel, as_dense(X), as_dense(X))
    rows, signs = (np.arange(n, dtype=np.int32) * 3) % n_rows, np.resize([1.0, -1.0], n)
    target = signs * np.where(np.arange(n) % 5 < 3, np.linspace(1, 2, n), -9)  # some stay at zero
    bounds, start = (np.minimum(signs, 0), np.maximum(signs, 0)), signs * (np.arange(n) < 2) / 2
    batch = Batch(offsets_of(list(_SIZES)), rows, target, *bounds, start, np.zeros(n, np.int8))
    state = State(batch, start.copy(), -target, np.zeros(2, np.int64), start.copy(), np.zeros(2))
    blocks = [K[np.ix_(rows[span], rows[span])] for span in map(batch.span, range(2))]
    tolerance = _TOLERANCE[real] * np.abs(K).max()

    def drive(space: Workspace, problems: Array) -> None:
        assert isinstance(space, CudaWorkspace)
        if len(problems) < len(_SIZES):
            raise MemoryError(f"{device.name} has only {device.free_bytes():,} bytes free.")
        _check_first_round(device, space, state, blocks[0], tolerance)
        inner = int(space.report()[1].within[0])
        level = Level(1, _SIZES[1], inner, 0, 0)
        space.shrink([level])
        _run_round(space, [Task(1, inner, _WORKING_SET, _GOAL, 20)])
        space.widen([level])
        space.assign([Task(p, size, _WORKING_SET, _GOAL, 0) for p, size in enumerate(_SIZES)])
        gaps = [report.gap for report in space.report()]
        space.finish()
        assert_array_equal(gaps, state.gaps(), "wrong gap")

    matrix = CudaBackend(device).kernel_matrix(X, kernel, None)
    (matrix.with_kernel(kernel) if shared else matrix).in_waves(state, np.arange(2), real, drive)
    f = np.concatenate([block @ state.beta[batch.span(p)] for p, block in enumerate(blocks)])
    assert_allclose(state.f, f - target, 0, tolerance * np.abs(state.beta).sum(), err_msg="wrong f")
    assert_allclose(batch.sums(state.beta), 0, 0, 1e-12, err_msg="wrong sum of coefficients")
    assert_array_equal(state.beta, np.clip(state.beta, *bounds), "wrong bounds")
    assert_allclose(state.gaps()[0], 0, 0, _GOAL, err_msg="wrong solution of a block")


def _check_first_round(
    device: Device, space: CudaWorkspace, state: State, block: Array, tolerance: float
) -> None:
    (small, large), q = _SIZES, _WORKING_SET
    nominees = reference.select(state, small + np.arange(large), np.empty(0, int), q, 0)
    _run_round(space, [Task(0, small, q, _GOAL, 10**4), Task(1, large, q, _GOAL, 10)])
    members = device.download(space.values["members"])[q + q // 2 :]
    assert_array_equal(members[members >= 0], nominees, "wrong working set")
    computed = device.download(space.values["blocks"], q * q).reshape(q, q)[:small, :small]
    assert_allclose(computed, block, 0, tolerance, err_msg="wrong kernel values")


def _run_round(space: Workspace, tasks: list[Task]) -> None:
    space.assign(tasks)
    for step in (space.select, space.gram, space.solve, space.update):
        step()


def _check_prediction(device: Device, X: Matrix, kernel: Kernel, real: Precision) -> None:
    vectors, outputs = np.nonzero(np.arange(_ROWS * 3).reshape(_ROWS, 3) % 4)
    terms = (3, vectors, outputs, np.cos(np.arange(len(vectors))))
    values = CudaBackend(device).evaluator(Expansion(kernel, X, *terms), real)(X[:21])
    expected = reference.evaluate(Expansion(kernel, as_dense(X), *terms), as_dense(X[:21]))
    assert_allclose(values, expected, 0, 10 * _TOLERANCE[real], err_msg="wrong prediction")


def _linear_models(device: Device) -> None:
    X, targets, costs = _rows(5), np.resize([1.0, -1.0], _ROWS), np.linspace(1, 2, _ROWS)
    loss, w, design = Loss(False, True), np.linspace(-2, 2, 6), np.c_[X, np.ones(_ROWS)]
    beta, curved, losses, _ = reference.linear_rows(loss, design @ w, targets, np.zeros(_ROWS))
    hessian = design.T * (costs * curved) @ design
    residuals = CudaBackend(device).linear_design(X, 1.0).residuals(targets, costs)
    residuals.aim(w)
    pull, total, _ = residuals.advance(1.0, loss)
    found = np.r_[pull, total, residuals.curvature_times(w), residuals.curvature_matrix().ravel()]
    expected = np.r_[design.T @ (costs * beta), costs @ losses, hessian @ w, hessian.ravel()]
    assert_allclose(found, expected, 1e-9, 1e-9, err_msg="wrong sums")
