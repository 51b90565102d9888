"""Computing a function's inner values again in the backward pass, instead of keeping them."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

from shapetape._core.contents import hold
from shapetape._core.dispatch import detached
from shapetape._graph.control import primitives
from shapetape._graph.nested import NestedCapture
from shapetape._transforms.nesting import run_once
from shapetape._typing.calls import CallsForward

Function = TypeVar("Function", bound=Callable[..., Any] | CallsForward)


def checkpoint(f: Function) -> Function:
    """`f`, whose inner values are computed again in the backward pass instead of being kept.

    For a module it gives one of the same class, which shares all its attributes. The Python of `f` runs just
    once for each call: dropout repeats its mask, and batch statistics move once.

    >>> x = st.tensor(3.0)
    >>> st.checkpoint(lambda x: x * x * x)(x.trace()).backward()[x].item()
    27.0
    """
    if not callable(f):
        raise TypeError(f"checkpoint: expected a function or a module, not {type(f).__name__}")
    # A compiled module would be captured as a plain one anyway.
    module = getattr(f, "__wrapped__", f) if hasattr(f, "explain") else f
    if isinstance(module, CallsForward):
        twin = _blank(type(module))
        object.__setattr__(twin, "__dict__", vars(module))
        return cast(Function, twin)
    if not isinstance(f, types.FunctionType):
        # Unlike a closure, it is copied and pickled together with the object whose method it may hold.
        return cast(Function, functools.partial(_call, f))

    @functools.wraps(f)
    def checkpointed(*arguments: Any, **keywords: Any) -> Any:
        return _call(f, *arguments, **keywords)

    return cast(Function, checkpointed)


def _call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Every tensor that outlives the call is a result, be it returned or kept, as in a cache."""
    capture = NestedCapture("checkpoint")
    with capture.active():
        returned = function(*arguments, **keywords)
    survivors = capture.survivors()
    branch = capture.graph([], survivors), capture.edits
    results = run_once(primitives.checkpoint, capture, [], [branch], survivors, {"opaque": False})
    for tensor, result in zip(survivors, results):
        if hasattr(tensor, "requires_grad"):
            hold(tensor, detached(result)._data)
        else:
            tensor._id, tensor._tape, tensor._origin = result._id, result._tape, result._origin
            hold(tensor, result._data)
    return returned


def _blank(kind: type) -> Any:
    """A module without attributes, of the checkpointed form of this class. Pickles name this function."""
    return object.__new__(_checkpointed_class(kind))


@functools.cache
def _checkpointed_class(kind: Any) -> Any:
    @functools.wraps(kind.forward)
    def forward(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return _call(kind.forward, self, *arguments, **keywords)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return _blank, (kind,), self.__getstate__()

    members = {
        "forward": forward,
        "__reduce_ex__": reduce,
        "__module__": kind.__module__,
        "_checkpointed": True,
    }
    return kind if vars(kind).get("_checkpointed") else type(kind)(kind.__name__, (kind,), members)
