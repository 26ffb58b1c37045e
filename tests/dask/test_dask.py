"""One fit on two worker processes, which solve even a small problem together."""

import os
import pickle
import signal
import subprocess
import sys
import time
from importlib import import_module

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer

import gpusvm
import gpusvm.dask
from bench.cluster import local_cluster
from gpusvm.backends import reference
from gpusvm.backends.protocol import Product
from gpusvm.cluster import matrix
from gpusvm.cluster.matrix import ClusterMatrix
from gpusvm.cluster.workspace import ClusterWorkspace
from gpusvm.core.errors import DeviceWarning
from gpusvm.dask import SVC, SVR, WorkerLostError
from gpusvm.dask.team import DaskTeam
from gpusvm.dask.training import on_workers
from gpusvm.training.kernel_setup import Solvers
from tests.support import KERNELS, ROOT, assert_exact, blobs, documents, run_python

pytestmark = pytest.mark.host_only

PATIENCE = 240  # seconds for one test, which may have to compile on every worker


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as client:
        yield client


@pytest.fixture(autouse=True)
def _small_and_never_hanging(monkeypatch):
    monkeypatch.setattr(matrix, "_SMALL", 0)
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The test hangs."))
    signal.alarm(PATIENCE)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


def chunked(X, sizes=(0.4, 0.03, 0, 0.32, 0.25)):
    """In uneven chunks, one of them empty."""
    edges = np.round(np.cumsum([0, *sizes]) * X.shape[0]).astype(int)
    chunks = (tuple(np.diff(edges).tolist()), *X.shape[1:])
    return da.from_array(X, chunks=chunks, asarray=False)


def local_twin(model):
    return getattr(gpusvm, type(model).__name__)(**model.get_params())


def regression_data(n_rows):
    X, _ = blobs(n_rows)
    return X, np.sin(X[:, 0]) + X[:, 1] / 4 + np.random.default_rng(0).normal(0, 0.1, n_rows)


def eventually(condition):
    while not condition():
        time.sleep(0.05)


