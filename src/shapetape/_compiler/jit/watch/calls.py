"""What a call reads. Python code is followed, and a native function is judged by what it is given."""

from __future__ import annotations

import collections
import contextvars
import datetime
import functools
import itertools
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._compiler.jit.guards import ABSENT
from shapetape._compiler.jit.watch import places
from shapetape._compiler.jit.watch.kinds import ObjectKind, kind_of, words
from shapetape._compiler.jit.watch.outside import Doubt, Outside
from shapetape._compiler.jit.watch.uses import DRAWS, PASS_IT_IN, Depth, Uses


def _ids(*functions: object) -> frozenset[int]:
    return frozenset(map(id, functions))


_READ_NOTHING = _ids(isinstance, issubclass, type, id, callable, super, print)
_READ_ITEMS = _ids(iter, next, list, tuple, tuple.__new__, zip, enumerate, reversed, itertools.chain)
_READ_DATA = _ids(dict, set, frozenset, sorted, sum, min, max, any, all, str, repr, format, hash, int, float)
_PURE = _ids(min, max, abs, float, int, bool, round, pow)
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)
# The methods of containers that hand items on without looking into them.
_MOVES = words("items keys values copy pop popleft popitem extend insert clear __iter__")
# By module, the native functions that ask the world outside the process. None stands for all.
_ASK_THE_WORLD: dict[str, Sequence[str] | None] = {
    "time": None,
    "posix": None,
    "nt": None,
    "io": ("open",),
    "_io": ("open",),
    "builtins": ("input",),
    "_thread": ("start_new_thread", "start_joinable_thread"),
    "numpy": ("fromfile",),
}
_HARMLESS = ("fspath", "getpid", "sleep", "_path_normpath", "_path_splitroot_ex")


def unwrapped(callee: Any, args: Sequence[Any], outside: Outside) -> tuple[Any, Sequence[Any]]:
    """The function behind methods and partials, and all that it will be given."""
    call: Any = callee
    if isinstance(callee, types.MethodType):
        return unwrapped(callee.__func__, (callee.__self__, *args), outside)
    if places.lookup(type(callee), "__call__") is functools.partial.__call__:
        outside.read_items(call.keywords)
        return unwrapped(call.func, (*call.args, *args, *call.keywords.values()), outside)
    return callee, args


def runs_python(callee: Any) -> bool:
    """Whether the arguments of a call go to a Python frame."""
    if isinstance(callee, type):
        starts = places.lookup(callee, "__init__"), places.lookup(callee, "__new__")
        return isinstance(starts[0], types.FunctionType) or isinstance(starts[1], staticmethod)
    call = places.lookup(type(callee), "__call__")
    return type(callee) is types.FunctionType or isinstance(call, (types.FunctionType, property))


def is_arithmetic(callee: Any) -> bool:
    """Whether `callee`, given numbers, only computes with them."""
    is_math = type(callee) is types.BuiltinFunctionType and callee.__module__ == "math"
    return is_math or id(callee) in _PURE or isinstance(callee, np.ufunc)


def read_by_native(callee: Any, args: Sequence[Any], outside: Outside, uses: Uses) -> None:
    """Guard what a native function may read when it is called."""
    name = getattr(callee, "__name__", "")
    receiver = callee.__self__ if isinstance(callee, _BOUND) else None
    is_bound = not isinstance(receiver, (types.ModuleType, type, types.NoneType))
    is_method = is_bound or isinstance(callee, _UNBOUND)
    if is_bound:
        args = (receiver, *args)
    if id(callee) in _READ_NOTHING or (args and _reads_in_part(callee, name, args, outside, uses)):
        return
    if _asks_the_world(callee, name, receiver):
        is_seed = name in ("urandom", "getrandom")
        outside.doubts.append(DRAWS if is_seed else Doubt(f"it calls {name}()", PASS_IT_IN))
    kind = kind_of(args[0]) if is_method and args else None
    if kind is ObjectKind.RANDOM and name == "seed" and args[-1] is None:
        outside.doubts.append(DRAWS)
    if isinstance(callee, functools._lru_cache_wrapper):
        outside.add(callee, name, deep=True)
        uses.cached[id(callee)] = callee
        depth = Depth.ITEMS
    elif id(callee) in _READ_ITEMS or (kind is ObjectKind.CONTAINER and name in _MOVES):
        depth = Depth.ITEMS
    elif id(callee) in _READ_DATA or kind is ObjectKind.CONTAINER:
        is_reflective = any(isinstance(x, operator.attrgetter) for x in args)
        depth = Depth.ALL if is_reflective else Depth.DATA
    else:
        depth = Depth.ALL
    uses.use_if_opaque(callee)
    for argument in args:
        uses.use(argument, depth)


def _reads_in_part(callee: Any, name: str, args: Sequence[Any], outside: Outside, uses: Uses) -> bool:
    """Deal with the calls that stand for an instruction, such as `getattr`. False for any other."""
    first, second = args[0], args[1] if len(args) > 1 else ABSENT
    if name in ("getattr", "hasattr", "__getattribute__") and isinstance(second, str):
        outside.read_attribute(first, second)
    elif name in ("setattr", "delattr", "__setattr__", "__delattr__") and isinstance(second, str):
        outside.write_attribute(first, second)
    elif callee is vars:
        outside.read_attribute(first, "__dict__")
    elif callee is len or callee is bool or name == "__len__":
        outside.read_length(first)
    elif isinstance(first, dict) and name in ("get", "setdefault", "__getitem__", "__contains__"):
        uses.use(second, Depth.DATA)
        outside.read_item(first, second)
    elif isinstance(first, dict) and name == "__setitem__":
        uses.use(second, Depth.DATA)
        outside.write_item(first, second)
    elif isinstance(first, (list, collections.deque)) and name == "append":
        outside.append(first)
    elif isinstance(first, contextvars.ContextVar) and name in ("get", "set"):
        outside.read(places.context_value(first))
    else:
        # Output has no bearing on the result, as with `print`.
        return name in ("write", "flush") and hasattr(first, "writable")
    return True


def _asks_the_world(callee: Any, name: str, receiver: object) -> bool:
    if isinstance(receiver, type) and issubclass(receiver, datetime.date):
        return name in ("now", "utcnow", "today")
    is_function = type(callee) is types.BuiltinFunctionType
    names = _ASK_THE_WORLD.get(callee.__module__, ()) if is_function else ()
    return name not in _HARMLESS if names is None else name in names
