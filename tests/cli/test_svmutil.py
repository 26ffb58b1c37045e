"""gpusvm.svmutil against libsvm.svmutil."""

import io
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gpusvm import svmutil as ours
from tests.command_line import assert_same_text, run, write_data
from tests.support import blobs

pytestmark = pytest.mark.host_only

X, Y = blobs(70, 5, 3)
X, Y = np.round(X * (np.abs(X) > 0.3) * [1, 1, 1, 1, 0], 3), np.array([7, -2, 3])[Y]
FORMS = {
    "dicts": lambda X: [dict([*enumerate(row, 1)][::-1]) for row in X.tolist()],
    "lists": np.ndarray.tolist,
    "arrays": list,
    "pairs": lambda X: [(np.flatnonzero(row), row[row != 0]) for row in X],
    "matrix": np.asfortranarray,
    "sparse": sparse.csr_matrix,
}
GETTERS = ["svm_type", "nr_class", "labels", "nr_sv", "sv_indices", "SV"]


def assert_same_answers(mine, theirs, atol=1e-4):
    for one, other in zip(mine, theirs, strict=True):
        assert type(one) is type(other)
        assert_allclose(one, other, atol=atol)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        *((form, "") for form in FORMS),
        ("dicts", "-c 3 -w7 2 -w-2 0.5"),
        ("dicts", "-s 2 -n 0.3"),
        ("lists", "-s 3 -t 1 -r 1 -d 2 -p 0.5"),
        ("sparse", "-s 4 -n 0.3 -g 0.1"),
    ],
)
def test_the_same_calls_give_the_same_results(form, options, svmutil, capfd):
    results = []
    for module in (ours, svmutil):
        model = module.svm_train(Y[:50].tolist(), FORMS[form](X[:50]), f"-q -e 1e-7 {options}")
        answers = module.svm_predict(Y[50:], FORMS[form](X[50:]), model)
        results.append((model, answers, capfd.readouterr().out))
    (mine, my_answers, my_text), (theirs, their_answers, their_text) = results
    assert_same_answers(my_answers, their_answers)
    assert_same_text(my_text, their_text, atol=1e-3)
    for name in GETTERS:
        assert getattr(mine, f"get_{name}")() == getattr(theirs, f"get_{name}")()
    assert_allclose(mine.get_sv_coef(), theirs.get_sv_coef(), atol=1e-4)
    assert_allclose(mine.rho, theirs.rho[: len(mine.rho)], atol=1e-4)
    assert (mine.param.gamma, mine.SV[0][0].index) == (theirs.param.gamma, theirs.SV[0][0].index)


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.csr_matrix])
def test_a_precomputed_kernel(form, svmutil):
    rows = form(np.column_stack([np.arange(1, 71), X @ X.T + 0.1234]))
    answers = []
    for module in (ours, svmutil):
        problem = module.svm_problem(Y, rows, isKernel=True)
        model = module.svm_train(problem, module.svm_parameter("-q -t 4 -c 0.1 -e 1e-7"))
        answers.append((*module.svm_predict([], rows, model, "-q"), model.get_sv_indices()))
    assert_same_answers(*answers)


@pytest.mark.parametrize("options", ["-s 0", "-s 2", "-s 3"])
def test_models_with_probabilities_cross_both_ways(options, svmutil, capfd):
    X, Y = blobs(60, 3, 3, separation=9)  # No two classes are nearly as likely.
    for writer in (ours, svmutil):
        writer.svm_save_model("model", writer.svm_train(Y, X, f"-q -b 1 {options}"))
        models = [module.svm_load_model("model") for module in (ours, svmutil)]
        assert models[0].is_probability_model()
        mine = ours.svm_predict(Y, X, pickle.loads(pickle.dumps(models[0])), "-b 1")
        text = capfd.readouterr().out
        assert_same_answers(mine, svmutil.svm_predict(Y, X, models[1], "-b 1"), atol=3e-3)
        assert text == capfd.readouterr().out


