"""Branches that a compiled function chooses between as it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from shapetape._core.context import current_capture
from shapetape._core.value import Box, Value
from shapetape._devices import CPU
from shapetape._devices.dtypes import BOOL
from shapetape._devices.hollow import dry
from shapetape._graph.control import primitives
from shapetape._graph.graph import Graph
from shapetape._graph.nested import NestedCapture
from shapetape._shapes.loops import same_branches, scalar_condition
from shapetape._tensor.census import census
from shapetape._tensor.conversion import from_data
from shapetape._transforms.nesting import Tensors, named_like, run_once

Result = TypeVar("Result")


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
    _note_skipped(capture, true, false)
    branches = [(false, capture.edits), (true, true_edits)]
    results = run_once(primitives.cond, capture, [predicate], branches, [*form.tensors, *others], {})
    return cast(Result, form.holding(list(map(named_like, results, form.tensors))))


def _note_skipped(capture: NestedCapture, *branches: Graph) -> None:
    """Tell optimisers of the tensors that only one branch uses, whose gradient is zeros in the other."""
    if capture.outermost is not None:
        one, other = (set(branch.nodes()) for branch in branches)
        lopsided = (x for x, node in capture.free.values() if (node in one) != (node in other))
        census.in_one_branch.setdefault(capture.outermost, set()).update(
            x._id for x in lopsided if isinstance(x, Value)
        )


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
    """Whether Python can branch on `value`: there is no capture or dry run, and it is no batch."""
    while isinstance(value._data, Box) and value._data.transparent:
        value = value._data.inner
    return current_capture() is None and dry.get() is None and not isinstance(value._data, Box)
