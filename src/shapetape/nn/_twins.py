"""A module with other tensors for its parameters, as a transform needs it. The original is not touched."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections import deque
from collections.abc import Iterator, Mapping
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.value import Box, Value, new_value
from shapetape._tensor.training_modes import pass_note
from shapetape._tensor.types.parameter import Parameter
from shapetape._typing.calls import CallsForward
from shapetape.nn._members import PLAIN


@contextlib.contextmanager
def twin_of(module: Any, tensors: Mapping[int, Value]) -> Iterator[Any]:
    """A copy of `module` in which each parameter holds the tensor that has its id. All else is shared."""
    stand_ins = {
        id(p): _stand_in(p, tensors[p._id]) for _, p in module._distinct(Parameter) if p._id in tensors
    }
    originals = list(module.modules())
    twins = {id(part): object.__new__(type(part)) for part in originals}
    swapped: dict[int, Any] = {**stand_ins, **twins}
    for part in originals:
        attributes = {name: _swapped(value, swapped) for name, value in vars(part).items()}
        vars(twins[id(part)]).update(attributes, _is_differentiated=True)
    try:
        yield twins[id(module)]
    finally:
        # A compiled function may keep these to guard on. It must then see the original's settings, and must
        # not find a symbol of its own kept alive.
        for part in originals:
            object.__setattr__(twins[id(part)], "__dict__", vars(part))
            pass_note(twins[id(part)], part)
        for stand_in in stand_ins.values():
            if isinstance(box := stand_in._data, Box):
                stand_in._data = Box(box.level, new_value(np.zeros((), box.dtype), axes_of(())))


def _stand_in(parameter: Parameter, tensor: Value) -> Parameter:
    stand_in = object.__new__(type(parameter))
    vars(stand_in).update(vars(parameter))
    for slot in ("_id", "_data", "_axes", "_tape", "_notes", "_base"):
        setattr(stand_in, slot, getattr(tensor, slot))
    stand_in._origin = parameter._origin
    return stand_in


def _swapped(value: Any, swapped: dict[int, Any]) -> Any:
    """`value`, or a copy of it if it leads to a module or a parameter that has a twin."""
    if type(value) in PLAIN or id(value) in swapped:
        return swapped.get(id(value), value)
    if isinstance(value, (Value, CallsForward, type)):
        return value
    swapped[id(value)] = value  # It may contain itself.
    old = _contents(value)
    new = {key: _swapped(item, swapped) for key, item in old.items()}
    if any(new[key] is not item for key, item in old.items()):
        swapped[id(value)] = _rebuilt(value, new)
    # Only what the module itself holds is sure to keep its id.
    return swapped[id(value)] if swapped[id(value)] is not value else swapped.pop(id(value))


def _contents(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, (list, tuple, deque)):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    if isinstance(value, MethodType):
        return {0: value.__func__, 1: value.__self__}
    if isinstance(value, functools.partial):
        return {0: value.func, 1: value.args, 2: value.keywords}
    if isinstance(getattr(value, "__wrapped__", None), CallsForward):
        return {0: value.__wrapped__}
    if isinstance(value, FunctionType):
        return {0: value.__closure__, 1: value.__defaults__}
    if isinstance(value, CellType):
        return {} if value == CellType() else {0: value.cell_contents}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else {}


def _rebuilt(value: Any, new: Mapping[Any, Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(new.values())
    if isinstance(value, (MethodType, CellType)):
        return type(value)(*new.values())
    if isinstance(value, functools.partial):
        return functools.partial(new[0], *new[1], **new[2])
    if isinstance(getattr(value, "__wrapped__", None), CallsForward):
        return new[0]  # A compiled layer runs eagerly inside a transform anyway.
    if isinstance(value, FunctionType):
        function = FunctionType(value.__code__, value.__globals__, value.__name__, new[1], new[0])
        function.__kwdefaults__ = value.__kwdefaults__
        return function
    duplicate = copy.copy(value)
    for key, item in new.items():
        if isinstance(value, (list, deque, dict)):
            duplicate[key] = item
        else:
            object.__setattr__(duplicate, key, item)
    return duplicate
