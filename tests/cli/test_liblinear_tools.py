"""gpusvm train-linear and predict against the real liblinear-train and liblinear-predict."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpusvm
from tests.command_line import (
    assert_same_text,
    attempt,
    liblinear,
    libsvm,
    refusal,
    run,
    text_of,
    write_data,
)
from tests.support import blobs

pytestmark = pytest.mark.host_only


def write_sets(n_classes):
    """With 0 classes the targets are quantities. The test file is wider. Returns its rows."""
    X, y = blobs(160, 6, n_classes or 2)
    X = np.round(X * (np.abs(X) > 0.3), 3)
    y = np.array([7, -2, 3, 0])[y] if n_classes else X[:, 0] + y
    write_data("train", X[:100, :5], y[:100])
    write_data("test", X[100:], y[100:])
    return X[100:, :5]


@pytest.mark.parametrize("options", ["", "-B 2 -c 0.3 -w7 3 -p 0.3", "-B 0"])
@pytest.mark.parametrize(
    ("solver", "n_classes"),
    [*((s, n) for s in range(1, 6) for n in (2, 4)), (11, 0), (12, 0), (13, 0)],
)
def test_the_models_are_the_same_and_cross_both_ways(solver, n_classes, options):
    rows, line = write_sets(n_classes), f"-q -s {solver} {options} -e 1e-7 train"
    run(f"train-linear {line} a")
    liblinear(f"train {line} b")
    # With a hinge, LIBLINEAR's limit on iterations stops it short.
    assert_same_text(text_of("a"), text_of("b"), atol=0.03 if solver in (3, 13) else 1e-3)
    for model in "ab":
        assert run(f"predict test {model} ours") == liblinear(f"predict test {model} theirs")
        assert_same_text(text_of("ours"), text_of("theirs"), atol=1e-10)
        assert_allclose(gpusvm.load(model).predict(rows), np.loadtxt("theirs"), atol=1e-10)


def test_the_defaults_are_those_of_liblinear():
    write_data("train", *blobs(80), first_index=1)
    Path("train").write_text(re.sub("(?m)^0 ", "-1 ", text_of("train")))
    assert run("train-linear train").startswith("optimization finished")
    liblinear("train -e 1e-7 train b")
    assert_same_text(text_of("train.model"), text_of("b"), atol=1e-3)


def test_one_class_is_that_of_libsvm_with_a_linear_kernel():
    X, y = blobs(60)
    write_data("data", X + 3, y)
    run("train-linear -s 21 -n 0.3 -e 1e-7 data a")
    assert text_of("a").startswith(
        "solver_type ONECLASS_SVM\nnr_class 2\nnr_feature 5\nbias -1\nrho"
    )
    libsvm("train -s 2 -t 0 -n 0.3 -e 1e-7 data b")
    values = [run(f"predict --decision-values data {name} -").split()[1:] for name in "ab"]
    assert_allclose(*(np.loadtxt(each, delimiter=",")[:, 1] for each in values), atol=1e-3)


@pytest.mark.parametrize(("solver", "n_classes"), [(2, 4), (5, 2), (11, 0)])
def test_leave_one_out_is_that_of_liblinear(solver, n_classes):
    write_sets(n_classes)
    Path("few").write_text(
        "".join(text_of("train").splitlines(True)[:25]) + "5 1:9\n" * (solver < 5)
    )
    line = f"-q -s {solver} -B 1 -e 1e-7 -v 99 few"
    assert_same_text(run(f"train-linear {line}"), liblinear(f"train {line}"), atol=1e-3)
    assert not Path("few.model").exists()


@pytest.mark.parametrize("options", ["-c 0.01", "-s 11 -c 0.25 -p 0.4"])
def test_the_search_for_parameters(options):
    write_sets(0 if "11" in options else 2)
    Path("few").write_text("".join(text_of("train").splitlines(True)[:12]))
    line = f"-C {options} -e 1e-7 -v 12 few"
    ours, theirs = run(f"train-linear {line}"), liblinear(f"train -q {line}")
    assert_same_text(ours.splitlines()[-1], theirs.splitlines()[-1], atol=1e-3)
    if "11" not in options:
        assert "Best C" in run("train-linear -C -v 2 few")


def test_a_table_with_text_labels_and_balanced_classes():
    X, y = blobs(60, 3, 3, separation=2)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=np.array(list("zxx"))[y])
    frame.to_csv("t.csv", index=False)
    run("train-linear --target y --class-weight balanced -e 1e-5 -B 1 t.csv model")
    expected = gpusvm.LinearSVC(class_weight="balanced").fit(frame[list("abc")], frame.y)
    assert_allclose(gpusvm.load("model").coef_, expected.coef_, atol=1e-4)
    run("predict --decision-values t.csv model out.csv")
    output = pd.read_csv("out.csv")
    assert output.y.tolist() == expected.predict(frame[list("abc")]).tolist()
    assert_allclose(
        output["decision(z vs x)"], expected.decision_function(frame[list("abc")]), atol=1e-4
    )


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_predict_reads_saved_linear_models(n_classes):
    X, y = blobs(40, 3, n_classes or 2)
    write_data("data", X, y)
    model = (gpusvm.LinearSVC() if n_classes else gpusvm.LinearSVR()).fit(X, y)
    gpusvm.save(model, "model")
    run("predict --decision-values data model out.csv")
    output = pd.read_csv("out.csv").to_numpy()
    assert_allclose(output[:, 0], model.predict(X), atol=1e-15)
    values = getattr(model, "decision_function", model.predict)(X)
    assert_allclose(output[:, 1:].squeeze(), values, atol=1e-15)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train-linear -s 0 train", "0, L2R_LR, is logistic regression"),
        ("train-linear -s 6 train", "6, L1R_LR, is logistic"),
        ("train-linear -s 7 train", "7, L2R_LR_DUAL, is logistic"),
        ("predict test logistic out", "logistic: its solver, L2R_LR, is logistic"),
        ("train-linear -s 8 train", "must be one of 1, 2, 3"),
        ("train-linear -s 11 -p -1 train", "-p/--epsilon: must be zero or"),
        ("train-linear -R -B 1 train", "-R is not supported"),
        ("train-linear -C -s 1 train", "-C is for -s 2 and -s 11"),
        ("train-linear -s 21 -B 1 train", "-B is not for -s 21"),
        ("train-linear zero", "zero, line 2: LIBLINEAR's model has no place for index 0"),
        ("train-linear halves", "For regression, pass -s 11"),
        ("predict -b 1 test model out", "no probability estimates"),
    ],
)
def test_mistakes(line, cause):
    write_sets(2)
    liblinear("train -s 0 train logistic")
    liblinear("train train model")
    Path("zero").write_text("1 1:1\n2 0:1\n")
    Path("halves").write_text("0.5 1:1\n2 1:2\n")
    assert cause in refusal(line)


def test_no_beginning_of_a_model_passes_for_one_in_silence():
    write_sets(2)
    liblinear("train -B 1 train model")
    whole, expected = text_of("model"), run("predict test model -")
    for size in range(len(whole) - 1):
        Path("cut").write_text(whole[:size])
        assert re.match("(gpusvm predict|WARNING): cut", attempt("predict test cut -").err)
    Path("cut").write_text(whole[:-1])
    assert attempt("predict -q test cut -") == (0, expected, "")
