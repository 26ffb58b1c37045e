"""scikit-learn's own checks and tests, on our classes."""

import re
import subprocess
import sys
import warnings

import pytest
from sklearn import svm
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import check_estimator

import gpusvm
from tests.support import NAMES, ROOT

# These reach into LIBSVM's or LIBLINEAR's wrappers, or demand that probabilities be deprecated.
LEFT_OUT = [
    "test_tweak_params",
    "test_gamma_scale",
    "test_svc_raises_error_internal_representation",
    "test_libsvm_iris",
    "test_svr_errors",
    "test_dual_auto",
    "test_probability_raises_futurewarning",
    "test_svc_nusvc_probA_probB_deprecated",
]


@pytest.mark.host_only
@pytest.mark.parametrize("name", NAMES)
def test_check_estimator(name):
    excused = _get_expected_failed_checks(getattr(svm, name)())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(getattr(gpusvm, name)(), expected_failed_checks=excused)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.host_only
def test_its_svm_tests_pass_with_our_classes(tmp_path):
    (tmp_path / "pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "-q", "-c", tmp_path / "pytest.ini"]
    command += ["-p", "tests.swap_in", "-k", f"not ({' or '.join(LEFT_OUT)})", "--pyargs"]
    command += ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 250
