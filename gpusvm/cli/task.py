"""svm-train's options applied to a data file: its recipes and folds, and the models they give."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace

import numpy as np

from gpusvm.cli.examples import Examples
from gpusvm.cli.inference import decisions, predictions
from gpusvm.core.arrays import Array
from gpusvm.core.kernel import NAMES, PRECOMPUTED, Kernel
from gpusvm.io.dataset import Dataset
from gpusvm.io.libsvm_model import (
    CLASSIFIERS,
    NU_SVC,
    NU_SVR,
    ONE_CLASS,
    REGRESSORS,
    LibsvmModel,
    serial_numbers,
)
from gpusvm.prediction.predictor import column_pickers
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.fit import Fit
from gpusvm.training.kernel_setup import KernelParameters, Solvers
from gpusvm.training.pairs import classification
from gpusvm.training.penalty import Penalty
from gpusvm.training.recipes import Recipe, train
from gpusvm.training.uncertainty import density_marks, laplace_scale
from gpusvm.training.unpaired import novelty, regression

_FOLDS_FOR_ERRORS = 5


class Task(Examples):
    def __init__(self, data: Dataset, options: Namespace) -> None:
        self.shows_progress = not options.quiet and sys.stdout.isatty()
        self._serials = _checked_serials(data) if options.kernel == PRECOMPUTED else None
        super().__init__(data, options, options.svm_type, is_linear=False)
        gamma = options.gamma or 1 / max(data.X.shape[1] - 1, 1)
        self.kernel = Kernel(options.kernel, gamma, options.coef0, options.degree)

    def train(self) -> tuple[LibsvmModel, Fit | None]:
        """The model, and its fit unless there is only one class."""
        if len(self.labels) == 1:
            warnings.warn("the training data has only one class.", stacklevel=1)
            arrays = (np.zeros(1, np.int32), np.empty((0, 0)), np.empty(0), self.labels)
            vectors = self.data.X[:0]
            return LibsvmModel(self.kind, self.kernel, vectors, *arrays, extras=self.extras), None
        wanted = self.options.probability
        recipe = self._recipe(self.weights, self.options.cost, wanted)
        needs_folds = wanted and self.kind in REGRESSORS
        solver = self._solver(1 + needs_folds * _FOLDS_FOR_ERRORS)
        fit = self._fit(solver, recipe)
        model = self._model(fit)
        if needs_folds:
            errors = self.targets - self._held_out(solver, _FOLDS_FOR_ERRORS, fit)
            model = replace(model, prob_a=np.array([laplace_scale(errors)]))
        elif wanted and self.kind == ONE_CLASS:
            marks = density_marks(decisions(model, self.data.X, self.options.device).ravel())
            if not marks.size:
                message = "no probabilities are fitted: they need five inliers and five outliers."
                warnings.warn(message, stacklevel=1)
            model = replace(model, density_marks=marks)
        return model, fit

    def cross_validate(self, n_folds: int) -> Array:
        """Each row's prediction by the model that was trained without its fold."""
        if len(self.labels) == 1:
            return self.targets
        self._recipe(self.weights, self.options.cost, False)  # for its checks
        return self._held_out(self._solver(n_folds), n_folds)

    def _held_out(self, solver: Solver, n_folds: int, start: Fit | None = None) -> Array:
        predicted, device = np.empty(len(self.targets)), self.options.device
        by_probability = bool(self.options.probability) and self.kind in CLASSIFIERS
        for rows in self.draw_folds(n_folds):
            left = np.unique(np.delete(self.targets, rows)[np.delete(self.weights, rows) > 0])
            if len(self.labels) and len(left) < 2:
                predicted[rows] = left[0] if len(left) else self.labels[0]
                continue
            recipe = self.recipe_without(rows, self.options.cost, by_probability)
            start = self._fit(solver, recipe, start)
            answers = predictions(self._model(start), self.data.X[rows], device, by_probability)
            predicted[rows] = answers.predicted
        return predicted

    def settings(self) -> Settings:
        options = self.options
        return Settings(
            tol=options.tol,
            shrinking=bool(options.shrinking),
            verbose=self.shows_progress,
            cache_bytes=options.cache_size and int(options.cache_size * 2**20),
        )

    def kernel_parameters(self, gamma: float) -> KernelParameters:
        return KernelParameters(NAMES[self.kernel.kind], gamma, *self.kernel[2:4])

    def solvers(self, n_fits: int) -> Solvers:
        X, is_precomputed = self.data.X, self._serials is not None
        X = X[:, self._serials].toarray() if is_precomputed else X
        return Solvers(X, self.options.device, self.settings().cache_bytes, n_fits, is_precomputed)

    def recipe_without(self, rows: Array, cost: float, calibrates: bool) -> Recipe:
        weights = self.weights.copy()
        weights[rows] = 0
        try:
            return self._recipe(weights, cost, calibrates)
        except ValueError as error:
            raise ValueError(f"in a fold, {error}") from None

    def judge(self, fit: Fit, tol: float, cost: float) -> None:
        if verdict := fit.verdict(tol, None, None if self.kind in (NU_SVC, ONE_CLASS) else cost):
            warnings.warn(verdict, stacklevel=1)

    def _recipe(self, weights: Array, cost: float, calibrates: bool) -> Recipe:
        options = self.options
        nu = options.nu if self.kind in (NU_SVC, NU_SVR) else None
        if self.kind == ONE_CLASS:
            return novelty(weights, options.nu)
        if self.kind in REGRESSORS:
            return regression(self.targets, weights, cost, epsilon=options.epsilon, nu=nu)
        penalty, random = Penalty(cost, nu), self.random if calibrates else None
        return classification(penalty, self.classes, weights, len(self.labels), random)

    def _solver(self, n_fits: int) -> Solver:
        solvers, parameters = self.solvers(n_fits), self.kernel_parameters(self.kernel.gamma)
        return solvers.solver(*solvers.kernel(parameters), self.settings())

    def _fit(self, solver: Solver, recipe: Recipe, start: Fit | None = None) -> Fit:
        fit = train(solver, recipe, start)
        self.judge(fit, self.options.tol, self.options.cost)
        return fit

    def _model(self, fit: Fit) -> LibsvmModel:
        if self._serials is None:
            vectors = self.data.X[fit.support]
        else:
            vectors = column_pickers(self._serials[fit.support], self.data.X.shape[1])
        arrays = (fit.n_support, fit.dual_coef, fit.intercepts, self.labels)
        prob_a, prob_b = fit.sigmoids
        return LibsvmModel(
            self.kind, self.kernel, vectors, *arrays, prob_a, prob_b, extras=self.extras
        )


def _checked_serials(data: Dataset) -> Array:
    if data.columns is not None:
        raise ValueError("a precomputed kernel must be in LIBSVM's format, not a table.")
    serials, last = serial_numbers(data.X), data.X.shape[1] - 1
    for row in np.flatnonzero((serials == 0) | (serials > last))[:1]:
        raise data.fault(
            row, f"with -t 4, a row starts with 0:N, its serial number from 1 to {last}."
        )
    return serials
