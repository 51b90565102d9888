"""Max pooling. Its derivatives follow the winner of each window, which is the first among ties."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._devices.dtypes import INT32
from shapetape._kernels.specs.windows import Windows
from shapetape._primitives.builders import each, linear_in_each, per_element
from shapetape._primitives.convolution import merge_leading
from shapetape._primitives.layout import fill_batches, reshape_to


def _max_pool(xp: Any, x: Array, windows: Windows) -> Array:
    result = xp.full((*x.shape[:2], *windows.grid), -np.inf, x.dtype)
    for _, in_grid, in_image in windows.reaches():
        xp.maximum(result[in_grid], x[in_image], out=result[in_grid])
    return result


def _winners(xp: Any, x: Array, windows: Windows) -> Array:
    largest = _max_pool(xp, x, windows)
    result = xp.zeros(largest.shape, INT32)
    for tap, in_grid, in_image in reversed(list(windows.reaches())):
        values = x[in_image]
        wins = (values == largest[in_grid]) | (values != values)
        result[in_grid] = xp.where(wins, INT32.type(tap), result[in_grid])
    return result


def _pick(xp: Any, x: Array, taps: Array, windows: Windows) -> Array:
    result = xp.zeros(taps.shape, x.dtype)
    for tap, in_grid, in_image in windows.reaches():
        result[in_grid] = xp.where(taps[in_grid] == tap, x[in_image], result[in_grid])
    return result


def _unpick(xp: Any, y: Array, taps: Array, windows: Windows) -> Array:
    result = xp.zeros((*y.shape[:2], *windows.image), y.dtype)
    for tap, in_grid, in_image in windows.reaches():
        result[in_image] += xp.where(taps[in_grid] == tap, y[in_grid], y.dtype.type(0))
    return result


def _pooling(name: str, kernel: Callable[..., Array], infer: Callable[..., Spec], **rules: Any) -> Primitive:
    def batch(batched: Sequence[bool], *operands: Operand, windows: Windows) -> Operand:
        filled = fill_batches(batched, operands)
        joined = primitive(*map(merge_leading, filled), windows=windows)
        return reshape_to(joined, (*filled[0].shape[:2], *joined.shape[1:]))

    primitive: Primitive = Primitive(
        name, kernel=kernel, infer=infer, batch=batch, work=per_element(8), **rules
    )
    return primitive


max_pool = _pooling(
    "max_pool",
    _max_pool,
    lambda x, windows: Spec((*x.shape[:2], *windows.grid), x.dtype),
    pullback=each(lambda g, y, x, windows: unpick(g, winners(x, windows=windows), windows=windows)),
    pushforward=lambda tangents, y, x, windows: pick(
        tangents[0], winners(x, windows=windows), windows=windows
    ),
)

# For each window, the number of the tap that holds its first NaN, or else its first maximum.
winners: Primitive = _pooling(
    "winners", _winners, lambda x, windows: Spec((*x.shape[:2], *windows.grid), INT32)
)

# (image, taps) -> from each window, the element at its tap.
pick: Primitive = linear_in_each(
    _pooling(
        "pick",
        _pick,
        lambda x, taps, windows: Spec(taps.shape, x.dtype),
        pullback=each(lambda g, y, x, taps, windows: unpick(g, taps, windows=windows), None),
    )
)

# The transpose of `pick`: adds each element into an image of zeros, at its window's tap.
unpick: Primitive = linear_in_each(
    _pooling(
        "unpick",
        _unpick,
        lambda y, taps, windows: Spec((*y.shape[:2], *windows.image), y.dtype),
        pullback=each(lambda g, x, y, taps, windows: pick(g, taps, windows=windows), None),
    )
)
