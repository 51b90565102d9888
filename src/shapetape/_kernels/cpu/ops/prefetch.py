"""Fetching the next block of pixels while this one is multiplied.

A convolution alternates between arithmetic on what is in the cache and bursts of loads and stores, so on its
own it waits for each in turn. A burst of prefetches would stall just as long, since a core has only a dozen
lines in flight. So a task lists the lines that it needs next, and its tiles ask for a few at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.target import ITEM_SIZE

# A block with more lines has so much arithmetic that waiting for the rest hardly shows.
_CAPACITY = 2048
# The words of a queue: the first entry not yet fetched, the end, each tile's share, and then the addresses.
_NEXT, _END, _SHARE, _ENTRIES = 0, 1, 2, 8


class Stream(NamedTuple):
    """So many elements at each pixel. The strides follow `(image, row, column)`."""

    start: Pointer
    strides: Sequence[int]
    elements: Index


class PrefetchQueue(NamedTuple):
    """The addresses of cache lines, in a task's scratch memory. They need not be valid."""

    words: Pointer

    @staticmethod
    def reserve(b: Builder) -> PrefetchQueue:
        """A new queue, to be filled before it is used."""
        return PrefetchQueue(b.scratch("int64", _ENTRIES + _CAPACITY + b.target.lanes("int64")))

    def fill(
        self, streams: Sequence[Stream], start: Register, stop: Register, grid: Sequence[Index], tiles: Index
    ) -> None:
        """Start again with some pixels of a batch of `grid`s, which so many tiles will share out."""
        for word in (_NEXT, _END):
            (self.words + word).store(start.builder.index(_ENTRIES))
        self.extend(streams, start, stop, grid, tiles)

    def extend(
        self, streams: Sequence[Stream], start: Index, stop: Index, grid: Sequence[Index], tiles: Index
    ) -> None:
        """Like `fill`, but keeps what is there."""
        b = self.words.builder
        for pointer, strides, elements in streams:
            size = ITEM_SIZE[pointer.dtype]
            numbers = *map(b.index, (start, stop, *grid)), *(b.index(x) * size for x in (*strides, elements))
            b.subroutine(_list_lines, None, self.words, pointer.viewed_as("uint8"), *numbers)
        (self.words + _SHARE).store(((self.words + _END).load() - _ENTRIES + tiles - 1) // tiles)

    def steps(self, depth: Register, lines: int) -> Iterator[Register]:
        """Loop over a tile's steps, the first of which fetch its share, so many `lines` each."""
        b = depth.builder
        first, count = self._take(depth * lines)
        fetching = count // lines
        for step in b.loop(0, fetching):
            for line in range(lines):
                _fetch(first + step * lines + line)
            yield step
        yield from b.loop(fetching, depth)

    def fetch_share(self) -> None:
        """Fetch a tile's share at once, which suits tiles that have few lines each."""
        first, count = self._take(_CAPACITY)
        for line in count.builder.loop(0, count):
            _fetch(first + line)

    def _take(self, most: Index) -> tuple[Pointer, Register]:
        b = self.words.builder
        first, end, share = ((self.words + word).load() for word in (_NEXT, _END, _SHARE))
        count = b.minimum(b.minimum(share, most), end - first)
        (self.words + _NEXT).store(first + count)
        return self.words + first, count


def _fetch(entry: Pointer) -> None:
    Pointer(entry.viewed_as("pointer").load(), "uint8").prefetch(2)


def _list_lines(b: Builder, _: None, words: Pointer, origin: Pointer, *numbers: Register) -> None:
    start, stop, height, width, image_bytes, row_bytes, pixel_bytes, used_bytes = numbers
    lanes, end = b.target.lanes("int64"), b.variable((words + _END).load())
    address = b.pure(f"ptrtoint {origin.address} to i64", "int64")
    # Pixels without gaps are one run of lines. Otherwise a run has the same line of each pixel.
    is_dense = used_bytes >= pixel_bytes
    step = b.select(is_dense, b.index(CACHE_LINE), pixel_bytes)
    offsets = b.iota(lanes, "int64") * step
    for line in b.loop(start // width, (stop + width - 1) // width):
        first, last = b.maximum(start - line * width, 0), b.minimum(stop - line * width, width)
        corner = address + line // height * image_bytes + line % height * row_bytes + first * pixel_bytes
        count = b.select(
            is_dense, ((last - first) * pixel_bytes + (CACHE_LINE - 1)) // CACHE_LINE, last - first
        )
        for run in b.loop(0, b.select(is_dense, b.index(1), used_bytes), CACHE_LINE):
            listed = b.maximum(b.minimum(count, _ENTRIES + _CAPACITY - end.value), 0)
            for entry in b.loop(0, listed, lanes):
                (words + end.value + entry).store(offsets + (corner + run + entry * step))
            end.value += listed
    (words + _END).store(end.value)
