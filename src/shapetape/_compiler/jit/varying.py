"""Choosing the numbers that change so often that they are better inputs than constants."""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shapetape._compiler.jit.guards import Guard, Place, same
from shapetape._compiler.jit.watch.numbers import can_vary

# A number with two values, such as one for training and one for validation, is quicker as two captures.
_CHANGES_TO_VARY = 2


class VaryingPlaces(NamedTuple):
    """The numbers that one capture takes as inputs."""

    outside: tuple[Place, ...]
    # By position among the leaves of the call. Each holds the argument of this thread's present call.
    arguments: Mapping[int, Place]


class VaryingNumbers:
    """Counts how often each number has caused a capture of one function."""

    def __init__(self) -> None:
        self._changes: collections.Counter[Hashable] = collections.Counter()
        self._outside: dict[Hashable, Place] = {}
        self._arguments: dict[int, Place] = {}
        self._last_numbers: dict[int, Any] = {}
        self._this_call = threading.local()

    def given(self, leaves: Sequence[Any]) -> VaryingPlaces:
        """The varying numbers for a call with these leaves, which are put in their places."""
        arguments = {at: x for at, x in self._arguments.items() if at < len(leaves) and can_vary(leaves[at])}
        for at, place in arguments.items():
            place.write(leaves[at])
        return VaryingPlaces(tuple(self._outside.values()), arguments)

    def note_failed(self, guards: Iterable[Guard]) -> None:
        """Count the numbers behind guards that no longer hold."""
        for place, expected in guards:
            if can_vary(expected) and place.put is not None and self._count(place.identity):
                self._outside = {**self._outside, place.identity: place}

    def note_arguments(self, leaves: Sequence[Any]) -> None:
        """Count the numbers among the arguments that differ from those of the capture before."""
        before, self._last_numbers = self._last_numbers, {at: x for at, x in enumerate(leaves) if can_vary(x)}
        for at, number in self._last_numbers.items():
            is_changed = type(before.get(at)) is type(number) and not same(before[at], number)
            if is_changed and self._count(at):
                place = Place("a number among its arguments", self._this_call, f"at{at}", getattr, setattr)
                place.identity = at
                self._arguments = {**self._arguments, at: place}

    def note_pinned(self, identities: Iterable[Hashable]) -> None:
        """Give up on the integers whose very value counted, as that of a size does."""
        places = {x.identity: x for x in (*self._outside.values(), *self._arguments.values())}
        fixed = {x for x in identities if x in places and isinstance(places[x].read(), int)}
        self._outside = {key: x for key, x in self._outside.items() if key not in fixed}
        self._arguments = {key: x for key, x in self._arguments.items() if key not in fixed}

    def _count(self, identity: Hashable) -> bool:
        self._changes[identity] += 1
        return self._changes[identity] == _CHANGES_TO_VARY
