"""The base class of all our estimators: how they stand to scikit-learn's, and how they pickle.

A pickled model's state holds only parameters, arrays and plain values, and has a version.
"""

from functools import cache
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from gpusvm.estimators.export import exported
from gpusvm.estimators.sklearn_private import NAMESAKES

# Format 3 adds narrow vectors, more kernels and callables that keep only their vectors' rows. Any
# state of format 2 is also one of format 3.
FORMAT_VERSION = 3
_ADDED_IN_2 = {"warm_start": False, "history": False, "checkpoint": None}


class Estimator(BaseEstimator):
    _namesake: ClassVar[str | None] = None  # the class of scikit-learn that can hold its model

    def __init_subclass__(cls, **options: Any) -> None:
        """Ours count as instances of their namesakes, for libraries that choose by isinstance."""
        super().__init_subclass__(**options)
        namesake = NAMESAKES.get(cls.__name__)
        if namesake and cls.__module__.startswith("gpusvm."):
            cls._namesake = cls.__name__
            if not issubclass(cls, namesake):
                namesake.register(cls)

    @classmethod
    @cache  # reading the signature takes a tenth of a small fit
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    def _get_doc_link(self) -> str:
        """A notebook shows the parameters' descriptions only beside a link, so it gets the
        namesake's page."""
        namesake = NAMESAKES.get(type(self).__name__)
        return namesake()._get_doc_link() if namesake else ""

    def to_sklearn(self) -> Any:
        """Return the fitted model as a plain scikit-learn estimator, which needs no gpusvm."""
        return exported(self, {})

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, from a later gpusvm. Upgrade it.")
        if version < 2:
            names = self._get_param_names()
            state |= {name: off for name, off in _ADDED_IN_2.items() if name in names}
        super().__setstate__(state)
