"""Slices such as `p : p + n`, whose start is a tensor that Python cannot read, and whose length is known."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from shapetape._core.context import SymbolicArray
from shapetape._core.dispatch import payload
from shapetape._core.value import Box, Value
from shapetape._devices.dtypes import INT64
from shapetape._primitives import arithmetic, indexing, layout
from shapetape._tensor.conversion import converted


class TensorSlice(NamedTuple):
    """The item of an index that stands for such a slice."""

    start: Value
    length: int
    step: int

    def alone(self, x: Value, items: Sequence[Any]) -> tuple[Any, ...]:
        """An index that takes just this one of `items`, as an index tensor, and leaves other axes whole."""
        place = next(at for at, item in enumerate(items) if item is self)
        if any(item is ... for item in items[:place]):
            axis = max(0, x._axes.rank - _axes_taken(items[place:]))
        else:
            axis = _axes_taken(items[:place])
        steps = layout.iota(size=self.length, dtype=INT64, device=x.device)
        positions = arithmetic.add(converted(self.start, INT64), arithmetic.mul(steps, self.step))
        if axis < x._axes.rank:
            # Python would shorten a slice that reaches past an end, which a fixed shape cannot follow.
            size, what = x._axes.plain[axis], "a slice with a tensor for its start: position"
            positions = indexing.check_index(positions, size=size, wrap=False, what=what)
        return (*(slice(None),) * axis, positions)

    def done(self, items: Sequence[Any]) -> tuple[Any, ...]:
        """`items`, for the part that `alone` has selected."""
        return tuple(slice(None) if item is self else item for item in items)


def _axes_taken(items: Sequence[Any]) -> int:
    is_mask = [isinstance(item, Value) and item.dtype.kind == "b" for item in items]
    return sum(item._axes.rank if mask else item is not None for item, mask in zip(items, is_mask))


def span_of(item: slice) -> TensorSlice | None:
    """None if Python can read the bounds, or if their distance depends on data."""
    bounds, step = (item.start, item.stop), 1 if item.step is None else item.step
    if type(step) is not int or step < 1 or not all(map(_is_position, bounds)):
        return None
    (start, batched), (stop, _) = map(_innermost, bounds)
    distance: Any = None
    if isinstance(start, SymbolicArray) and isinstance(stop, SymbolicArray):
        terms, earlier = _terms(stop), _terms(start)
        terms.subtract(earlier)
        distance = terms.pop(None, 0)
        if any(terms.values()) or not (batched or any(earlier.keys() - {None})):
            return None
    elif batched and not isinstance(start, SymbolicArray) and not isinstance(stop, SymbolicArray):
        distances = _innermost(item.stop - item.start)[0]
        distance = distances.max() if distances.size and distances.min() == distances.max() else None
    return None if distance is None else TensorSlice(item.start, len(range(0, int(distance), step)), step)


def _is_position(bound: Any) -> bool:
    return isinstance(bound, Value) and not bound._axes.rank and bound.dtype.kind in "iu"


def _innermost(value: Value) -> tuple[Any, bool]:
    """The array or symbol inside all transforms, and whether one of them is `vmap`."""
    data, batched = payload(value), False
    while isinstance(data, Box):
        data, batched = payload(data.inner), batched or not data.transparent
    return data, batched


def _terms(x: Any) -> collections.Counter[Any]:
    """An integer as a sum: the factor of each node of the graph that is none, and under None a constant."""
    node = getattr(x, "node", x)
    if type(x) is int or (node.array is not None and node.array.size == 1):
        return collections.Counter({None: x if type(x) is int else int(node.array.item())})
    primitive, operands = node.primitive, node.operands
    if primitive is layout.full:
        return _terms(int(node.params["value"]))
    if primitive is layout.reshape or (primitive is arithmetic.cast and operands[0].dtype.kind == "i"):
        return _terms(operands[0]) if node.dtype.itemsize >= operands[0].dtype.itemsize else _atom(node)
    if primitive is layout.slice_:  # Each `positions[0]` is a node of its own.
        return _atom((operands[0], *node.params.values()))
    if primitive not in (arithmetic.add, arithmetic.sub, arithmetic.mul):
        return _atom(node)
    first, second = map(_terms, operands)
    if primitive is not arithmetic.mul:
        (first.update if primitive is arithmetic.add else first.subtract)(second)
        return first
    number, other = (first, second) if set(first) == {None} else (second, first)
    if set(number) != {None}:
        return _atom(node)
    return collections.Counter({key: factor * number[None] for key, factor in other.items()})


def _atom(key: Any) -> collections.Counter[Any]:
    return collections.Counter({key: 1})
