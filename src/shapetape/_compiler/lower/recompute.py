"""Computing a cheap value again where it is needed, instead of storing it.

An activation written out by hand, say, would otherwise keep each of its steps for the backward pass.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from shapetape._compiler.lower.groups import Group, fuse
from shapetape._compiler.lower.operations import Loop, Lowered
from shapetape._kernels.specs.nest_analysis import COSTLY, in_order
from shapetape._kernels.specs.view import Buffer

# Smaller arrays stay in the cache, where storing them is as cheap as computing them.
_LEAST_ELEMENTS = 1 << 14
_MOST_STEPS = 6


def recompute_cheap_values(groups: Sequence[Group], lowered: Lowered) -> None:
    """Repeat loops in the groups that use their results, where that leaves a buffer unneeded."""
    edges = {*lowered.outputs, *lowered.updates.values()}
    readers: dict[Buffer, set[Group]] = collections.defaultdict(set)
    for group in groups:
        made_here = {loop.target.buffer for loop in group.loops}
        for view in group.reads():
            if view.buffer not in made_here:
                readers[view.buffer].add(group)
    for group in groups:
        used_here = {view.buffer for view in group.aligned_reads()}
        for loop in group.loops:
            buffer = loop.target.buffer
            if buffer not in used_here or buffer in edges or not readers[buffer]:
                continue
            unstored = {x.target.buffer: x for x in group.loops if not readers[x.target.buffer]}
            recipe = _recipe(loop, {key: x for key, x in unstored.items() if key not in edges})
            joined = {user: recipe and _joined(recipe, user) for user in readers[buffer]}
            if recipe and all(joined.values()) and buffer.size >= _LEAST_ELEMENTS:
                for user, loops in joined.items():
                    assert loops
                    user.loops = loops
                    for source in _sources(recipe):
                        readers[source].add(user)
                readers[buffer] = set()


def _recipe(last: Loop, unstored: Mapping[Buffer, Loop]) -> list[Loop] | None:
    """The loops that make a value from what is in memory anyway, if they are few and cheap."""
    loops: dict[int, Loop] = {}
    pending = [last]
    while pending:
        loop = pending.pop()
        if loop.kind != "map" or loop.value is None or loop.still_axes or len(loops) == _MOST_STEPS:
            return None
        if any(part.op in COSTLY for part in in_order([loop.value], lambda part: part.operands)):
            return None
        loops[loop.number] = loop
        pending += [unstored[view.buffer] for view in loop.reads if view.buffer in unstored]
    return [loops[number] for number in sorted(loops)]


def _sources(recipe: Sequence[Loop]) -> set[Buffer]:
    return {view.buffer for loop in recipe for view in loop.reads} - {loop.target.buffer for loop in recipe}


def _joined(recipe: list[Loop], user: Group) -> list[Loop] | None:
    """The user's loops with the recipe among them, provided that it then reads no more than before."""
    result = recipe[-1].target
    link = next((view for view in user.aligned_reads() if view.buffer is result.buffer), None)
    new = _sources(recipe) - {view.buffer for view in user.reads()}
    if not user.can_fuse or link is None or sum(x.nbytes for x in new) > result.buffer.nbytes * 1.25:
        return None
    copy = Group(recipe[0])
    copy.loops = recipe
    fusion = fuse(copy, user, (result, link), ())
    if fusion is None or fusion.loops[0].target.shape != user.shape:
        return None
    # An earlier recipe may have brought some of the same loops.
    loops = list(dict.fromkeys(fusion.loops))
    return loops if len({loop.number for loop in loops}) == len(loops) else None
