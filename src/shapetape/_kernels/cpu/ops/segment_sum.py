"""The CPU kernels that sort indices, and that add up each run of equal ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import cast

from shapetape._kernels.cpu.kernel import Kernel, Stage, buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder, ceil_div, round_up
from shapetape._kernels.cpu.llvm.pointers import Pointer, register_dtype
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.ops.nest import Known, NestTask, Point
from shapetape._kernels.cpu.ops.nest_schedule import NestSchedule
from shapetape._kernels.cpu.target import ITEM_SIZE, Target
from shapetape._kernels.sizes import lift
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.nest import Lookup
from shapetape._kernels.specs.nest_analysis import accesses, moving_axes
from shapetape._kernels.specs.segment_sum import POSITION_BITS, IndexSort, SegmentSum

# The counts of a wider digit would not stay in the second cache.
_WIDEST_DIGIT = 17
# Slices lie anywhere in memory, so each is asked for this many keys before its turn.
_KEYS_AHEAD = 8
# Vector instructions for a key, and for each vector that it reads from a distant cache.
_KEY_COST, _READ_COST = 20, 8


def _digits(count: int, size: int) -> tuple[int, int, int]:
    """How many digits, their bits, and the values of one. Those are about as many as the keys."""
    bits = max(1, (size - 1).bit_length())
    digits = ceil_div(bits, min(count.bit_length() + 1, _WIDEST_DIGIT))
    return digits, ceil_div(bits, digits), 1 << ceil_div(bits, digits)


def index_sort_kernel(sort: IndexSort, target: Target) -> Kernel:
    """A radix sort from the lowest digit, in one task. Its time does not grow with the size of the table."""
    digits, bits, values = lift(_digits, sort.count, sort.size)

    def emit(b: Builder, _: Register, pointers: Sequence[Pointer]) -> None:
        indices, keys, spare, counts = pointers

        def buffer(digits_left: Register) -> Pointer:
            return Pointer(b.select((digits_left & 1).equals(0), keys.address, spare.address), "int64")

        unsorted = buffer(b.index(digits))
        for position in b.loop(0, sort.count):
            index = b.index((indices + position * sort.indices.strides[0]).load())
            (unsorted + position).store(
                b.minimum(b.maximum(index, 0), sort.size - 1) << POSITION_BITS | position
            )
        for digit in b.loop(0, digits):
            source, into, shift = (
                buffer(digits - digit),
                buffer(digits - 1 - digit),
                digit * bits + POSITION_BITS,
            )
            for value in b.loop(0, values):
                (counts + value).store(b.constant(0, "int32"))
            for position in b.loop(0, sort.count):
                _advance(counts + ((source + position).load() >> shift & values - 1))
            total = b.variable(b.constant(0, "int32"))
            for value in b.loop(0, values):
                count = (counts + value).load()
                (counts + value).store(total.value)
                total.value += count
            for position in b.loop(0, sort.count):
                key = (source + position).load()
                (into + _advance(counts + (key >> shift & values - 1))).store(key)

    temporaries = ("int64", sort.count), ("int32", values)
    return Kernel(target, (sort.indices.dtype.name, "int64"), (Stage(1, emit),), temporaries)


def _advance(counter: Pointer) -> Register:
    before = counter.load()
    counter.store(before + 1)
    return before


def segment_sum_kernel(spec: SegmentSum, target: Target) -> Kernel:
    """Tasks take even shares of the keys, cut where the index changes."""
    schedule = NestSchedule(spec.nest, target)
    keys = cast(Access, schedule.analysis.source(spec.nest.scatters[0].jump.index))
    axes = sorted(moving_axes(keys.strides))
    count = math.prod(spec.nest.shape[axis] for axis in axes)
    vectors = math.prod(spec.nest.shape) / target.lanes()
    tasks = target.tasks(count * _KEY_COST + vectors * _READ_COST, count)

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        _Segments(b, schedule, task, pointers).add_up(keys, axes, count, tasks)

    return Kernel(target, buffer_dtypes(accesses(spec.nest)), (Stage(tasks, emit),))


class _Segments(NestTask):
    """The axes before those of the keys are the outermost loops. Those after them make a slice."""

    def add_up(self, keys: Access, axes: Sequence[int], count: int, tasks: int) -> None:
        b, shape = self.b, self.nest.shape
        (self.scatter,) = self.nest.scatters
        self.keys, self.axes, self.count = self.pointers[keys.slot] + keys.offset, axes, count
        self.inner = range(axes[-1] + 1, len(shape))
        room = math.prod(shape[axes[-1] + 1 : -1]) * round_up(shape[-1] if self.inner else 1, self.lanes)
        self.sums = b.scratch(register_dtype(self.scatter.value.dtype.name), room)
        for place in b.loop(0, room, self.lanes):
            (self.sums + place).store(b.constant(0, self.sums.dtype, self.lanes))
        start, stop = map(self._boundary, b.share(self.task, tasks, count))
        for plane in b.loop(0, math.prod(shape[: axes[0]])):
            outer, known = dict(enumerate(b.unravel(plane, shape[: axes[0]]))), Known()
            self._hoist(known, Point(outer), 0)
            for number in b.loop(start, stop):
                self._add_slice(number, outer, known)
                with b.when(self._starts_segment(number + 1)):
                    self._finish(number, outer)

    def _key(self, number: Register) -> Register:
        return (self.keys + self.b.minimum(number, self.count - 1)).load()

    def _index(self, number: Register) -> Register:
        return self._key(number) >> POSITION_BITS

    def _starts_segment(self, number: Register) -> Register:
        return (number >= self.count) | self._index(number).differs(self._index(number - 1))

    def _boundary(self, number: Register) -> Register:
        """The first number from this one on at which a segment starts, or the keys end."""
        found = self.b.variable(number)
        with self.b.when(number > 0):
            found.value -= 1
            for _ in self.b.do_while(lambda: ~self._starts_segment(found.value)):
                found.value += 1
        return found.value

    def _visit_key(self, number: Register, outer: dict[int, Register], known: Known) -> tuple[Point, Known]:
        position = self._key(number) & (1 << POSITION_BITS) - 1
        coordinates = self.b.unravel(position, [self.nest.shape[axis] for axis in self.axes])
        point, known = Point(outer | dict(zip(self.axes, coordinates))), dict(known)
        self._hoist(known, point, 0)
        return point, known

    def _over_slice(self) -> Iterator[tuple[dict[int, Register], Register | None, Pointer]]:
        """Loop over a slice by vectors, yielding the coordinates, the mask and the place in `sums`."""
        b, (*sizes, width) = self.b, [self.nest.shape[axis] for axis in self.inner] or [1]
        for line in b.loop(0, math.prod(sizes)):
            for column, mask in b.chunks(0, width, self.lanes):
                coordinates = dict(zip(self.inner, [*b.unravel(line, sizes), column]))
                yield coordinates, mask, self.sums + (line * round_up(width, self.lanes) + column)

    def _add_slice(self, number: Register, outer: dict[int, Register], known: Known) -> None:
        now, known_now = self._visit_key(number, outer, known)
        later, known_later = self._visit_key(number + _KEYS_AHEAD, outer, known)
        target = self._index(number + _KEYS_AHEAD) * self.scatter.jump.stride
        for inner, mask, sums in self._over_slice():
            self._fetch(self.scatter.base, Point(later.coordinates | inner), target)
            for source in self.nest.sources:
                if isinstance(source, Access):
                    self._fetch(source, Point(later.coordinates | inner))
                elif isinstance(source, Lookup) and source.jump.index in known_later:
                    self._fetch(
                        source.base, Point(later.coordinates | inner), self._jump(source.jump, known_later)
                    )
            (value,) = self._compute(
                [self.scatter.value], dict(known_now), Point(now.coordinates | inner, mask)
            )
            sums.store(sums.load(self.lanes) + value)

    def _fetch(self, access: Access, point: Point, distance: Register | int = 0) -> None:
        if self.inner and access.strides[-1] == 1:
            item = ITEM_SIZE[access.dtype.name]
            for offset in range(0, self.lanes * item, CACHE_LINE):
                (self._pointer(access, point) + distance + offset // item).prefetch()

    def _finish(self, number: Register, outer: dict[int, Register]) -> None:
        base, distance = self.scatter.base, self._index(number) * self.scatter.jump.stride
        for inner, mask, sums in self._over_slice():
            place, stride = self._pointer(base, Point(outer | inner)) + distance, base.strides[-1]
            total = sums.load(self.lanes)
            place.store(place.load(self.lanes, mask, stride) + total, mask, stride)
            sums.store(total.like(0))
