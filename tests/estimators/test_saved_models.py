"""Models saved in each format version still open, and predict what they did.

A sample is a pickled list of (model, rows, expected values), fitted on generated data.
"""

import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from gpusvm import SVC
from gpusvm.estimators.estimator import FORMAT_VERSION
from tests.support import NAMES


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_sample_predicts_as_it_did(version):
    samples = pickle.loads(
        (Path(__file__).parents[1] / "saved" / f"format-{version}.pickle").read_bytes()
    )
    assert {type(model).__name__ for model, _, _ in samples} >= set(NAMES)
    for model, rows, expected in samples:
        assert clone(model).get_params() == model.get_params()
        for method, values in expected.items():
            assert_allclose(getattr(model, method)(rows), values, atol=1e-9)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="from a later gpusvm"):
        SVC().__setstate__({"_format_version": FORMAT_VERSION + 1})
