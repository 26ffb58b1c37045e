"""What a linear model's duality gap is measured against.

It is the objective, unless a few rows dominate that, by a missing-value code among the targets or
by a huge weight. Their share is one that no w can remove, and it would hide all the other rows.
"""

from typing import NamedTuple

import numpy as np

from gpusvm.core.arrays import Array, spread
from gpusvm.core.loss import Loss

_DOMINANT = 1000  # times the lowest decile of cost × target, so nine rows in ten may be outliers
_SAMPLE = 256
_LEAST_FRACTION = (
    0.01  # of the ordinary rows' first loss, since the outliers' loss moves a little too
)


class Yardstick(NamedTuple):
    """The losses at w = 0 of the rows that dominate, and of the ordinary ones."""

    dominant: float = 0.0
    ordinary: float = np.inf

    def __call__(self, objective: float) -> float:
        if not self.dominant:
            return objective
        rest = max(objective - self.dominant, _LEAST_FRACTION * self.ordinary)
        return min(objective, rest, self.ordinary)


def measure(loss: Loss, targets: Array, costs: Array) -> tuple[Yardstick, Loss]:
    """Return the yardstick, and the loss with a first smoothing on the scale of the ordinary
    targets.
    """
    excess = 1.0 if loss.one_sided else np.maximum(np.abs(targets) - loss.epsilon, 0)
    sizes = costs if loss.one_sided else costs * excess
    yardstick, ordinary = Yardstick(), sizes > 0
    if sizes.max() > _DOMINANT * sizes.min() and len(counted := sizes[ordinary]):
        sample = np.sort(counted[spread(len(counted), _SAMPLE)])
        dominant = sizes > _DOMINANT * sample[len(sample) // 10]
        ordinary &= ~dominant
        losses = sizes if loss.kinked else sizes * excess
        yardstick = Yardstick(float(losses[dominant].sum()), float(losses[ordinary].sum()))
    if loss.kinked and not loss.one_sided:
        width = float(np.abs(targets[ordinary]).mean()) if ordinary.any() else 1.0
        loss = loss._replace(width=width)
    return yardstick, loss
