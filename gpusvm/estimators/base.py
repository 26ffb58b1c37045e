"""What the kernel estimators share: their parameters, and the course of a fit."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from gpusvm.core import data
from gpusvm.core.arrays import Array
from gpusvm.core.data import Matrix
from gpusvm.core.kernel import KINDS, TRAITS, Kernel
from gpusvm.estimators.callables import training_gram
from gpusvm.estimators.fitted import Decisions, FittedMachine
from gpusvm.estimators.history import EvalSet, Recorder, checkpoints
from gpusvm.estimators.inputs import (
    fitting,
    naming_bad_values,
    read_rows,
    read_rows_and_targets,
    read_targets,
    read_weights,
)
from gpusvm.estimators.sklearn_private import Interval, StrOptions
from gpusvm.io.checkpoint import Checkpoint, identity_of
from gpusvm.io.files import FileName
from gpusvm.solver.solve import Settings, Solver
from gpusvm.training.fit import Fit
from gpusvm.training.kernel_setup import KernelParameters, make_solver
from gpusvm.training.recipes import Recipe, drafts, train

Constraints = dict[str, list[Any]]
KernelChoice = str | Callable[[Any, Any], Any]
POSITIVE_OR_INFINITE = [Interval(Real, 0.0, None, closed="right")]
FRACTION = [Interval(Real, 0.0, 1.0, closed="right")]
_NONNEGATIVE = [each.name for each in TRAITS if each.nonnegative]


class KernelMachine(FittedMachine):
    _parameter_constraints: ClassVar[Constraints] = {
        "kernel": [StrOptions(set(KINDS)), callable],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0.0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "cache_size": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither")],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "warm_start": ["boolean"],
        "history": ["boolean"],
        "checkpoint": [str, os.PathLike, None],
    }

    kernel: KernelChoice
    degree: int
    gamma: str | float
    coef0: float
    tol: float
    shrinking: bool
    cache_size: str | float
    verbose: bool | int
    max_iter: int
    device: str
    # Defaults, for the models that lack these parameters.
    warm_start: bool = False
    history: bool = False
    checkpoint: FileName | None = None

    def _read_training_set(
        self, X: Any, y: Any, measured_later: bool = False
    ) -> tuple[Matrix, Any]:
        """The rows (or their kernel matrix), and the targets."""
        self._callable = (self.kernel, X) if callable(self.kernel) else None
        supervised, several = not isinstance(self, OutlierMixin), isinstance(self, RegressorMixin)
        if self._callable:
            y = read_targets(self, X, y, several) if supervised else None
            return training_gram(*self._callable, self.device, self._cache_bytes()), y
        if self.kernel == "precomputed" and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported.")
        if supervised:
            X, y = read_rows_and_targets(self, X, y, several, measured_later)
        else:
            X, y = read_rows(self, X, reset=True), None
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X, y

    def _recipe(self, targets: Any, sample_weight: Any, shape: tuple[int, int]) -> Recipe:
        """The training of this model on rows of this shape. Raises if there can be no model."""
        raise NotImplementedError

    def _kernel_parameters(self) -> KernelParameters:
        name = "precomputed" if callable(self.kernel) else self.kernel
        return KernelParameters(name, self.gamma, float(self.coef0), int(self.degree))

    def _settings(self) -> Settings:
        return Settings(
            tol=float(self.tol),
            max_steps=None if self.max_iter < 0 else int(self.max_iter),
            shrinking=bool(self.shrinking),
            verbose=bool(self.verbose),
            cache_bytes=self._cache_bytes(),
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, eval_set: EvalSet = None) -> Self:
        with fitting(self), self._training_set(X, y, sample_weight) as (rows, targets, weights):
            is_warm = self.warm_start and self._kernel_parameters().kernel().is_convex
            is_warm = is_warm and hasattr(self, "support_")
            start = self._last_fit(self._contents(rows)) if is_warm else None
            recorder = Recorder(self, X, y, eval_set)
            training = Training(self)
            recipe = training.recipe(targets, weights, rows.shape)
            n_targets = targets.shape[1] if np.ndim(targets) == 2 else 1
            with self._open_checkpoint(rows, targets, weights) as checkpointer:
                settings = replace(training.settings, checkpointer=checkpointer)
                solver, device = self._make_solver(rows, settings, n_targets)
                fit, kernel = train(solver, recipe, start), solver.kernel
            self._judge(fit)
            if self.history:
                for point in chain(drafts(solver, recipe, start, checkpoints(), fit), [fit]):
                    training.adopt(point, kernel, device, rows, point.support)
                    recorder.record(point.steps.max(), point.objectives.sum(), point.gaps.max())
            del solver  # its stored values go before the support vectors are copied
            training.adopt(fit, kernel, device, rows, fit.support)
        return self

    def _training_set(self, X: Any, y: Any, sample_weight: Any) -> AbstractContextManager[Any]:
        """The rows, targets and weights, for as long as the fit lasts."""
        rows, targets = self._read_training_set(X, y, measured_later=self.kernel != "precomputed")
        return nullcontext((rows, targets, sample_weight))

    def _make_solver(self, rows: Matrix, settings: Settings, n_fits: int) -> tuple[Solver, str]:
        """Return the solver for these rows, and the name of its device."""
        parameters = self._kernel_parameters()
        with naming_bad_values(self, rows):
            return make_solver(rows, parameters, settings, self.device, n_fits)

    def _open_checkpoint(
        self, rows: Matrix, targets: Any, sample_weight: Any
    ) -> Checkpoint | nullcontext[None]:
        if self.checkpoint is None:
            return nullcontext()
        X = tuple(map(int, rows.shape)), self._contents(rows)
        weights = read_weights(sample_weight, rows.shape)
        return Checkpoint(self.checkpoint, identity_of(self.get_params(False), X, targets, weights))

    def _contents(self, rows: Matrix) -> Any:
        """A checksum of each row."""
        return data.row_checksums(rows)

    def _judge(self, fit: Fit) -> None:
        """Raise if the fit overflowed, and warn if it stopped short."""
        verdict = fit.verdict(self.tol, self._settings().max_steps, getattr(self, "C", None))
        if verdict:
            warnings.warn(verdict, ConvergenceWarning, stacklevel=4)
        self.fit_status_ = int(verdict is not None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.positive_only = self.kernel in _NONNEGATIVE
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.checkpoint is not None:
            state["checkpoint"] = os.fspath(self.checkpoint)
        return state


class Training:
    """The steps of one model's fit before and after the solver, which a search takes too."""

    def __init__(self, model: KernelMachine) -> None:
        self.model, self.settings = model, model._settings()
        self.kernel_parameters = model._kernel_parameters()

    def recipe(self, targets: Any, weights: Any, shape: tuple[int, int]) -> Recipe:
        """Return what is to be solved on rows of this shape. Raises if there can be no model."""
        self._shape = shape
        return self.model._recipe(targets, weights, shape)

    def accepts(self, fit: Fit, step_margin: int) -> bool:
        """Whether the fit is optimal, and within the step limit even if that many times longer."""
        limit = self.settings.max_steps and self.settings.max_steps // step_margin
        verdict = fit.verdict(self.model.tol, limit, getattr(self.model, "C", None))
        self.model.fit_status_ = int(verdict is not None)
        return verdict is None

    def adopt(self, fit: Fit, kernel: Kernel, device: str, X: Matrix, support: Array) -> None:
        """Set the fitted attributes. The vectors are these rows of X; if X is None it has none."""
        self.model._adopt(fit, kernel, self._shape, device)
        if X is not None:
            self.model._keep_vectors(X, support)

    def decisions(self, values: Array) -> Decisions:
        """Turn a Fit's decision values into what a model without vectors takes in place of X."""
        return Decisions(self.model._sign() * values)
