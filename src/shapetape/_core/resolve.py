"""Shape rules applied to tensors, with their results remembered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from shapetape._core.axes import Axes, axes_of
from shapetape._core.value import Value
from shapetape._devices.hollow import dry
from shapetape._shapes import ShapeError

_Result = TypeVar("_Result")

_LIMIT = 1 << 15
_shapes: dict[Hashable, Axes] = {}
_answers: dict[Hashable, Any] = {}
_OWN_KEY = frozenset((int, str, type, type(None)))


def resolve(rule: Callable[..., Any], *arguments: Any) -> Axes:
    """The shape that `rule` gives. A tensor among the arguments, even in a list, stands for its shape."""
    key = _keys(rule, arguments)
    return _shapes.get(key) or _remember(_shapes, key, rule, arguments, axes_of)


def consult(rule: Callable[..., _Result], *arguments: Any) -> _Result:
    """Like `resolve`, for a rule that gives something else: a position, several shapes, a plan."""
    key = _keys(rule, arguments)
    answer: _Result | None = _answers.get(key)
    return _remember(_answers, key, rule, arguments, lambda x: x) if answer is None else answer


def forget_results() -> None:
    """Have every rule asked anew. A dry run learns which sizes are guesses from what the rules are asked."""
    _shapes.clear()
    _answers.clear()


def applied(rule: Callable[..., _Result], *shapes: Any) -> _Result:
    """`rule(*shapes)`, among which a dry run may have unknown sizes."""
    run = dry.get()
    return rule(*shapes) if run is None else run.sizes.applied(rule, shapes)


def _remember(
    cache: dict[Hashable, _Result],
    key: Hashable,
    rule: Callable[..., Any],
    arguments: tuple[Any, ...],
    finish: Callable[[Any], _Result],
) -> _Result:
    try:
        result = finish(_call(rule, arguments))
    except (ShapeError, IndexError) as error:
        if (run := dry.get()) is None:
            raise
        # Not remembered, since an ordinary run has no such excuse.
        return finish(run.sizes.excused(rule, _as_shape(arguments), error))
    if len(cache) >= _LIMIT:
        cache.clear()
    cache[key] = result
    return result


def _keys(rule: Callable[..., Any], arguments: tuple[Any, ...]) -> Hashable:
    """The two commonest cases are inline, as every operation comes through here."""
    keys: list[Hashable] = [rule]
    for x in arguments:
        keys.append(x if type(x) in _OWN_KEY else x._axes if isinstance(x, Value) else _key(x))
    return tuple(keys)


def _key(argument: Any) -> Any:
    if isinstance(argument, Value):
        return argument._axes
    kind = type(argument)
    if kind in _OWN_KEY:
        return argument
    if isinstance(argument, (tuple, list)):
        return (kind, *map(_key, argument))
    if kind is slice:
        return (kind, _key(argument.start), _key(argument.stop), _key(argument.step))
    # With its type, so that Batch(2), 2.0 and 2 stay apart. What cannot be hashed never hits.
    return (kind, argument) if isinstance(argument, Hashable) else object()


def _call(rule: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result:
    try:
        return applied(rule, *map(_as_shape, arguments))
    except ShapeError as error:
        notes = [text for value in _values(arguments) if (text := _describe(value))]
        if notes:
            raise ShapeError(f"{error} [{'; '.join(notes)}]") from None
        raise


def _as_shape(argument: Any) -> Any:
    if isinstance(argument, Value):
        return argument.shape
    return type(argument)(map(_as_shape, argument)) if type(argument) in (tuple, list) else argument


def _values(arguments: Any) -> Iterator[Value]:
    for argument in arguments:
        if isinstance(argument, Value):
            yield argument
        elif type(argument) in (tuple, list):
            yield from _values(argument)


def _describe(value: Value) -> str:
    if value._notes is None:
        return ""
    return " ".join(" ".join([*value._notes.tags, value._notes.description or ""]).split())
