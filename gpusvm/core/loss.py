"""The losses of the linear models, in one form.

They minimise ½|w|² + Σ cost · loss(t - x·w). At the optimum w = Xᵀβ, where a row's β / cost is

    clip(shrink(t - x·w + width · anchor, epsilon) / width, lower, upper)

and shrink moves its argument towards zero by epsilon. The squared losses have this form as they
are, with width ½, no anchor and no outer bounds. The *kinked* ones, hinge and epsilon-insensitive,
have bounds of ±1 and are smoothed over ``width`` around an *anchor*, an earlier β / cost. Moving
the anchor to each solution in turn (the method of multipliers) removes the smoothing's error.
"""

from typing import NamedTuple


class Loss(NamedTuple):
    kinked: bool
    one_sided: bool  # classification: t is ±1, and β has its sign
    epsilon: float = 0.0
    width: float = 0.5
