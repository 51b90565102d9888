"""Writing a group out as a kernel spec that a back end can turn into a kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import cast

import numpy as np

from shapetape._compiler.lower.context import access_of
from shapetape._compiler.lower.groups import Group
from shapetape._compiler.lower.operations import (
    ArrayCall,
    Constant,
    Counting,
    Loop,
    Nested,
    Placement,
    compacted,
)
from shapetape._devices.dtypes import INT32, INT64
from shapetape._kernels.sizes import Size, lift
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.access import Access, Epilogue, Store
from shapetape._kernels.specs.expression import Expression
from shapetape._kernels.specs.nest import (
    Combine,
    IndexedStep,
    Lookup,
    LoopNest,
    Position,
    RowReduction,
    Scatter,
    Source,
    Total,
)
from shapetape._kernels.specs.nest_analysis import in_order
from shapetape._kernels.specs.segment_sum import SegmentSum
from shapetape._kernels.specs.view import Buffer, Shape, View


def describe(
    group: Group, stored: Collection[Buffer], locate: Callable[[View], Placement]
) -> tuple[Hashable, list[Placement]]:
    """The kernel spec of a group, and the place of each of its slots."""
    call = group.call
    if call is None:
        writer = _Writer(stored, locate, [])
        nest = writer.nest(group.loops, group.row_axes)
        return SegmentSum(nest) if any(x.kind == "segments" for x in group.loops) else nest, writer.places
    assert not isinstance(call.describe, (ArrayCall, Nested))
    views = [*call.reads, *call.writes]
    accesses = [access_of(view, slot) for slot, view in enumerate(views)]
    writer = _Writer(stored, locate, list(map(locate, views)))
    epilogue = [writer.epilogue(group.loops, call.result.shape)] if call.result else []
    return call.describe(*accesses, *epilogue), writer.places


def _holding(number: Size, dtype: np.dtype, shape: Shape) -> View:
    """A number that changes with the length comes from memory, so that the code stays the same."""
    return View(Constant(1, dtype, lift(np.array, number, dtype)), shape, (0,) * len(shape))


class _Writer:
    """Joins the expressions of several loops, so that what one writes and another reads needs no memory."""

    def __init__(
        self, stored: Collection[Buffer], locate: Callable[[View], Placement], places: list[Placement]
    ):
        self.places = places
        self._stored, self._locate = stored, locate
        self._slots: dict[Hashable, int] = {}
        self._sources: dict[Source | None, Expression] = {}
        self._values: dict[Buffer, Expression] = {}
        self._stores: list[Store] = []

    def nest(self, loops: Sequence[Loop], row_axes: Shape) -> LoopNest:
        in_rows = [loop.still_axes == row_axes for loop in loops]
        loops = compacted(loops)
        if not loops[0].target.shape:
            loops = [loop.with_views(lambda v: View(v.buffer, (1,), (1,), v.offset)) for loop in loops]
        elif row_axes:
            row_axes = loops[in_rows.index(True)].still_axes
        totals, scatters = [], []
        for loop, in_row in zip(loops, in_rows):
            combine = cast(Combine, loop.kind)
            if loop.scatters:
                place = self._access(loop.target), self._jump(loop)
                scatters.append(Scatter(*place, self._read(loop.reads[0]), loop.kind == "put"))
            elif loop.kind == "lookup":
                self._write(
                    loop, self._input(Lookup(self._access(loop.reads[0]), self._jump(loop)), loop.target)
                )
            elif not loop.reduces:
                self._write(loop, self._value(loop))
            elif in_row:
                self._write(loop, self._input(RowReduction(combine, self._value(loop)), loop.target))
            else:
                totals.append(Total(self._access(loop.target), combine, self._value(loop)))
        sources = tuple(source for source in self._sources if source is not None)
        shape = loops[0].target.shape
        return LoopNest(shape, sources, tuple(self._stores), row_axes, tuple(totals), tuple(scatters))

    def epilogue(self, loops: Sequence[Loop], shape: Shape) -> Epilogue:
        def unsqueezed(view: View) -> View:
            strides = iter(view.strides)
            restored = tuple(next(strides) if size > 1 else 1 for size in shape)
            return View(view.buffer, shape, restored, view.offset)

        result = self._input(None, next(loop.target for loop in loops if loop.kind == "result"))
        for loop in (loop.with_views(unsqueezed) for loop in loops):
            self._write(loop, result if loop.kind == "result" else self._value(loop))
        loads = tuple(source for source in self._sources if isinstance(source, Access))
        return Epilogue(loads, tuple(self._stores))

    def _write(self, loop: Loop, value: Expression) -> None:
        self._values[loop.target.buffer] = value
        if loop.target.buffer in self._stored:
            self._stores.append(Store(self._access(loop.target), value))

    def _value(self, loop: Loop) -> Expression:
        assert loop.value is not None
        new: dict[Expression, Expression] = {}
        for part in in_order([loop.value], lambda part: part.operands):
            if part.op == "input":
                new[part] = self._read(loop.reads[cast(int, part.value)])
            elif part.operands:
                new[part] = expression.make(part.op, tuple([new[x] for x in part.operands]), part.dtype)
            elif type(part.value) is Size:
                new[part] = self._read(_holding(part.value, part.dtype, loop.target.shape))
            else:
                new[part] = part
        return new[loop.value]

    def _read(self, view: View) -> Expression:
        buffer = view.buffer
        if buffer in self._values:
            return self._values[buffer]
        if isinstance(buffer, Constant) and buffer.size == 1 and type(buffer.array) is not Size:
            return expression.constant(buffer.array.item(), buffer.dtype)
        if isinstance(buffer, Counting):
            position = Position(view.strides, view.offset, INT32 if buffer.size < 2**31 else INT64)
            source = expression.input_(len(self._sources), position.dtype)
            return expression.cast(self._sources.setdefault(position, source), buffer.dtype)
        return self._input(self._access(view), view)

    def _input(self, source: Source | None, like: View) -> Expression:
        return self._sources.setdefault(source, expression.input_(len(self._sources), like.dtype))

    def _jump(self, loop: Loop) -> IndexedStep:
        return IndexedStep(self._read(loop.reads[1]), *loop.jump)

    def _access(self, view: View) -> Access:
        place = self._locate(view)
        slot = self._slots.setdefault((place, view.dtype), len(self.places))
        if slot == len(self.places):
            self.places.append(place)
        return access_of(view, slot)
