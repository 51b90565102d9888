"""Writing one function of CUDA C: its lines, its pointers and its index arithmetic.

A CUDA graph fixes its kernels' arguments, yet every call brings other arrays. So a function gets a *table* on
the device, which holds the address of each array, and for each pointer a *place*: a row of the table and an
offset. The table's first words report a fault, after which no function does anything.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from shapetape._kernels.cuda.scalars import formula, memory_type, register_type
from shapetape._kernels.specs.access import Access, Epilogue
from shapetape._kernels.specs.expression import Expression
from shapetape._kernels.specs.nest_analysis import in_order

THREADS = 256
# About twice the multiprocessors of a large GPU. Work is split further only until it makes so many blocks.
ENOUGH_BLOCKS = 256

# The words of the table before the addresses: the number of the step that failed, plus 1, and a detail.
FAULT_WORDS = 2
_OFFSET_BITS = 44
# Arithmetic in 32 bits is much the faster. The margin covers the threads that run past an edge.
_NARROW_REACH = 1 << 30


def place_argument(array: int, offset: int) -> int:
    """The place of what lies `offset` bytes into the array with this number."""
    return (FAULT_WORDS + array) << _OFFSET_BITS | offset


class Stage(NamedTuple):
    """One launch of `blocks` blocks of `THREADS` threads.

    `function` is the text that follows its name. It takes the table, the step's number, and the place of each
    of `slots`.
    """

    function: str
    blocks: int
    slots: tuple[int, ...]


class Scratch:
    """Memory through which the stages of one kernel pass values. Its slots are negative."""

    def __init__(self) -> None:
        self.nbytes = 0
        self.offsets: dict[int, int] = {}

    def reserve(self, count: int, dtype: np.dtype) -> int:
        """The slot of `count` new elements."""
        slot = -1 - len(self.offsets)
        self.offsets[slot] = self.nbytes
        self.nbytes += rounded_up(count * dtype.itemsize, 16)
        return slot


class Coordinate(NamedTuple):
    """A C expression whose value is in `range(size)`."""

    text: str
    size: int


def divided_up(count: int, size: int) -> int:
    """How many parts of `size` it takes to cover `count`."""
    return -(-count // size)


def rounded_up(count: int, size: int) -> int:
    """The first multiple of `size` from `count` on."""
    return divided_up(count, size) * size


def power_of_two(count: int) -> int:
    """The first power of two from `count` on."""
    return 1 << (count - 1).bit_length()


class Code:
    """The function being written. Its coordinates have the type `Index`, as narrow as their reach allows."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._pointers: dict[int, np.dtype] = {}
        self._reach = 0
        self._names = 0

    def add(self, *lines: str) -> None:
        """Add statements."""
        self._lines += ("  " * self._depth + line for line in lines)

    @contextlib.contextmanager
    def block(self, head: str, unroll: int | None = None) -> Iterator[None]:
        """Braces after `head`. A loop is unrolled so many times, or wholly for 0."""
        if unroll is not None:
            self.add(f"#pragma unroll {unroll or ''}")
        self.add(head + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def define(self, kind: str, text: str, mutable: bool = False) -> str:
        """The name of a new variable."""
        self._names += 1
        self.add(f"{'' if mutable else 'const '}{kind} v{self._names} = {text};")
        return f"v{self._names}"

    def unravel(self, flat: str, shape: Sequence[int]) -> list[Coordinate]:
        """The coordinates of the position that is number `flat`, an `Index`, in row-major order."""
        size = left = math.prod(shape)
        self._reach = max(self._reach, size)
        coordinates = []
        for extent in shape:
            wrap = f" % {extent}" if left < size else ""
            left //= extent
            text = f"{flat}{f' / {left}' if left > 1 else ''}{wrap}"
            coordinates.append(Coordinate(self.define("Index", text) if extent > 1 else "0", extent))
        return coordinates

    def each_thread(self, shape: Sequence[int]) -> list[Coordinate]:
        """Give each position of `shape` to one thread. The other threads end here."""
        self.add(f"const Index flat = (Index)blockIdx.x * {THREADS} + thread;")
        self.add(f"if (flat >= {math.prod(shape)}) return;")
        return self.unravel("flat", shape)

    def offset(self, position: Sequence[Coordinate], strides: Sequence[int], start: int = 0) -> str:
        """`start + sum(position * strides)`."""
        moving = [(x, stride) for x, stride in zip(position, strides, strict=True) if stride and x.size > 1]
        self._reach = max(self._reach, abs(start) + sum(x.size * abs(stride) for x, stride in moving))
        terms = [x.text if stride == 1 else f"{x.text} * {stride}" for x, stride in moving]
        return " + ".join([*terms, str(start)] if start or not terms else terms)

    def element(self, access: Access, position: Sequence[Coordinate], jump: str = "") -> str:
        """The element in memory, or the one `jump` elements further."""
        self._pointers[access.slot] = access.dtype
        offset = self.offset(position, access.strides, access.offset)
        return f"p{list(self._pointers).index(access.slot)}[{offset}{jump and ' + ' + jump}]"

    def load(self, access: Access, position: Sequence[Coordinate], jump: str = "") -> str:
        """The value of an element."""
        element = self.element(access, position, jump)
        return f"from_half({element})" if access.dtype == np.float16 else element

    def store(self, access: Access, position: Sequence[Coordinate], value: str, jump: str = "") -> None:
        """Write an element."""
        stored = f"to_half({value})" if access.dtype == np.float16 else value
        self.add(f"{self.element(access, position, jump)} = {stored};")

    def evaluate(
        self, roots: Sequence[Expression], known: dict[Expression, str], load: Callable[[Expression], str]
    ) -> list[str]:
        """The name of each root's value. What is computed on the way joins `known`."""
        for part in in_order(roots, lambda x: () if x in known else x.operands):
            if part not in known:
                text = load(part) if part.op == "input" else formula(part, [known[x] for x in part.operands])
                known[part] = text if part.op == "constant" else self.define(register_type(part.dtype), text)
        return [known[root] for root in roots]

    def run_epilogue(self, epilogue: Epilogue, position: Sequence[Coordinate], result: str) -> None:
        """Finish one result."""

        def load(leaf: Expression) -> str:
            return self.load(epilogue.loads[cast(int, leaf.value) - 1], position) if leaf.value else result

        values = self.evaluate([store.value for store in epilogue.stores], {}, load)
        for store, value in zip(epilogue.stores, values):
            self.store(store.target, position, value)

    def stage(self, blocks: int) -> Stage:
        """The finished function."""
        kinds = list(map(memory_type, self._pointers.values()))
        places = "".join(f", i64 place{n}" for n in range(len(kinds)))
        mask = (1 << _OFFSET_BITS) - 1
        lines = [
            f"(i64* table, i64 step{places}) {{",
            f"  typedef {'int' if self._reach < _NARROW_REACH else 'i64'} Index;",
            "  const int thread = threadIdx.x;",
            *(
                f"  {kind}* const p{n} = "
                f"({kind}*)(table[place{n} >> {_OFFSET_BITS}] + (place{n} & {mask:#x}));"
                for n, kind in enumerate(kinds)
            ),
            "  if (table[0]) return;",
            *self._lines,
            "}",
        ]
        return Stage("\n".join(lines), blocks, tuple(self._pointers))
