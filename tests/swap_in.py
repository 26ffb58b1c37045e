"""A pytest plug-in that puts gpusvm's classes in the place of scikit-learn's, before its tests load.

GPUSVM_SWAP_DEVICE=cuda runs every fit and prediction on the emulator.
"""

import os

import sklearn.svm

import gpusvm
from gpusvm.backends import choice
from gpusvm.backends.cuda import driver
from tests.emulator.device import EmulatedDevice

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"]

for name, estimator in [(name, getattr(gpusvm, name)) for name in NAMES]:
    setattr(sklearn.svm, name, estimator)

if os.environ.get("GPUSVM_SWAP_DEVICE") == "cuda":
    choice._WORTH_A_GPU = 0
    driver.open_device = lambda index: EmulatedDevice()
