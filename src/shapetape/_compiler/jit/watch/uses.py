"""Guarding what is handed to code that cannot be followed. In doubt, all of it counts as read."""

from __future__ import annotations

import dataclasses
import enum
import gc
import itertools
import types
from typing import Any

import numpy as np

from shapetape._autodiff import Gradients
from shapetape._compiler.jit.guards import ABSENT
from shapetape._compiler.jit.watch import places
from shapetape._compiler.jit.watch.kinds import ObjectKind, is_ours, kind_of
from shapetape._compiler.jit.watch.numbers import Numbers
from shapetape._compiler.jit.watch.outside import Doubt, Outside

DRAWS = Doubt(
    "it draws from `random` or from a NumPy generator",
    "draw with st.rand(rng, ...), st.randn(rng, ...) and their kin, or draw outside and pass a tensor",
)
PASS_IT_IN = "do that outside, and pass the result as a tensor"


class Depth(enum.IntEnum):
    """How far into an object some code may look."""

    # It only hands the items on, as `zip` does.
    ITEMS = 1
    # Into containers, arrays and records, as our operations and Python's operators do.
    DATA = 2
    # Also into the attributes of any object, as `attrgetter` and `pickle` do.
    ALL = 3


class Uses:
    """Walks objects that unfollowed code is given, whether they are outside or only hold what is."""

    def __init__(self, outside: Outside, numbers: Numbers) -> None:
        self._outside, self._numbers = outside, numbers
        self._done: dict[int, Depth] = {}
        self._generators: dict[int, tuple[np.random.Generator, str]] = {}
        # The varying numbers that a function holds. If it does not run now, it may at each replay.
        self.enclosed: dict[int, list[object]] = {}
        # The functions with an `lru_cache` that have been called.
        self.cached: dict[int, Any] = {}

    def use(self, thing: Any, depth: Depth) -> None:
        """Guard all that code may read of `thing`."""
        outside, numbers = self._outside, self._numbers
        # With each object, whether it is given as such rather than in an attribute, where it may lie unused.
        pending, seen = [(thing, True)], set()
        while pending:
            thing, is_given = pending.pop()
            kind = kind_of(thing)
            if kind is ObjectKind.ATOM or kind is ObjectKind.TENSOR:
                numbers.pin(thing)
                continue
            if id(thing) in seen or self._done.get(id(thing), 0) >= depth:
                continue
            seen.add(id(thing))
            if thing in outside:
                if kind in (ObjectKind.ITERATOR, ObjectKind.RANDOM, ObjectKind.OPAQUE):
                    self._use_hidden_state(thing, kind, depth, is_given)
                    continue
                self._done[id(thing)] = depth
                outside.read_items(thing)
            if depth > Depth.ITEMS:
                is_given = is_given and kind is not ObjectKind.INSTANCE
                pending += [(part, is_given) for part in self._parts(thing, kind, depth)]

    def use_if_opaque(self, thing: object) -> None:
        """Note a use of `thing` if it is native, and of a type that is not known here."""
        if kind_of(thing) is ObjectKind.OPAQUE:
            self.use(thing, Depth.ALL)

    def finish(self) -> None:
        """Guard caches, and note the generators that were drawn from. `st.rand` draws only in the replay."""
        for function in self.cached.values():
            # `cache_clear` empties the dict that comes before the function among the wrapper's references.
            for cache, following in itertools.pairwise(gc.get_referents(function)):
                if following is function.__wrapped__ and type(cache) is dict and cache:
                    name = f"the cache of {function.__name__}"
                    self._outside.read(places.entry(cache, next(reversed(cache)), name))
        if any(_state(generator) != state for generator, state in self._generators.values()):
            self._outside.doubts.append(DRAWS)

    def _use_hidden_state(self, thing: Any, kind: ObjectKind, depth: Depth, is_given: bool) -> None:
        outside, path = self._outside, self._outside.path(thing)
        if isinstance(thing, np.random.Generator) and not (is_given and depth is Depth.ALL):
            self._generators.setdefault(id(thing), (thing, _state(thing)))
        elif is_given and kind is ObjectKind.RANDOM:
            outside.doubts.append(DRAWS)
        elif is_given and kind is ObjectKind.ITERATOR:
            outside.doubts.append(Doubt(f"it advances the iterator {path}", PASS_IT_IN))
        elif is_given and depth > Depth.ITEMS:
            cause = f"it uses {path}, a {type(thing).__name__} whose state cannot be followed"
            outside.doubts.append(Doubt(cause, PASS_IT_IN))

    def _parts(self, thing: Any, kind: ObjectKind, depth: Depth) -> list[Any]:
        if kind is ObjectKind.CONTAINER:
            items = places.items_of(thing)
            is_flat = not self._numbers and set(map(type, items)) <= {int, float, str}
            return [] if is_flat else list(items)
        if kind is ObjectKind.FUNCTION:
            held = [places.variable(cell, "").read() for cell in thing.__closure__ or ()]
            varying = [x for x in (*held, *(thing.__defaults__ or ())) if x in self._numbers]
            self.enclosed.setdefault(id(thing.__code__), []).extend(varying)
        elif isinstance(thing, Gradients):
            # Its arrays never change, so their identities are enough.
            self._outside.read_attribute(thing, "_held")
            self._outside.read_items(thing._arrays)
        elif kind is ObjectKind.INSTANCE:
            is_record = dataclasses.is_dataclass(type(thing)) or isinstance(thing, types.SimpleNamespace)
            is_wrapper = places.stored(thing, "__wrapped__") is not ABSENT
            if not is_wrapper and (depth is Depth.ALL or is_record or is_ours(type(thing))):
                return self._attributes(thing)
        elif kind is ObjectKind.SELF_GUARDING:
            if depth is Depth.ALL and not is_ours(type(thing)):
                return self._attributes(thing)
        elif kind is not ObjectKind.ARRAY and not isinstance(thing, (types.GeneratorType, types.MethodType)):
            return gc.get_referents(thing)
        return []

    def _attributes(self, thing: Any) -> list[Any]:
        found = []
        for base in type(thing).__mro__[:-1]:
            for name, member in list(vars(base).items()):
                is_slot = isinstance(member, types.MemberDescriptorType)
                if (not name.startswith("_") and not hasattr(type(member), "__get__")) or is_slot:
                    self._outside.read_attribute(thing, name)
                    found.append(places.stored(thing, name))
        self._outside.read_attribute(thing, "__dict__")
        return [*found, places.stored(thing, "__dict__")]


def _state(generator: np.random.Generator) -> str:
    return repr(generator.bit_generator.state)
