"""svm-train's options applied to a data file: its jobs and folds, and the models they give."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace

import numpy as np

from gpusvm.cli.examples import Examples
from gpusvm.cli.inference import decisions, predictions
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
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
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.fit import Fit
from gpusvm.training.jobs import Job, train
from gpusvm.training.kernel_setup import KernelParameters, make_solver
from gpusvm.training.pairs import classification
from gpusvm.training.penalty import Penalty
from gpusvm.training.prediction import column_pickers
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

    def training_matrix(self) -> Matrix:
        X = self.data.X
        return X if self._serials is None else X[:, self._serials].toarray()

    def train(self) -> tuple[LibsvmModel, Fit | None]:
        """The model, and its fit unless there is only one class."""
        if len(self.labels) == 1:
            warnings.warn("the training data has only one class.", stacklevel=1)
            arrays = (np.zeros(1, np.int32), np.empty((0, 0)), np.empty(0), self.labels)
            vectors = self.data.X[:0]
            return LibsvmModel(self.kind, self.kernel, vectors, *arrays, extras=self.extras), None
        job, wanted = self._job(self.weights), self.options.probability
        needs_folds = wanted and self.kind in REGRESSORS
        solver = self._solver(1 + needs_folds * _FOLDS_FOR_ERRORS)
        fit = self._fit(solver, job)
        model = self._model(fit)
        if needs_folds:
            errors = self.targets - self._held_out(solver, _FOLDS_FOR_ERRORS, fit)
            model = replace(model, prob_a=np.array([laplace_scale(errors)]))
        elif wanted and self.kind == ONE_CLASS:
            marks = density_marks(decisions(model, self.data.X, self.options.device))
            if not marks.size:
                message = "no probabilities are fitted: they need five inliers and five outliers."
                warnings.warn(message, stacklevel=1)
            model = replace(model, density_marks=marks)
        return model, fit

    def cross_validate(self, n_folds: int) -> Array:
        """Each row's prediction by the model that was trained without its fold."""
        if len(self.labels) == 1:
            return self.targets
        self._job(self.weights)  # for its checks
        return self._held_out(self._solver(n_folds), n_folds)

    def _held_out(self, solver: Solver, n_folds: int, start: Fit | None = None) -> Array:
        predicted, device = np.empty(len(self.targets)), self.options.device
        by_probability = bool(self.options.probability) and self.kind in CLASSIFIERS
        for rows in self.draw_folds(n_folds):
            weights = self.weights.copy()
            weights[rows] = 0
            if len(self.labels) and len(left := np.unique(self.targets[weights > 0])) < 2:
                predicted[rows] = left[0] if len(left) else self.labels[0]
                continue
            try:
                job = self._job(weights)
            except ValueError as error:
                raise ValueError(f"in a fold, {error}") from None
            start = self._fit(solver, job, start)
            answers = predictions(self._model(start), self.data.X[rows], device, by_probability)
            predicted[rows] = answers.predicted
        return predicted

    def _solver(self, n_fits: int) -> Solver:
        options, kernel = self.options, self.kernel
        settings = Settings(
            tol=options.tol,
            shrinking=bool(options.shrinking),
            verbose=self.shows_progress,
            cache_bytes=options.cache_size and int(options.cache_size * 2**20),
        )
        parameters = KernelParameters(NAMES[kernel.kind], kernel.gamma, kernel.coef0, kernel.degree)
        return make_solver(self.training_matrix(), parameters, settings, options.device, n_fits)[0]

    def _job(self, weights: Array) -> Job:
        options = self.options
        nu = options.nu if self.kind in (NU_SVC, NU_SVR) else None
        if self.kind == ONE_CLASS:
            return novelty(weights, options.nu)
        if self.kind in REGRESSORS:
            return regression(self.targets, weights, options.cost, epsilon=options.epsilon, nu=nu)
        penalty, random = Penalty(options.cost, nu), self.random if options.probability else None
        return classification(penalty, self.classes, weights, len(self.labels), random)

    def _fit(self, solver: Solver, job: Job, start: Fit | None = None) -> Fit:
        fit = train(solver, job, start)
        cost = None if self.kind in (NU_SVC, ONE_CLASS) else self.options.cost
        if verdict := fit.verdict(self.options.tol, None, cost):
            warnings.warn(verdict, stacklevel=1)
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
