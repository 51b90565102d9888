"""The order of the kernels, such that state is updated in place, and only once every check has passed."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence

from shapetape._compiler.lower.fusion import order
from shapetape._compiler.lower.groups import Group
from shapetape._compiler.lower.operations import ArrayCall, Loop, Lowered, Nested
from shapetape._kernels.specs.expression import input_
from shapetape._kernels.specs.view import Buffer, View


def schedule(groups: Sequence[Group], lowered: Lowered) -> tuple[list[Group], dict[Buffer, Buffer]]:
    """The groups in order, and for each buffer that replaces an input, that input.

    An update that cannot be written in place goes to a buffer of its own, and is copied at the end.
    """
    readers: dict[Buffer, set[Group]] = collections.defaultdict(set)
    writers: dict[Buffer, list[Group]] = collections.defaultdict(list)
    for group in groups:
        for view in group.reads():
            readers[view.buffer].add(group)
        for view in group.writes():
            writers[view.buffer].append(group)
    effects = set(filter(may_raise, groups))
    replaces: dict[Buffer, Buffer] = {}
    copies = []
    for position, new in lowered.updates.items():
        old = lowered.inputs[position]
        if new is old:
            continue
        if _order_for_overwrite(old, new, writers[new], readers[old].union(writers[old]), effects):
            replaces[new] = old
        else:
            source, target = (
                View(buffer, (new.size,), (1,)) for buffer in (new, Buffer(new.size, new.dtype))
            )
            copies.append(Group(Loop(0, "copy", "map", target, (source,), input_(0, new.dtype))))
            replaces[target.buffer] = old
    # An update that runs at once frees its gradient, and finds it in the cache.
    urgent = {x for x in effects if x.call and x.call.has_effect}.union(*(writers[new] for new in replaces))
    return _in_order(groups, urgent) + copies, replaces


def may_raise(group: Group) -> bool:
    """Besides checks, that includes array kernels and loops, in which Ctrl-C can strike."""
    call = group.call
    return call is not None and (call.has_effect or isinstance(call.describe, (ArrayCall, Nested)))


def _order_for_overwrite(
    old: Buffer, new: Buffer, writers: Sequence[Group], readers: set[Group], effects: set[Group]
) -> bool:
    """Put the writers of `new` after the effects and the other readers of `old`, if that is possible."""
    if len(writers) > 1 and not readers.isdisjoint(writers):
        return False
    if not effects.isdisjoint(writers) or not all(writer.can_overwrite(old, new) for writer in writers):
        return False
    earlier = (readers | effects).difference(writers)
    if leads_to(writers, earlier):
        return False
    for writer in writers:
        for group in earlier:
            order(group, writer)
    return True


def leads_to(starts: Iterable[Group], ends: Collection[Group]) -> bool:
    """Whether one of `ends` is among `starts`, or has to wait for one of them."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        group = pending.pop()
        if group in ends:
            return True
        pending += group.after - seen
        seen |= group.after
    return False


def _in_order(groups: Sequence[Group], urgent: set[Group]) -> list[Group]:
    """As near to the function's own order as can be: what a group waits for moves up, rather than it down."""
    due: dict[Group, int] = {}
    for group in reversed(_sorted(groups, {group: (group.number,) for group in groups})):
        due[group] = min([group.number, *(due[later] for later in group.after)])
    return _sorted(groups, {group: (group not in urgent, due[group], group.number) for group in groups})


def _sorted(groups: Sequence[Group], priority: Mapping[Group, tuple[int, ...]]) -> list[Group]:
    waiting = {group: len(group.before) for group in groups}
    by_priority = {key: group for group, key in priority.items()}
    ready = sorted(priority[group] for group in groups if not group.before)
    ordered = []
    while ready:
        ordered.append(by_priority[heapq.heappop(ready)])
        for group in ordered[-1].after:
            waiting[group] -= 1
            if not waiting[group]:
                heapq.heappush(ready, priority[group])
    assert len(ordered) == len(groups), "fusion made a cycle"
    return ordered
