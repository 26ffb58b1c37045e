"""What is particular to the CPU backend: memory, threads and vector widths."""

import os
import shutil
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from gpusvm import SVC, LinearSVC
from gpusvm.runtime.memory import available_bytes
from gpusvm.runtime.numba_private import NamedBySignature
from gpusvm.runtime.threads import in_parallel, one_blas_thread, thread_count
from tests.support import ROOT, assert_exact, blobs, run_python

pytestmark = pytest.mark.host_only


@pytest.mark.parametrize(("n_classes", "cache_size"), [(2, 0.5), (2, 20), (5, 8)])
def test_memory_is_the_data_the_state_and_the_cache(n_classes, cache_size):
    X, y = blobs(8000, 150, n_classes, separation=3)  # an n × n matrix would take 256 MB
    SVC(device="cpu").fit(X[:2000], y[:2000] % 2)  # loads the compiled loops
    tracemalloc.start()
    model = SVC(device="cpu", cache_size=cache_size).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 12 * X.size + 200 * len(X) * (n_classes - 1) + cache_size * 2**20
    assert_exact(model, X, y)


GIB = 1 << 30
MEMINFO = {"proc/meminfo": f"MemTotal: {64 << 20} kB\nMemAvailable: {32 << 20} kB\n"}
V1, V2 = "sys/fs/cgroup/memory/", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 32),
        ({"proc/self/cgroup": "0::/\n", V2 + "memory.max": "max\n"}, 32),
        (
            {
                "proc/self/cgroup": "0::/pod/job\n",
                V2 + "pod/job/memory.max": "max\n",
                V2 + "pod/memory.max": f"{8 * GIB}\n",
                V2 + "pod/memory.current": f"{3 * GIB}\n",
                V2 + "pod/memory.stat": f"anon 5\ninactive_file {GIB}\n",
            },
            6,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/not-mounted-here\n",
                V1 + "memory.limit_in_bytes": f"{4 * GIB}\n",
                V1 + "memory.usage_in_bytes": f"{GIB}\n",
            },
            3,
        ),
    ],
)
def test_available_memory_respects_container_limits(tmp_path, files, expected):
    for name, text in {**MEMINFO, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == expected * GIB


@pytest.mark.parametrize(
    ("size", "work", "multiple"), [(0, 1e9, 1), (1, 1e12, 64), (1000, 1e11, 64), (77, 0, 8)]
)
def test_share_covers_the_range_once(size, work, multiple):
    seen = []
    in_parallel(lambda a, b: seen.append((a, b)), size, work, multiple)
    assert [k for a, b in sorted(seen) for k in range(a, b)] == list(range(size))
    assert all(a % multiple == 0 for a, _ in seen)


def test_an_error_on_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda a, b: 1 / (a - 5), 8, 1e12)


def test_thread_limits_apply_and_change_no_bit():
    X, y = blobs(4000)
    with threadpool_limits(1):
        assert thread_count() == 1
        alone = SVC(device="cpu").fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda _: SVC(device="cpu").fit(X, y), range(4)):
            assert_array_equal(model.dual_coef_, alone.dual_coef_)


@pytest.mark.parametrize("n_classes", [2, 6])
def test_ctrl_c_ends_a_fit_and_the_next_one_works(n_classes):
    X, y = blobs(3000)
    SVC(device="cpu").fit(X, y)
    long_job = blobs(400_000, 30, n_classes, separation=0.1)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        SVC(device="cpu").fit(*long_job), time.sleep(1)
    assert_exact(SVC(device="cpu").fit(X, y), X, y)


def test_ctrl_c_ends_a_prediction():
    X, y = blobs(3000, 300, separation=0.1)
    model, rows = SVC(device="cpu").fit(X, y), np.tile(X.astype(np.float32), (100, 1))
    expected, finished = model.predict(X), []
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        finished.append(model.predict(rows)), time.sleep(1)
    assert not finished
    assert np.array_equal(model.predict(X), expected)


FIT = """
from gpusvm import SVC
from tests.support import assert_exact, blobs
def fit():
    X, y = blobs(3000, 9)
    X = (X * 20).round()
    model = SVC(device="cpu").fit(X, y)
    assert_exact(model, X, y)
    assert model.score(X, y) > 0.9
fit()
"""


def test_a_read_only_home_and_install(tmp_path):
    """Root may write anywhere, so each place for a cache is blocked by a file instead."""
    shutil.copytree(
        ROOT / "gpusvm", tmp_path / "gpusvm", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in list((tmp_path / "gpusvm").glob("**/")):
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    unset = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    environment = {k: v for k, v in os.environ.items() if k not in unset} | {"HOME": str(home)}
    script = (
        "import gpusvm as g; print(g.__file__, *g.SVC().fit([[0], [1]], [4, 7]).predict([[2]]))"
    )
    assert run_python(script, cwd=tmp_path, env=environment) == f"{tmp_path}/gpusvm/__init__.py 7"


def test_a_forked_child_can_fit():
    fork = """
import multiprocessing
child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
child.start(), child.join(100), print(child.exitcode)
"""
    assert run_python(FIT + fork) == "0"


def test_variants_compiled_at_once_do_not_share_a_cache_file(tmp_path):
    def save_unaware_of_the_other(key):
        cache = NamedBySignature(str(tmp_path), "loop", 0)
        cache._load_index = dict
        cache.save(key, f"code for {key}")

    save_unaware_of_the_other("float32")
    first_index = (tmp_path / "loop.nbi").read_bytes()
    save_unaware_of_the_other("float64")
    (tmp_path / "loop.nbi").write_bytes(first_index)
    assert NamedBySignature(str(tmp_path), "loop", 0).load("float32") == "code for float32"


def test_a_processor_without_wide_vectors():
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    report = "from gpusvm.backends.cpu.loops.simd import VECTOR_BYTES; print(VECTOR_BYTES)"
    assert run_python(FIT + report, env=environment) == "128"


def test_short_blas_calls_get_one_thread_and_the_setting_comes_back(monkeypatch):
    def blas_threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    seen, solve, (X, y) = [], np.linalg.solve, blobs(200, 60, n_classes=3)
    monkeypatch.setattr(
        np.linalg, "solve", lambda *a: seen.append((*blas_threads(), thread_count())) or solve(*a)
    )
    with threadpool_limits(2):
        ours = thread_count()
        LinearSVC(device="cpu").fit(X, y)
        with pytest.raises(KeyboardInterrupt), one_blas_thread(), one_blas_thread():
            raise KeyboardInterrupt
        assert blas_threads() == {2}
    assert set(seen) == {(1, ours)}
