"""The rows of a data file as training examples: their targets, weights and folds."""

import warnings
from argparse import Namespace

import numpy as np

from gpusvm.cli.labels import class_weights, read_classes
from gpusvm.core.arrays import Array
from gpusvm.io.dataset import Dataset
from gpusvm.io.extras import Extras
from gpusvm.io.files import FileFault
from gpusvm.io.libsvm_model import CLASSIFIERS, ONE_CLASS


class Examples:
    """``kind`` is one of LIBSVM's types."""

    def __init__(self, data: Dataset, options: Namespace, kind: int, is_linear: bool) -> None:
        self.data, self.options, self.kind = data, options, kind
        self.random = np.random.RandomState(options.seed)
        n_rows, names = data.X.shape[0], None
        self.labels, self.weights = np.empty(0, np.int64), np.ones(n_rows)
        self.classes = np.zeros(n_rows, np.intp)  # each row's place in labels
        if kind in CLASSIFIERS:
            self.labels, self.classes, names = read_classes(data, is_linear)
            weights = class_weights(options.weight, self.labels, names)
            if options.class_weight:
                weights *= n_rows / (len(weights) * np.bincount(self.classes))
            self.targets, self.weights = self.labels[self.classes], weights[self.classes]
        elif kind == ONE_CLASS and (data.y is None or data.has_text_labels()):
            self.targets = np.ones(n_rows)
        else:
            self.targets = data.numeric_targets()
        if options.class_weight and kind not in CLASSIFIERS:
            warnings.warn("--class-weight applies to classifiers, and is ignored.", stacklevel=1)
        self.extras = Extras(data.columns, data.target, names, coding=data.coding)

    def draw_folds(self, n_folds: int) -> list[Array]:
        """The rows of each fold, with each class dealt out evenly. At most one fold a row."""
        n_rows = len(self.classes)
        if n_rows < 2:
            raise FileFault.at(self.data.path, "cross-validation needs two rows or more.")
        order = np.lexsort((self.random.random_sample(n_rows), self.classes))
        return [np.sort(order[k::n_folds]) for k in range(min(n_folds, n_rows))]
