"""Joining tensors, and cutting them into parts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from shapetape._core.axes import axes_of
from shapetape._core.dispatch import on_one_tape
from shapetape._core.resolve import consult, resolve
from shapetape._core.value import Value
from shapetape._devices.hollow import dry
from shapetape._primitives import layout
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._shapes.sizes import Shape
from shapetape._tensor.functional.creation import unpacked
from shapetape._tensor.operands import tensor_argument, unify
from shapetape._tensor.results import computed, named, reshaped
from shapetape._tensor.spellings import respelling_keywords

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor

_PARTS_PER_STAGE = 8


@respelling_keywords
def concat(*tensors: Tensor | Sequence[Tensor], axis: Axis = 0) -> Tensor:
    """Tensors, given one by one or as a list, end to end along an axis that they have.

    >>> st.concat(st.zeros(2, 3), st.ones(2, 1), axis=1).shape
    (2, 4)
    """
    parts = _parts("concat", tensors)
    axes = resolve(rules.concat, parts, axis)
    position = consult(rules.axis_index, "concat", parts[0], axis)
    if (run := dry.get()) is not None:
        axes = run.batches.joined(axes, parts, position)
    return computed(layout.concat, axes, *unify("concat", parts), axis=position)


@respelling_keywords
def stack(*tensors: Tensor | Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, given one by one or as a list, side by side along a new axis.

    >>> st.stack([st.zeros(3), st.ones(3)], axis=1).shape
    (3, 2)
    """
    parts = _parts("stack", tensors)
    axes = resolve(rules.stack, parts, axis)
    position = consult(rules.new_axis_index, "stack", parts[0], axis)
    if (run := dry.get()) is not None:
        axes = run.sizes.joined(axes, parts, position)
    shape = layout.with_size(axes.plain, position, 1)
    slices = [layout.reshape(part, shape=shape) for part in unify("stack", on_one_tape("stack", *parts))]
    return computed(layout.concat, axes, *slices, axis=position)


def _parts(operation: str, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(tensors) > 1 and isinstance(tensors[-1], (int, type)):
        raise TypeError(f"{operation}: give the axis by keyword, as in {operation}(tensors, axis=1)")
    return tuple(tensor_argument(operation, part) for part in unpacked(tensors))


def _cut(x: Value, shapes: Sequence[Shape], position: int) -> tuple[Tensor, ...]:
    parts, start = [], 0
    for shape in shapes:
        size = int(shape[position])
        parts.append(named(layout.narrow(x, position, start, size), axes_of(shape)))
        start += size
    return tuple(parts)


def slices_along(x: Value, position: int) -> Iterator[Tensor]:
    """Every slice along an axis.

    A slice's gradient is as large as what it was cut from, so cutting in stages keeps the backward pass from
    taking quadratic time.
    """
    axes = resolve(rules.reduce, "unbind", x, position)

    def within(block: Value) -> Iterator[Tensor]:
        count = block._axes.plain[position]
        size = 1
        while size * _PARTS_PER_STAGE < count:
            size *= _PARTS_PER_STAGE
        for start in range(0, count, size):
            part = layout.narrow(block, position, start, min(size, count - start))
            yield from within(part) if size > 1 else [reshaped(part, axes)]

    return within(x)


class JoiningMethods(Value):
    """Cutting a tensor into parts, none of which is copied."""

    __slots__ = ()

    def split(self, sizes: int | Sequence[int], axis: Axis = 0) -> tuple[Tensor, ...]:
        """Parts of the given sizes along an axis, or of one size, with a last part that may be shorter.

        >>> [part.tolist() for part in st.arange(5).split(2)]
        [[0, 1], [2, 3], [4]]
        """
        shapes = consult(rules.split, self, sizes, axis)
        return _cut(self, shapes, consult(rules.axis_index, "split", self, axis))

    def chunk(self, chunks: int, axis: Axis = 0) -> tuple[Tensor, ...]:
        """Up to `chunks` parts along an axis, all but the last of one size."""
        shapes = consult(rules.chunk, self, chunks, axis)
        return _cut(self, shapes, consult(rules.axis_index, "chunk", self, axis))

    def unbind(self, axis: Axis = 0) -> tuple[Tensor, ...]:
        """Every slice along an axis, without that axis: the inverse of `stack`."""
        return tuple(slices_along(self, consult(rules.axis_index, "unbind", self, axis)))

    def split_shapes(self, *shapes: Sequence[int]) -> tuple[Tensor, ...]:
        """The flattened elements cut into tensors of the given shapes.

        >>> [part.tolist() for part in st.arange(5).split_shapes((2, 2), ())]
        [[[0, 1], [2, 3]], 4]
        """
        checked = consult(rules.split_shapes, self, shapes)
        flat = layout.reshape_to(self, (math.prod(self._axes.plain),))
        runs = _cut(flat, [(math.prod(shape),) for shape in checked], 0)
        return tuple(reshaped(run, axes_of(shape)) for run, shape in zip(runs, checked))
