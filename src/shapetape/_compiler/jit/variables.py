"""The Python values that a function reads from outside, so that rebinding one is noticed.

Its bytecode names them: global and enclosing variables, their plain attributes and dictionary entries, and
the same for the functions of its own module that it calls.
"""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shapetape._core.trees import parts
from shapetape._core.value import Value
from shapetape._kernels.cpu.runtime.threads import get_num_threads

# What a reader raises once its variable has been deleted.
UNBOUND_ERRORS = (AttributeError, KeyError, ValueError)

_PLAIN = (bool, int, float, str, type(None))
_UNBOUND = object()


class Variable(NamedTuple):
    """A way to read something, and what that gave at capture."""

    name: str
    read: Callable[[], object]
    value: object

    def has_changed(self) -> bool:
        old, new = self.value, _value(self.read)
        return new is not old and not (type(old) in _PLAIN and type(new) is type(old) and new == old)

    def is_replaced(self) -> bool:
        """Whether it was an object, rather than a number or a flag that may well come back, and has gone."""
        return type(self.value) not in _PLAIN and self.has_changed()


def variables_of(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Variable]:
    """What this call is about to read. The thread count is among it, as it decides how work is divided."""
    if isinstance(function, types.MethodType):
        return variables_of(function.__func__, (function.__self__, *args), kwargs)
    finder, function = _Finder(), inspect.unwrap(function)
    if isinstance(function, types.FunctionType):
        code = function.__code__
        given = {**dict(zip(code.co_varnames[: code.co_argcount], args)), **kwargs}
        objects = {name: x for name, x in given.items() if not isinstance(x, Value) and parts(x) is None}
        finder.search(function, objects)
    return [*finder.found.values(), Variable("the number of threads", get_num_threads, get_num_threads())]


class _Finder:
    def __init__(self) -> None:
        self.found: dict[tuple[int, str], Variable] = {}
        self._searched: set[types.FunctionType] = set()

    def search(self, function: types.FunctionType, arguments: Mapping[str, object]) -> None:
        self._searched.add(function)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        for steps in _instructions(function.__code__):
            path, value = "", _UNBOUND
            for position, step in enumerate(steps):
                name, following = step.argval, steps[position + 1 : position + 5]
                if _only_counts(step, following):
                    value = _UNBOUND
                elif step.opname == "LOAD_GLOBAL":
                    path, value = name, self._watch(name, operator.getitem, function.__globals__, name)
                elif step.opname == "LOAD_DEREF" and name in cells:
                    path, value = name, self._watch(name, getattr, cells[name], "cell_contents")
                elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
                    path = name[-1] if isinstance(name, tuple) else name
                    value = arguments.get(path, _UNBOUND)
                elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and _stores(value, name):
                    path = f"{path}.{name}"
                    value = self._watch(path, getattr, value, name)
                elif step.opname == "LOAD_CONST" and type(value) is dict and _subscripts(following[0]):
                    path = f"{path}[{name!r}]"
                    value = self._watch(path, operator.getitem, value, name)
                elif step.opname != "EXTENDED_ARG" and not (path.endswith("]") and _subscripts(step)):
                    value = _UNBOUND
                callee = inspect.unwrap(value) if inspect.isfunction(value) else None
                if callee and callee not in self._searched and callee.__module__ == function.__module__:
                    self.search(callee, {})

    def _watch(self, path: str, get: Callable[[Any, str], object], owner: object, key: str) -> object:
        read = functools.partial(get, owner, key)
        value = _value(read)
        # A library's functions and classes stay as they are, and each check costs time at every call.
        is_fixed = inspect.ismodule(value) or (inspect.ismodule(owner) and callable(value))
        if value is not _UNBOUND and not is_fixed:
            self.found.setdefault((id(owner), key), Variable(path, read, value))
        return value


def _only_counts(step: dis.Instruction, following: Sequence[dis.Instruction]) -> bool:
    """Whether this is the load in `calls += 1`. A count that nothing else reads cannot matter."""
    stored = any(x.opname.startswith("STORE_") and x.argval == step.argval for x in following)
    return stored and step.opname != "LOAD_FAST" and following[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")


def _subscripts(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"


def _stores(owner: object, attribute: str) -> bool:
    """Whether the attribute is plain data, which can be read without running anything."""
    if isinstance(inspect.getattr_static(type(owner), attribute, None), types.MemberDescriptorType):
        return not isinstance(owner, Value)
    is_stored = attribute in getattr(owner, "__dict__", ())
    return is_stored and (not isinstance(owner, type) or type(vars(owner)[attribute]) in _PLAIN)


def _value(read: Callable[[], object]) -> object:
    try:
        return read()
    except UNBOUND_ERRORS:
        return _UNBOUND


def _instructions(code: types.CodeType) -> Iterator[list[dis.Instruction]]:
    yield list(dis.get_instructions(code))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)
