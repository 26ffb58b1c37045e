"""A pytest plug-in that puts our classes in the place of scikit-learn's, before its tests load."""

import sklearn.svm

import gpusvm
from tests.support import NAMES

for name, estimator in [(name, getattr(gpusvm, name)) for name in NAMES]:
    setattr(sklearn.svm, name, estimator)
