"""Places in one arena for the buffers that kernels pass to one another, reused as soon as they are free."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Collection, Sequence

from shapetape._compiler.lower.groups import Group
from shapetape._kernels.sizes import alike, lift
from shapetape._kernels.specs.view import Buffer

_ALIGNMENT = 64
# Buffers whose sizes are powers of two would otherwise all compete for the same cache sets.
_PAGE, _STAGGER = 4096, 3 * _ALIGNMENT


def stored_buffers(groups: Sequence[Group], edges: Collection[Buffer]) -> set[Buffer]:
    """The buffers that reach memory. The others live and die inside one kernel."""
    stored = set(edges)
    for group in groups:
        made_here = {loop.target.buffer for loop in group.loops}
        stored.update(view.buffer for view in group.reads() if view.buffer not in made_here)
        stored.update(view.buffer for view in (group.call.writes if group.call else ()))
    return stored


def arrange(groups: Sequence[Group], temporaries: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each temporary, and the size of the arena."""
    uses = [
        list(dict.fromkeys(v.buffer for v in (*group.reads(), *group.writes()) if v.buffer in temporaries))
        for group in groups
    ]
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    # Buffers that take over from one another share a block. Each step opens some blocks, and closes some.
    blocks: dict[Buffer, int] = {}
    sizes: list[int] = []
    steps: list[tuple[int, tuple[int, ...]]] = []
    for step, (group, buffers) in enumerate(zip(groups, uses)):
        dying = [buffer for buffer in buffers if buffer in blocks and last_use[buffer] == step]
        for buffer in [buffer for buffer in buffers if buffer not in blocks]:
            heir_of = next((old for old in dying if _can_take_over(group, old, buffer)), None)
            if heir_of is None:
                blocks[buffer] = len(sizes)
                sizes.append(buffer.nbytes)
            else:
                blocks[buffer] = blocks[heir_of]
                dying.remove(heir_of)
            if last_use[buffer] == step:
                dying.append(buffer)
        steps.append((len(sizes), tuple(blocks[buffer] for buffer in dying)))
    *offsets, total = lift(functools.partial(_packed, steps), *sizes)
    return {buffer: offsets[block] for buffer, block in blocks.items()}, total


def _packed(steps: Sequence[tuple[int, Sequence[int]]], *sizes: int) -> tuple[int, ...]:
    """Each block's offset, and then the total. A step is the blocks opened so far, and those it closes."""
    rooms, offsets = list(map(_room, sizes)), list[int]()
    taken: list[tuple[int, int]] = []
    for opened, closed in steps:
        for room in rooms[len(offsets) : opened]:
            offsets.append(_first_gap(taken, room))
            bisect.insort(taken, (offsets[-1], room))
        for block in closed:
            taken.remove((offsets[block], rooms[block]))
    return *offsets, max(map(operator.add, offsets, rooms), default=0)


def _can_take_over(group: Group, old: Buffer, new: Buffer) -> bool:
    if not alike((old.size, old.dtype), (new.size, new.dtype)) or any(
        v.buffer is old for v in group.writes()
    ):
        return False
    whole = [loop for loop in group.loops if loop.target.buffer is new and loop.target.size == new.size]
    return bool(whole) and group.can_overwrite(old, new)


def _room(size: int) -> int:
    room = -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT
    return room + _STAGGER if room % _PAGE == 0 else room


def _first_gap(taken: Sequence[tuple[int, int]], room: int) -> int:
    start = 0
    for offset, size in taken:
        if offset - start >= room:
            break
        start = offset + size
    return start
