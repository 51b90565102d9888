"""The one test of whether anything else can see an array, which decides if it may be written in place."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")

# The sequence, and the two iterators that pass an item along in `unshared`.
_OWN_REFERENCES = 3


def _counted(items: Sequence[_Item], holders: int = 0) -> Iterator[_Item]:
    """Those of `items` that have exactly `holders` references besides their place in the sequence.

    No item passes through a Python variable, which a debugger could keep and interpreters count differently.
    An item is held from before it is counted, so two threads never both get it.
    """
    return itertools.compress(items, map((_OWN_REFERENCES + holders).__eq__, map(sys.getrefcount, items)))


def _none(items: Sequence[_Item], holders: int = 0) -> Iterator[_Item]:
    return iter(())


def _counts_are_exact() -> bool:
    """Whether `_counted` is right about objects whose holders are known. It needs the GIL, too."""
    items = [object(), object(), object()]
    others = [items[1], items[2], items[2]]
    found = [list(map(id, _counted(items, holders))) for holders in range(len(others))]
    return (
        found == [[address] for address in map(id, items)] and getattr(sys, "_is_gil_enabled", lambda: True)()
    )


# If they are not, every array counts as shared, and every edit copies.
COUNTS_ARE_EXACT = _counts_are_exact()
unshared = _counted if COUNTS_ARE_EXACT else _none
