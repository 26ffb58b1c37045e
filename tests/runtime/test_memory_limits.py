"""Limits on address space, which count memory as soon as it is asked for."""

import pytest

from gpusvm.runtime.memory import available_bytes
from tests.support import run_python

pytestmark = pytest.mark.host_only

MEMINFO = "MemAvailable: 9000 kB\nCommitLimit: 7000 kB\nCommitted_AS: 2000 kB\n"
STATUS = "Name:\tpython\nGroups:\t\nVmSize:\t 3000 kB\nVmData:\t 1000 kB\n"


@pytest.mark.parametrize(
    ("address_space", "data", "overcommit", "kibibytes"),
    [
        ("unlimited", "unlimited", 0, 9000),
        (4000 * 1024, "unlimited", 0, 1000),
        (8000 * 1024, 4000 * 1024, 1, 3000),
        (1024, "unlimited", 0, 0),
        ("unlimited", "unlimited", 2, 5000),
    ],
)
def test_available_memory_respects_them(tmp_path, address_space, data, overcommit, kibibytes):
    limits = f"Max data size  {data}  unlimited\nMax address space  {address_space}  unlimited\n"
    files = {"meminfo": MEMINFO, "self/status": STATUS, "self/limits": limits}
    for name, text in {**files, "sys/vm/overcommit_memory": f"{overcommit}\n"}.items():
        (tmp_path / "proc" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "proc" / name).write_text(text)
    assert available_bytes(tmp_path) == 1024 * kibibytes


def test_a_search_and_a_fit_stay_within_a_real_limit():
    script = """
import gc, resource
import gpusvm
from gpusvm.runtime.memory import available_bytes
from tests.support import blobs

X, y = blobs(6000, 100, separation=3)  # their table would take 144 MB
model = gpusvm.SVC(cache_size=4000, device="cpu")
search = gpusvm.GridSearchCV(model, {"C": [1, 10]}, cv=3, error_score="raise")
print(search.fit(X, y).best_score_)
for limit, field in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
    gc.collect()
    used = int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (used + 160 * 2**20, before[1]))
    assert 150 * 2**20 < available_bytes() < 170 * 2**20
    print(search.fit(X, y).best_score_)
    resource.setrlimit(limit, before)
"""
    free, *limited = map(float, run_python(script).split())
    assert limited == pytest.approx([free] * 2, abs=1e-3)
