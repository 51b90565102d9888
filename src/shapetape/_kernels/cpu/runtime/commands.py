"""The table of words that the executor follows: kernels' stages, and the jumps that make loops and branches.

An address is a *base* plus an offset. Base -1 is zero, base 0 the workspace, and the call's arrays come next.
A loop has further bases of its own, for its count of rounds and for each place that moves in a round.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from shapetape._kernels.cpu.code import KernelCode
from shapetape._kernels.cpu.llvm.routine import Routine
from shapetape._kernels.cpu.runtime.executor import Jump, Test

_WORKSPACE_BASE, _ZERO_BASE = 0, -1


class ArrayOffset(NamedTuple):
    """A buffer that starts `offset` bytes after the first element of one of the call's arrays."""

    array: int
    offset: int = 0


class Launch(NamedTuple):
    """A kernel, and where each of its buffers is."""

    kernel: KernelCode
    places: tuple[ArrayOffset, ...]


class Repeat(NamedTuple):
    """`count` rounds of `body`, whose array `i` starts at `places[i]` and moves on by `strides[i]` bytes."""

    body: Sequence[Item]
    places: tuple[ArrayOffset, ...]
    strides: tuple[int, ...]
    rounds: int


class While(NamedTuple):
    """Rounds of `body`, whose array `i` starts at `places[i]`, until the byte at the first is 0."""

    body: Sequence[Item]
    places: tuple[ArrayOffset, ...]


class Branch(NamedTuple):
    """`if_true` if the byte at the first of `places` is not 0, or else `if_false`. Places are as above."""

    if_false: Sequence[Item]
    if_true: Sequence[Item]
    places: tuple[ArrayOffset, ...]


Item: TypeAlias = Launch | Repeat | While | Branch
# A base and an offset.
_Address: TypeAlias = tuple[int, int]


def walk(items: Sequence[Item]) -> Iterator[Item]:
    """The items and all those inside them, each before its contents."""
    for item in items:
        yield item
        if not isinstance(item, Launch):
            yield from walk([*item.if_false, *item.if_true] if isinstance(item, Branch) else item.body)


class Commands:
    """The `words` for some items. Kernels' temporaries lie in the workspace from `first_free` to `end`."""

    def __init__(self, items: Sequence[Item], arrays: int, first_free: int) -> None:
        self.words: list[int] = []
        # For each command: its outermost item, and its launch, counting those inside other items.
        self.item_of: list[int] = []
        self.launch_of: list[int] = []
        self.end = self._first_free = first_free
        self._bases, self._launches = 1 + arrays, 0
        own = [(1 + array, 0) for array in range(arrays)]
        for self._item, item in enumerate(items):
            self._add([item], own)

    def _add(self, items: Sequence[Item], arrays: Sequence[_Address]) -> None:
        for item in items:
            places = [(arrays[array][0], arrays[array][1] + offset) for array, offset in item.places]
            if isinstance(item, Launch):
                self._launch(item.kernel, places)
            elif isinstance(item, Repeat):
                self._repeat(item, places)
            elif isinstance(item, While):
                self._while(item, places)
            else:
                self._branch(item, places)

    def _launch(self, kernel: KernelCode, places: Sequence[_Address]) -> None:
        if len(places) != kernel.buffers:
            raise ValueError(f"a kernel of {kernel.buffers} buffers was given {len(places)} places")
        pointers, free = [word for place in places for word in place], self._first_free
        for size in kernel.temporary_bytes:
            pointers += _WORKSPACE_BASE, free
            free += size
        self.end = max(self.end, free)
        for routine, tasks, numbers, _ in kernel.stages:
            self._command(routine.addresses[0], tasks, len(pointers) // 2 + len(numbers), *pointers)
            for number in numbers:
                self.words += _ZERO_BASE, number.addresses[0] if type(number) is Routine else number  # type: ignore[arg-type]
        self._launches += 1

    def _repeat(self, loop: Repeat, places: Sequence[_Address]) -> None:
        counter = self._new_base()
        skip = self._set(counter, (_ZERO_BASE, loop.rounds), Test.ZERO)
        cursors = {at: self._new_base() for at, stride in enumerate(loop.strides) if stride}
        for at, cursor in cursors.items():
            self._set(cursor, places[at])
        start = self._here()
        self._add(
            loop.body, [(cursors[at], 0) if at in cursors else place for at, place in enumerate(places)]
        )
        for at, cursor in cursors.items():
            self._set(cursor, (cursor, loop.strides[at]))
        self._aim(self._set(counter, (counter, -1), Test.NOT_ZERO), start)
        self._aim(skip, self._here())

    def _while(self, loop: While, places: Sequence[_Address]) -> None:
        flag = self._new_base()
        skip, start = self._set(flag, places[0], Test.BYTE_ZERO), self._here()
        self._add(loop.body, places)
        self._aim(self._set(flag, places[0], Test.BYTE_NOT_ZERO), start)
        self._aim(skip, self._here())

    def _branch(self, branch: Branch, places: Sequence[_Address]) -> None:
        flag = self._new_base()
        to_true = self._set(flag, places[0], Test.BYTE_NOT_ZERO)
        self._add(branch.if_false, places)
        to_end = self._set(flag, (_ZERO_BASE, 0), Test.ZERO)
        self._aim(to_true, self._here())
        self._add(branch.if_true, places)
        self._aim(to_end, self._here())

    def _set(self, base: int, address: _Address, test: Test = Test.NEVER) -> int:
        """Add a `Jump`, and return where it starts."""
        self._command(0, base, *address, int(test), 0, 0)
        return len(self.words) - Jump.SIZE

    def _aim(self, jump: int, target: tuple[int, int]) -> None:
        self.words[jump + Jump.NUMBER], self.words[jump + Jump.WORD] = target

    def _here(self) -> tuple[int, int]:
        return len(self.item_of), len(self.words)

    def _command(self, *words: int) -> None:
        self.words += words
        self.item_of.append(self._item)
        self.launch_of.append(self._launches)

    def _new_base(self) -> int:
        self._bases += 1
        return self._bases - 1


def loop_bases(items: Sequence[Item]) -> int:
    """How many bases the items need at most, beyond those of the call's arrays."""
    return sum(1 + len(item.places) for item in walk(items) if not isinstance(item, Launch))
