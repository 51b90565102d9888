"""Rules that split and merge neighbouring axes."""

import math
from collections.abc import Sequence

from shapetape._shapes.algebra import (
    UNKNOWN,
    Atom,
    Extent,
    Polynomial,
    Quotient,
    atoms_in,
    cancel,
    exact_quotient,
    symbols_in,
    undivided,
)
from shapetape._shapes.axes import Axis, axis_index
from shapetape._shapes.dim import Dim
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import (
    Shape,
    checked_size,
    differ,
    divides,
    is_loose,
    is_name,
    product,
    replaced,
    within_rank,
)
from shapetape._shapes.wording import format_shape, format_size


def reshape(shape: Shape, sizes: Sequence[object]) -> Shape:
    """`sizes`, with a -1 worked out. Named and generic axes must stay where they are in memory."""
    target = within_rank("reshape", [checked_size("reshape", size, minimum=-1) for size in sizes])
    both = f"{format_shape(shape)} to {format_shape(target)}"
    holes = [i for i, size in enumerate(target) if isinstance(size, int) and size == -1]
    if len(holes) > 1:
        raise ShapeError(f"reshape: only one size can be -1: {both}")
    count = math.prod(shape)
    if holes:
        given = math.prod(replaced(target, holes[0]))
        if (isinstance(given, int) and given == 0) or _cannot_divide(given, count):
            raise ShapeError(f"reshape: no size fits -1 ({count} elements in groups of {given}): {both}")
        target = replaced(target, holes[0], _inherit_name(shape, target, holes[0], _hole(count, given)))
    elif not _is_naming(count, target) and counts_differ(count, math.prod(target)):
        raise ShapeError(f"reshape: element counts differ ({count} vs {math.prod(target)}): {both}")
    if not (isinstance(count, int) and count == 0) and (moved := _moved_axis(shape, target)):
        raise ShapeError(f"reshape: axis {moved} would be reordered: {both}; use permute first")
    return target


def flatten(shape: Shape, start_axis: Axis = 0, end_axis: Axis = -1) -> Shape:
    """`shape` with a run of axes, both ends included, merged into one."""
    shape = shape or (1,)
    start, end = axis_index("flatten", shape, start_axis), axis_index("flatten", shape, end_axis)
    if start > end:
        raise ShapeError(f"flatten: axis {start} comes after axis {end} in {format_shape(shape)}")
    return (*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :])


def unflatten(shape: Shape, axis: Axis, sizes: Sequence[object]) -> Shape:
    """`shape` with one axis split into `sizes`, of which one may be -1."""
    position = axis_index("Unflatten", shape, axis)
    try:
        parts = reshape(shape[position : position + 1], sizes)
    except ShapeError as error:
        problem = str(error).removeprefix("reshape: ")
        raise ShapeError(f"Unflatten: at axis {position} of {format_shape(shape)}, {problem}") from None
    return within_rank("Unflatten", replaced(shape, position, *parts))


def counts_differ(a: Extent, b: Extent) -> bool:
    """Whether two products of sizes certainly differ.

    `Width` may well be `Heads * HeadWidth`: no type says so, and splitting it is how a program does.
    """
    if not differ(a, b):
        return False
    if is_loose(a) or is_loose(b):
        return True
    a, b = cancel(a, b)
    if not (isinstance(a, Polynomial) and isinstance(b, Polynomial)):
        return True
    return (is_name(a) and is_name(b)) or not set(atoms_in(a)).isdisjoint(atoms_in(b))


def _is_naming(count: Extent, target: Shape) -> bool:
    """Whether a tensor of literal sizes is given named ones, which then have the lengths that fit."""
    names = symbols_in(*target) if isinstance(count, int) else []
    return bool(names) and not any(name.generic or name.loose for name in names)


def _hole(count: Extent, given: Extent) -> Extent:
    """The size of a -1. Beside `heads` and `width // heads`, it is what it would be beside `width`."""
    if isinstance(given, Polynomial) and count is not UNKNOWN and exact_quotient(count, given) is None:
        return undivided(count) // undivided(given)
    return count // given


def _cannot_divide(given: Extent, count: Extent) -> bool:
    if given is UNKNOWN or count is UNKNOWN:
        return False
    return divides(*cancel(given, count)) is False


def _inherit_name(shape: Shape, target: Shape, hole: int, size: Extent) -> Extent:
    """`size` for a -1, under the name of the axis that it stands for exactly."""
    kept = {type(other) for other in target}
    lost = [i for i, other in enumerate(shape) if isinstance(other, Dim) and type(other) not in kept]
    for i in lost:
        alone = all(shape[j] != 1 for j in lost if j != i) and (size != 1 or len(lost) == 1)
        if alone and shape[i] == size and math.prod(shape[:i]) == math.prod(target[:hole]):
            return shape[i]
    return size


def _moved_axis(shape: Shape, target: Shape) -> str | None:
    """The name of an axis whose elements the reshape would scatter."""
    before, after = _places(shape), _places(target)
    shared = [name for name in before if name in after]
    for name in shared:
        i, j = before[name], after[name]
        if is_name(shape[i]) and is_name(target[j]):
            sides = (shape[:i], target[:j]), (shape[i + 1 :], target[j + 1 :])
            if any(counts_differ(math.prod(old), math.prod(new)) for old, new in sides):
                return format_size(shape[i])
    for name in shared:
        if any(before[name] > before[other] and after[name] < after[other] for other in shared):
            return name.__name__ if isinstance(name, type) else name.label
    return None


def _places(shape: Shape) -> dict[type | Atom, int]:
    """The axis of each name that is a factor of exactly one."""
    found: list[tuple[type | Atom, int]] = []
    for position, size in enumerate(shape):
        if isinstance(size, Dim):
            found.append((type(size), position))
        elif isinstance(size, Polynomial) and len(size.terms) == 1 and not is_loose(size):
            found += [(atom, position) for atom in next(iter(size.terms)) if not isinstance(atom, Quotient)]
    names = [name for name, _ in found]
    return {name: position for name, position in found if names.count(name) == 1}
