"""Training curves: what ``history=True`` records in ``history_``."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import config_context

from gpusvm.estimators.inputs import on_host

EvalSet = tuple[Any, Any] | None


def checkpoints() -> Iterator[int]:
    """The steps worth recording: 1, 2, 3, ..., and from 20 on each a tenth after the last."""
    step = 1
    while True:
        yield step
        step += max(step // 10, 1)


class Recorder:
    """Scores an estimator as it stands, so ``fit`` gives it each model on the way.

    Make one in every fit, since it drops the curves of the last.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, eval_set: EvalSet) -> None:
        vars(estimator).pop("history_", None)
        self._estimator, self._sets = estimator, {"train_score": (X, y)}
        if eval_set is None:
            return
        if not estimator.history:
            raise ValueError("eval_set is only used for history_, so it needs history=True.")
        if not isinstance(eval_set, tuple | list) or len(eval_set) != 2:
            raise ValueError("eval_set must be one pair (X, y).")
        self._sets["eval_score"] = eval_set[0], eval_set[1]

    def record(self, step: int, objective: float, gap: float) -> None:
        """Add a point to each curve of ``history_``."""
        point = {"step": step, "objective": objective, "gap": gap}
        for name, (X, y) in self._sets.items():
            try:
                point[name] = self._score(X, y)
            except ValueError as error:
                if name == "eval_score":
                    raise ValueError(f"eval_set cannot be scored: {error}") from error
                raise
        curves = vars(self._estimator).setdefault("history_", {})
        for name, value in point.items():
            curves[name] = np.append(curves.get(name, np.empty(0, np.int64)), value)

    def _score(self, X: Any, y: Any) -> float:
        """The labels are on the host, so the predictions must come there too."""
        y = on_host(y)
        with config_context(array_api_dispatch=False):
            return self._estimator.score(X, y)
