"""gpusvm tune, against the same steps taken one by one."""

import os
import re
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import svm
from sklearn.model_selection import GridSearchCV

import gpusvm
from gpusvm.cli import grid, tune
from gpusvm.cli.task import Task
from gpusvm.core.kernel import KINDS, LAPLACIAN, NAMES, TRAITS
from gpusvm.io.dataset import read_libsvm
from tests.command_line import attempt, libsvm, refusal, run, text_of, write_data
from tests.support import blobs

pytestmark = pytest.mark.host_only

GRID = "-log2c -1,3,2 -log2g 1,-3,-2"


@pytest.fixture(autouse=True)
def rows(in_scratch_folder):
    """The test rows. Features differ widely in scale, and one is constant in training."""
    X, y = blobs(140, 4, 3, separation=2.5)
    X = X * [1, 1000, 0.01, 1] + [0, 5000, 0, 0]
    X[:100, 3] = 7
    write_data("train", X[:100], y[:100])
    write_data("test", X[100:], y[100:])
    return X[100:]


@pytest.mark.parametrize("options", ["", "-w1 3", "-s 3 -p 0.2", "-t 1 -d 2 -r 1"])
def test_it_finds_what_scaling_and_cross_validating_by_hand_do(options, rows):
    options += " -e 1e-6 -v 4"
    report = run(f"tune {GRID} {options} train test")
    run("scale -s range -o train.scaled train")
    run("scale -r range -o test.scaled test")
    sign, scores = -1 if "-s 3" in options else 1, {}
    for C in (0.5, 2.0, 8.0):
        for gamma in (0.125, 0.5, 2.0):
            line = run(f"train {options} -c {C} -g {gamma} train.scaled").split("\n")[0]
            scores[C, gamma] = float(line.split()[-1].rstrip("%"))
    found = re.search(r"Best c=(.*), g=(.*) CV \w+=(.*)", report).groups()
    C, gamma, score = map(float, found)
    assert score == pytest.approx(scores[C, gamma], rel=1e-4)
    assert sign * scores[C, gamma] == max(sign * each for each in scores.values())

    libsvm(f"train {options.replace('-v 4', '')} -c {C} -g {gamma} train.scaled by_hand")
    expected = libsvm("predict test.scaled by_hand expected")
    assert expected.split(" = ")[0] in report
    run("predict test train.model again")
    for predicted in (
        *map(np.loadtxt, ("test.predict", "again")),
        gpusvm.load("train.model").predict(rows),
    ):
        assert_allclose(predicted, np.loadtxt("expected"), atol=1e-3)


@pytest.mark.parametrize(
    ("scoring", "labels"),
    [
        ("f1", [-1, 1]),
        ("recall", [1, 2]),
        ("roc_auc", [5, 3]),
        ("average_precision", [0, 1]),
        ("f1_macro", [0, 2, 4]),
        ("neg_mean_absolute_error", [0.5, 2]),
    ],
)
def test_scoring_is_that_of_scikit_learn(scoring, labels):
    X, y = blobs(60, 3, len(labels), separation=1.5)
    if len(labels) > 2:  # Tied votes go by the order in which the classes appear.
        X, y = X[np.argsort(y)], np.sort(y)
    write_data("data", X, y := np.array(labels)[y])
    flags, model = ("-s 3", svm.SVR) if "error" in scoring else ("-s 0", svm.SVC)
    line = f"{flags} {GRID} -e 1e-7 -v 3 --no-scale --scoring {scoring} -out scores data"
    report, options = run(f"tune {line}"), tune.parser().read(line.split())
    folds = Task(read_libsvm("data"), options).draw_folds(3)
    search = GridSearchCV(
        model(tol=1e-7),
        {"C": [0.5, 2, 8], "gamma": [0.125, 0.5, 2]},
        scoring=scoring,
        cv=[(np.delete(np.arange(60), rows), rows) for rows in folds],
    ).fit(X, y)
    scores = np.array(re.findall("rate=(.*)", text_of("scores")), float)
    assert_allclose(scores, search.cv_results_["mean_test_score"], atol=1e-5)
    assert float(re.search(f"Best .* CV {scoring}=(.*)", report)[1]) == max(scores)


def test_a_scorer_that_needs_probabilities_gets_them_in_the_right_order():
    report = run("tune -c 2 -log2g -1,-1,1 --scoring roc_auc_ovr train")
    assert float(re.search("Best .* CV roc_auc_ovr=(.*)", report)[1]) > 0.8


@pytest.mark.parametrize("options", ["-s 0", "-s 3"])
def test_a_large_search_follows_the_ridge_to_an_exact_leader(options, monkeypatch):
    monkeypatch.setattr(grid, "_FEW_ROWS", 300)
    X = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    y = np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + np.random.default_rng(1).normal(0, 0.3, 300)
    write_data("data", X, y if "3" in options else (y > 0.6).astype(int))
    line = f"tune {options} -v 3 -log2c -5,5,2 -log2g 3,-7,-2 --no-scale"
    quick, whole = (run(f"{line} {flag} data") for flag in ("", "--exhaustive"))
    tried = [dict(re.findall(r"Tried (.*) CV \w+=(\S+)", each)) for each in (quick, whole)]
    assert len(tried[0]) < len(tried[1]) == 6 * 6
    (point, score), (_, best) = (re.findall(r"Best (.*) CV \w+=(.*)", e)[0] for e in (quick, whole))
    assert float(score) == pytest.approx(float(tried[1][point]), rel=1e-3)
    assert float(score) == pytest.approx(float(best), rel=0.01)


