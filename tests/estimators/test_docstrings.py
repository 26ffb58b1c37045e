"""help() describes every parameter and attribute of the estimators, and its examples run."""

import doctest
import inspect

import pytest
from sklearn.base import BaseEstimator
from sklearn.externals._numpydoc.docscrape import NumpyDocString

import gpusvm
from gpusvm import plot, svmutil
from tests.support import blobs

pytestmark = pytest.mark.host_only
PUBLIC = {name: getattr(gpusvm, name) for name in gpusvm.__all__ if name != "l1_min_c"}
ESTIMATORS = [
    name
    for name, each in PUBLIC.items()
    if isinstance(each, type) and issubclass(each, BaseEstimator) and name != "GridSearchCV"
]
FUNCTIONS = {
    name: each
    for module in (gpusvm, plot, svmutil)
    for name in getattr(module, "__all__", dir(module))
    if name != "l1_min_c" and name[0] != "_" and inspect.isfunction(each := getattr(module, name))
    if module is gpusvm or each.__module__ == module.__name__
}
FUNCTIONS |= {name: getattr(svmutil, name) for name in ("svm_problem", "svm_parameter")}
FUNCTIONS["GridSearchCV"] = gpusvm.GridSearchCV
METHODS = ("fit", "predict", "decision_function", "predict_proba", "score_samples")


def assert_describes_its_parameters(function):
    described = [each.name for each in NumpyDocString(function.__doc__)["Parameters"] if each.desc]
    assert described == [name for name in inspect.signature(function).parameters if name != "self"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_parameter_is_described_and_every_listed_attribute_exists(name):
    model, sections = PUBLIC[name](), NumpyDocString(PUBLIC[name].__doc__)
    described = {each.name: each for each in sections["Parameters"] if each.desc}
    for parameter, default in model.get_params().items():
        assert described.pop(parameter).type.endswith(f", default={default!r}")
    assert not described
    model.fit(*blobs(40, separation=6))
    assert len(sections["Attributes"]) >= 5
    assert all(hasattr(model, each.name) and each.desc for each in sections["Attributes"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_of_a_function_is_described(name):
    assert_describes_its_parameters(FUNCTIONS[name])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_method_says_what_it_takes_and_gives(name):
    for kind in filter(None, (PUBLIC[name], getattr(gpusvm.dask, name, None))):
        assert_describes_its_parameters(kind)
        for method in filter(None, (getattr(kind, each, None) for each in METHODS)):
            assert_describes_its_parameters(method)
            assert NumpyDocString(method.__doc__)["Returns"]


@pytest.mark.parametrize("name", [*ESTIMATORS, *FUNCTIONS])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example, *_) = doctest.DocTestFinder(recurse=False).find(
        (PUBLIC | FUNCTIONS)[name], name, globs={}
    )
    results = doctest.DocTestRunner().run(example)
    assert results.attempted
    assert not results.failed


def test_a_notebook_shows_the_descriptions():
    assert "half of the free GPU memory" in " ".join(gpusvm.SVC()._repr_html_().split())
