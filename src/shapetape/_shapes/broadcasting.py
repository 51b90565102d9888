"""Rules for operands that meet element by element."""

from collections.abc import Iterable

from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.axes import Axis, axis_indices
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import Shape, checked_sizes, differ, equal, is_loose, is_one, merge
from shapetape._shapes.wording import format_shape, mismatch, versus


def same(op: str, a: Shape, b: Shape) -> Shape:
    """The one shape of two operands that may not broadcast."""
    both = f"{format_shape(a)} and {format_shape(b)}"
    if len(a) != len(b):
        raise ShapeError(f"{op}: shapes differ in rank: {both}")
    for position, (x, y) in enumerate(zip(a, b)):
        if differ(x, y):
            raise mismatch(f"{op}: shapes differ at axis {position} {versus(x, y)}: {both}", x, y)
    return tuple(map(merge, a, b))


def broadcast(op: str, *shapes: Shape) -> Shape:
    """The shape in which operands meet. Those of the highest rank may stretch each other."""
    return broadcast_part(op, shapes, " and ".join(format_shape(shape) for shape in shapes if shape))


def outer_broadcast(op: str, shapes: tuple[Shape, ...], operands: str, trailing: int = 0) -> Shape:
    """NumPy's rule, under which operands may stretch each other."""
    result = []
    for position in range(-max(map(len, shapes), default=0), 0):
        sizes = [shape[position] for shape in shapes if len(shape) >= -position]
        size, *others = [size for size in sizes if not is_one(size)] or [1]
        for other in others:
            if equal(size, other) is False:
                problem = f"sizes differ at axis {position - trailing} {versus(size, other)}"
                raise mismatch(f"{op}: {problem}: {operands}", size, other)
            size = merge(size, other)
        result.append(size)
    return tuple(result)


def broadcast_part(op: str, shapes: tuple[Shape, ...], operands: str, trailing: int = 0) -> Shape:
    """`broadcast` on the leading axes of `operands`, which have `trailing` more."""
    result = outer_broadcast(op, shapes, operands, trailing)
    # An operand of lower rank may not lengthen an axis: `(N, 1) - (N,)` is nearly always a forgotten squeeze.
    widest = outer_broadcast(op, tuple(shape for shape in shapes if len(shape) == len(result)), operands)
    if any(map(_stretches, widest, result)):
        raise ShapeError(
            f"{op}: the result {format_shape(result)} would be larger than each operand: {operands}; "
            "if that is meant, give them equal ranks with [None]"
        )
    # The others are then 1 wherever the widest are, whether or not that is known.
    return tuple(1 if is_one(own) else size for own, size in zip(widest, result))


def broadcast_into(op: str, target: Shape, other: Shape) -> Shape:
    """`target`, which `other` must stretch to."""
    _check_stretch(op, other, target, other)
    return target


def broadcast_to(shape: Shape, sizes: Iterable[object], axis: Axis = None) -> Shape:
    """`sizes`, which `shape` must stretch to. `axis` says which are new: by default the leading ones."""
    target = checked_sizes("broadcast_to", sizes)
    aligned = (1,) * (len(target) - len(shape)) + shape
    if axis is not None:
        new = axis_indices("broadcast_to", target, axis)
        if len(new) + len(shape) != len(target):
            raise ShapeError(
                f"broadcast_to: {format_shape(shape)} with {len(new)} new axes is not {format_shape(target)}"
            )
        old = iter(shape)
        aligned = tuple(1 if i in new else next(old) for i in range(len(target)))
    _check_stretch("broadcast_to", aligned, target, shape)
    return tuple(size if is_one(own) else merge(size, own) for own, size in zip(aligned, target))


def _stretches(size: object, result: object) -> bool:
    may_be_one = result is UNKNOWN or is_loose(result) or (isinstance(result, int) and result == 1)
    return is_one(size) and not may_be_one


def _check_stretch(op: str, aligned: Shape, target: Shape, shown: Shape) -> None:
    both = f"{format_shape(shown)} to {format_shape(target)}"
    if len(aligned) > len(target):
        raise ShapeError(f"{op}: too many axes to broadcast: {both}")
    for position in range(-len(aligned), 0):
        size, wanted = aligned[position], target[position]
        if not is_one(size) and equal(size, wanted) is False:
            raise mismatch(
                f"{op}: sizes differ at axis {position} {versus(size, wanted)}: {both}", size, wanted
            )
