"""Times the command line against LIBSVM and LIBLINEAR, and its reader against scikit-learn's.

    python -m bench.command_line FOLDER [guide] [reading] [small] [train] [apply] [tune]
                                        [linear] [svmutil]

FOLDER holds the public files that docs/benchmarks.md names. Commands are timed as whole processes.
"""

import argparse
import bz2
import gzip
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from sklearn.datasets import load_svmlight_file

from gpusvm.io.dataset import read_libsvm

_GUIDE = {"svmguide1": "-c 2 -g 2", "svmguide3": "-c 128 -g 0.125"}
_OURS = f"{shlex.quote(sys.executable)} -m gpusvm "
_LINEAR_SCRIPT = "{train} -q -v 5 {a} && {train} -q {a} {at}/m && {predict} {b} {at}/m {at}/o"
_PYTHON_SCRIPT = """
import sys
from {}.svmutil import *
model = svm_train(*svm_read_problem(sys.argv[1]), "-q")
svm_predict(*svm_read_problem(sys.argv[2]), model)
"""


def shell(line: str) -> str:
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def compare(
    name: str, ours: Callable[[], object], theirs: Callable[[], object], runs: tuple[int, int]
) -> None:
    ours()  # compiles
    mine, other = seconds(ours, runs[0]), seconds(theirs, runs[1])
    print(f"{name:44}{mine:8.3f} s{other:9.3f} s{other / mine:7.1f}x", flush=True)


def compare_commands(line: str, scratch: Path, **files: Path) -> None:
    """In ``line``, {0} is a folder that each side has to itself."""
    sides = []
    for side, prefix in (("ours", _OURS), ("theirs", "svm-")):
        (folder := scratch / side).mkdir(exist_ok=True)
        names = {key: shlex.quote(str(path)) for key, path in files.items()}
        sides.append(partial(shell, prefix + line.format(shlex.quote(str(folder)), **names)))
    name = re.sub(r" (> )?\{0\}\S*", "", line).format(**{k: v.name for k, v in files.items()})
    compare(name, sides[0], sides[1], (5, 1))


def unpacked(folder: Path, name: str, scratch: Path) -> Path:
    (path := scratch / name).write_bytes(bz2.decompress((folder / f"{name}.bz2").read_bytes()))
    return path


def guide(folder: Path, scratch: Path) -> None:
    """The test rows that are right: raw, scaled, and scaled with the guide's parameters."""
    for name, chosen in _GUIDE.items():
        train, test, at = (
            shlex.quote(str(p)) for p in (folder / name, folder / f"{name}.t", scratch)
        )
        for tool, extra in ((_OURS, ""), ("svm-", ""), ("svm-", "-e 1e-6")):
            shell(
                f"{tool}scale -s {at}/r {train} > {at}/a && {tool}scale -r {at}/r {test} > {at}/b"
            )
            runs = (("", train, test), ("", f"{at}/a", f"{at}/b"), (chosen, f"{at}/a", f"{at}/b"))
            results = []
            for options, a, b in runs:
                shell(f"{tool}train -q {extra} {options} {a} {at}/m")
                results.append(shell(f"{tool}predict {b} {at}/m {at}/o"))
            who = "gpusvm" if tool == _OURS else f"LIBSVM {extra}"
            print(f"{name} {who:15}", *re.findall(r"\d+/\d+", " ".join(results)), flush=True)


def reading(folder: Path, scratch: Path) -> None:
    for name in ("a9a", "ijcnn1", "usps", "news20-counts"):
        plain, zipped = unpacked(folder, name, scratch), scratch / f"{name}.gz"
        zipped.write_bytes(gzip.compress(plain.read_bytes(), 6))
        for path in (plain, zipped, folder / f"{name}.bz2"):
            theirs = partial(load_svmlight_file, path, zero_based=True)
            compare(f"read {path.name}", partial(read_libsvm, path), theirs, (5, 3))


def small(folder: Path, scratch: Path) -> None:
    for line in ("train {a} {0}/m", "predict {a} {0}/m {0}/o", "scale {a} > {0}/o"):
        compare_commands(line, scratch, a=folder / "heart_scale")


def train(folder: Path, scratch: Path) -> None:
    compare_commands("train {a} {0}/m", scratch, a=unpacked(folder, "a9a", scratch))


def apply(folder: Path, scratch: Path) -> None:
    a, b, c = (unpacked(folder, name, scratch) for name in ("a9a", "a9a.t", "news20-counts"))
    shell(_OURS + shlex.join(["train", str(a), str(model := scratch / "a9a.model")]))
    for line in ("predict {b} {m} {0}/o", "scale {a} > {0}/o", "scale -l 0 {c} > {0}/o"):
        compare_commands(line, scratch, a=a, b=b, c=c, m=model)


def tune(folder: Path, scratch: Path) -> None:
    train, at = shlex.quote(str(folder / "svmguide3")), shlex.quote(str(scratch))
    ours = f"{_OURS}tune -o {at}/m {train}"
    grid = 'svm-grid -svmtrain "$(command -v svm-train)" -gnuplot null -out null'
    theirs = f"svm-scale {train} > {at}/a && {grid} {at}/a"
    compare("tune svmguide3", partial(shell, ours), partial(shell, theirs), (5, 1))


def compare_scripts(name: str, ours: str, theirs: str) -> None:
    """Also shows what each printed, since the results should be the same."""
    printed: dict[str, str] = {}

    def run(line: str) -> None:
        printed[line] = ", ".join(shell(line).splitlines())

    compare(name, partial(run, ours), partial(run, theirs), (3, 1))
    print(f"    {printed[ours]}; the peer: {printed[theirs]}")


def linear(folder: Path, scratch: Path) -> None:
    for names in (("covtype", "covtype"), ("usps", "usps.t"), ("a9a", "a9a.t")):
        a, b = (shlex.quote(str(unpacked(folder, name, scratch))) for name in names)
        script = partial(_LINEAR_SCRIPT.format, a=a, b=b, at=shlex.quote(str(scratch)))
        ours = script(train=f"{_OURS}train-linear", predict=f"{_OURS}predict")
        theirs = script(train="liblinear-train", predict="liblinear-predict")
        compare_scripts(f"LIBLINEAR script {names[0]}", ours, theirs)


def svmutil(folder: Path, scratch: Path) -> None:
    files = [str(unpacked(folder, name, scratch)) for name in ("a9a", "a9a.t")]
    scripts = (_PYTHON_SCRIPT.format(package) for package in ("gpusvm", "libsvm"))
    ours, theirs = (shlex.join([sys.executable, "-c", script, *files]) for script in scripts)
    compare_scripts("svmutil a9a", ours, theirs)


def main() -> None:
    every = (guide, reading, small, train, apply, tune, linear, svmutil)
    parts = {each.__name__: each for each in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    print(f"{'':44}{'gpusvm':>10}{'peer':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or parts:
            parts[name](options.folder, Path(scratch))


if __name__ == "__main__":
    main()
