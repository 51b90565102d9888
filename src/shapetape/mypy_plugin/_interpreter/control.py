"""Branches and loops whose conditions are not known: each way is followed, and the states are joined."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from shapetape.mypy_plugin._interpreter.joins import Joiner
from shapetape.mypy_plugin._interpreter.machine import Dead, Exits, Machine, Mark, Path
from shapetape.mypy_plugin._interpreter.values import (
    EPOCH,
    ITEMS,
    MISSING,
    Either,
    Many,
    Slots,
    Value,
    is_tuple,
)

_MOST_PASSES = 6


def leave(m: Machine, exits: Exits, value: Value = None) -> Dead:
    """Take the present path to where `exits` meet. Raise the result."""
    exits.paths.append(m.path(exits.mark, value))
    return Dead()


def gather(m: Machine, exits: Exits, action: Callable[[], Value]) -> Value:
    """Follow `action`, and go on from wherever it ended or left by `exits`."""
    try:
        value = action()
        if not exits.paths:
            return value
        leave(m, exits, value)
    except Dead:
        pass
    return merge(m, exits.mark, exits.paths)


def fork(m: Machine, ways: Sequence[Callable[[], Value]], guarded: bool = True) -> Value:
    """Follow each of several ways. They are `guarded` unless any of them can be taken, whatever the sizes."""
    frame, mark, paths = m.frame, m.mark(), []
    left, node = _exits_taken(m), frame.node
    frame.guards += guarded
    try:
        for way in ways:
            m.undo(mark)
            frame.node = node
            try:
                value = way()
            except Dead:
                continue
            paths.append(m.path(mark, value))
    finally:
        # After `if small: return x`, the rest of the function is guarded too.
        frame.guards -= guarded and left == _exits_taken(m)
    return merge(m, mark, paths)


def finishing(m: Machine, action: Callable[[], object], last: Callable[[], object] | None) -> None:
    """Follow `action` and then `last`, as `finally` does: also on the paths that leave early."""
    if last is None:
        action()
        return
    frame, start = m.frame, m.mark()
    counts = [(exits, len(exits.paths)) for exits in (frame.returns, *itertools.chain(*frame.loops))]
    try:
        action()
        ends = [m.path(start)]
    except Dead:
        ends = []
    for exits, count in counts:
        paths, exits.paths[count:] = exits.paths[count:], []
        for path in paths:
            m.undo(start)
            for slots, key, _, new in path.changes[start.changes - exits.mark.changes :]:
                m.write(slots, key, new)
            with suppress(Dead):
                last()
                leave(m, exits, path.value)
    m.undo(start)
    merge(m, start, ends)
    last()


def each(m: Machine, value: Either, action: Callable[[Value], Value]) -> Value:
    """`action` on whichever option a value is. It fails only if it does for them all.

    An option that is `None` is left out: the program has tested for it, or fails in a way that is not ours.
    """
    options = [option for option in value.options if option is not None and option is not MISSING]
    errors, failures = m.findings.errors, []

    def attempt(option: Value) -> Value:
        count = len(errors)
        result = action(option)
        if len(errors) > count:
            failures.append(errors[count:])
            del errors[count:]
            if len(failures) < len(options):
                raise Dead
            errors.extend(failures[0])
        return result

    return fork(m, [partial(attempt, option) for option in options], False) if options else m.unknown()


def repeat(m: Machine, body: Callable[[], object]) -> None:
    """Follow a loop that runs its body any number of times, until the state holds for every pass."""
    start, joiner = m.mark(), Joiner(m)
    for count in range(2 * _MOST_PASSES):
        head, found, guards = m.mark(), len(m.findings.errors), sum(frame.guards for frame in m.frames)
        try:
            body()
            paths = [Path([]), m.path(head)]
        except Dead:
            paths = [Path([])]
        joiner.grew, joiner.latest = False, head.serial
        merge(m, head, paths, joiner, give_up=count >= _MOST_PASSES)
        if not joiner.grew:
            break
        # A state that is not yet general may be one that some branch never sees, as in `if i > 0:`.
        errors = m.findings.errors
        errors[found:] = [error for error in errors[found:] if error.guards <= guards]
    m.forget(start)


def merge(
    m: Machine, mark: Mark, paths: Sequence[Path], joiner: Joiner | None = None, give_up: bool = False
) -> Value:
    """Make the state what the paths from `mark` have in common, and return the join of their values."""
    if not paths:
        raise Dead
    changes = paths[0].changes
    is_current = len(m.log) == mark.changes + len(changes) and (not changes or m.log[-1] is changes[-1])
    if len(paths) == 1 and is_current:
        return paths[0].value
    m.undo(mark)
    joiner = joiner or Joiner(m)
    finals = [{(id(slots), key): new for slots, key, _, new in path.changes} for path in paths]
    places = {(id(slots), key): slots for path in paths for slots, key, _, _ in path.changes}
    m.step(len(places) // 4)
    # What a path has made itself is no other's business, and must be whole before it is joined with anything.
    for place, slots in sorted(places.items(), key=lambda item: item[1].born <= mark.serial):
        key = place[1]
        if slots.born > mark.serial:
            values = [final[place] for final in finals if place in final]
        else:
            values = [final.get(place, slots.get(key, MISSING)) for final in finals]
        m.write(slots, key, _joined(m, joiner, slots, key, values, give_up))
    return reduce(joiner.join, [path.value for path in paths])


def _joined(m: Machine, joiner: Joiner, slots: Slots, key: Any, values: list[Value], give_up: bool) -> Value:
    first = values[0]
    if all(value is first for value in values):
        return first
    if slots is m.facts:
        return MISSING
    if slots is m.modules or slots is m.clobbered or key == EPOCH:
        return next(value for value in reversed(values) if value is not MISSING)
    if key == ITEMS and (is_tuple(first) or isinstance(first, Many)):
        if give_up:
            return Many(joiner.anything(first.item if isinstance(first, Many) else None))
        return reduce(joiner.contents, values)
    if key == ITEMS:
        return reduce(joiner.entries, values)
    grew, joiner.grew = joiner.grew, False
    value = reduce(joiner.join, values)
    if give_up and joiner.grew:
        value = joiner.anything(first)
    joiner.grew |= grew
    return value


def _exits_taken(m: Machine) -> int:
    frame = m.frame
    return len(frame.returns.paths) + sum(len(exits.paths) for pair in frame.loops for exits in pair)