def open_shards(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_each_model_is_exact_on_uneven_chunks_with_weights(client, name):
    X, y = regression_data(1500) if "SVR" in name else blobs(2500)
    weights = np.random.default_rng(1).choice([0, 0.5, 1, 2], len(y))
    model = getattr(gpusvm.dask, name)(**({"nu": 0.3} if name[:2] in "NuOn" else {}))
    model.fit(chunked(X), chunked(y, (0.5, 0.5)), chunked(weights))
    assert_exact(model, X, y, weights)
    twin = local_twin(model).fit(X, y, weights)
    assert model._gamma == pytest.approx(twin._gamma, rel=1e-12)
    assert_array_equal(model.support_vectors_, X[model.support_])
    values = "predict" if "SVR" in name else "decision_function"
    assert_allclose(getattr(model, values)(chunked(X)), getattr(twin, values)(X), atol=0.01)
    assert model.device_ == "cpu"


@pytest.mark.parametrize("share", [0.5, 0.04])
@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_each_shard_may_hold_one_class(client, monkeypatch, name, share):
    X, y = blobs(3000, separation=1.2)
    order = np.argsort(y, kind="stable")[round(1500 * (1 - share / (1 - share))) :]
    X, y, classes_by_shard = X[order].astype(np.float32), y[order], []
    make_solver = gpusvm.dask._OnCluster._make_solver

    def spy(model, rows, *arguments):
        classes_by_shard.extend(set(y[own]) for own in rows.split(np.arange(len(y))))
        return make_solver(model, rows, *arguments)

    monkeypatch.setattr(gpusvm.dask._OnCluster, "_make_solver", spy)
    model = getattr(gpusvm.dask, name)(**({"nu": share} if name == "NuSVC" else {}))
    model.fit(da.from_array(X, chunks=(tuple(np.bincount(y).tolist()), -1)), y)
    assert sorted(classes_by_shard, key=min) == [{0}, {1}]
    assert_exact(model, X, y)


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", "tanimoto", "laplacian"])
def test_the_other_kernels(client, kernel):
    X, y = blobs(1200)
    assert_exact(SVC(kernel=kernel, C=0.3).fit(da.from_array(X, chunks=(500, 2)), y), X, y)


def test_negative_values_in_any_shard_are_refused_by_chi2(client):
    X, y = np.abs(blobs(100)[0]), np.arange(100) % 2
    X[-1, 0] = -1
    with pytest.raises(ValueError, match="Negative values"):
        SVC(kernel="chi2").fit(chunked(X), y)


def test_sorted_classes_with_probabilities(client):
    X, y = blobs(1300, n_classes=4, separation=2.5)
    X, y = X[np.argsort(y)], np.array(list("abcd"))[np.sort(y)]
    model = SVC(probability=True, random_state=0).fit(chunked(X), chunked(y))
    assert_exact(model, X, y)
    twin = local_twin(model).fit(X, y)
    assert_allclose(model.predict_proba(chunked(X)), twin.predict_proba(X), atol=0.03)
    assert_allclose(np.exp(model.predict_log_proba(chunked(X))), model.predict_proba(X))
    assert_array_equal(model.predict(chunked(X)), model.predict(X))
    assert not hasattr(SVC(), "predict_proba")


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sparse_chunks_stay_sparse(client, kernel):
    X, y = documents(1200, n_features=2**20)
    model = SVC(kernel=kernel, gamma="scale").fit(chunked(X).map_blocks(sparse.csc_matrix), y)
    assert sparse.issparse(model.support_vectors_)
    assert_exact(model, X, y)
    assert_allclose(model.decision_function(chunked(X)), model.decision_function(X), atol=1e-9)


def test_a_data_frame_keeps_its_names_and_its_rows_line_up_after_a_shuffle(client):
    X, y = blobs(800, n_features=3)
    table = pd.DataFrame(X, columns=list("abc")).assign(
        label=np.where(y, "yes", "no"), weight=X[:, 0] ** 2
    )
    lazy = dd.from_pandas(table, npartitions=3).shuffle("a")
    model = SVC().fit(lazy[list("abc")], lazy["label"])
    twin = gpusvm.SVC().fit(table[list("abc")], table["label"])
    assert model.dual_objective_ == pytest.approx(twin.dual_objective_, rel=1e-5)
    assert list(model.feature_names_in_) == list("abc")
    scores = [
        model.score(each[list("abc")], each["label"], each["weight"]) for each in (lazy, table)
    ]
    assert scores[0] == pytest.approx(scores[1])
    with pytest.raises(ValueError, match="feature names"):
        model.predict(lazy[list("bac")])


def test_x_and_y_come_from_one_run_of_their_graph(client):
    X, y = blobs(400)
    table = da.from_array(np.column_stack([X, y]), chunks=(100, -1))
    table = table.map_blocks(lambda rows: np.random.default_rng().permutation(rows))
    expected = gpusvm.SVC().fit(X, y).dual_objective_
    frame = dd.from_dask_array(table, columns=list("abcdey"))
    for pair in [(table[:, :-1], table[:, -1]), (frame.drop(columns="y"), frame["y"])]:
        assert SVC().fit(*pair).dual_objective_ == pytest.approx(expected, rel=1e-5)


def test_some_columns_of_a_parquet_file(client, tmp_path):
    X, y = blobs(300)
    table = pd.DataFrame(X, columns=list("abcde")).assign(y=y).convert_dtypes()
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    lazy = dd.read_parquet(tmp_path / "rows.parquet", split_row_groups=True)
    model = SVC().fit(lazy[["a", "b"]], lazy["y"])
    assert_exact(model, X[:, :2], y)
    assert model.score(lazy[["a", "b"]], lazy["y"]) == model.score(table[["a", "b"]], y)


@pytest.mark.parametrize("n_rows", [0, 700, 1500])
def test_products_match_the_reference(client, n_rows):
    (X, y), rng, kernel = blobs(900), np.random.default_rng(0), KERNELS["poly"]
    rows = rng.integers(len(X), size=n_rows)
    products = [
        Product(each, rng.integers(len(X), size=size), rng.normal(size=size))
        for each, size in [(rows, 2500), (rows, 3), (rows[:5], 0), (rows[:1], 40)]
    ]
    with on_workers(SVC(), chunked(X), y, None) as (sharded, _, _):
        results = ClusterMatrix(sharded, kernel).multiply(products)
    for (rows, columns, weights), result in zip(products, results, strict=True):
        assert_allclose(result, reference.gram(kernel, X[rows], X[columns]) @ weights, atol=1e-9)


def test_rows_in_memory_are_spread_over_the_workers(client):
    X, y = blobs(600)
    assert_exact(SVC().fit(X.tolist(), y), X, y)


def test_the_same_chunks_give_the_same_bits_and_outlive_the_fit(client):
    X, y = blobs(1000)
    lazy = client.persist([da.from_array(X, chunks=(125, -1)) + 0, da.from_array(y) + 0])
    assert len({SVC().fit(*lazy).dual_coef_.tobytes() for _ in range(3)}) == 1
    assert_array_equal(lazy[1], y)


def test_a_worker_with_two_threads():
    X, y = blobs(1500)
    with local_cluster(1, processes=False, threads_per_worker=2):
        assert_exact(SVC().fit(chunked(X), y), X, y)


def test_several_targets_and_a_warm_start(client):
    X, y = regression_data(700)
    Y = np.column_stack([y, X[:, 2] ** 2 / 4])
    model = SVR(warm_start=True).fit(chunked(X), chunked(Y))
    assert_allclose(model.predict(chunked(X)), gpusvm.SVR().fit(X, Y).predict(X), atol=0.01)
    cold = model.n_iter_
    assert model.fit(chunked(X), Y).n_iter_ < cold / 10
    assert model.score(chunked(X), chunked(Y)) == pytest.approx(model.score(X, Y))


def test_training_curves(client):
    X, y = blobs(12)
    model = SVC(history=True, C=0.1).fit(chunked(X), chunked(y))
    assert model.history_["train_score"][-1] == model.score(X, y)


def test_the_second_order_finish(client, monkeypatch):
    X, y = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear", C=100).fit(chunked(X), y)
    assert_exact(model, X, y)
    assert model.n_iter_[0] < 200_000  # SMO alone takes a hundred million


@pytest.mark.filterwarnings("ignore:Solver stopped at a KKT gap")
def test_the_linear_kernel_s_sums_do_not_cancel_across_shards(client):
    X, y = blobs(1500, 4)
    y, far = X @ np.arange(4.0) + y, (X + 3) * [1, 1e3, 1e6, 1e6]
    raw = SVR(kernel="linear", C=100).fit(chunked(far), y)
    assert raw.score(far, y) > gpusvm.SVR(kernel="linear").fit(X, y).score(X, y) - 0.01


def test_float64_takes_over_where_float32_cancels(client):
    X, y = blobs(1500, n_features=3)
    X[::2, 0] += 1e4
    model = SVC(gamma=0.5, C=10).fit(chunked(X), y)
    assert_exact(model, X, y)


def test_the_clients_bytes_a_round_do_not_grow_and_it_gets_no_rows(client, monkeypatch):
    call, most = DaskTeam.call, {}

    def metered(team, calls):
        results = call(team, calls)
        if calls[0][-1][0] == "part.report":
            most[len(X)] = max(most.get(len(X), 0), len(pickle.dumps((calls, results))))
        elif calls[0][-1][0] == "fetch":
            fetched.append(sum(map(len, results)))
        return results

    monkeypatch.setattr(DaskTeam, "call", metered)
    for n_rows in (12_000, 48_000):
        (X, y), fetched = blobs(n_rows, n_features=20, separation=2), []
        model = SVC(cache_size=1).fit(chunked(X), y)  # a working set of 512 on each worker
        assert fetched.pop() == len(model.support_) < n_rows / 4
        assert max(fetched) < 100
    assert max(most.values()) <= 2 * 512 * 12 + 2000  # a number and a coefficient for each member


def test_prediction_is_lazy_and_is_of_the_model_as_it_was(client):
    X, y = blobs(300)
    model = gpusvm.dask.OneClassSVM().fit(chunked(X))
    model.predict(da.from_delayed(dask.delayed(pytest.fail)("computed"), X.shape, X.dtype))
    unknown_sizes = chunked(X)[chunked(y) == 1]
    lazy = model.predict(unknown_sizes), model.score_samples(unknown_sizes)
    expected = model.predict(X[y == 1]), model.score_samples(X[y == 1])
    model.set_params(nu=0.1).fit(chunked(X))
    for each, wanted in zip(lazy, expected, strict=True):
        assert (type(each), each.dtype) == (da.Array, wanted.dtype)
        assert_allclose(each.compute(), wanted)
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(chunked(X[:, :4]))


@pytest.mark.parametrize("chunks", [(70, 5), (70, 2)])
@pytest.mark.parametrize("all_columns", [True, False])
def test_sizes_need_not_be_known(client, chunks, all_columns):
    X, y = blobs(200)
    rows, columns = X[:, 1] > -1, all_columns | (np.arange(5) != 2)
    lazy_rows = da.from_array(rows, chunks=70)
    lazy = da.from_array(X, chunks=chunks)[lazy_rows]
    lazy = lazy if all_columns else lazy[:, da.from_array(columns, chunks=chunks[1])]
    labels = da.from_array(y, chunks=70)[lazy_rows]
    model = SVC().fit(lazy, labels, labels + 1.0)
    X, y = X[rows][:, columns], y[rows]
    assert_exact(model, X, y, y + 1.0)
    assert_allclose(model.decision_function(lazy).compute(), model.decision_function(X))
    assert model.score(lazy, labels) == model.score(X, y)


def test_an_ordinary_estimator_computes_input_of_unknown_size(client):
    X, y = blobs(100)
    frame, expected = dd.from_array(X, chunksize=30), gpusvm.SVC().fit(X, y).dual_coef_
    for lazy in (frame, frame.values):
        assert_array_equal(gpusvm.SVC().fit(lazy, y).dual_coef_, expected)


def test_workers_can_be_patched(client):
    def homes():
        return set(client.run(lambda: import_module("sklearn.svm").SVC.__module__).values())

    client.run(gpusvm.patch_sklearn)
    during = homes()
    client.run(gpusvm.unpatch_sklearn)
    assert (during, homes()) == ({gpusvm.SVC.__module__}, {"sklearn.svm._classes"})


def test_the_model_needs_no_dask(client, tmp_path):
    X, y = blobs(300)
    model = SVC().fit(chunked(X), y)
    (tmp_path / "pickle").write_bytes(pickle.dumps((model, X)))
    gpusvm.save(model, tmp_path / "saved")
    saved = gpusvm.load(tmp_path / "saved")
    lazy = chunked(X, (0.5, 0.5)).map_blocks(saved.predict, drop_axis=1, dtype=y.dtype)
    assert_array_equal(lazy, model.predict(X))
    assert_array_equal(model.to_sklearn().predict(X), model.predict(X))
    script = """
import pickle, sys
sys.modules["dask"] = sys.modules["distributed"] = None
import gpusvm
model, X = pickle.load(open(sys.argv[1] + "/pickle", "rb"))
saved = gpusvm.load(sys.argv[1] + "/saved")
print(model.predict(X).sum(), saved.predict(X).sum(), type(saved) is gpusvm.SVC)
try:
    model.fit(X, X[:, 0] > 0)
except ModuleNotFoundError as error:
    print(error)
"""
    total = model.predict(X).sum()
    assert run_python(script, tmp_path).splitlines() == [
        f"{total} {total} True",
        'A fit on a cluster needs Dask: pip install "gpusvm[dask]"',
    ]


def test_bad_input_is_refused_and_leaves_nothing_behind(client):
    X, y = blobs(100)
    mixed = da.concatenate([chunked(X), chunked(X).map_blocks(sparse.csr_array, meta=X[:0])])
    for model, rows, labels, message in [
        (SVC(), chunked(np.where(X > 3, np.nan, X)), y, "contains NaN"),
        (SVC(), chunked(X * 1e200), y, "overflow"),
        (SVC(), chunked(X), y[1:], "inconsistent numbers of samples"),
        (SVC(), chunked(X), None, "requires y"),
        (SVC(), chunked(X), 0 * y, "greater than one"),
        (SVC(), chunked(X[:, 0]), y, "two-dimensional"),
        (SVC(), chunked(X[:0]), y[:0], "0 samples"),
        (SVC(), da.zeros((2**31, 2), chunks=(2**28, 2)), y, "the limit is"),
        (SVC(), mixed, np.tile(y, 2), "chunks of X differ"),
        (SVC(kernel="precomputed"), chunked(X @ X.T), y, "cannot be fitted on a cluster"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(rows, labels)
        assert vars(model) == model.get_params()
    eventually(lambda: not open_shards(client))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_checkpoint_knows_its_rows_however_they_are_chunked(client, tmp_path, form):
    X, y = blobs(400)
    model = SVC(checkpoint=tmp_path / "fit").fit(chunked(form(X)), y)
    assert clone(model).fit(chunked(form(X), (0.1, 0.9)), y).n_iter_ < model.n_iter_ / 10
    assert local_twin(model).fit(form(X), y).n_iter_ < model.n_iter_ / 10
    X[[0, -1]] = X[[-1, 0]]
    with pytest.raises(ValueError, match="different X"):
        clone(model).fit(chunked(form(X)), y)


def assert_resumes(path, X, y):
    resumed, whole = (
        SVC(checkpoint=path).fit(chunked(X), y),
        SVC(cache_size=0.25).fit(chunked(X), y),
    )
    assert_exact(resumed, X, y)
    assert resumed.dual_objective_ == pytest.approx(whole.dual_objective_, rel=1e-6)
    assert_allclose(resumed.decision_function(X), whole.decision_function(X), atol=0.005)
    assert resumed.n_iter_ < 0.8 * whole.n_iter_


def test_a_fit_resumes_after_its_own_process_is_killed(client, tmp_path):
    script = """
import os, signal, sys
import distributed, gpusvm.dask
from gpusvm.cluster import matrix, workspace
from gpusvm.io.checkpoint import Checkpoint
from tests.support import blobs
matrix._SMALL, rounds, solve = 0, [], workspace.ClusterWorkspace.solve
def solve_or_die(self):
    rounds.append(solve(self))
    if len(rounds) == 6:
        os.kill(os.getpid(), signal.SIGKILL)
workspace.ClusterWorkspace.solve, Checkpoint.is_due = solve_or_die, lambda self: True
with distributed.Client(sys.argv[1]):
    gpusvm.dask.SVC(checkpoint=sys.argv[2], cache_size=0.25).fit(*blobs(3000))
"""
    command = [sys.executable, "-c", script, client.scheduler.address, tmp_path / "fit"]
    assert subprocess.run(command, cwd=ROOT, timeout=PATIENCE).returncode == -signal.SIGKILL
    eventually(lambda: not open_shards(client))
    assert_resumes(tmp_path / "fit", *blobs(3000))


def watch_searches(dask_worker):
    """Note the fits that each matrix on this worker is made for."""
    dask_worker.fits_by_matrix, make = [], Solvers.__init__
    dask_worker.transfer_incoming_log.clear()

    def noting(self, X, device, cache_bytes, n_fits, *others):
        dask_worker.fits_by_matrix.append(n_fits)
        make(self, X, device, cache_bytes, n_fits, *others)

    Solvers.__init__ = noting


def test_a_search_gives_each_worker_x_once_and_one_matrix_for_its_fits(client, monkeypatch):
    X, y = blobs(400, n_features=30)
    search = gpusvm.GridSearchCV(gpusvm.SVC(), {"C": [0.1, 1, 10], "gamma": [0.01, 0.03]})
    expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
    scatter, scattered = client.scatter, []
    monkeypatch.setattr(
        client, "scatter", lambda data, **how: scattered.append(data) or scatter(data, **how)
    )
    client.run(watch_searches)
    with joblib.parallel_config(backend="dask"):
        assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], expected, atol=1e-12)
    seen = client.run(lambda dask_worker: dask_worker.fits_by_matrix)
    assert list(seen.values()) == [[15], [15]]
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)).values()
    passed_on = [size for log in logs for entry in log for size in entry["keys"].values()]
    assert sum(each is X for each in scattered) == passed_on.count(X.nbytes) == 1


