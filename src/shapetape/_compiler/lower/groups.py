"""Operations that will be one kernel, and the rules for when two such groups can become one."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from shapetape._compiler.lower.alignment import align
from shapetape._compiler.lower.operations import Call, Counting, Loop
from shapetape._kernels.sizes import alike, decide
from shapetape._kernels.specs.view import Buffer, Shape, View

# Longer kernels take long to compile, and run out of registers.
_MOST_LOOPS = 160
# So few elements stay in the nearest cache, where the order of the loops hardly matters.
_SMALL = 1 << 12
# A row belongs to one task, so a large nest needs several of them.
_FEW_ROWS = 8
_ONE_TASK = 1 << 16
# Rows that run across memory touch a cache line for each of their elements.
_LONGEST_CROSSING_ROW = 256


def crosses(view: View) -> bool:
    """Whether a large view runs through memory along another axis than its last."""
    return 1 in view.strides and view.strides[-1] not in (0, 1) and view.size > _SMALL


class Group:
    """Loops over one shape, which may be the epilogue of a `call`; or a call alone.

    `row_axes` are those of the reductions whose results the group itself uses.
    """

    def __init__(self, operation: Loop | Call) -> None:
        self.number = operation.number
        self.call = operation if isinstance(operation, Call) else None
        self.loops = [operation] if isinstance(operation, Loop) else []
        if self.call and self.call.result:
            result = self.call.result
            squeezed = result.reshaped(tuple(size for size in result.shape if size > 1))
            assert squeezed is not None
            self.loops = [Loop(self.number, self.call.label, "result", squeezed)]
        self._transposes = any(x.copies and crosses(x.reads[0]) for x in self.loops)
        self.row_axes: Shape = ()
        self.before: set[Group] = set()
        self.after: set[Group] = set()

    @property
    def shape(self) -> Shape:
        return self.loops[0].target.shape

    @property
    def can_fuse(self) -> bool:
        """A large transposition runs in tiles, which would not suit other work."""
        return bool(self.loops) and not self._transposes

    @property
    def scatters(self) -> bool:
        """Its order of work is then fixed, so it takes in only what it alone needs."""
        return any(loop.scatters for loop in self.loops)

    def writes(self) -> list[View]:
        return [*(loop.target for loop in self.loops), *(self.call.writes if self.call else ())]

    def reads(self) -> list[View]:
        return [
            *(view for loop in self.loops for view in loop.reads),
            *(self.call.reads if self.call else ()),
        ]

    def aligned_reads(self) -> Iterator[View]:
        """The reads of just one element for each position of the loops."""
        for loop in self.loops:
            yield from loop.reads[loop.kind == "lookup" :]

    def scattered_reads(self) -> set[Buffer]:
        """The buffers that must be complete before the kernel starts."""
        tables = [loop.reads[0] for loop in self.loops if loop.kind == "lookup"]
        return {view.buffer for view in (*tables, *(self.call.reads if self.call else ()))}

    def can_overwrite(self, old: Buffer, new: Buffer) -> bool:
        """Whether the kernel could write `new` into the memory of `old`, which it may read."""
        reads = {(view.strides, view.offset) for view in self.aligned_reads() if view.buffer is old}
        if old in self.scattered_reads():
            return False
        return not reads or all(
            loop.kind in ("map", "lookup", "result")
            and reads == {(loop.target.strides, loop.target.offset)}
            and loop.still_axes == self.row_axes
            for loop in self.loops
            if loop.target.buffer is new
        )


class Fusion(NamedTuple):
    """The loops of two groups over one shape."""

    loops: list[Loop]
    row_axes: Shape


def fuse(first: Group, second: Group, views: tuple[View, View], pieced: Collection[Buffer]) -> Fusion | None:
    """Join two groups such that their `views` of one buffer coincide, if that is right and worthwhile.

    Both `can_fuse`, and at most one has a call. `second` may read what `first` writes, unless that is
    `pieced` together by several loops.
    """
    call = first.call or second.call
    if call and any(loop.kind not in ("map", "result") for loop in (*first.loops, *second.loops)):
        return None
    if first.scatters or (second.scatters and not _suits_scatter(first, second, views)):
        return None
    if len(first.loops) + len(second.loops) > _MOST_LOOPS:
        return None
    if first.call or (not second.call and 0 in views[0].strides and views[0].size > views[1].size):
        aligned = _aligned(first.loops, second.loops, *views)
    else:
        aligned = (found := _aligned(second.loops, first.loops, *views[::-1])) and found[::-1]
    if aligned is None:
        return None
    producers, consumers = aligned
    written = {loop.target.buffer: loop for loop in producers}
    if not second.scattered_reads().isdisjoint(written):
        return None
    for view in (view for loop in consumers for view in loop.reads if view.buffer in written):
        if view.buffer in pieced or not alike(view, written[view.buffer].target):
            return None
    loops = sorted([*producers, *consumers], key=lambda loop: loop.number)
    if call is not None:
        assert call.result is not None
        epilogue = _as_epilogue(loops, call.result.shape)
        return None if epilogue is None else Fusion(epilogue, ())
    row_axes = _row_axes(loops)
    return None if row_axes is None else Fusion(loops, row_axes)


def _suits_scatter(first: Group, second: Group, views: tuple[View, View]) -> bool:
    is_plain = all(loop.kind in ("map", "lookup") for loop in first.loops)
    return is_plain and first.after == {second} and alike(views[0].size, views[1].size)


def _aligned(
    leading: list[Loop], other: list[Loop], view: View, other_view: View
) -> tuple[list[Loop], list[Loop]] | None:
    if alike(view, other_view):
        return leading, other
    alignment = align(view, other_view)
    if alignment is None:
        return None
    if None in alignment.other:
        if any(loop.kind not in ("map", "lookup") for loop in other):
            return None  # Only work that gives the same answer each time may be repeated.
        if alignment.shape[-1] != view.shape[-1] and view.size > _SMALL:
            return None  # A little work would cut the vectors of a lot short.
    elif alignment.other and alignment.other[-1] != (len(other_view.shape) - 1, 1) and view.size > _SMALL:
        return None  # Every access of the other loops would become a strided one.
    if alignment.shape != view.shape:
        move = alignment.mover(alignment.leading)
        leading = [loop.with_views(move) for loop in leading]
    move = alignment.mover(alignment.other)
    return leading, [loop.with_views(move) for loop in other]


def _row_axes(loops: Sequence[Loop]) -> Shape | None:
    """The one set of axes along which the loops reduce and then go on, or None if there is no such set."""
    read = {view.buffer for loop in loops for view in loop.reads}
    if any(loop.reduces and loop.target.strides[-1] > 1 for loop in loops):
        return None
    rows = {loop.still_axes for loop in loops if loop.reduces and loop.target.buffer in read}
    repeats = {x.still_axes for x in loops if not (x.reduces or x.scatters) and 0 in x.target.strides}
    if len(rows) > 1 or not repeats <= rows:
        return None
    axes = rows.pop() if rows else ()
    return axes if not axes or suits_rows(loops[0].target.shape, axes) else None


def suits_rows(shape: Shape, axes: Shape) -> bool:
    """Whether a reduction along `axes` runs well row by row, rather than as shares of a total."""
    size, length = math.prod(shape), math.prod(shape[axis] for axis in axes)
    if len(shape) - 1 in axes:
        return decide(_has_enough_rows, size // length, size)
    return length <= _LONGEST_CROSSING_ROW


def _has_enough_rows(rows: int, size: int) -> bool:
    return rows >= _FEW_ROWS or size <= _ONE_TASK


def _as_epilogue(loops: list[Loop], result_shape: Shape) -> list[Loop] | None:
    """The loops over the axes of a call's result, if they keep to what `Epilogue` allows."""
    if any(0 in loop.target.strides for loop in loops):
        return None
    shape = tuple(size for size in result_shape if size > 1)
    views = [view for loop in loops for view in (loop.target, *loop.reads)]
    if any(isinstance(view.buffer, Counting) for view in views):
        return None
    if result_shape[-1] > 1 and any(view.strides[-1] not in (0, 1) for view in views):
        return None
    if views[0].shape == shape:
        return loops
    moved = {old: new for old in views if (new := old.reshaped(shape))}
    return [loop.with_views(moved.__getitem__) for loop in loops] if moved.keys() >= set(views) else None
