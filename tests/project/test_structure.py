"""The source's layout: no import cycle, and no dependence on other libraries' private names."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT, run_python

pytestmark = pytest.mark.host_only
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "gpusvm").rglob("*.py")
}


def imports_of(node):
    """Those inside functions count too. Those for type checkers alone do not."""
    if isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{each.name}" for each in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_of(child)


IMPORTS = {name: set(imports_of(ast.parse(path.read_text()))) for name, path in MODULES.items()}


def test_there_is_no_import_cycle():
    graph = {
        module: {each if each in MODULES else each.rpartition(".")[0] for each in imported}
        for module, imported in IMPORTS.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(MODULES)


def test_no_private_name_of_another_library_is_imported():
    private = {
        each for imported in IMPORTS.values() for each in imported if re.search(r"\._[^_]", each)
    }
    assert private == {"sklearn.utils._safe_indexing"}  # which is in its public reference


def test_a_fit_can_be_followed_through_the_files_that_the_contributing_page_lists():
    page = (ROOT / "docs/development.md").read_text()
    steps = re.findall(r"(?m)^\d\. `([\w/.]+)`, `(\w+)`", page)
    assert 0 < len(steps) <= 8
    texts = [(ROOT / "gpusvm" / file).read_text() for file, _ in steps]
    for k, (_, name) in enumerate(steps):
        assert re.search(rf"(def|class) {name}\b", texts[k])
        assert not k or any(re.search(rf"\b{name}\(", text) for text in texts[:k])


def test_without_scikit_learns_private_names_only_speed_is_lost():
    script = """
import pytest, sklearn.model_selection, sklearn.pipeline, sklearn.svm
from sklearn.metrics import _scorer
from sklearn.model_selection import _validation
from sklearn.svm import _base
from sklearn.utils import _array_api, _param_validation
with pytest.MonkeyPatch.context() as patch:
    for module, name in [
        (_validation, "_score"), (_scorer, "_Scorer"), (_param_validation, "Interval"),
        (_base, "_get_liblinear_solver_type"), (_array_api, "get_namespace_and_device"),
    ]:
        patch.delattr(module, name)
    from gpusvm import SVC, GridSearchCV, LinearSVC, cross_val_predict, permutation_test_score
from gpusvm.estimators.sklearn_private import CAN_SHARE
from tests.support import blobs
X, y = blobs(60, separation=9)
for model in (SVC(C=float("inf"), random_state=1, verbose=0), LinearSVC(dual=True, C=2)):
    assert GridSearchCV(model, {"C": [1, 2]}).fit(X, y).best_score_ == 1
    assert (cross_val_predict(model, X, y) == y).all()
    assert permutation_test_score(model.set_params(C=1), X, y, n_permutations=1)[0] == 1
    for wrong in ({"C": 0}, {"tol": float("nan")}, {"class_weight": "even"}, {"max_iter": 1.5}):
        with pytest.raises(ValueError, match=f"'{next(iter(wrong))}' parameter"):
            type(model)(**wrong).fit(X, y)
print(CAN_SHARE)
"""
    assert run_python(script) == "False"


def test_without_numbas_private_names_only_speed_is_lost():
    script = """
import numba.core.caching, numba.core.cpu, numpy, pytest
with pytest.MonkeyPatch.context() as patch:
    patch.delattr(numba.core.caching, "IndexDataCacheFile")
    patch.delattr(numba.core.cpu, "CPUTargetOptions")
    from gpusvm.backends.cpu.loops.linear_products import project
    from gpusvm.backends.cpu.loops.points import prepare
X, rows = numpy.eye(2), numpy.arange(2, dtype="i4")
print(*project(prepare(X, rows, numpy.zeros(2), numpy.float64, False), rows, numpy.array([3.0, 7])))
"""
    assert run_python(script) == "3.0 7.0"
