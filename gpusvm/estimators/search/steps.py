"""One fold's rows, as a pipeline's earlier steps hand them to its last."""

from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gpusvm.core import data
from gpusvm.core.arrays import Array, spread
from gpusvm.estimators.inputs import count_rows, on_host, read_rows
from gpusvm.estimators.search.trials import take
from gpusvm.estimators.sklearn_private import check_method_params, safe_split

_SAMPLE = 16  # rows
_ROUNDING = 1e-13  # of the largest value


class Fold(NamedTuple):
    steps: list[tuple[str, Any]]  # the earlier ones, fitted
    in_place: bool  # whether they alter the rows that they are given
    rows: Any
    origins: Array  # the row of X behind each
    train: Array  # places in ``rows``, like those of the wanted sets
    wanted: tuple[Array, ...]


def through_steps(
    pipeline: Pipeline,
    X: Any,
    y: Any,
    params: dict[str, Any],
    train: Array,
    wanted: tuple[Array, ...],
) -> Fold:
    """The model is fitted on what ``fit_transform`` gives, and scored on ``transform``'s.

    These may differ even for the same rows, as with TargetEncoder. Bad output raises.
    """
    pipeline = clone(pipeline)
    name, reader = pipeline.steps[-1]
    pipeline.steps[-1] = name, "passthrough"
    X_train, y_train = safe_split(pipeline, X, y, train)
    params = check_method_params(X, params, train)
    before = _digest(X_train)
    given = on_host(pipeline.fit_transform(X_train, y_train, **params))
    in_place = _digest(X_train) != before
    if count_rows(given) != len(train):
        raise ValueError("The steps changed the number of rows.")
    fold = Fold(pipeline.steps[:-1], in_place, given, train, np.arange(len(train)), ())
    if not wanted:
        return fold

    parts, origins, places = [read_rows(reader, given, reset=True)], [train], []
    for rows in wanted:
        part = X_train if rows is train else safe_split(pipeline, X, None, rows, train)[0]
        for _, step in fold.steps:
            part = part if step in (None, "passthrough") else step.transform(part)
        part = read_rows(reader, on_host(part))
        if part.shape[0] != len(rows) or issparse(part) != issparse(parts[0]):
            raise ValueError("The steps changed the number or the form of the rows.")
        is_new = rows is not train or data.peak(part - parts[0]) > _ROUNDING * data.peak(part)
        places.append(np.arange(len(rows)) + is_new * sum(map(len, origins)))
        if is_new:
            parts.append(part)
            origins.append(rows)
    stacked = data.stacked(parts)
    return fold._replace(rows=stacked, origins=np.concatenate(origins), wanted=tuple(places))


def _digest(X: Any) -> str | None:
    """Hash a few rows. Only arrays and data frames are ever changed in place."""
    return joblib.hash(take(X, spread(X.shape[0], _SAMPLE))) if hasattr(X, "shape") else None
