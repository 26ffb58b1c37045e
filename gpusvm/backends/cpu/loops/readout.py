"""Votes and pairwise coupling, for a vector's worth of rows at once. See core/readout.py.

Decision values are (panels, outputs, lanes) float64, as the evaluator sums them.
"""

import numpy as np

from gpusvm.backends.cpu.loops.kernel_function import falling_logistic
from gpusvm.backends.cpu.loops.simd import (
    Vector,
    aligned_empty,
    fma,
    if_above,
    if_at_least,
    lane_count,
    lanes_of,
    load,
    maximum,
    minimum,
    splat,
    store,
)
from gpusvm.core.arrays import Array
from gpusvm.core.readout import LEAST_PROBABILITY, PROBABILITIES, WINNERS, Readout
from gpusvm.runtime.jit import compiled, inlined


def read_panels(readout: Readout, values: Array) -> Array:
    """The readout of every lane."""
    n_classes, (n_panels, _, lanes) = readout.n_classes, values.shape
    out = np.empty((n_panels, n_classes, lanes))
    if readout.kind == PROBABILITIES:
        system = aligned_empty(n_classes * (n_classes + 1) * lanes_of(np.float64), np.float64)
        _couple(values, np.array(readout.sigmoids), system, out)
    else:
        _vote(values, readout.kind == WINNERS, out)
    if readout.kind == WINNERS:
        return out.argmax(axis=1).ravel()
    return out.transpose(0, 2, 1).reshape(-1, n_classes)


@compiled
def _vote(values: Array, votes_alone: bool, out: Array) -> None:
    n_classes, lanes = out.shape[1:]
    for panel in range(len(out)):
        for lane in range(0, lanes, lane_count(out)):
            for own in range(n_classes):
                votes = confidence = splat(out, 0.0)
                for other in range(n_classes):
                    if other == own:
                        continue
                    first, second = min(own, other), max(own, other)
                    pair = first * (2 * n_classes - first - 3) // 2 + second - 1
                    value = load(values[panel], pair * lanes + lane)
                    won, sign = (1.0, 1.0) if own == first else (0.0, -1.0)
                    if votes_alone:
                        votes = votes + if_above(value, 0.0, won, 1 - won)
                    else:
                        votes = votes + if_at_least(value, 0.0, won, 1 - won)
                        confidence = fma(value, sign, confidence)
                size = maximum(confidence, 0.0 - confidence)
                store(out[panel], own * lanes + lane, votes + confidence / (3.0 * (size + 1.0)))


@inlined
def _add(system: Array, at: int, more: Vector) -> None:
    store(system, at, load(system, at) + more)


@compiled
def _couple(values: Array, sigmoids: Array, system: Array, out: Array) -> None:
    """``system`` holds the upper triangle of the matrix, and the right-hand side as a last column.

    The matrix is positive definite, so elimination needs no pivoting.
    """
    (n_classes, lanes), size = out.shape[1:], lane_count(out)
    pitch, last = (n_classes + 1) * size, n_classes * size
    for panel in range(len(out)):
        for lane in range(0, lanes, size):
            for i in range(n_classes):
                store(system, i * (pitch + size), splat(out, 1.0))
                store(system, i * pitch + last, splat(out, 1.0))
            pair = 0
            for i in range(n_classes):
                for j in range(i + 1, n_classes):
                    value = load(values[panel], pair * lanes + lane)
                    r = falling_logistic(fma(value, sigmoids[0, pair], sigmoids[1, pair]), out)
                    r = minimum(maximum(r, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
                    store(system, i * pitch + j * size, 1.0 - r * (1.0 - r))
                    _add(system, i * (pitch + size), (1.0 - r) * (1.0 - r))
                    _add(system, j * (pitch + size), r * r)
                    pair += 1

            for i in range(n_classes):
                inverse = -1.0 / load(system, i * (pitch + size))
                for j in range(i + 1, n_classes):
                    factor = load(system, i * pitch + j * size) * inverse
                    for k in range(j * size, pitch, size):
                        _add(system, j * pitch + k, factor * load(system, i * pitch + k))
            total = splat(out, 0.0)
            for i in range(n_classes - 1, -1, -1):
                p = load(system, i * pitch + last)
                for j in range(i + 1, n_classes):
                    p = p - load(system, i * pitch + j * size) * load(system, j * pitch + last)
                p = p / load(system, i * (pitch + size))
                store(system, i * pitch + last, p)
                total = total + maximum(p, 1e-300)
            for i in range(n_classes):
                p = maximum(load(system, i * pitch + last), 1e-300)
                store(out[panel], i * lanes + lane, p / total)
