"""A pytest plug-in that puts our classes in the place of scikit-learn's, before its tests load."""

import gpusvm

gpusvm.patch_sklearn()
