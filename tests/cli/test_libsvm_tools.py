"""gpusvm train, predict and scale against the real svm-train, svm-predict and svm-scale."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusvm import load_libsvm, save_libsvm
from gpusvm.training.uncertainty import density_marks
from tests.command_line import (
    assert_same_text,
    attempt,
    libsvm,
    refusal,
    run,
    text_of,
    write_data,
)
from tests.support import blobs

pytestmark = pytest.mark.host_only

KERNELS = ["-t 0", "-t 1 -d 2 -r 0.5", "-t 2 -g 0.3", "-t 3 -g 0.02 -r -1e-1", "-t 4"]


def write_sets(svm_type=0, precomputed=False, n_classes=4):
    """Classes appear out of order. Returns the test rows."""
    X, y = blobs(220, 5, n_classes, seed=svm_type)
    X = np.round(X * (np.abs(X) > 0.3), 4)
    y = (
        np.array([-2, 7, 3, 0])[y]
        if svm_type < 2
        else np.sign(y - 0.5)
        if svm_type == 2
        else X[:, 0] + y
    )
    if precomputed:
        X = np.exp(-0.1 * np.square(X[:, None] - X[:120]).sum(axis=2))
    rows = np.column_stack([np.arange(1, 221), X]) if precomputed else X
    for name, part in (("train", slice(120)), ("test", slice(120, None))):
        write_data(name, rows[part], y[part], 1 - precomputed, keep_zeros=precomputed)
    return X[120:]


def assert_same_predictions(model, flag=""):
    ours, theirs = (
        run(f"predict {flag} test {model} ours"),
        libsvm(f"predict {flag} test {model} theirs"),
    )
    if flag and text_of("ours").startswith("labels") and text_of("ours").count(" ") > 300:
        # LIBSVM couples the pairs' probabilities by an iteration, which it stops early.
        assert text_of("ours").split("\n")[0] == text_of("theirs").split("\n")[0]
        ours, theirs = (np.loadtxt(name, skiprows=1) for name in ("ours", "theirs"))
        assert_allclose(ours[:, 1:], theirs[:, 1:], atol=3e-3)
        clear = np.diff(np.sort(ours[:, 1:]))[:, -1] > 6e-3
        assert_array_equal(ours[clear, 0], theirs[clear, 0])
    else:
        assert_same_text(text_of("ours"), text_of("theirs"), atol=1e-6 if flag else 1e-10)
        assert ours == theirs


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("svm_type", range(5))
def test_each_reads_the_models_of_the_other(svm_type, kernel):
    for n_classes in (2, 4) if svm_type < 2 else (4,):
        write_sets(svm_type, kernel == "-t 4", n_classes)
        for flag in ("", "-b 1") if svm_type != 2 else ("",):
            run(f"train -s {svm_type} {kernel} {flag} train a")
            libsvm(f"train -s {svm_type} {kernel} {flag} train b")
            for model in "ab":
                assert_same_predictions(model, flag)
                assert_same_predictions(model)


@pytest.mark.parametrize("kernel", KERNELS)
def test_one_class_probabilities_against_a_recent_libsvm(kernel, svmutil):
    write_sets(2, kernel == "-t 4")
    options = f"-q -s 2 {kernel} -n 0.4 -b 1 -e 1e-7"
    sets = {name: svmutil.svm_read_problem(name) for name in ("train", "test")}
    problem = svmutil.svm_problem(*sets["train"], isKernel=kernel == "-t 4")
    svmutil.svm_save_model("b", theirs := svmutil.svm_train(problem, options))
    run(f"train {options} train a")
    for name in "ab":
        labels, _, chances = svmutil.svm_predict(
            *sets["test"], svmutil.svm_load_model(name), "-q -b 1"
        )
        run(f"predict -b 1 test {name} out")
        assert text_of("out").startswith("label normal outlier\n")
        assert_allclose(np.loadtxt("out", skiprows=1), np.column_stack([labels, chances]))
    values = np.ravel(svmutil.svm_predict(*sets["train"], theirs, "-q")[2])
    assert_allclose(density_marks(values), theirs.prob_density_marks[:10])


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-c 10 -g 0 -h 0 -m 50",
        "-t 0 -c 0.5",
        "-t 4",
        "-s 1 -n 0.4",
        "-s 2 -n 0.3",
        "-s 3 -p 0.3 -c 3",
        "-s 4 -n 0.3 -t 1 -r 1",
        "-s 0 -n 0 -p -1 -d -2 -r nan",
        "-s 1 -c 0 -n 0.4",
        "-t 0 -g -1 -c 0.5",
        "-s 3 -n 7",
        "-gamma 0.5 -cost 2",
    ],
)
def test_training_prints_and_saves_what_svm_train_does(options):
    write_sets(int(options[3]) if options.startswith("-s") else 0, options == "-t 4")
    ours = run(f"train {options} -e 1e-7 train a")
    theirs = libsvm(f"train {options} -e 1e-7 train b")
    ours, theirs = (
        re.sub(r"#iter = \d+|^[.*]+\n|^WARNING.*\n", "", each, flags=re.M)
        for each in (ours, theirs)
    )
    assert_same_text(ours, theirs, atol=1e-4, rtol=1e-5)
    assert_same_text(text_of("a"), text_of("b"), atol=2e-3)


def test_an_option_is_known_by_its_first_letter():
    write_sets()
    assert "-coef0 is read as -c (--cost)" in attempt("train -coef0 4 train a").err
    assert attempt("train -cost 4 train b").err == ""
    assert text_of("a") == text_of("b")


def test_class_weights():
    write_sets()
    options = "-q -w7 5 -w-2 0.5 -w7 2 -w9 3 -w 4 -e 1e-7"
    assert attempt(f"train {options} train a")[1:] == (
        "",
        "WARNING: a weight is given for '9', which is not a class.\n",
    )
    libsvm(f"train {options} train b")
    assert_same_text(text_of("a"), text_of("b"), atol=2e-3)


def test_plus_one_comes_before_minus_one():
    write_data("train", np.array([[0.0], [1.0]]), [-1, 1])
    run("train train")
    assert "\nlabel 1 -1\n" in text_of("train.model")


@pytest.mark.parametrize("options", ["-s 0", "-s 1", "-s 2", "-s 3", "-s 4", "-s 0 -t 4"])
def test_leave_one_out_is_that_of_svm_train(options):
    write_sets(int(options[3]), "-t 4" in options, n_classes=2)
    Path("few").write_text("".join(text_of("train").splitlines(True)[:30]))
    line = f"train -q {options} -n 0.3 -e 1e-6 -v 1000 few"
    assert_same_text(run(line), libsvm(line), atol=1e-4)
    assert not Path("few.model").exists()


def test_folds_and_the_scale_of_errors_are_close_to_those_of_svm_train():
    write_sets(0, n_classes=2)
    for line in ("train -q -v 5 train", "train -q -b 1 -v 3 train"):
        assert_same_text(run(line), libsvm(line), atol=5)
    write_sets(3)
    ours, theirs = (re.search("sigma= (.*)", f("train -s 3 -b 1 train"))[1] for f in (run, libsvm))
    assert float(ours) == pytest.approx(float(theirs), rel=0.1)


@pytest.mark.parametrize("kernel", KERNELS[:4])
@pytest.mark.parametrize("first_index", [0, 1])
def test_a_test_file_may_drift_from_the_training_file(kernel, first_index):
    X, y = blobs(80, 4, 3)
    write_data("train", X, y, first_index)
    run(f"train -s 3 {kernel} train a")
    for text in ("1 1:0.5\n0 2:1", "1\n2", "1 0:2 1:1\n2 3:1", "1 1:1 9:2\n0 2000000000:1"):
        Path("test").write_text(text + "\n")
        warned = "uses index 0" in attempt("predict test a ours").err
        assert warned == (first_index == 1 and " 0:" in text)
        libsvm("predict test a theirs")
        assert_allclose(np.loadtxt("ours"), np.loadtxt("theirs"), atol=1e-10)


def test_distances_do_not_cancel_far_from_the_origin():
    X, y = blobs(80)
    write_data("test", X + 1e8, y)
    run("train -s 3 test a")
    assert_same_predictions("a")


@pytest.mark.parametrize(("options", "labels"), [("-s 3 -p 9", [1, 2, 4]), ("-s 0", [5, 5, 5])])
def test_models_with_no_support_vectors(options, labels):
    write_data("test", np.eye(3), labels)
    run(f"train {options} test a")
    libsvm(f"train {options} test b")
    assert text_of("a") == text_of("b")
    assert "total_sv 0" in text_of("a")
    run("predict test a ours")
    libsvm("predict test a theirs")
    assert text_of("ours") == text_of("theirs")


def test_serial_numbers_pick_the_rows_of_a_precomputed_kernel():
    write_sets(0, precomputed=True)
    Path("some").write_text("".join(text_of("train").splitlines(True)[::-2]))
    run("train -t 4 -e 1e-7 some a")
    libsvm("train -t 4 -e 1e-7 some b")
    assert_same_text(text_of("a"), text_of("b"), atol=2e-3)
    Path("narrow").write_text("1 0:1 1:0.5\n")
    assert "needs kernel values up to index" in refusal("predict narrow a out")
    Path("unnumbered").write_text("1 0:1 1:1 2:0\n2 1:0 2:1\n")
    assert "line 2: with -t 4, a row starts with 0:N" in refusal("train -t 4 unnumbered")


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("svm_type", "n_classes"), [(0, 2), (0, 4), (1, 4), (2, 2), (3, 2), (4, 2)]
)
def test_estimators_read_and_write_the_format(svm_type, n_classes, kernel):
    X = write_sets(svm_type, kernel == "-t 4", n_classes)
    flag = "-b 1" if svm_type < 2 else ""
    libsvm(f"train -s {svm_type} {kernel} {flag} train theirs.model")
    model = load_libsvm("theirs.model", n_features=X.shape[1])
    save_libsvm(model, "ours.model")
    libsvm("predict test ours.model out")
    assert_allclose(model.predict(X), np.loadtxt("out"), atol=1e-10)
    libsvm(f"predict {flag} test theirs.model out")
    if not flag:
        assert_allclose(model.predict(X), np.loadtxt("out"), atol=1e-10)
        return
    # Signs and columns follow the sorted classes, whatever order the file has.
    order = np.array(text_of("out").split("\n")[0].split()[1:], int)
    assert model.classes_.tolist() == sorted(order) != order.tolist()
    chances = np.loadtxt("out", skiprows=1)[:, 1:][:, np.argsort(order)]
    assert_allclose(model.predict_proba(X), chances, atol=3e-3)
    scores = model.decision_function(X)
    favoured = (scores > 0).astype(int) if n_classes == 2 else scores.argmax(axis=1)
    libsvm("predict test theirs.model out")
    assert np.mean(model.classes_[favoured] == np.loadtxt("out")) > 0.9  # but for tied votes


@pytest.mark.parametrize("options", ["", "-l 0", "-l -3 -u 2.5e-1 -y -1 1"])
def test_scale_writes_the_bytes_of_svm_scale(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 8)) * 10.0 ** rng.integers(-6, 7, 8) * (rng.random((90, 8)) < 0.6)
    X[:, 1], X[:, 2], X[:, 3], X[:50, 7] = 4, np.abs(X[:, 2]), 0, 0
    write_data("train", X[:50], rng.normal(size=50))
    write_data("wider", X[50:], rng.normal(size=40))
    write_data("narrower", X[50:, :4], rng.normal(size=40))
    assert run(f"scale {options} -s ours train") == libsvm(f"scale {options} -s theirs train")
    assert text_of("ours") == text_of("theirs")
    for name in ("wider", "narrower"):
        assert run(f"scale -r theirs {name}") == libsvm(f"scale -r ours {name}")
    assert "no range for feature 8 of wider" in attempt("scale -r ours wider").err


def test_scale_keeps_index_zero_and_takes_no_memory_for_absent_features():
    Path("data").write_text("1 0:2 2000000000:4\n2 0:6\n")
    assert run("scale -l 0 -s range data") == "1 2000000000:1 \n2 0:1 \n"
    run("scale -r range -o out data")
    assert text_of("out") == "1 2000000000:1 \n2 0:1 \n"
