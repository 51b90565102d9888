"""Rules for searching, drawing and grids."""

from collections.abc import Sequence

from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import Shape, checked_size, differ, less, merge, within_rank
from shapetape._shapes.wording import format_shape, mismatch, versus


def searchsorted(sorted_sequence: Shape, values: Shape) -> Shape:
    """The shape of the values, which has the leading axes of the sorted rows, if those have any."""
    op, both = "searchsorted", f"{format_shape(sorted_sequence)} and values {format_shape(values)}"
    if len(sorted_sequence) == 1:
        return values
    if not sorted_sequence or len(sorted_sequence) != len(values):
        raise ShapeError(f"{op}: needs a sorted vector, or a sorted row for each row of values: {both}")
    for position, (x, y) in enumerate(zip(sorted_sequence[:-1], values)):
        if differ(x, y):
            raise mismatch(f"{op}: sizes differ at axis {position} {versus(x, y)}: {both}", x, y)
    return (*map(merge, sorted_sequence[:-1], values), values[-1])


def multinomial(weights: Shape, num_samples: Extent, replacement: bool = False) -> Shape:
    """`weights` with the number of samples for its last axis."""
    count = checked_size("multinomial", num_samples, "num_samples", 1)
    if not weights:
        raise ShapeError("multinomial: the weights have no axis to draw along: ()")
    if replacement is not UNKNOWN and not replacement and less(weights[-1], count):
        raise ShapeError(
            f"multinomial: {format_shape(weights)} has fewer than {count} classes; pass replacement=True"
        )
    return (*weights[:-1], count)


def grid_axes(count: int, indexing: str) -> tuple[int, ...]:
    """The axis along which each of so many vectors runs."""
    if indexing is UNKNOWN:
        raise Undecided
    if indexing not in ("ij", "xy"):
        raise ShapeError(f"meshgrid: indexing is 'ij' or 'xy', not {indexing!r}")
    return (1, 0, *range(2, count)) if indexing == "xy" and count > 1 else tuple(range(count))


def meshgrid(tensors: Sequence[Shape], indexing: str = "ij") -> tuple[Shape, ...]:
    """The one shape of the grids, once for each vector."""
    if not tensors or any(len(shape) != 1 for shape in tensors):
        raise ShapeError(
            f"meshgrid: needs vectors, not {' and '.join(map(format_shape, tensors)) or 'nothing'}"
        )
    shape = within_rank("meshgrid", [tensors[i][0] for i in grid_axes(len(tensors), indexing)])
    return (shape,) * len(tensors)
