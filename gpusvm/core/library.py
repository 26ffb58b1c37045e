"""The array library, and the device, in which a caller wants results."""

from typing import Any, NamedTuple

import numpy as np

from gpusvm.core.arrays import Array


class Library(NamedTuple):
    xp: Any  # a namespace of the array API standard
    device: Any

    def own(self, array: Any) -> Any:
        """A NumPy array is copied to the device. Any other is taken to be there already."""
        if self.xp is np or not isinstance(array, np.ndarray):
            return array
        return self.xp.asarray(array, device=self.device)

    def joined(self, parts: list[Any]) -> Any:
        return self.xp.concat([self.own(each) for each in parts], axis=0)

    def with_rows(self, array: Any, rows: Array, values: Any) -> Any:
        """The array with these rows replaced. Not every library can assign to an array."""
        if self.xp is np:
            array[rows] = values
            return array
        order = np.arange(array.shape[0])
        order[rows] = len(order) + np.arange(len(rows))
        return self.xp.take(self.joined([array, values]), self.own(order), axis=0)


NUMPY = Library(np, "cpu")
