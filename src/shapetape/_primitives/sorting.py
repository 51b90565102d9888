"""The order of elements, and places in that order. Sorting is `argsort` and then `take_along`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import FLOAT32, INT32, INT64
from shapetape._kernels.specs.sequences import can_select
from shapetape._primitives.arithmetic import add, eq, le, lt, minimum, ne, sub, where
from shapetape._primitives.bits import bit_and, bit_or
from shapetape._primitives.indexing import take_along
from shapetape._primitives.layout import full, reshape, with_size

# Below this share of an axis, choosing the first elements and sorting only those is the faster way.
_FEW = 1 / 16
_FEWEST_KEYED, _HIGHEST_RANK = 512, 2**31 - 1


def _order(xp: Any, rows: Array, descending: bool) -> Array:
    if descending:
        # Reversed before and after, so that equal elements stay in their order.
        return rows.shape[-1] - 1 - _order(xp, rows[..., ::-1], False)[..., ::-1]
    return xp.argsort(rows, -1, kind="stable")


def _order_of_few(rows: np.ndarray, count: int, descending: bool) -> np.ndarray | None:
    """None where ties or NaN leave it open which elements come first."""
    place = -count if descending else count - 1
    last = np.partition(rows, place)[..., place, None]
    chosen = ~(rows < last) if descending else rows <= last
    if not (np.count_nonzero(chosen, -1) == count).all():
        return None
    positions = chosen.nonzero()[-1].reshape(*rows.shape[:-1], count)
    return np.take_along_axis(positions, _order(np, np.take_along_axis(rows, positions, -1), descending), -1)


def _order_by_keys(rows: np.ndarray, count: int, descending: bool) -> np.ndarray:
    """A 32-bit element and its position fit one integer, and NumPy sorts those several times faster."""
    ranks = rows
    if rows.dtype == FLOAT32:
        # Adding zero makes -0.0 into 0.0. Negative numbers are then counted from the other end.
        ranks = (rows + 0).view(INT32)
        ranks ^= ranks >> 31 & _HIGHEST_RANK
        ranks[np.isnan(rows)] = _HIGHEST_RANK
    keys = np.left_shift(~ranks if descending else ranks, 32, dtype=INT64, order="C")
    keys |= np.arange(rows.shape[-1])
    if 2 * count < rows.shape[-1]:
        keys.partition(count)
        keys = keys[..., :count]
    keys.sort()
    return np.asarray(keys[..., :count] & 2**32 - 1)


def _argsort(xp: Any, x: Array, axis: int, count: int, descending: bool) -> Array:
    if not x.size:
        return xp.zeros(with_size(x.shape, axis, count), INT64)
    rows = xp.moveaxis(x, axis, -1)
    if xp is np and x.dtype in (FLOAT32, INT32) and x.size > _FEWEST_KEYED and x.shape[axis] < 2**32:
        return np.moveaxis(_order_by_keys(rows, count, descending), -1, axis)
    # Looking for ties would wait for a GPU.
    few = xp is np and 0 < count < _FEW * x.shape[axis]
    order = _order_of_few(rows, count, descending) if few else None
    if order is None:
        order = _order(xp, rows, descending)[..., :count]
    return xp.moveaxis(order, -1, axis).astype(INT64, copy=False)


# The positions of the first `count` elements in a stable order, with NaN as the largest.
argsort: Primitive = Primitive(
    "argsort",
    kernel=_argsort,
    infer=lambda x, axis, count, descending: Spec(with_size(x.shape, axis, count), INT64),
    batch=lambda batched, x, axis, **params: argsort(x, axis=axis + 1, **params),
    work=lambda x, axis, count, descending: 16 * x.size * can_select(x.dtype, x.shape[axis], count),
)


def _infer_places(rows: Operand, values: Operand, right: bool) -> Spec:
    return Spec(values.shape, INT64)


def _bisect(rows: Operand, values: Operand, right: bool) -> Operand:
    """Count the elements that go before each value, one binary digit at a time. NaN is the largest."""
    size, axis = rows.shape[-1], len(rows.shape) - 1
    wanted = values if axis else reshape(values, shape=(math.prod(values.shape),))
    count = full(shape=wanted.shape, dtype=INT64, value=0, device=device_of(values))
    for digit in reversed(range(int(size).bit_length())):
        more = add(count, 1 << digit)
        last = take_along(rows, sub(minimum(more, int(size)), 1), axis=axis)
        goes_before = le(last, wanted) if right else lt(last, wanted)
        before_nan = ne(wanted, wanted) if right else bit_and(ne(wanted, wanted), eq(last, last))
        count = where(bit_and(le(more, int(size)), bit_or(goes_before, before_nan)), more, count)
    return reshape(count, shape=values.shape)


def _searchsorted(xp: Any, rows: Array, values: Array, right: bool) -> Array:
    if xp is np and rows.ndim == 1:
        return np.asarray(rows.searchsorted(values, "right" if right else "left"), INT64)
    return _bisect(rows, values, right)


# Along the last axis of `rows`, which is a vector or else has the leading axes of `values`.
searchsorted: Primitive = Primitive("searchsorted", kernel=_searchsorted, infer=_infer_places, expand=_bisect)
