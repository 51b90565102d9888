"""Editing an array where it lies, in place of a copy, if nothing needs its old contents afterwards.

That is how writing one position of a cache, or a few rows of an embedding, costs nothing for the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from shapetape._compiler.lower.fusion import order
from shapetape._compiler.lower.groups import Group
from shapetape._compiler.lower.operations import Lowered
from shapetape._compiler.lower.schedule import leads_to, may_raise
from shapetape._kernels.sizes import alike
from shapetape._kernels.specs.view import Buffer, View


def edit_in_place(groups: Sequence[Group], lowered: Lowered) -> list[Group]:
    """The groups, without the copies that can go. An update may become the very input that it replaces."""
    remaining = list(groups)
    for copy in sorted(filter(_copies_a_buffer, groups), key=lambda group: group.number):
        old, new = copy.loops[0].reads[0].buffer, copy.loops[0].target.buffer
        editors = [x for x in remaining if x is not copy and any(v.buffer is new for v in x.writes())]
        if not editors or not _may_share(old, new, lowered):
            continue
        earlier = {x for x in remaining if x is not copy and any(v.buffer is old for v in x.reads())}
        if old in lowered.inputs:
            earlier.update(filter(may_raise, remaining))
        if leads_to(copy.after, earlier):
            continue
        remaining.remove(copy)
        for group in copy.before:
            group.after.remove(copy)
        for group in copy.after:
            group.before.remove(copy)
            for first in earlier | copy.before:
                order(first, group)
        for group in remaining:
            _rename(group, new, old)
        lowered.updates = {at: old if x is new else x for at, x in lowered.updates.items()}
    return remaining


def _copies_a_buffer(group: Group) -> bool:
    if len(group.loops) != 1 or not group.loops[0].copies:
        return False
    target, (source,) = group.loops[0].target, group.loops[0].reads
    is_whole = alike(target.size, target.buffer.size) and alike(target.size, source.buffer.size)
    return is_whole and alike(replace(source, buffer=target.buffer), target)


def _may_share(old: Buffer, new: Buffer, lowered: Lowered) -> bool:
    """Whether `old` is ours to overwrite, and `new` need not lie elsewhere."""
    replaced = [lowered.inputs[at] for at, x in lowered.updates.items() if x is new]
    if type(old) is not Buffer or new in lowered.outputs or replaced not in ([], [old]):
        return False
    if old in lowered.outputs or old in lowered.updates.values():
        return False
    return old not in lowered.inputs or lowered.inputs.index(old) in lowered.updates


def _rename(group: Group, new: Buffer, old: Buffer) -> None:
    def moved(view: View) -> View:
        return replace(view, buffer=old) if view.buffer is new else view

    if any(view.buffer is new for view in (*group.reads(), *group.writes())):
        group.loops = [loop.with_views(moved) for loop in group.loops]
        if call := group.call:
            call.reads, call.writes = list(map(moved, call.reads)), list(map(moved, call.writes))
