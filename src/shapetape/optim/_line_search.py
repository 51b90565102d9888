"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The share of the first slope by which the loss must fall, and the share that may be left of that slope.
_DECREASE, _CURVATURE = 1e-4, 0.9


class LinePoint(NamedTuple):
    """The loss at one length along the direction, its derivative along that, and its whole gradient."""

    length: float
    loss: float
    slope: float
    gradient: np.ndarray


def strong_wolfe(
    evaluate: Callable[[float], LinePoint], start: LinePoint, length: float, resolution: float, budget: int
) -> LinePoint:
    """The first trial that is good enough, or else the lowest of `budget` trials, which may be `start`."""
    # An acceptable length lies between `best` and `other`, or beyond `best` while there is no `other`.
    best, other = start, None
    for _ in range(budget):
        trial, before = evaluate(length), best
        # Written so that a loss of NaN counts as too high.
        if not (trial.loss <= start.loss + _DECREASE * length * start.slope and trial.loss < best.loss):
            other = trial
        elif abs(trial.slope) <= -_CURVATURE * start.slope:
            return trial
        else:
            if trial.slope * (1 if other is None else other.length - best.length) >= 0:
                other = best
            best = trial
        if other is None:
            length = _cubic_minimum(before, best, 1.1 * length, 10 * length)
            continue
        low, high = sorted((best.length, other.length))
        if high - low < resolution:
            break
        margin = (high - low) / 10  # Away from the ends, so that the interval shrinks.
        length = _cubic_minimum(best, other, low + margin, high - margin)
    return best


def _cubic_minimum(a: LinePoint, b: LinePoint, low: float, high: float) -> float:
    """Where the cubic through two trials is lowest, within bounds. Their middle if it has no minimum."""
    mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
    square = mixed * mixed - a.slope * b.slope
    if 0 <= square < math.inf:
        root = math.copysign(math.sqrt(square), b.length - a.length)
        if divisor := b.slope - a.slope + 2 * root:
            return min(max(b.length - (b.length - a.length) * (b.slope + root - mixed) / divisor, low), high)
    return (low + high) / 2
