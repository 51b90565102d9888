"""Functions that run at most once, as a graph of their own: a branch, and a part to compute again."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from shapetape._core.context import current_capture
from shapetape._core.value import Box, Value
from shapetape._devices import CPU
from shapetape._devices.dtypes import BOOL
from shapetape._graph.control import primitives
from shapetape._graph.graph import Graph, Node
from shapetape._graph.nested import NestedCapture
from shapetape._shapes.loops import same_branches, scalar_condition
from shapetape._tensor.conversion import from_data
from shapetape._transforms.nesting import Tensors, bind, named_like, write_back
from shapetape._typing.calls import CallsForward

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any] | CallsForward)


def cond(
    predicate: Any, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Any
) -> Result:
    """`if_true(*operands)` if `predicate`, a boolean scalar, is true, and otherwise `if_false(*operands)`.

    Only that branch runs, also in a compiled function. The two must give the same shapes and dtypes.

    >>> st.cond(st.tensor(-2.0) < 0, lambda x: -x, lambda x: x, st.tensor(-2.0)).item()
    2.0
    """
    if isinstance(predicate, (bool, np.bool_)) or is_readable(predicate := condition_of("cond", predicate)):
        return (if_true if predicate else if_false)(*operands)
    capture = NestedCapture("cond")
    first = capture.input_like(predicate)
    with capture.active():
        returned = if_true(*operands)
        form = Tensors.of("cond", returned, predicate.device)
        true, true_edits = capture.graph([first], form.tensors), capture.edits
        capture.edits = {}
        others = form.alike("cond", if_false(*operands))
        if others is None:
            raise TypeError("cond: the two branches must return tensors that are nested alike")
        for one, other in zip(form.tensors, others):
            same_branches(one.shape, other.shape)
            if one.dtype != other.dtype:
                raise TypeError(f"cond: one branch gives {one.dtype} and the other {other.dtype}")
        false = capture.graph([first], others)
    branches = [(false, capture.edits), (true, true_edits)]
    return cast(Result, _run_once(primitives.cond, capture, [predicate], branches, form, {}))


def checkpoint(f: Function) -> Function:
    """`f`, whose inner values are computed again in the backward pass instead of being kept.

    `f` is a function or a module. Its Python runs just once for each call: dropout repeats its mask, and
    batch statistics move once.

    >>> x = st.tensor(3.0)
    >>> st.checkpoint(lambda x: x * x * x)(x.trace()).backward()[x].item()
    27.0
    """
    if not callable(f):
        raise TypeError(f"checkpoint: expected a function or a module, not {type(f).__name__}")
    return cast(Function, Checkpointed(f))


class Checkpointed:
    """What `checkpoint` gives. A module that holds one finds the layer inside by `__wrapped__`."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        capture = NestedCapture("checkpoint")
        with capture.active():
            form = Tensors.of("checkpoint", self.__wrapped__(*arguments, **keywords), None)
            body = capture.graph([], form.tensors)
        return _run_once(primitives.checkpoint, capture, [], [(body, capture.edits)], form, {"opaque": False})

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return f"checkpoint({self.__wrapped__!r})"


def condition_of(operation: str, condition: Any, beside: Sequence[Value] = ()) -> Any:
    """`condition` as a tensor, which must be a boolean scalar."""
    if isinstance(condition, (bool, np.bool_)):
        return from_data(operation, condition, BOOL, beside[0].device if beside else CPU)
    if not isinstance(condition, Value) or condition.dtype != BOOL:
        found = f"a tensor of {condition.dtype}" if isinstance(condition, Value) else type(condition).__name__
        raise TypeError(f"{operation}: the condition must be a boolean, such as x > 0, not {found}")
    scalar_condition(operation, condition.shape)
    return condition


def is_readable(value: Value) -> bool:
    """Whether Python can branch on `value`: it is not being captured, and stands for no batch."""
    while isinstance(value._data, Box) and value._data.transparent:
        value = value._data.inner
    return current_capture() is None and not isinstance(value._data, Box)


def _run_once(
    primitive: primitives.Control,
    capture: NestedCapture,
    operands: Sequence[Value],
    branches: Sequence[tuple[Graph, dict[int, Node]]],
    form: Tensors,
    params: dict[str, Any],
) -> Any:
    """Call `primitive` on graphs, each with the edits that it made. Those become outputs of them all."""
    keys = list(dict.fromkeys(key for _, edits in branches for key in edits))
    for body, edits in branches:
        body.inputs += [free.input for free in capture.free.values()]
        body.outputs += [edits.get(key) or capture.free[key].input for key in keys]
    operands = [*operands, *(free.operand for free in capture.free.values())]
    results = bind(primitive, capture, operands, tuple(body for body, _ in branches), params)
    write_back(capture.name, [capture.free[key] for key in keys], results[len(form.tensors) :])
    return form.holding(list(map(named_like, results, form.tensors)))