def test_svm_predict_refuses_a_model_whose_scaling_it_would_miss():
    run(f"tune {GRID} train")
    assert subprocess.run(["svm-predict", "test", "train.model", "out"]).returncode == 1
    run(f"tune {GRID} --no-scale train")
    assert "Accuracy" in libsvm("predict test train.model out")


def test_a_table_with_probabilities_and_a_heat_map():
    X, y = blobs(60, 3, separation=5)
    frame = pd.DataFrame(X * [1, 1e4, 1], columns=list("abc")).assign(y=np.array(["no", "yes"])[y])
    frame.to_csv("t.csv", index=False)
    frame[list("cba")].to_csv("new.csv", index=False)
    run(f"tune {GRID} -b 1 --target y --heat-map map.svg --model m t.csv new.csv")
    assert "<svg" in text_of("map.svg")
    output = pd.read_csv("new.csv.predict", sep=" ")
    assert output.labels.tolist() == frame.y.tolist()
    chances = gpusvm.load("m").predict_proba(frame[list("abc")])
    assert_allclose(chances, output[["no", "yes"]], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "searched"),
    [("-t 0", "c"), ("-g 1", "c"), ("-log2g null", "c"), ("-c 2", "g"), ("-s 1", "g")],
)
def test_only_free_parameters_are_searched(options, searched):
    assert re.fullmatch(
        rf"Best {searched}=[\d.]+ CV rate=.*\n", run(f"tune -q {GRID} {options} train")
    )


def test_the_options_of_grid_py():
    expected = run(f"tune {GRID} train")
    flags = f"{GRID} -svmtrain /usr/bin/svm-train -png map.png"
    outcome = attempt(f"tune {flags} -gnuplot null -out null -resume train")
    assert (outcome.out, "-resume is ignored" in outcome.err) == (expected, True)
    assert sorted(os.listdir()) == ["test", "train", "train.model"]
    assert run(f"tune {flags} -gnuplot gnuplot -resume scores -out scores train") == expected
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    scores = re.findall(r"log2c=(\S+) log2g=(\S+) rate=(\S+)\n", text_of("scores"))
    assert {each[:2] for each in scores} == set(product(["-1", "1", "3"], ["1", "-1", "-3"]))
    assert f"rate={max(float(each[2]) for each in scores):g}\n" in expected


def test_a_file_name_that_is_joined_to_its_option_overwrites_no_other():
    before = text_of("train")
    run(f"tune {GRID} -omine train test")
    assert (text_of("train"), Path("mine").exists()) == (before, True)


def test_sparse_data_stays_sparse_and_a_precomputed_kernel_unscaled():
    Path("sparse").write_text("".join(f"{k % 2} {k % 2 + 1}:3 {10**8 + k}:2\n" for k in range(20)))
    assert "Scaling to [0, 1]" in run(f"tune {GRID} sparse")
    X, y = blobs(30, separation=4)
    write_data("gram", np.column_stack([np.arange(1, 31), X @ X.T]), y, first_index=0)
    assert "(30/30)" in run(f"tune {GRID} -t 4 gram gram")
    assert text_of("gram.model").startswith("svm_type")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train my.model", "To name the model, pass --model"),
        ("-s 2 train", "no labels to score"),
        ("--scoring r2 train", "--scoring must be one of accuracy"),
        ("-s 3 --scoring f1 train", "--scoring must be one of d2_"),
        ("--scoring f1 train", "f1 does not suit these targets"),
        ("-t 0 -c 1 train", "neither C nor gamma"),
        ("-log2c 1,5,-1 train", "must lead from first to last"),
        ("-log2c 1,5 train", "first,last,step"),
        ("-t 0 --heat-map a.png train", "over both C and gamma"),
        ("--heat-map a.doc train", "must end in one of"),
        ("--model test train test", "would be overwritten"),
    ],
)
def test_mistakes(line, cause):
    assert cause in refusal(f"tune {line}")


@pytest.mark.parametrize("kernel", NAMES[LAPLACIAN:])
def test_each_added_kernel_is_tuned_saved_and_read(kernel, rows):
    report, traits = run(f"tune {GRID} -t {kernel} train test"), TRAITS[KINDS[kernel]]
    assert ("Scaling to [0, 1]" in report) == traits.nonnegative
    assert (", g=" in report) == ("gamma" in traits.parameters)
    pipeline, rows[:5] = gpusvm.load_libsvm("train.model"), rows[:5] - [9, 0, 0, 0]
    write_data("low", rows, np.zeros(len(rows)))  # some are below the training range
    run("predict low train.model out")
    assert pipeline[-1].kernel == kernel
    assert_allclose(np.loadtxt("out"), pipeline.predict(rows))
    assert (attempt(f"train -t {kernel} train").code == 1) == traits.nonnegative
