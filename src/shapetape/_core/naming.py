"""Keeping the names of mixins and private base classes out of users' errors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType


def adopt_methods(cls: type, is_hidden: Callable[[type], bool]) -> None:
    """Give `cls` its own copy of each public method of its hidden bases.

    A call with the wrong arguments names the class that defined the function, as in `Ranked.zeros()`.
    """
    owners = {name: base for base in reversed(cls.__mro__) for name in vars(base)}
    for name, owner in owners.items():
        if owner is not cls and is_hidden(owner) and (name == "__init__" or not name.startswith("_")):
            method = vars(owner)[name]
            function = method.__func__ if isinstance(method, classmethod) else method
            if inspect.isfunction(function):
                twin = _renamed(function, cls.__module__, f"{cls.__name__}.{name}")
                setattr(cls, name, twin if function is method else classmethod(twin))


def _renamed(function: FunctionType, module: str, qualname: str) -> FunctionType:
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    twin.__kwdefaults__, twin.__annotations__ = function.__kwdefaults__, function.__annotations__
    twin.__module__, twin.__qualname__, twin.__doc__ = module, qualname, function.__doc__
    vars(twin).update(vars(function))
    return twin
