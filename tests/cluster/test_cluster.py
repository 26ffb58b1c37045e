"""One fit on several workers, as threads of this process: on the CPU, and on two emulated GPUs."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpusvm
from gpusvm.backends.cuda import driver
from gpusvm.cluster import gpus, matrix
from gpusvm.cluster.known_rows import KnownRows
from gpusvm.cluster.part import Part
from gpusvm.cluster.rows import ShardedRows
from gpusvm.cluster.shard import Shard
from gpusvm.cluster.team import ShardLostError, ThreadTeam
from gpusvm.core.errors import DeviceWarning, WorkerLostError
from gpusvm.training.kernel_setup import Solvers
from tests.emulator.device import EmulatedDevice
from tests.support import assert_exact, blobs, documents

pytestmark = pytest.mark.host_only


class Dealt(ThreadTeam):
    """``owners`` gives the worker of each row."""

    def __init__(self, X, devices, cache_bytes, owners):
        super().__init__(X, devices, cache_bytes)
        self._owners = owners

    def _deal(self):
        return self._owners


@pytest.fixture
def two_gpus(monkeypatch, small_working_set):
    devices = [EmulatedDevice(seed=1, index=k) for k in range(2)]
    monkeypatch.setattr(driver, "open_device", lambda index: devices[index or 0])
    monkeypatch.setattr(driver, "device_count", lambda: 2)
    monkeypatch.setattr("gpusvm.solver.solve._SMALL_SIZE", 0)
    return devices


@pytest.fixture
def fit_on(monkeypatch):
    """Fits a model on these devices, with this worker for each row."""
    monkeypatch.setattr(matrix, "_SMALL", 0)

    def fit(model, X, y, devices, owners):
        def new_matrix(solvers, kernel):
            team = Dealt(solvers._X, devices, solvers._cache_bytes, owners)
            return matrix.ClusterMatrix(ShardedRows(team), kernel)

        with monkeypatch.context() as patch:
            patch.setattr(Solvers, "_new_matrix", new_matrix)
            return model.set_params(device="cpu").fit(X, y)

    return fit


@pytest.fixture(params=["cpu", "cuda"])
def workers(request):
    """The devices, a number of rows that takes rounds and levels there, and a cache_size."""
    if request.param == "cpu":
        return ["cpu"] * 3, 3000, 0.25
    request.getfixturevalue("two_gpus")
    return ["cuda:0", "cuda:1"], 400, "auto"


def calls_of(monkeypatch, kind, name):
    calls, method = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *given: (calls.append(given), method(*given))[1])
    return calls


@pytest.mark.parametrize("deal", ["uneven", "sorted", "by class"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_every_model_is_exact_however_the_rows_are_dealt(workers, fit_on, monkeypatch, name, deal):
    devices, n_rows, cache_size = workers
    X, classes = blobs(n_rows // (2 if "SVR" in name else 1), 9, separation=2)
    y, last = np.sin(X[:, 0]) + classes if "SVR" in name else classes, len(devices) - 1
    owners = {
        "uneven": np.where(np.arange(len(X)) < last, np.arange(len(X)), last),
        "sorted": np.argsort(np.argsort(X[:, 0])) * len(devices) // len(X),
        "by class": np.where(classes, last, np.arange(len(X)) % last),
    }[deal]
    rounds = calls_of(monkeypatch, Part, "take_joint_round")
    model = getattr(gpusvm, name)(cache_size=cache_size, **{"nu": 0.2} if name[0] != "S" else {})
    assert_exact(fit_on(model, X, y, devices, owners), X, y)
    assert len(rounds) > 2 * len(devices)


@pytest.mark.usefixtures("stay_sparse")
@pytest.mark.parametrize("kind", ["sparse", "linear", "sparse linear", "pixels", "some pixels"])
def test_other_kinds_of_rows(workers, fit_on, kind):
    devices, n_rows, cache_size = workers
    X, y = documents(n_rows // 2) if "sparse" in kind else blobs(n_rows // 2, 100, separation=2)
    owners = np.arange(len(y)) % len(devices)
    if "pixels" in kind:
        X = np.where((owners[:, None] == 0) & (kind == "some pixels"), X * 20, (X * 20).round())
    model = gpusvm.SVC(kernel="linear" if "linear" in kind else "rbf", C=0.5, cache_size=cache_size)
    assert_exact(fit_on(model, X, y, devices, owners), X, y)


def test_a_worker_stores_the_values_of_its_peers_rows(fit_on, monkeypatch):
    (X, y), stored = blobs(9000, 300), calls_of(monkeypatch, Shard, "open_problem")
    lines, finish = [], Part.finish

    def counting(part):
        store = part._space._values.store
        lines.append(np.count_nonzero(store.row_starts[len(store.rows) :] >= 0))
        return finish(part)

    monkeypatch.setattr(Part, "finish", counting)
    model = fit_on(gpusvm.SVC(), X, y, ["cpu"] * 2, np.arange(len(y)) % 2)
    assert_exact(model, X, y)
    assert len(lines) == len(stored)
    assert min(lines) > len(model.support_) / 2


@pytest.mark.parametrize("name", ["SVC", "SVR"])
@pytest.mark.parametrize("on_gpus", [False, True])
def test_with_a_local_kernel_workers_solve_their_own_neighbourhoods(
    request, fit_on, monkeypatch, name, on_gpus
):
    n_rows, devices = (700, ["cuda:0", "cuda:1"]) if on_gpus else (12_000, ["cpu"] * 2)
    if on_gpus:
        request.getfixturevalue("two_gpus")
        for module in ("locality", "cuda.shared"):
            monkeypatch.setattr(f"gpusvm.backends.{module}.LEAST_ROWS", 100)
    X = np.random.default_rng(0).random((n_rows, 2)) * [20, n_rows / 3000]
    y = np.sin(3 * X).sum(axis=1) + np.random.default_rng(1).normal(0, 0.2, n_rows)
    y = y if name == "SVR" else y > 0
    separate = calls_of(monkeypatch, Part, "take_separate_round")
    model = fit_on(getattr(gpusvm, name)(gamma=30), X, y, devices, np.arange(n_rows) % 2)
    assert_exact(model, X, y)
    assert len(separate) >= 8
    spans = sorted({(*np.percentile(part._known.X[:, 0], [10, 90]),) for part, *_ in separate})
    assert spans[0][1] < spans[1][0]


def test_separate_steps_that_clash_are_cut_back(fit_on, monkeypatch):
    monkeypatch.setattr(matrix, "is_local", lambda *_: True)
    monkeypatch.setattr(ShardedRows, "deal_by_neighbourhood", lambda _: None)
    (X, y), shares, report = blobs(3000), [], Part.report
    monkeypatch.setattr(
        Part, "report", lambda part: (shares.append(part._best_step), report(part))[1]
    )
    model = fit_on(gpusvm.SVC(cache_size=0.25), X, y, ["cpu"] * 4, np.arange(len(y)) % 4)
    assert_exact(model, X, y)
    assert min(shares) < 0.5


def test_no_row_is_sent_to_a_worker_twice(fit_on, monkeypatch):
    (X, y), received = blobs(3000, separation=2.5), calls_of(monkeypatch, KnownRows, "_add")
    fit_on(gpusvm.SVC(cache_size=0.25), X, y, ["cpu"] * 3, np.arange(len(y)) % 3)
    for worker in {known for known, *_ in received}:
        rows = np.concatenate([rows for known, rows, _ in received if known is worker])
        assert len(set(rows)) == len(rows) < len(X) / 2
        assert not np.isin(rows, worker.rows).any()
        assert (worker[rows] == X[rows]).all()


def test_pairs_and_folds_go_to_separate_workers(workers, fit_on, monkeypatch):
    (devices, n_rows, _), together = workers, calls_of(monkeypatch, Shard, "open_problem")
    (X, y), alone = (
        blobs(n_rows // 2, n_classes=4, separation=2.5),
        calls_of(monkeypatch, Shard, "_renumbered"),
    )
    model = gpusvm.SVC(probability=True, random_state=0)
    assert_exact(fit_on(model, X, y, devices, np.arange(len(y)) % len(devices)), X, y)
    assert not together
    assert len({shard for shard, *_ in alone}) == len(devices)
    found = model.predict_proba(X)
    assert_allclose(found, model.fit(X, y).predict_proba(X), atol=0.03)


def test_pairs_whose_rows_no_worker_can_hold_are_solved_together(fit_on, monkeypatch):
    monkeypatch.setattr("gpusvm.cluster.shard.available_bytes", lambda: 1000)
    (X, y), together = blobs(600, n_classes=3), calls_of(monkeypatch, Shard, "open_problem")
    assert_exact(fit_on(gpusvm.SVC(), X, y, ["cpu"] * 2, np.arange(600) % 2), X, y)
    assert len(together) == 3 * 2


def test_nothing_as_long_as_the_rows_crosses_a_gpus_bus_in_a_round(two_gpus, fit_on, monkeypatch):
    (X, y), most, run = blobs(3000, 3, separation=3), [], Shard.run

    def metered(shard, calls):
        log = two_gpus[shard.peers.rank].log
        before, result = len(log), run(shard, calls)
        if [name for name, _ in calls] == ["part.take_joint_round", "part.report"]:
            most.append(max((n for way, n in log[before:] if way.endswith("load")), default=0))
        return result

    monkeypatch.setattr(Shard, "run", metered)
    model = fit_on(gpusvm.SVC(), X, y, ["cuda:0", "cuda:1"], np.arange(3000) % 2)
    assert_exact(model, X, y)
    assert 0 < max(most) <= 2 * 64 * X[0].nbytes < 4 * 1500


def test_a_shard_larger_than_its_gpu_is_streamed(two_gpus, fit_on):
    X, y = blobs(300, 300, separation=6)
    for device in two_gpus:
        device.capacity = X.nbytes // 4
    assert_exact(fit_on(gpusvm.SVC(), X, y, ["cuda:0", "cuda:1"], np.arange(300) % 2), X, y)
    assert all(device.launches()["predict"] for device in two_gpus)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cuda_all_takes_as_many_gpus_as_the_work_repays(two_gpus, monkeypatch, form):
    (X, y), model = blobs(300, separation=2), gpusvm.SVC(device="cuda:all")
    assert model.fit(form(X), y).device_ == "cuda:0"
    assert not two_gpus[1].log
    monkeypatch.setattr(gpus, "_HOST_COST", 1)
    monkeypatch.setattr(matrix, "_SMALL", 0)
    assert model.fit(form(X), y).device_ == "cuda:0, cuda:1"
    assert all(device.launches()["update"] for device in two_gpus)
    assert_exact(model, X, y)
    assert gpusvm.LinearSVC(device="cuda:all").fit(X, y).score(X, y) > 0.8
    search = gpusvm.GridSearchCV(model, {"C": [0.1, 1]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.8


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_one_workers_error_ends_the_fit_and_leaves_no_thread(fit_on, monkeypatch, error):
    add = Part._add

    def failing(part, *given):
        if part._peers.rank == 1 and part._peers._exchanges > 9:
            raise error
        add(part, *given)

    monkeypatch.setattr(Part, "_add", failing)
    with pytest.raises(error):
        fit_on(gpusvm.SVC(cache_size=0.25), *blobs(3000), ["cpu"] * 3, np.arange(3000) % 3)
    assert not [each for each in threading.enumerate() if "gpusvm-device" in each.name]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_loss_at_any_call_changes_nothing_but_the_path(fit_on, monkeypatch, n_classes):
    (X, y), call, calls = blobs(1200, n_classes=n_classes, separation=2), ThreadTeam.call, []

    def losing(team, given):
        calls.append(result := call(team, given))
        if len(calls) in lost_at:
            raise ShardLostError("a worker")
        return result

    monkeypatch.setattr(ThreadTeam, "call", losing)
    given, lost_at = (gpusvm.SVC(cache_size=0.1), X, y, ["cpu"] * 2, np.arange(1200) % 2), ()
    fit_on(*given)
    for lost_at in [(k + 1,) for k in range(len(calls))]:  # noqa: B007 - read by losing
        calls.clear()
        with pytest.warns(DeviceWarning, match="lost a worker, and goes on"):
            assert_exact(fit_on(*given), X, y)
    calls[:], lost_at = [], range(3, 99)
    with pytest.warns(DeviceWarning), pytest.raises(WorkerLostError, match="after 4 other losses"):
        fit_on(*given)
