"""Sparing a new length the cost of following the function again, which is several times that of a capture.

Two followed calls that differ in some sizes show whether those sizes decide anything in the user's code. If
they do not, a call with other values of them reads the same Python values, and borrows the guards.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from shapetape._compiler.jit.capture import CapturedCall
from shapetape._compiler.jit.signature import Signature, without_sizes
from shapetape._compiler.jit.watch.reads import Reads
from shapetape._compiler.jit.watch.trail import goes_the_same_way
from shapetape._core.value import Value

_MOST_KINDS_OF_CALL = 32


class _Followed(NamedTuple):
    reads: Reads
    outline: Hashable
    sizes: Sequence[int]
    # The positions in `sizes` that are known to decide nothing.
    free: frozenset[int]


class Resizing:
    """The last followed call of one function for each signature, leaving sizes aside."""

    def __init__(self) -> None:
        self._followed: dict[Signature, _Followed] = {}

    def borrowable(self, signature: Signature, leaves: Sequence[Any]) -> tuple[Reads, Hashable] | None:
        """The reads of an earlier call that this one will repeat, and the outline of its graph."""
        last = self._followed.get(without_sizes(signature, leaves))
        if last is None or not (resized := _resized(last, leaves)) or not resized <= last.free:
            return None
        return (last.reads, last.outline) if last.reads.guards.hold() else None

    def note(self, signature: Signature, leaves: Sequence[Any], captured: CapturedCall) -> None:
        """Learn from a capture."""
        key, reads = without_sizes(signature, leaves), captured.reads
        if captured.single_use or reads.doubts or reads.trail is None:
            self._followed.pop(key, None)
            return
        last, free = self._followed.get(key), frozenset[int]()
        if last is not None and last.reads is reads:
            return
        is_alike = last is not None and last.outline == captured.outline and last.reads.guards.hold()
        if last and is_alike and goes_the_same_way(last.reads.trail or (), reads.trail):
            free = last.free | _resized(last, leaves)
        if len(self._followed) >= _MOST_KINDS_OF_CALL:
            self._followed.clear()
        self._followed[key] = _Followed(reads, captured.outline, _sizes(leaves), free)


def _sizes(leaves: Sequence[Any]) -> list[int]:
    return [size for leaf in leaves if isinstance(leaf, Value) for size in leaf._axes.plain]


def _resized(last: _Followed, leaves: Sequence[Any]) -> frozenset[int]:
    return frozenset(at for at, (old, new) in enumerate(zip(last.sizes, _sizes(leaves))) if old != new)
