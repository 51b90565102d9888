"""Work that goes along one axis in order, described apart from any back end, and the rules that plan it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from shapetape._devices.dtypes import FLOAT32, FLOAT64, INT32, INT64
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.planner import Planner
from shapetape._kernels.specs.view import Shape, View

# Each element that is chosen moves the others along, which costs more than sorting if they are many.
_MOST_CHOSEN = 128


@dataclass(frozen=True, slots=True)
class RunningSum:
    """The sums so far along the middle one of three axes, added in order. Reals are added as float64."""

    shape: Shape
    source: Access
    result: Access


@dataclass(frozen=True, slots=True)
class TopK:
    """The positions of the first `count` elements of each row in a stable order, with NaN as the largest.

    The source is a matrix of float32 or int32, and the result is row-major.
    """

    shape: Shape
    count: int
    descending: bool
    source: Access
    result: Access


def plan_running_sum(planner: Planner, x: View, axis: int) -> View | None:
    """The rule of `cumsum`."""
    if x.dtype not in (FLOAT32, FLOAT64, INT32, INT64):
        return None
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    reads, writes = [_reshaped(planner, x, shape)], [planner.allocate(shape, x.dtype)]
    (result,) = planner.kernel(lambda source, result: RunningSum(shape, source, result), reads, writes)
    return result.reshaped(x.shape)


def can_select(dtype: np.dtype, length: int, count: int) -> bool:
    """Whether there is a `TopK` of `count` elements out of `length`."""
    return dtype in (FLOAT32, INT32) and 0 < count <= _MOST_CHOSEN and length < 2**31


def plan_selection(planner: Planner, x: View, axis: int, count: int, descending: bool) -> View | None:
    """The rule of `argsort`."""
    if not can_select(x.dtype, x.shape[axis], count):
        return None
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    *others, length = (x.shape[each] for each in order)
    shape = math.prod(others), length
    reads, writes = (
        [_reshaped(planner, x.permuted(order), shape)],
        [planner.allocate((shape[0], count), INT64)],
    )
    (result,) = planner.kernel(
        lambda source, result: TopK(shape, count, descending, source, result), reads, writes
    )
    return _reshaped(planner, result, (*others, count)).permuted([order.index(n) for n in range(len(order))])


def _reshaped(planner: Planner, view: View, shape: Shape) -> View:
    result = view.reshaped(shape) or planner.arranged(view).reshaped(shape)
    assert result is not None
    return result
