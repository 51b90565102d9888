"""Places in one arena for the buffers that kernels pass to one another, reused as soon as they are free."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Sequence

from shapetape._compiler.lower.groups import Group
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
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int]] = []
    for step, (group, buffers) in enumerate(zip(groups, uses)):
        dying = [buffer for buffer in buffers if buffer in offsets and last_use[buffer] == step]
        for buffer in [buffer for buffer in buffers if buffer not in offsets]:
            heir_of = next((old for old in dying if _can_take_over(group, old, buffer)), None)
            if heir_of is None:
                offsets[buffer] = _first_gap(taken, _room(buffer))
                bisect.insort(taken, (offsets[buffer], _room(buffer)))
            else:
                offsets[buffer] = offsets[heir_of]
                dying.remove(heir_of)
            if last_use[buffer] == step:
                dying.append(buffer)
        for buffer in dying:
            taken.remove((offsets[buffer], _room(buffer)))
    return offsets, max((offset + _room(buffer) for buffer, offset in offsets.items()), default=0)


def _can_take_over(group: Group, old: Buffer, new: Buffer) -> bool:
    if (old.size, old.dtype) != (new.size, new.dtype) or any(v.buffer is old for v in group.writes()):
        return False
    whole = [loop for loop in group.loops if loop.target.buffer is new and loop.target.size == new.size]
    return bool(whole) and group.can_overwrite(old, new)


def _room(buffer: Buffer) -> int:
    room = -(-max(buffer.nbytes, 1) // _ALIGNMENT) * _ALIGNMENT
    return room + _STAGGER if room % _PAGE == 0 else room


def _first_gap(taken: Sequence[tuple[int, int]], room: int) -> int:
    start = 0
    for offset, size in taken:
        if offset - start >= room:
            break
        start = offset + size
    return start
