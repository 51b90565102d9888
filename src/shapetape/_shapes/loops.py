"""The shape rules of loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shapetape._shapes.algebra import Extent
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import Shape, checked_size, differ, merge
from shapetape._shapes.wording import format_shape

NOT_A_PAIR = "scan: the function must return a pair (carry, y); y may be None if there is nothing to stack"


def scan_length(shapes: Sequence[Shape], length: Any = None) -> Extent:
    """The number of rounds: the first size of each of the `shapes`, and `length` if it is given."""
    if not all(shapes):
        raise ShapeError(
            "scan: each tensor in xs is sliced along its first axis, which a scalar does not have; "
            "to loop over a list, stack it into one tensor"
        )
    sizes = [shape[0] for shape in shapes] + (
        [] if length is None else [checked_size("scan", length, "length")]
    )
    if not sizes:
        raise ShapeError("scan: give xs to slice, or else length=")
    size = sizes[0]
    for other in sizes[1:]:
        if differ(size, other):
            listed = " and ".join(map(format_shape, shapes)) + (
                "" if length is None else f", and length is {length!r}"
            )
            raise ShapeError(f"scan: the first axes must agree, but xs has {listed}")
        size = merge(size, other)
    return size


def same_carry(op: str, before: Shape, after: Shape) -> None:
    """A carry must keep its shape from round to round."""
    if _differ(before, after):
        raise ShapeError(
            f"{op}: the carry changes from {format_shape(before)} to {format_shape(after)}, "
            "but must keep its shape"
        )


def same_branches(one: Shape, other: Shape) -> None:
    """The two branches of `cond` must give one shape."""
    if _differ(one, other):
        raise ShapeError(f"cond: one branch gives {format_shape(one)} and the other {format_shape(other)}")


def scalar_condition(op: str, shape: Shape) -> None:
    """A condition has no axes."""
    if shape:
        raise ShapeError(
            f"{op}: the condition must be a scalar, not {format_shape(shape)}; "
            "reduce it with any() or all(), or choose element by element with st.where"
        )


def _differ(one: Shape, other: Shape) -> bool:
    return len(one) != len(other) or any(map(differ, one, other))