def test_parameters_may_be_set_as_attributes(svmutil, capfd):
    scores = []
    for module in (ours, svmutil):
        param = module.svm_parameter("-q -n 0 -v 70")
        param.kernel_type, param.C, param.eps = module.kernel_names.LINEAR, 0.1, 1e-6
        scores.append(module.svm_train(module.svm_problem(Y, X), param))
        param.svm_type = module.svm_forms.EPSILON_SVR
        scores.append(module.svm_train(module.svm_problem(Y, X), param))
    assert scores[:2] == pytest.approx(scores[2:], rel=1e-5)
    assert capfd.readouterr().out.count(f"Cross Validation Accuracy = {scores[0]:g}%") == 2


def test_training_prints_what_the_command_does(capsys):
    write_data("data", X, Y)
    ours.svm_save_model("mine", ours.svm_train(*ours.svm_read_problem("data"), "-c 2"))
    assert capsys.readouterr().out == run("train -c 2 data model")
    assert Path("mine").read_text() == Path("model").read_text()


@pytest.mark.parametrize("text", ["1 1:0.5 3:0 4:2\n-1\n2.5 7:1 2:-1e-3\n", "1 0:1 2:3\n2 1:4\n"])
def test_reading(text, svmutil):
    Path("data").write_text(text)
    assert ours.svm_read_problem("data") == svmutil.svm_read_problem("data")
    assert ours.svm_read_problem(io.StringIO(text)) == svmutil.svm_read_problem("data")
    (y, x), (their_y, their_x) = (each.svm_read_problem("data", True) for each in (ours, svmutil))
    assert (type(x), y.tolist()) == (type(their_x), their_y.tolist())
    assert x.toarray().tolist() == their_x.toarray().tolist()


@pytest.mark.parametrize("lower", [-1, 0])
def test_scaling(lower, svmutil):
    train, test = sparse.csr_matrix(X[:50]), sparse.csr_matrix(X[50:])
    scaled = (m.csr_scale(test, m.csr_find_scale_param(train, lower)) for m in (ours, svmutil))
    assert_allclose(*(each.toarray() for each in scaled), atol=1e-12)


def test_evaluations(svmutil):
    for predicted in (Y[::-1], X[:, 0], np.ones(70)):
        assert_allclose(ours.evaluations(Y, predicted), svmutil.evaluations(Y, predicted))


def test_rows_one_at_a_time_and_of_any_width():
    model, rows = ours.svm_train(Y, X, "-q"), [{1: 2.0}, {9: 1.0}, {}, {2: -1.0}]
    each = [ours.svm_predict([0], [row], model, "-q")[2][0] for row in rows]
    assert_allclose(each, ours.svm_predict([], rows, model, "-q")[2], atol=1e-12)
    assert ours.svm_predict([], [], model)[::2] == ([], [])


def test_a_tuned_model_brings_its_scaling():
    write_data("data", X * 100, Y)
    run("tune -log2c 1,1,1 -log2g 0,0,1 data")
    predicted = ours.svm_predict(Y, X * 100, ours.svm_load_model("data.model"), "-q")[0]
    assert predicted == [*map(float, run("predict data data.model -").split())]


def test_mistakes_name_their_causes(capsys):
    model = ours.svm_train(Y, X, "-q")
    Path("bad").write_text("svm_type c_svc\n")
    for call, cause in [
        (lambda: ours.svm_train(Y, X, "-z 1"), "Wrong options: unrecognized arguments: -z"),
        (lambda: ours.svm_train(Y, X, "-c 0"), "-c/--cost: must be a positive number"),
        (lambda: ours.svm_train(Y[1:], X), "69 labels for 70 rows"),
        (lambda: ours.svm_train([], []), "no rows"),
        (lambda: ours.svm_train(X[:, 0], X), "For regression, pass -s 3"),
        (lambda: ours.svm_train([1, 2], [[1], [np.nan]]), "x[1] has a value"),
        (lambda: ours.svm_train([1, 2], [{-1: 1}, {1: 1}]), "x[0] has an index"),
        (lambda: ours.svm_predict([1], [1.0], model), "Each row of x must be"),
        (lambda: ours.svm_predict(Y[1:], X, model), "len(ty) must be equal"),
        (lambda: ours.svm_predict(Y, X, model, "-b 1"), "Train it with -b 1"),
        (lambda: ours.svm_load_model("bad"), "bad: the model is cut short"),
    ]:
        with pytest.raises((ValueError, TypeError), match=re.escape(cause)):
            call()
    assert ours.svm_load_model("absent") is None
    assert "can't open model file absent" in capsys.readouterr().out
