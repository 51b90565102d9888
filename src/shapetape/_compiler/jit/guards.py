"""Guards: the Python values that a capture read, each with the place where it can be read again."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from shapetape._kernels.cpu.runtime.identity_check import IdentityCheck

# What a place holds when its attribute, key or variable does not exist.
ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "nothing"})()

# Values of these types cannot change, so an equal one serves as well as the same one.
_BY_VALUE = (int, str, bytes, range, frozenset, np.dtype, types.MethodType, types.BuiltinMethodType)
_INEXACT = (complex, np.generic)


@dataclasses.dataclass(eq=False, slots=True)
class Place:
    """Somewhere outside a function that holds a Python value: `get(owner, key)` reads it."""

    # For messages, such as "self.config.beta".
    name: str
    owner: Any
    key: Any
    get: Callable[[Any, Any], Any]
    put: Callable[[Any, Any, Any], None] | None = None
    # `get` as a quicker expression in {0} and {1}, the owner and the key. It may raise if there is no value.
    source: str | None = None
    # Equal for two ways to one value, such as `config.beta` and `vars(config)["beta"]`.
    identity: Hashable = None
    # Adds to a native check what keeps the place as it is now. False if that cannot be done.
    locate: Callable[[IdentityCheck, Any, Any], bool] | None = None

    def read(self) -> Any:
        """What it holds now, or `ABSENT`."""
        return self.get(self.owner, self.key)

    def write(self, value: Any) -> None:
        """Make it hold `value` without running a setter, or nothing if that is `ABSENT`."""
        assert self.put is not None
        self.put(self.owner, self.key, value)


class Guard(NamedTuple):
    """A capture is replayed only while this place holds the expected value."""

    place: Place
    expected: Any

    def holds(self) -> bool:
        try:
            return same(self.place.read(), self.expected)
        except Exception:
            return False

    def is_replaced(self) -> bool:
        """Whether it expects an object that has gone, rather than a setting that may well come back."""
        return not is_plain(self.expected) and not self.holds()


def is_plain(value: object) -> bool:
    """Whether `value` is data that cannot change, as a number or a tuple of strings is."""
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return value is None or value is ABSENT or isinstance(value, (float, *_BY_VALUE, *_INEXACT))


def same(a: Any, b: Any) -> bool:
    """Whether no function could tell `a` from `b`, short of asking for their identity."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float):
        return bool(a == b and math.copysign(1, a) == math.copysign(1, b)) or bool(a != a and b != b)
    if isinstance(a, _INEXACT):
        return repr(a) == repr(b)
    return isinstance(a, _BY_VALUE) and bool(a == b)


class Names(dict[str, object]):
    """The globals of generated code. Objects enter it by name, never as text."""

    def of(self, thing: object) -> str:
        """The name of `thing`."""
        name = f"o{id(thing)}"
        self[name] = thing
        return name

    def define(self, name: str, source: str) -> Any:
        """The function `name` that `source` defines."""
        namespace = dict(self)
        exec(source, namespace)
        return namespace.pop(name)


def conditions(guards: Iterable[Guard], names: Names) -> list[str]:
    """For each guard, an expression that is true if it holds, and otherwise is false or raises.

    Most are an attribute and an `is`, which is many times quicker than `Guard.holds`.
    """
    found = []
    for place, expected in guards:
        owner, key, wanted = names.of(place.owner), names.of(place.key), names.of(expected)
        if expected is ABSENT and place.source == "{0}[{1}]" and isinstance(place.owner, dict):
            found.append(f"{key} not in {owner}")
            continue
        quick = None if expected is ABSENT else place.source
        read = quick.format(owner, key) if quick else f"{names.of(place.get)}({owner}, {key})"
        if isinstance(expected, (float, tuple, *_BY_VALUE, *_INEXACT)) and type(expected) is not bool:
            found.append(f"((now := {read}) is {wanted} or {names.of(same)}(now, {wanted}))")
        else:
            found.append(f"{read} is {wanted}")
    return found


_CHECKS_BEFORE_GENERATING = 3
_CHECK = """
def check():
    try:
        return {}
    except Exception:
        return False
"""


class Guards(tuple[Guard, ...]):
    """All the guards of a capture."""

    _checks = 0

    def hold(self) -> bool:
        """Whether all of them do. Once that has been asked a few times, generated code takes over."""
        self._checks += 1
        if self._checks > _CHECKS_BEFORE_GENERATING:
            self.generated()
        return all(guard.holds() for guard in self)

    def generated(self) -> Callable[[], bool]:
        """`hold` as a native check of most guards, and straight-line Python for the others."""
        if "hold" not in vars(self):
            from shapetape._kernels.cpu.runtime.identity_check import IdentityCheck  # Loads LLVM.

            check, names = IdentityCheck(), Names()
            located: list[Guard] = []
            others: list[Guard] = []
            for guard in self:
                (located if _locate(guard, check) else others).append(guard)
            # The native check asks for the very same objects, so it may fail where equal ones would do.
            thorough = functools.cache(lambda: _all_of(conditions(located, own := Names()), own))
            first = f"({names.of(check.finish())}() or {names.of(thorough)}()())"
            vars(self)["hold"] = _all_of([first, *conditions(others, names)], names)
        return self.hold


def _locate(guard: Guard, check: IdentityCheck) -> bool:
    place, expected = guard
    if place.locate is None or place.read() is not expected:
        return False
    # Read again, in case another thread has changed it meanwhile.
    return place.locate(check, place.owner, place.key) and place.read() is expected


def _all_of(expressions: list[str], names: Names) -> Callable[[], bool]:
    check: Callable[[], bool] = names.define("check", _CHECK.format(" and ".join(expressions) or "True"))
    return check
