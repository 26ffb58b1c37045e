"""A model follows edits of its fitted attributes, and so agrees with its copies."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

import gpusvm
from gpusvm import SVC
from gpusvm.backends import reference
from gpusvm.core.kernel import Kernel
from tests.support import NAMES, blobs, decision_values, documents

X, y = blobs(300, 40)


def assign(model, name):
    setattr(model, name, getattr(model, name) * 1.5)


def multiply_in_place(model, name):
    values = getattr(model, name)
    decision_values(model, X)  # the array is still held, and changes only afterwards
    values *= 1.5


def swap_two(model, name):
    values = getattr(model, name)
    lines = values.T if name == "dual_coef_" else values
    lines[[0, -1]] = -lines[[-1, 0]]


@pytest.mark.parametrize("edit", [assign, multiply_in_place, swap_two])
@pytest.mark.parametrize("attribute", ["intercept_", "dual_coef_", "support_vectors_"])
@pytest.mark.parametrize("name", [*NAMES[:5], "MultipleKernelSVC"])
def test_a_model_and_its_copies_follow_an_edit(tmp_path, name, attribute, edit):
    model = getattr(gpusvm, name)().fit(X, y)
    before = decision_values(model, X)
    edit(model, attribute)
    after = decision_values(model, X)
    assert not np.allclose(after, before)
    gpusvm.save(model, tmp_path / "model")
    for twin in (pickle.loads(pickle.dumps(model)), gpusvm.load(tmp_path / "model")):
        assert_array_equal(decision_values(twin, X), after)
    if name != "MultipleKernelSVC":
        assert_allclose(decision_values(model.to_sklearn(), X), after, atol=1e-9)


def test_shallow_copies_see_each_others_edits():
    model = SVC().fit(X, y)
    twin, before = copy.copy(model), model.decision_function(X)
    twin.intercept_[0] += 1
    for each in (model, twin):
        assert_allclose(each.decision_function(X), before + 1)


def test_vectors_may_be_dropped_one_attribute_at_a_time(device):
    model = SVC(device=device).fit(X, y)
    model.predict(X)
    model.support_, model.support_vectors_ = model.support_[1:], model.support_vectors_[1:]
    with pytest.raises(ValueError, match="dual_coef_ does not fit"):
        model.predict(X)
    model.dual_coef_, model.intercept_ = model.dual_coef_[:, 1:].tolist(), 0
    model.n_support_ -= [1, 0]
    K = reference.gram(Kernel(*model._fitted_kernel), X, model.support_vectors_)
    assert_allclose(model.decision_function(X), K @ model.dual_coef_[0], atol=1e-9)


@pytest.mark.usefixtures("stay_sparse")
def test_coef_follows_an_edit_of_a_sparse_model():
    model = SVC(kernel="linear").fit(*documents(80))
    before = model.coef_.toarray()
    model.dual_coef_.data *= 2
    assert_allclose(model.coef_.toarray(), 2 * before)


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
def test_a_linear_model_can_be_made_from_its_attributes(name):
    ours, theirs = getattr(gpusvm, name)(), getattr(svm, name)()
    for model in (ours, theirs):
        model.coef_, model.intercept_ = X[:1] if name == "LinearSVC" else X[0], np.array([0.3])
        model.classes_ = np.array(["a", "b"])
    assert_array_equal(ours.predict(X), theirs.predict(X))
    with pytest.raises(ValueError, match="X has 20 features, but coef_ has 40"):
        ours.predict(X[:, :20])
