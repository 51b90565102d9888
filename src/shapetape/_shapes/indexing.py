"""The rule of `x[...]`."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shapetape._shapes.algebra import UNKNOWN, Extent, Symbolic, terms_of
from shapetape._shapes.broadcasting import outer_broadcast
from shapetape._shapes.dim import Dim
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sampling import signs
from shapetape._shapes.sizes import Shape, differ, is_one, less, within_rank
from shapetape._shapes.wording import format_shape, mismatch, versus


class BadIndex(ShapeError, IndexError):
    """An index past the end, or one too many. It is an `IndexError` too, as for any sequence."""


@dataclass(frozen=True)
class Indices:
    """An integer tensor used as an index."""

    shape: Shape


@dataclass(frozen=True)
class Mask:
    """A boolean tensor used as an index, with the number of its true elements."""

    shape: Shape
    count: Extent = UNKNOWN


def index(shape: Shape, items: Sequence[Any]) -> Shape:
    """The shape of `x[items]`, for ints, slices, `None`, `...`, `Indices` and `Mask`.

    As in PyTorch, ints apply first. Index tensors and masks then broadcast together, and their shape takes
    their place if they are neighbours, and goes to the front if not.
    """
    sizes: list[Extent] = []
    picked: list[Shape] = []
    places: set[int] = set()
    axis = 0
    for item in expand_ellipsis(shape, items):
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            sizes.append(slice_length(shape[axis], item))
        elif isinstance(item, Indices | Mask):
            picked.append(item.shape if isinstance(item, Indices) else _masked(shape, axis, item))
            places.add(len(sizes))
        else:
            _check_position(shape, axis, item)
        axis += _axes_taken(item)
    operands = "indices " + " and ".join(map(format_shape, picked))
    place = places.pop() if len(places) == 1 else 0
    sizes[place:place] = outer_broadcast("index", tuple(picked), operands)
    return within_rank("index", sizes)


def expand_ellipsis(shape: Shape, items: Sequence[Any]) -> tuple[Any, ...]:
    """`items` with whole slices for the `...`, or at the end, so that they cover every axis."""
    dots = [i for i, item in enumerate(items) if item is Ellipsis]
    if len(dots) > 1:
        raise BadIndex("index: there can be only one `...`")
    taken = sum(map(_axes_taken, items))
    if taken > len(shape):
        raise BadIndex(f"index: {taken} indices are too many for {format_shape(shape)}")
    place = dots[0] if dots else len(items)
    return (*items[:place], *[slice(None)] * (len(shape) - taken), *items[place + 1 :])


def slice_length(size: Extent, item: slice) -> Extent:
    """The length of a slice of an axis. A whole axis keeps its name, and `[:n]` takes the name of `n`."""
    start, stop, step = (_bound(bound) for bound in (item.start, item.stop, item.step))
    step = 1 if step is None else step
    if isinstance(step, Symbolic):
        return UNKNOWN
    if step == 0:
        raise ShapeError("index: a slice's step cannot be zero")
    from_front = start is None or (step > 0 and isinstance(start, int) and start == 0)
    if from_front and stop is None and abs(step) == 1:
        return size
    if not any(isinstance(value, Symbolic) for value in (size, start, stop)):
        length = len(range(size)[start:stop:step])
        return stop if from_front and step == 1 and isinstance(stop, Dim) and stop == length else length
    if step < 0:
        return (size - step - 1) // -step if start is None and stop is None else UNKNOWN
    return (_symbolic_span(size, 0 if start is None else start, stop) + step - 1) // step


def _symbolic_span(size: Extent, start: Extent, stop: Extent) -> Extent:
    """`stop - start`. A symbolic bound is taken to lie within the axis, as in `positions[:seq]`."""
    if start is UNKNOWN or stop is UNKNOWN:
        return UNKNOWN
    if is_one(size):  # An axis kept for broadcasting, as in `mask[:, :seq, :seq]`, is shorter than its bound.
        return 0 if isinstance(start, int) and start > 0 else 1
    if isinstance(start, int) and (stop is None or isinstance(stop, int)):
        # `[:100]` and `[-100:]` are how a program crops an axis that may be shorter.
        end = 0 if stop is None else stop
        if (start < 0) == (stop is None or stop < 0):
            if end - start <= 0 or is_one(end - start):
                return max(end - start, 0)
            return end - start if less(max(end, -start) - 1, size) else UNKNOWN
        if start < 0:
            return UNKNOWN
    first, last = _from_front(size, start), size if stop is None else _from_front(size, stop)
    if first is UNKNOWN or last is UNKNOWN:
        # `[t - k : t]` is a window, wherever it lies.
        return (
            stop - start
            if stop is not None and signs(stop - start) == {1} and signs(stop) == {1}
            else UNKNOWN
        )
    span = (size if less(size, last) else last) - first
    return 0 if less(span, 0) else span


def _from_front(size: Extent, bound: Extent) -> Extent:
    """A bound as a position. It is unknown if the bound may count from either end, as `a - b` does."""
    found = signs(bound)
    if found == {-1}:
        return size + bound
    if -1 not in found:
        return bound
    if size is UNKNOWN or (isinstance(size, int) and size != abs(terms_of(bound).get((), 0))):
        return UNKNOWN
    if signs(size - bound) == {1}:  # `[: n - k]`
        return bound
    return size + bound if signs(size + bound) == {1} else UNKNOWN  # `[: k - n]`


def _bound(bound: Any) -> Extent:
    if bound is None or isinstance(bound, Symbolic | Dim):
        return bound
    if not hasattr(bound, "__index__"):
        raise ShapeError(f"index: a slice's bounds must be integers, not {bound!r}")
    return operator.index(bound)


def _axes_taken(item: object) -> int:
    if isinstance(item, Mask):
        return len(item.shape)
    return 0 if item is None or item is Ellipsis else 1


def _check_position(shape: Shape, axis: int, item: Any) -> None:
    if isinstance(item, Symbolic):
        return
    if isinstance(item, bool) or not hasattr(item, "__index__"):
        raise ShapeError(f"index: {item!r} is not an integer, slice, None, `...`, index tensor or mask")
    size, position = shape[axis], operator.index(item)
    if isinstance(size, int) and not -size <= position < size:
        raise BadIndex(f"index: {position} is out of range for axis {axis} of {format_shape(shape)}")


def _masked(shape: Shape, axis: int, mask: Mask) -> Shape:
    for position, other in enumerate(mask.shape, axis):
        if differ(size := shape[position], other):
            both = f"{format_shape(shape)} and mask {format_shape(mask.shape)}"
            raise mismatch(
                f"index: sizes differ at axis {position} {versus(size, other)}: {both}", size, other
            )
    return (mask.count,)
