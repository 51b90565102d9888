"""Numbers that change often, which become inputs of the graph instead of constants in it.

Such a number is replaced by an equal object that nothing else holds, so its identity shows where it goes.
Python's arithmetic on it is repeated before each replay, and a tensor operation gets it as a scalar tensor.
Any other use, such as a comparison, guards the outcome of that use.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapetape._compiler.jit.guards import Guard, Place, same
from shapetape._compiler.jit.watch import places

# A longer calculation, as in a loop, is guarded by its value.
_MOST_STEPS = 64


class FreshInt(int):
    """Python shares its small integers, so they have no identity to follow."""

    __slots__ = ()


def _keeping_fresh(name: str) -> Callable[..., Any]:
    def method(self: int, *others: Any) -> Any:
        if not all(type(other) in (int, FreshInt) for other in others):
            return NotImplemented
        return FreshInt(getattr(int, name)(self, *others))

    return method


for _name in ["add", "radd", "sub", "rsub", "mul", "rmul", "floordiv", "rfloordiv", "mod", "rmod", "neg"]:
    setattr(FreshInt, f"__{_name}__", _keeping_fresh(f"__{_name}__"))

_FOLLOWED = (float, FreshInt, np.float32, np.float64)


def can_vary(value: object) -> bool:
    """Whether `value` is a number that could become an input."""
    return type(value) is int or type(value) in _FOLLOWED


def is_number(value: object) -> bool:
    """Whether arithmetic on `value` is Python's or NumPy's own."""
    return type(value) in (bool, int, float, FreshInt) or isinstance(value, (np.integer, np.floating))


def ordinary(value: Any) -> Any:
    """`value` with plain integers for fresh ones, for code that tells types of integer apart."""
    if type(value) is slice:
        return slice(*ordinary((value.start, value.stop, value.step)))
    if type(value) in (tuple, list):
        items = list(map(ordinary, value))
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    return int(value) if type(value) is FreshInt else value


class Varying(NamedTuple):
    """A number in this capture, and how to get it at a later call."""

    value: Any
    evaluate: Callable[[], Any]
    # The place that it comes from, or the first of them.
    root: Place
    steps: int


class Numbers:
    """The varying numbers of one capture."""

    def __init__(self, varying: Iterable[Place]) -> None:
        self.guards: list[Guard] = []
        # The identities of the places whose number was computed with, and of those whose very value counted.
        self.used: set[Hashable] = set()
        self.pinned: set[Hashable] = set()
        self._by_id: dict[int, Varying] = {}
        self._roots: list[tuple[Place, Any, Any]] = []
        # Filled if the capture runs only once, by which time the function may have changed the places.
        self._frozen: dict[Place, Any] = {}
        for place in varying:
            if can_vary(value := place.read()):
                fresh = FreshInt(value) if isinstance(value, int) else operator.neg(-value)
                place.write(fresh)
                self._roots.append((place, value, fresh))
                self._by_id[id(fresh)] = Varying(fresh, _reader(place, self._frozen), place, 0)

    def __bool__(self) -> bool:
        return bool(self._roots)

    def __contains__(self, value: object) -> bool:
        return id(value) in self._by_id

    def restore(self) -> None:
        """Give the places their own objects back."""
        for place, value, fresh in self._roots:
            if place.read() is fresh:
                place.write(value)
            elif type(place.read()) is FreshInt:
                place.write(int(place.read()))

    def freeze(self) -> None:
        """Make the inputs keep the values that the function saw."""
        self._frozen.update((place, value) for place, value, _ in self._roots)

    def relaxed(self, guard: Guard) -> Guard:
        """`guard`, or if it is on a varying number, one on just its type."""
        for place, value, fresh in self._roots:
            if guard.expected is fresh and guard.place.identity == place.identity:
                return Guard(places.derived(f"the type of {place.name}", _type_in, place), type(value))
        return guard

    def take(self, value: object) -> Callable[[], Any]:
        """How to get a varying number at each replay."""
        varying = self._by_id[id(value)]
        self.used.add(varying.root.identity)
        return varying.evaluate

    def pin(self, value: object) -> None:
        """Guard the value of a number, if it is a varying one."""
        if (varying := self._by_id.get(id(value))) is not None:
            if not varying.steps:
                self.pinned.add(varying.root.identity)
            self._expect(varying.root, self.take(value), ordinary(value))

    def compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Callable[[Any], None] | None:
        """Note a pure function of numbers that is about to run. Give its result to what this returns."""
        sources = [self._by_id[id(x)] for x in operands if x in self]
        steps, root = 1 + sum(x.steps for x in sources), sources[0].root
        getters = [self.take(x) if x in self else _constant(ordinary(x)) for x in operands]

        def evaluate() -> Any:
            return function(*[get() for get in getters])

        try:
            with np.errstate(all="ignore"):
                expected = function(*operands)
        except Exception:
            steps = _MOST_STEPS + 1
        if steps > _MOST_STEPS:
            for operand in operands:
                self.pin(operand)
            return None

        def receive(result: Any) -> None:
            if result in self and any(result is x for x in operands):
                chosen = self.take(result)  # By `min`, for example.
                self._expect(root, lambda: same(evaluate(), chosen()), True)
            elif not same(result, expected):
                for operand in operands:
                    self.pin(operand)
            elif type(result) in _FOLLOWED and not any(result is x for x in operands):
                self._by_id[id(result)] = Varying(result, evaluate, root, steps)
            else:
                self._expect(root, evaluate, ordinary(result))

        return receive

    def decide(self, test: Callable[[Any], bool], value: object) -> bool:
        """`test(value)` for a varying number, guarded to come out the same."""
        outcome = test(value)
        if (receive := self.compute(test, (value,))) is not None:
            receive(outcome)
        return outcome

    def _expect(self, root: Place, evaluate: Callable[[], Any], value: object) -> None:
        if not any(guard.place.owner is evaluate for guard in self.guards):
            self.guards.append(Guard(Place(root.name, evaluate, None, _called, source="{0}()"), value))


def _reader(place: Place, frozen: dict[Place, Any]) -> Callable[[], Any]:
    return lambda: frozen[place] if frozen else place.get(place.owner, place.key)


def _constant(value: object) -> Callable[[], Any]:
    return lambda: value


def _called(evaluate: Callable[[], Any], _: None) -> Any:
    return evaluate()


def _type_in(place: Place, _: None) -> type:
    return type(place.read())
