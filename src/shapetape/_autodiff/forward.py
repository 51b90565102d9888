"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shapetape._autodiff.levels import unboxed
from shapetape._autodiff.reverse import ReverseLevel
from shapetape._core.contents import as_value
from shapetape._core.errors import TapeError
from shapetape._core.primitive import Operand, Primitive
from shapetape._core.value import Box, Level, Value
from shapetape._devices.dtypes import is_real
from shapetape._primitives.layout import zeros_like
from shapetape._primitives.several import Bundle


class ForwardBox(Box):
    """A value and its tangent."""

    __slots__ = ("tangent",)

    def __init__(self, level: Level, inner: Value, tangent: Value) -> None:
        super().__init__(level, inner)
        self.tangent = tangent

    def map(self, change: Callable[[Value], Value]) -> Box:
        return ForwardBox(self.level, change(self.inner), change(self.tangent))


class ForwardLevel(Level):
    """Pushes tangents through each operation as it runs."""

    def follow(self, value: Value, tangent: Value) -> Any:
        """`value` as an input that changes by `tangent`."""
        return ForwardBox(self, unboxed(None, value), unboxed(None, tangent)).wrap(value._axes, value._notes)

    def apply(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Value:
        if primitive.pushforward is None and primitive.expand is not None:
            return as_value(primitive.expand(*operands, **params))  # type: ignore[no-any-return]
        boxes = [self.box_of(operand) for operand in operands]
        inner = list(map(unboxed, boxes, operands))
        result: Value = primitive(*inner, **params)
        if not is_real(result.dtype):
            return result
        tangents = [box and box.tangent for box in boxes]
        if primitive.pushforward is None:
            (tangent,) = _transposed_pullback(primitive, tangents, [result], inner, params)
        else:
            tangent = primitive.pushforward(tangents, result, *inner, **params)
        if tangent is None:
            return result
        return ForwardBox(self, result, as_value(tangent)).wrap(result._axes)  # type: ignore[no-any-return]

    def apply_several(self, primitive: Any, operands: Sequence[Operand], params: Mapping[str, Any]) -> Bundle:
        boxes = [self.box_of(operand) for operand in operands]
        inner = list(map(unboxed, boxes, operands))
        tangents = [box and box.tangent for box in boxes]
        if primitive.pushforward is None:
            results = primitive(*inner, **params)
            changes = _transposed_pullback(primitive, tangents, results, inner, params)
        else:
            results, changes = primitive.pushforward(tangents, *inner, **params)
        return Bundle(
            y if change is None else ForwardBox(self, y, as_value(change)).wrap(y._axes)
            for y, change in zip(map(as_value, results), changes)
        )


def _transposed_pullback(
    primitive: Any,
    tangents: Sequence[Operand | None],
    results: Sequence[Value],
    operands: Sequence[Operand],
    params: Mapping[str, Any],
) -> list[Operand | None]:
    """A pullback is linear in its cotangents, so its own pullback is the pushforward."""
    if primitive.pullback is None:
        raise TapeError(f"{primitive.name} has no derivative; detach() its operands")
    with ReverseLevel(primitive.name) as level:
        cotangents = [level.follow(as_value(zeros_like(y))) if is_real(y.dtype) else None for y in results]
        needed = [tangent is not None for tangent in tangents]
        if primitive.multiple:
            shares = primitive.pull_several(needed, cotangents, results, *operands, **params)
        else:
            shares = primitive.pullback(needed, *cotangents, *results, *operands, **params)
    seeds = [(share, tangent) for share, tangent in zip(shares, tangents) if tangent is not None]
    pushed: list[Any] = level.pull(seeds, cotangents)
    return pushed
