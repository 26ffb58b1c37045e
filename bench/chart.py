"""The README's chart: ``python -m bench.chart RESULTS.json ... PICTURE``, from ``bench --json``."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_GROUPS = ("binary", "family", "hard", "sparse", "linear")
_TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="a later file's case replaces one")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in options.results]
    rows = {
        case["name"]: case["libraries"]["gpusvm-cpu"]
        for report in reports
        for case in report["cases"]
        if case["group"] in _GROUPS
    }
    names = sorted(rows, key=lambda name: rows[name]["fit_speedup"])
    places, machine = np.arange(len(names)), reports[0]["machine"]

    figure = Figure((7.5, 5.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    fits = np.array([rows[name]["fit_speedup"] for name in names])
    bars = axes.barh(places, fits - 1, 0.7, left=1, color="#9ecae1", label="fit")
    axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in fits], padding=3, fontsize=8)
    predictions = [rows[name]["predict_speedup"] for name in names]
    axes.plot(predictions, places - 0.3, "^", color="#d95f02", markersize=4, label="predict")
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick}×" for tick in _TICKS])
    axes.set_yticks(places, names, fontsize=9)
    axes.set_xlabel(
        f"times as fast as the faster peer\n{machine['cores']} cores, {machine['processor']}"
    )
    axes.legend(loc="lower right", reverse=True, frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.01)
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
