"""``python -m bench``: time each case in each library that imports, and check every answer."""

import argparse
import json
import math
import os
import pickle
import platform
import statistics
import sys
import tempfile
import time
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import Case, all_cases
from bench.measure import LIBRARIES, PREDICTED_ROWS, measure, run_python
from bench.score import score
from bench.start_up import start_up

Row = dict[str, Any]
_TOL = 1e-3
_CPU_PEERS = ("scikit-learn", "intelex")


def available_libraries() -> list[str]:
    found = [name for name, (module, _) in LIBRARIES.items() if find_spec(module.split(".")[0])]
    probe = "from gpusvm.backends.choice import open_backend; open_backend('cuda')"
    if run_python("-c", probe, timeout=120):
        found.remove("gpusvm-cuda")
    return found


def run_case(case: Case, libraries: list[str], deadline: float, timeout: float) -> dict[str, Row]:
    X, y = case.load()
    n_predicted = 1 if case.group == "small" else PREDICTED_ROWS
    test_rows = X[np.random.default_rng(0).permutation(len(y))[:n_predicted]]
    rows: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((case.kind, case.params, X, y, test_rows)))
        for library in libraries:
            rows[library] = measure(
                library, job, max(min(timeout, deadline - time.monotonic()), 0.1)
            )
    expected = rows.get("scikit-learn", {}).get("predictions")
    for row in (row for row in rows.values() if "error" not in row):
        row["gap"], row["objective"] = score(case.kind, case.params, row.pop("model"), X, y)
        predictions = np.ravel(row.pop("predictions")).astype(float)
        if expected is not None:
            margin = 0.01 * y.std() if case.kind.endswith("SVR") else 0
            row["agreement"] = float(np.mean(np.abs(predictions - expected) <= margin))
    for library in (each for each in rows if each.startswith("gpusvm")):
        _compare(library, rows)
    return rows


def _compare(library: str, rows: dict[str, Row]) -> None:
    """Speed-ups over the fastest peer. A time counts only if the answer is exact."""
    own = rows[library]
    peers = [
        row
        for name, row in rows.items()
        if not name.startswith("gpusvm") and "error" not in row
        if library == "gpusvm-cuda" or name in _CPU_PEERS
    ]
    own["exact"] = "error" not in own
    if own["exact"] and math.isnan(own["gap"]):
        own["exact"] = all(own["objective"] <= peer["objective"] * (1 + 1e-9) for peer in peers)
    elif own["exact"]:
        own["exact"] = own["gap"] <= 2 * _TOL
    if own["exact"] and peers:
        for step in ("fit", "predict"):
            own[f"{step}_speedup"] = min(peer[f"{step}_s"] for peer in peers) / own[f"{step}_s"]


def _describe(library: str, row: Row) -> str:
    if "error" in row:
        return f"  {library:13}{row['error']}"
    text = (
        f"  {library:13}fit {row['fit_s']:9.4f} s (cold {row['cold_fit_s']:7.3f})  "
        f"predict {row['predict_s']:8.5f} s  peak {row['peak_mb']:5.0f} MB  "
        f"gap {row['gap']:7.2g}  objective {row['objective']:.9g}"
    )
    if "agreement" in row and library != "scikit-learn":
        text += f"  agrees {row['agreement']:.2%}"
    if "fit_speedup" in row:
        text += f"  fit {row['fit_speedup']:.1f}x  predict {row['predict_speedup']:.1f}x"
    return text + ("" if row.get("exact", True) else "  NOT EXACT")


def summarise(results: list[Row]) -> list[Row]:
    ratios: dict[tuple[str, str], list[Row]] = {}
    for result in results:
        for library, row in result["libraries"].items():
            if "fit_speedup" in row:
                ratios.setdefault((result["group"], library), []).append(row)
    return [
        {
            "group": group,
            "library": library,
            "cases": len(rows),
            "fit_mean": statistics.geometric_mean(row["fit_speedup"] for row in rows),
            "fit_worst": min(row["fit_speedup"] for row in rows),
            "predict_mean": statistics.geometric_mean(row["predict_speedup"] for row in rows),
        }
        for (group, library), rows in ratios.items()
    ]


def machine() -> Row:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    wanted = ("scikit-learn", "numba", "numpy", "cupy", "cuml", "thundersvm")
    return {
        "processor": names[0] if names else platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{
            each.name: each.version
            for each in metadata.distributions()
            if each.name.startswith(wanted)
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="LIBSVM-format files")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="groups, cases or 'start-up'")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES)
    parser.add_argument("--json", type=Path, help="write the results here")
    parser.add_argument(
        "--timeout", type=float, default=600, help="seconds for a library on a case"
    )
    parser.add_argument("--budget", type=float, default=math.inf, help="seconds in all")
    options = parser.parse_args()
    if options.folder and not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    cases = all_cases(options.folder)
    known = {"start-up", *(name for case in cases for name in (case.group, case.name))}
    wanted = set(options.only or known)
    if not wanted <= known:
        parser.error(f"--only takes: {', '.join(sorted(known))}")

    deadline = time.monotonic() + options.budget
    libraries = options.libraries or available_libraries()
    report: Row = {"machine": machine(), "cases": [], "summary": []}
    print(report["machine"])
    if "start-up" in wanted:
        report["start_up"] = start_up()
        print("start-up:", {name: round(value, 2) for name, value in report["start_up"].items()})
    failed = False
    for case in (each for each in cases if wanted & {each.group, each.name}):
        if time.monotonic() > deadline:
            break
        print(f"{case.group} / {case.name}: {case.kind} {case.params}", flush=True)
        try:
            rows = run_case(case, libraries, deadline, options.timeout)
        except (FileNotFoundError, ValueError) as error:
            print(f"  left out: {'no data: ' * isinstance(error, OSError)}{error}")
            continue
        print("\n".join(_describe(*each) for each in rows.items()), flush=True)
        in_time = time.monotonic() < deadline
        failed |= any(
            not row.get("exact", True) and (in_time or "gap" in row) for row in rows.values()
        )
        report["cases"].append({"group": case.group, "name": case.name, "libraries": rows})
        report["summary"] = summarise(report["cases"])
        _save(report, options.json)
    _save(report, options.json)
    for line in report["summary"]:
        print(
            "{group}, {library}, {cases} cases: fit {fit_mean:.1f}x in the geometric mean and "
            "{fit_worst:.1f}x at worst, predict {predict_mean:.1f}x".format(**line)
        )
    return int(failed)


def _save(report: Row, path: Path | None) -> None:
    if path:
        plain = json.loads(json.dumps(report), parse_constant=lambda _: None)  # JSON has no NaN
        path.write_text(json.dumps(plain, indent=1) + "\n")


if __name__ == "__main__":
    sys.exit(main())
