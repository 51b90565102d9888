"""Finding the modules and tensors that a module holds, directly or in containers."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from shapetape._tensor import Tensor
from shapetape._typing.calls import CallsForward

PLAIN = frozenset((bool, int, float, str, bytes, type(None)))
_INDEXED = (list, tuple, deque, Mapping)


def members(name: str, value: object, enclosing: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The modules and tensors in `value`, under dotted names. It does not look inside the modules."""
    if isinstance(value, (Tensor, CallsForward)):
        yield name, value
    elif isinstance(value, (set, frozenset)):
        if any(isinstance(item, CallsForward) or hasattr(item, "requires_grad") for item in value):
            raise TypeError(
                f"Module: {name!r} is a set, whose layers would have no names; use a list or dict"
            )
    elif isinstance(compiled := _inside_compiled(value), CallsForward):
        yield name, compiled
    elif id(value) not in enclosing:
        for key, item in _entries(value):
            if type(item) not in PLAIN:
                yield from members(f"{name}.{key}", item, (*enclosing, id(value)))


def _inside_compiled(value: object) -> object:
    """`st.compile(layer)` still holds a layer, whose parameters are trained and saved as before."""
    return getattr(value, "__wrapped__", None)


def _entries(value: Any) -> Iterable[tuple[object, object]]:
    if isinstance(value, (list, tuple, deque)):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, SimpleNamespace):
        return vars(value).items()
    if dataclasses.is_dataclass(type(value)):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return ()


def member_at(holder: Any, step: str) -> Any:
    """What one step of a dotted name leads to."""
    holder = _inside_compiled(holder) or holder
    return holder[_key(holder, step)] if isinstance(holder, _INDEXED) else getattr(holder, step)


def put_member(holder: Any, step: str, module: object) -> None:
    """Replace what `member_at` gives."""
    holder = _inside_compiled(holder) or holder
    if isinstance(holder, _INDEXED):
        holder[_key(holder, step)] = module  # type: ignore[index]
    else:
        setattr(holder, step, module)


def _key(holder: Any, step: str) -> Any:
    return next(key for key, _ in _entries(holder) if str(key) == step)
