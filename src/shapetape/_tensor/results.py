"""Typed ways for an operation to make its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from shapetape._core.axes import Axes, axes_of
from shapetape._core.dispatch import apply, relabel
from shapetape._core.primitive import Primitive
from shapetape._core.value import Value
from shapetape._primitives import layout

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor

SameType = TypeVar("SameType", bound=Value)

# `apply`, for an operation of one step.
computed: Callable[..., Tensor] = apply
# Primitives know no names, so the last step of a longer operation gets them from the shape rule.
named: Callable[[Value, Axes], Tensor] = relabel


def mapped(primitive: Primitive, x: SameType, *operands: Any, **params: Any) -> SameType:
    """A primitive whose result has the type of its first operand."""
    result: SameType = apply(primitive, x._axes, x, *operands, **params)
    return result


def like(x: SameType, result: Value) -> SameType:
    """`result`, a new tensor of the shape and kind of `x`, with its axis names."""
    relabelled: SameType = relabel(result, x._axes)
    return relabelled


def reshaped(x: Value, axes: Axes) -> Tensor:
    """The elements of `x` in the shape `axes`, always under a new id."""
    return computed(layout.reshape, axes, x, shape=axes.plain)


def shaped(results: Iterable[Value], shapes: Iterable[Iterable[Any]]) -> list[Tensor]:
    """`reshaped` for an operation with several results, whose rule gave these shapes."""
    return [reshaped(result, axes_of(shape)) for result, shape in zip(results, shapes, strict=True)]


def unchanged(x: SameType) -> SameType:
    """The result of an operation that has nothing to do. Like any result, it has an id of its own."""
    return mapped(layout.reshape, x, shape=x._axes.plain)
