"""Trees of tensors on their way into a transform and out of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from shapetape._core import trees
from shapetape._core.contents import as_value
from shapetape._core.dispatch import on_one_tape, relabel
from shapetape._core.primitive import Operand
from shapetape._core.value import Level, Value
from shapetape._primitives.layout import zeros_like
from shapetape._shapes import rules
from shapetape._tensor.conversion import converted
from shapetape._tensor.operands import real, tensor_argument

ArgumentNumbers: TypeAlias = int | tuple[int, ...]


def real_leaves(operation: str, tree: Any) -> tuple[list[Any], trees.Structure]:
    """The tensors to differentiate by."""
    leaves, structure = trees.flatten(tree)
    for leaf in leaves:
        real(operation, leaf)
    return leaves, structure


def output_leaves(operation: str, tree: Any) -> tuple[list[Any], trees.Structure]:
    """The tensors that a transformed function returned."""
    leaves, structure = trees.flatten(tree)
    for leaf in leaves:
        if not isinstance(leaf, Value):
            raise TypeError(f"{operation}: the function must return tensors, not {type(leaf).__name__}")
    return leaves, structure


def changes_for(operation: str, values: Sequence[Value], structure: trees.Structure, tree: Any) -> list[Any]:
    """The tangents or cotangents in `tree`, one for each of `values`, with its shape and dtype."""
    changes = trees.subtrees(structure, tree)
    if changes is None:
        raise TypeError(f"{operation}: the vectors must be nested like the tensors that they belong to")
    for value, change in zip(values, changes):
        rules.same(operation, value.shape, tensor_argument(operation, change).shape)
    changes = on_one_tape(operation, *changes)
    return [converted(change, value.dtype) for value, change in zip(values, changes)]


def released(level: Level, value: Any) -> Any:
    """`value` outside a level of derivatives, with its axis names."""
    box = level.box_of(value)
    return value if box is None else relabel(box.inner, value._axes)


def shaped_like(change: Operand | None, value: Value) -> Any:
    """A derivative as a tensor with the axis names of `value`. None stands for zeros."""
    return relabel(as_value(zeros_like(value) if change is None else change), value._axes)


def carrying_tape(operation: str, results: Sequence[Value], sources: Sequence[Value]) -> list[Any]:
    """`results` on the tape of `sources`, even those that happen not to depend on them."""
    taped = [source for source in sources if source._tape is not None]
    return on_one_tape(operation, *results, *taped)[: len(results)]


def focus(
    operation: str,
    function: Callable[..., Any],
    argnums: ArgumentNumbers,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> tuple[Callable[[Any], Any], Any]:
    """`function` of the chosen arguments alone, and those: one for an integer, a tuple for a tuple."""
    numbers = (argnums,) if isinstance(argnums, int) else tuple(argnums)
    if not all(-len(arguments) <= number < len(arguments) for number in numbers):
        raise TypeError(
            f"{operation}: argnums is {argnums}, but there are {len(arguments)} positional arguments"
        )
    if len({number % len(arguments) for number in numbers}) < len(numbers):
        raise ValueError(f"{operation}: argnums {argnums} names an argument twice")

    def focused(chosen: Any) -> Any:
        changed = list(arguments)
        for number, argument in zip(numbers, (chosen,) if isinstance(argnums, int) else chosen):
            changed[number] = argument
        return function(*changed, **keywords)

    return focused, arguments[argnums] if isinstance(argnums, int) else tuple(arguments[n] for n in numbers)
