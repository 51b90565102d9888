"""Batching: each value stands for a whole batch, held along a hidden first axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shapetape._autodiff.levels import unboxed
from shapetape._core.axes import axes_of
from shapetape._core.contents import as_value
from shapetape._core.primitive import Operand, Primitive
from shapetape._core.value import Box, Level, Value
from shapetape._primitives.layout import concat, full, narrow, reshape
from shapetape._primitives.several import Bundle


class BatchBox(Box):
    """One example, whose `inner` holds them all."""

    __slots__ = ()

    transparent = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inner._axes.plain[1:]

    def map(self, change: Callable[[Value], Value]) -> Box:
        return BatchBox(self.level, change(self.inner))


class BatchLevel(Level):
    """Runs each operation once for the whole batch."""

    def follow(self, batch: Value) -> Any:
        """The example that stands for each slice of `batch` along its first axis."""
        return BatchBox(self, unboxed(None, batch)).wrap(axes_of(batch.shape[1:]), batch._notes)

    def apply(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Value:
        if primitive.batch is None and primitive.expand is not None:
            return as_value(primitive.expand(*operands, **params))  # type: ignore[no-any-return]
        boxes = [self.box_of(operand) for operand in operands]
        batched = [box is not None for box in boxes]
        inner = list(map(unboxed, boxes, operands))
        if primitive.batch is not None:
            result = primitive.batch(batched, *inner, **params)
        else:
            (result,) = _one_by_one(primitive, batched, inner, params, operands)
        return self.follow(as_value(result))  # type: ignore[no-any-return]

    def apply_several(self, primitive: Any, operands: Sequence[Operand], params: Mapping[str, Any]) -> Bundle:
        boxes = [self.box_of(operand) for operand in operands]
        batched = [box is not None for box in boxes]
        inner = list(map(unboxed, boxes, operands))
        if primitive.batch is None:
            return Bundle(
                self.follow(as_value(y)) for y in _one_by_one(primitive, batched, inner, params, operands)
            )
        results, have_axis = primitive.batch(batched, *inner, **params)
        return Bundle(self.follow(y) if has else y for y, has in zip(map(as_value, results), have_axis))


def _one_by_one(
    primitive: Primitive,
    batched: list[bool],
    operands: Sequence[Operand],
    params: Mapping[str, Any],
    examples: Sequence[Operand],
) -> list[Operand]:
    """The batch of each result, from one call for each example."""

    def listed(result: Any) -> Any:
        return result if primitive.multiple else [result]

    first = operands[batched.index(True)]
    if not first.shape[0]:
        specs = listed(primitive.infer(*examples, **params))
        return [full(shape=(0, *shape), dtype=dtype, value=0, device=first.device) for shape, dtype in specs]
    rows = []
    for position in range(first.shape[0]):
        slices = [
            reshape(narrow(x, 0, position, 1), shape=x.shape[1:]) if has else x
            for has, x in zip(batched, operands)
        ]
        rows.append([reshape(y, shape=(1, *y.shape)) for y in listed(primitive(*slices, **params))])
    return [concat(*column, axis=0) for column in zip(*rows)]
