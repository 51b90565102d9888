"""Choosing which operations share a kernel."""

from __future__ import annotations

import collections
from collections.abc import Callable

from shapetape._compiler.lower.groups import Group, fuse, suits_rows
from shapetape._compiler.lower.operations import Lowered
from shapetape._kernels.sizes import alike
from shapetape._kernels.specs.view import Buffer, View

# Each group tries this many of the groups before it that read the same buffer.
_SIBLINGS = 4


def fused_groups(lowered: Lowered) -> list[Group]:
    """The kernels of a program, each with those that must run `before` and `after` it.

    The joins that save the most come first: work that only one kernel needs moves into it, and is never
    stored. Then calls take in what follows them, then kernels that share a result join, and last those
    that only read the same data.
    """
    fuser = _Fuser(lowered)
    fuser.repeat(fuser.join_only_user)
    fuser.repeat(lambda group: group.call is not None and fuser.join_a_user(group))
    fuser.repeat(lambda group: fuser.join_only_user(group) or fuser.join_a_user(group))
    fuser.join_siblings()
    for group in fuser.groups:
        if not group.row_axes:
            suited = (
                x.still_axes for x in group.loops if x.reduces and suits_rows(group.shape, x.still_axes)
            )
            group.row_axes = next((axes for axes in suited if len(axes) < len(group.shape)), ())
    return list(fuser.groups)


def order(first: Group, second: Group) -> None:
    """Make `first` run before `second`."""
    if first is not second:
        first.after.add(second)
        second.before.add(first)


class _Fuser:
    def __init__(self, lowered: Lowered) -> None:
        groups = list(map(Group, lowered.operations))
        writers: dict[Buffer, list[Group]] = collections.defaultdict(list)
        for group in groups:
            for view in group.reads():
                for writer in writers.get(view.buffer, ()):
                    order(writer, group)
            for view in group.writes():
                writers[view.buffer].append(group)
        for first, second in lowered.orderings:
            order(groups[first], groups[second])
        self._pieced = {buffer for buffer, found in writers.items() if len(found) > 1}
        # A dict, as its order keeps the outcome the same from run to run.
        self.groups = dict.fromkeys(groups)
        # An order in which the groups could run. A search for a cycle need not look past its end.
        self._places: dict[Group, tuple[int, ...]] = {group: (group.number,) for group in groups}
        self._tried: set[tuple[Group, int, Group, int]] = set()
        self._updates = set(lowered.updates.values())
        self._overwritten = {lowered.inputs[position] for position in lowered.updates}
        edges = {*lowered.outputs, *self._updates}
        for group in reversed(groups):
            is_used = group.after or any(view.buffer in edges for view in group.writes())
            if not is_used and not (group.call and group.call.has_effect):
                self._remove(group)

    def repeat(self, attempt: Callable[[Group], bool]) -> None:
        """Offer each group, the last first, until none is joined to another."""
        while sum(attempt(group) for group in reversed(list(self.groups)) if group in self.groups):
            pass

    def join_only_user(self, group: Group) -> bool:
        if group.call or len(group.after) != 1:
            return False
        (user,) = group.after
        # Each of several calls should keep its own epilogue, as in a running sum of products.
        feeders = [
            {x for x in each.before if x.call and x.loops and len(x.after) == 1} for each in (group, user)
        ]
        return not (all(feeders) and not user.call) and self._join_through_result(group, user)

    def join_a_user(self, group: Group) -> bool:
        users = sorted(group.after, key=lambda user: user.number)
        return any(self._join_through_result(group, user) for user in users)

    def join_siblings(self) -> None:
        """Single elements have nothing to share, but each kernel fewer is less to compile."""
        readers: dict[Buffer | None, list[Group]] = collections.defaultdict(list)
        for group in [group for group in self.groups if group.can_fuse and not group.call]:
            whole = [view.buffer for view in group.aligned_reads() if 0 not in view.strides]
            for buffer in dict.fromkeys(whole) if group.shape else [None]:
                earlier = [other for other in readers[buffer] if other in self.groups][-_SIBLINGS:]
                any(self._join_sibling(other, group, buffer) for other in reversed(earlier))
                readers[buffer] = [*earlier, group]

    def _join_sibling(self, first: Group, second: Group, buffer: Buffer | None) -> bool:
        if first not in self.groups or second not in self.groups or first in second.before | second.after:
            return False
        first, second = sorted((first, second), key=self._places.__getitem__)

        def view_in(group: Group) -> View:
            if buffer is None:
                return View(first.loops[0].target.buffer, (), ())
            return next(view for view in group.aligned_reads() if view.buffer is buffer)

        views = view_in(first), view_in(second)
        return alike(views[0].size, views[1].size) and self._join(first, second, views)

    def _join_through_result(self, producer: Group, user: Group) -> bool:
        attempt = (producer, len(producer.loops), user, len(user.loops))
        if (
            attempt in self._tried
            or not (producer.can_fuse and user.can_fuse)
            or (producer.call and user.call)
        ):
            return False
        self._tried.add(attempt)
        targets = {loop.target.buffer: loop.target for loop in producer.loops}
        links = [view for view in user.aligned_reads() if view.buffer in targets]
        link = min(links, key=lambda view: view.strides.count(0), default=None)
        return link is not None and self._join(producer, user, (targets[link.buffer], link))

    def _join(self, first: Group, second: Group, views: tuple[View, View]) -> bool:
        """Let `second` take the place of both, if they can be one kernel."""
        # A scatter that read its own array could not edit that in place.
        if second.scatters and any(view.buffer in self._overwritten for view in first.reads()):
            return False
        displaced = self._between(first, second)
        fusion = None if displaced is None else fuse(first, second, views, self._pieced)
        if displaced is None or fusion is None:
            return False
        # A kernel that goes over its rows twice cannot update in place, which would cost a copy.
        if fusion.row_axes and any(
            loop.target.buffer in self._updates and loop.still_axes != fusion.row_axes
            for loop in fusion.loops
        ):
            return False
        second.loops, second.row_axes = fusion
        second.call = first.call or second.call
        second.number = second.call.number if second.call else max(first.number, second.number)
        for group in first.before:
            order(group, second)
        for group in first.after:
            order(second, group)
        self._remove(first)
        # Straight after `second`: with fewer groups left, this sorts before those that were moved earlier.
        for rank, group in enumerate(sorted(displaced, key=self._places.__getitem__)):
            self._places[group] = (*self._places[second], len(self.groups), rank)
        return True

    def _between(self, first: Group, second: Group) -> set[Group] | None:
        """What waits for `first` and stands before `second`; None if `second` in turn waits for any of it."""
        end, found = self._places[second], set[Group]()
        pending = [first]
        while pending:
            for group in pending.pop().after:
                if group not in found and self._places[group] < end:
                    if second in group.after:
                        return None
                    found.add(group)
                    pending.append(group)
        return found

    def _remove(self, group: Group) -> None:
        del self.groups[group]
        for other in group.before:
            other.after.discard(group)
        for other in group.after:
            other.before.discard(group)
