"""Whether a value is true, and what follows if it is."""

from collections.abc import Callable

from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.stars import star_position
from shapetape.mypy_plugin._interpreter.control import fork
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.sizes import learn_equal, size_of, with_rank
from shapetape.mypy_plugin._interpreter.values import (
    CONSTANTS,
    ITEMS,
    MISSING,
    REST,
    Bound,
    Class,
    Dict,
    Either,
    Function,
    List,
    Native,
    Object,
    Rank,
    Sizes,
    Tensor,
    Unknown,
    Value,
    is_tuple,
    options_of,
)


def truth(m: Machine, value: Value) -> bool | None:
    """Whether a value is true, if that is known."""
    if isinstance(value, CONSTANTS) or is_tuple(value):
        return bool(value)
    if isinstance(value, Unknown):
        size = size_of(m, value) if value.size is not None else UNKNOWN
        return bool(size) if isinstance(size, int) else m.facts.get(value)
    if isinstance(value, Either):
        answers = {truth(m, option) for option in value.options if option is not MISSING}
        return answers.pop() if len(answers) == 1 else None
    if isinstance(value, List):
        return bool(value.slots[ITEMS]) if is_tuple(value.slots[ITEMS]) else None
    if isinstance(value, Dict):
        is_sure = [not any(o is MISSING for o in options_of(item)) for item in value.slots[ITEMS].values()]
        return True if any(is_sure) else None if is_sure or REST in value.slots else False
    if isinstance(value, Object):
        own = [base for base in value.order if isinstance(base, Class)]
        is_sized = ITEMS in value.slots or any({"__len__", "__bool__"} & base.slots.keys() for base in own)
        return None if is_sized else True
    return True if isinstance(value, Function | Class | Bound | Native) else None


def is_free(value: Value) -> bool:
    """Whether a value comes from data or chance, so that either outcome of a test on it can happen."""
    return isinstance(value, Tensor) or (isinstance(value, Unknown) and value.free)


def negated(m: Machine, value: Value) -> Value:
    """`not value`."""
    if (answer := truth(m, value)) is not None:
        return not answer
    result = m.unknown("boolean", free=is_free(value))
    if isinstance(value, Unknown) and value.implies:
        result.implies = not value.implies[0], value.implies[1]
    return result


def assume(m: Machine, value: Value, outcome: bool) -> None:
    """Take a condition to have turned out so."""
    if not isinstance(value, Unknown) or value.born in m.forgotten:
        return
    if value.plain:  # Anything else may be a list, which can gain and lose items.
        m.write(m.facts, value, outcome)
    if value.implies and value.implies[0] == outcome:
        for a, b in value.implies[1]:
            _make_equal(m, a, b)


def branch(m: Machine, test: Value, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
    """Follow the way that a condition chooses, or both."""
    if (answer := truth(m, test)) is not None:
        return if_true() if answer else if_false()

    def way(outcome: bool) -> Value:
        assume(m, test, outcome)
        return if_true() if outcome else if_false()

    return fork(m, [lambda: way(True), lambda: way(False)], guarded=not is_free(test))


def _make_equal(m: Machine, a: Value, b: Value) -> None:
    if isinstance(b, Rank | Sizes):
        a, b = b, a
    if isinstance(a, Rank) and isinstance(b, int):
        with_rank(m, a.shape, b)
    elif isinstance(a, Sizes) and is_tuple(b):
        shape = with_rank(m, a.shape, len(b))
        if star_position(shape) is None:
            for size, other in zip(shape, b):
                learn_equal(m, size, size_of(m, other))
    else:
        learn_equal(m, size_of(m, a), size_of(m, b))
