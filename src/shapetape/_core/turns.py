"""Threads take turns with tensors that are written in place.

A writer takes its turn first, and only then asks whether anything else holds the arrays. A reader takes hold
of an array first, and only then waits for the turns under way. So either the writer sees the reader and
copies, or the reader sees the finished write, after which its array never changes.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from threading import get_ident
from typing import TypeVar

_Result = TypeVar("_Result")

# The thread and the tensors' ids of each turn, running or waiting, in order of arrival. None is every tensor.
# Unlike a lock, a queue is fair to a thread that competes with a training loop.
turns: dict[object, tuple[int, Iterable[int] | None]] = {}

_FIRST_PAUSE, _LONGEST_PAUSE = 1e-5, 1e-3

if hasattr(os, "register_at_fork"):
    # A child has only the thread that forked.
    os.register_at_fork(after_in_child=turns.clear)


def in_turn(ids: Iterable[int] | None, function: Callable[..., _Result], /, *args: object) -> _Result:
    """Call `function` while no other thread has a turn with these tensors or, given None, with any.

    With None it must only read, as other readers do not wait for it.
    """
    ticket = object()
    # Neither `with` nor `finally`, whose own clean-up an interruption could skip.
    try:
        turns[ticket] = get_ident(), ids
        if len(turns) > 1:
            wait_for(ids, to_read=False)
        result = function(*args)
        turns.pop(ticket, None)
    except BaseException:
        turns.pop(ticket, None)
        raise
    return result


def once_written(arrays: _Result, ids: Iterable[int]) -> _Result:
    """`arrays`, just taken from the tensors with these ids, when no other thread is writing them any more."""
    if turns:
        wait_for(ids)
    return arrays


def wait_for(ids: Iterable[int] | None, to_read: bool = True) -> None:
    """Wait until the turns that other threads have now with these tensors are over."""
    thread = get_ident()
    for ticket, (owner, theirs) in turns.copy().items():
        if owner == thread:
            return  # Any that came later are waiting for this one.
        if not to_read if ids is None or theirs is None else not set(ids).isdisjoint(theirs):
            pause = _FIRST_PAUSE
            while ticket in turns:
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