def test_a_worker_computes_on_its_gpu(emulate):
    X, y = blobs(1100, n_features=3, separation=2.5)
    device = emulate()
    with local_cluster(1, processes=False) as client:
        model = SVC(device="cuda").fit(chunked(X), y)
        eventually(lambda: not open_shards(client))
    assert model.device_ == device.name
    assert device.log.count(("upload", X.nbytes)) == 1
    assert device.launches()["update"] > 0
    assert_exact(model.set_params(device="cpu"), X, y)


@pytest.fixture
def kill_in_mid_fit(client, monkeypatch):
    """A worker is killed in the sixth round. Its nanny then starts another."""
    client.wait_for_workers(2)
    rounds, solve = [], ClusterWorkspace.solve
    address, process = max(client.run(os.getpid).items())

    def solve_and_kill(self):
        rounds.append(solve(self))
        if len(rounds) == 6:
            os.kill(process, signal.SIGKILL)

    monkeypatch.setattr(ClusterWorkspace, "solve", solve_and_kill)
    with pytest.warns(DeviceWarning, match=f"lost the Dask worker {address}, and goes on"):
        yield
    client.wait_for_workers(2)
    eventually(lambda: not open_shards(client))


@pytest.mark.usefixtures("kill_in_mid_fit")
@pytest.mark.parametrize("form", [chunked, np.asarray])
def test_a_fit_goes_on_from_its_last_coefficients_when_a_worker_is_killed(form):
    X, y = blobs(3000)
    model = SVC(cache_size=0.25).fit(form(X), y)
    assert_exact(model, X, y)
    assert model.n_iter_ < 1.3 * SVC(cache_size=0.25).fit(form(X), y).n_iter_


@pytest.mark.usefixtures("kill_in_mid_fit")
@pytest.mark.parametrize("cause", ["other rows each time", "had been scattered"])
def test_rows_that_cannot_be_made_again_end_the_fit_and_the_next_resumes(client, tmp_path, cause):
    (X, y), runs = blobs(3000), tmp_path / "runs"

    def changing(rows, block_id=None):
        (mark := runs.with_suffix(f".{block_id[0]}")).touch(exist_ok=True)
        rows = rows + len(mark.read_text())
        mark.write_text("ran")
        return rows

    if cause == "had been scattered":
        homes = zip(np.split(X, 2), sorted(client.nthreads()), strict=True)
        parts = [client.scatter(rows, workers=[address], hash=False) for rows, address in homes]
        lazy = da.concatenate([da.from_delayed(part, (1500, 5), float) for part in parts])
    else:
        lazy = da.from_array(X, chunks=(300, -1)).map_blocks(changing, meta=X[:0])
    model = SVC(checkpoint=tmp_path / "fit", cache_size=0.25)
    with pytest.raises(WorkerLostError, match=cause):
        model.fit(lazy, y)
    assert not hasattr(model, "classes_")
    assert_resumes(tmp_path / "fit", X, y)
