"""The options of LIBLINEAR's train applied to a data file, and the models that they give."""

import warnings
from argparse import Namespace

import numpy as np
from scipy.sparse import csr_array

import gpusvm
from gpusvm.backends.choice import backend_to_fit
from gpusvm.cli.examples import Examples
from gpusvm.cli.inference import predictions
from gpusvm.core.arrays import Array
from gpusvm.core.data import as_dense
from gpusvm.core.loss import Loss
from gpusvm.io.dataset import Dataset
from gpusvm.io.liblinear_model import (
    CRAMMER_SINGER,
    HINGE,
    L1_PENALTY,
    SQUARED_TUBE,
    TUBE,
    LinearModel,
    svm_type_of,
)
from gpusvm.io.libsvm_model import CLASSIFIERS, ONE_CLASS
from gpusvm.solver.newton import ACCEPTED_GAP
from gpusvm.training.linear import fit_linear

_TOL = 0.01  # LIBLINEAR's own defaults leave it further from the optimum.
_MOST_STEPS = 1000
_PASSES = 200  # that a problem takes, roughly; for choosing the device


class LinearTask(Examples):
    def __init__(self, data: Dataset, options: Namespace) -> None:
        super().__init__(data, options, svm_type_of(options.solver), is_linear=True)
        for entry in np.flatnonzero(data.X.indices == 0)[:1]:
            row = int(np.searchsorted(data.X.indptr, entry, "right")) - 1
            raise data.fault(row, "LIBLINEAR's model has no place for index 0. Count from 1.")
        self.n_features, self.steps = data.X.shape[1] - 1, 0

    def train(self, rows: Array | None = None) -> LinearModel:
        """Train on the given rows, or on all of them."""
        some, options = slice(None) if rows is None else rows, self.options
        X = self.data.X if rows is None else self.data.X[rows]
        X = csr_array((X.data, X.indices - 1, X.indptr), (X.shape[0], max(self.n_features, 1)))
        present, classes = np.unique(self.classes[some], return_inverse=True)
        labels, rho = self.labels[present] if self.kind in CLASSIFIERS else self.labels, 0.0
        if self.kind == ONE_CLASS:
            w, rho = self._novelty(X)
        elif options.solver in (CRAMMER_SINGER, L1_PENALTY) and len(labels) > 1:
            w = self._by_scikit_learn(X, classes, self.weights[some])
        else:
            w = self._by_newton(X, classes, self.targets[some], self.weights[some])
        arrays = (w[: self.n_features], options.bias, w[-1], labels)
        return LinearModel(options.solver, *arrays, rho, self.extras)

    def cross_validate(self, n_folds: int) -> Array:
        return self.held_out(self.draw_folds(n_folds))[0]

    def held_out(self, folds: list[Array]) -> tuple[Array, Array]:
        """Each row's prediction by the model without its fold; and those models' weights."""
        predicted, weights = np.empty(len(self.targets)), []
        for rows in folds:
            model = self.train(np.delete(np.arange(len(predicted)), rows))
            predicted[rows] = predictions(model, self.data.X[rows], self.options.device).predicted
            weights.append(model.w.ravel())
        return predicted, np.concatenate(weights)

    def _by_newton(self, X: csr_array, classes: Array, targets: Array, weights: Array) -> Array:
        """Train by our own solver.

        Like the next two, it returns (features + 1, outputs) weights, of which the last row is the
        bias's.
        """
        options, classifies, n_classes = self.options, self.kind in CLASSIFIERS, classes.max() + 1
        n_problems = 1 if n_classes == 2 else n_classes
        tol = options.tol or (1e-4 if options.solver == SQUARED_TUBE else _TOL)

        def problem(k: int) -> tuple[Array, Array]:
            if not classifies:
                return targets, options.cost * weights
            # Among several classes LIBLINEAR weights only the one that is singled out.
            own = classes == k
            return 2.0 * own - 1, options.cost * np.where(own | (n_classes == 2), weights, 1.0)

        loss = Loss(
            options.solver in (HINGE, TUBE), classifies, 0 if classifies else options.epsilon
        )
        backend = backend_to_fit(X, options.device, _PASSES * n_problems)
        bias = max(options.bias, 0.0)
        fit = fit_linear(backend, X, bias, problem, n_problems, loss, tol, _MOST_STEPS)
        if not np.isfinite(fit.relative_gap):
            raise ValueError("the objective overflows float64. Scale the data, or lower -c.")
        if fit.relative_gap > max(ACCEPTED_GAP * tol, 1e-9):
            message = f"the solver stopped at a relative duality gap of {fit.relative_gap:.3g}."
            warnings.warn(f"{message} Scale the data, or lower -c.", stacklevel=1)
        self.steps = fit.steps
        return fit.w

    def _by_scikit_learn(self, X: csr_array, classes: Array, weights: Array) -> Array:
        options, is_joint = self.options, self.options.solver == CRAMMER_SINGER
        model = gpusvm.LinearSVC(
            "l2" if is_joint else "l1",
            multi_class="crammer_singer" if is_joint else "ovr",
            tol=options.tol or (0.1 if is_joint else 0.01),  # LIBLINEAR's, like max_iter
            C=options.cost,
            fit_intercept=options.bias > 0,
            intercept_scaling=(scaling := options.bias if options.bias > 0 else 1.0),
            class_weight=dict(zip(classes.tolist(), weights.tolist(), strict=True)),
            max_iter=_MOST_STEPS * (100 if is_joint else 1),
            random_state=options.seed,
        ).fit(X, classes)
        w = np.vstack([model.coef_.T, np.zeros(len(model.coef_)) + model.intercept_ / scaling])
        self.steps = int(model.n_iter_)
        if len(model.classes_) > 2:
            return w
        return np.hstack([-w, w]) / 2 if is_joint else -w

    def _novelty(self, X: csr_array) -> tuple[Array, float]:
        """LIBLINEAR's problem is LIBSVM's with a linear kernel."""
        options = self.options
        tol = options.tol or _TOL
        model = gpusvm.OneClassSVM(kernel="linear", nu=options.nu, tol=tol, device=options.device)
        self.steps = model.fit(X).n_iter_
        return np.append(as_dense(model.coef_), 0.0)[:, None], float(model.offset_[0])
