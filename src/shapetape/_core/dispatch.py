"""The one path from an operation on tensors to a kernel, a tape or a transform."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.axes import Axes, axes_of
from shapetape._core.context import SymbolicArray, current_capture, trace_context
from shapetape._core.errors import TapeError
from shapetape._core.origins import CONSTANT, LOST, SOURCE, Origin, derived
from shapetape._core.turns import turns, wait_for
from shapetape._core.user_code import users_lines
from shapetape._core.value import Box, Inferred, Recorder, Value, as_view_of, new_value
from shapetape._devices.dtypes import is_real, kind_letter

if TYPE_CHECKING:
    from shapetape._core.primitive import Operand, Primitive

LEAKED = (
    "this tensor was made inside a compiled function, or the captured body of a loop or a branch, "
    "and has no data outside it; return it, or keep it in an existing tensor with copy_"
)


def apply(primitive: Primitive, axes: Axes | None, /, *operands: Operand, **params: Any) -> Any:
    """Run `primitive` on tensors and numbers, and record it if one of them has a tape.

    `axes` is the result's shape, with its names, as the operation's shape rule gave it.
    """
    tape = notes = None
    # The origin with the highest priority among the untaped operands, and whether one of them is data.
    origin: Origin | None = None
    has_data = False
    on_host = trace_context.get() is None
    arrays: list[Operand] = []
    ids: list[int | None] = []
    for operand in operands:
        if not isinstance(operand, Value):
            arrays.append(operand)
            ids.append(None)
            continue
        data = operand._data
        if not on_host or type(data) is not np.ndarray:
            on_host, data = False, payload(operand)
            if isinstance(data, Box):
                return _apply_in_level(primitive, axes, operands, params)
        arrays.append(data)
        ids.append(operand._id if is_real(data.dtype) else None)
        if operand._notes is not None and type(operand._notes) is Inferred:
            notes = operand._notes.passed_on
        if operand._tape is not None:
            if tape is None:
                tape = operand._tape
            elif operand._tape is not tape:
                tape._merge(operand._tape, primitive.name)
        elif operand._origin is None:
            has_data = True
        elif origin is None or operand._origin.priority > origin.priority:
            origin = operand._origin

    if turns:
        wait_for([operand._id for operand in operands if isinstance(operand, Value)])
    result = primitive.run_on_host(arrays, params) if on_host and arrays else primitive.run(arrays, params)
    axes = axes or axes_of(result.shape)
    differentiable = is_real(result.dtype)
    value = new_value(result, axes, tape, None, None, notes)
    if tape is None and primitive.is_view:
        as_view_of(operands[0], value)
    if tape is not None:
        records = tape._live(primitive.name)
        if differentiable:
            if origin is not None and origin.priority > SOURCE:
                join(operands, tape, primitive.name)
            records.append((value._id, primitive, ids, arrays, params, result, axes))
    elif origin is None:
        pass
    elif origin is CONSTANT or not differentiable:
        if not has_data and _is_constant(operands, differentiable):
            value._origin = CONSTANT
    elif origin.priority == LOST:
        value._origin = origin
    elif has_data:
        value._origin = origin.lost_at(users_lines())
    else:
        record = (value._id, primitive, ids, arrays, params, result, axes)
        value._origin = derived([x._origin for x in operands if isinstance(x, Value) and x._origin], record)
    return value


def _is_constant(operands: Sequence[Operand], differentiable: bool) -> bool:
    """Whether a result that is owed no gradient holds no data. Reals made of positions count as data."""
    values = [x for x in operands if isinstance(x, Value)]
    if differentiable:
        return any(kind_letter(x._data.dtype) in "bf" for x in values)
    return not any(x._origin and x._origin.is_lost for x in values)


def _apply_in_level(
    primitive: Primitive, axes: Axes | None, operands: Sequence[Operand], params: Mapping[str, Any]
) -> Any:
    values = [operand for operand in operands if isinstance(operand, Value)]
    levels = [value._data.level for value in values if isinstance(value._data, Box)]
    level = max(levels, key=lambda level: level.depth)
    if not level.running:
        raise TapeError(
            f"{primitive.name}: this tensor was made inside {level.name} and is not valid outside it; "
            "return it from the function"
        )
    tape = shared_tape(values, primitive.name)
    if tape is not None and is_real(primitive.infer(*operands, **params).dtype):
        join(values, tape, primitive.name)
    # A level's rules compute with each operand on its own, so a weight must be on the tape itself.
    # The aliases are also snapshots, which later edits cannot reach.
    operands = [alias(x, tape) if isinstance(x, Value) else x for x in operands]
    if primitive.multiple:
        return level.apply_several(primitive, operands, params)
    result = level.apply(primitive, operands, params)
    notes = next((x._notes.passed_on for x in values if type(x._notes) is Inferred), None)
    return new_value(result._data, axes or result._axes, result._tape, result._origin, result._id, notes)


def shared_tape(values: Sequence[Value], operation: str) -> Recorder | None:
    """Merge the tapes of `values` and return the result, or None if they have none."""
    tapes = [value._tape for value in values if value._tape is not None]
    for other in tapes[1:]:
        tapes[0]._merge(other, operation)
    return tapes[0] if tapes else None


def join(operands: Sequence[Operand], tape: Recorder, operation: str) -> None:
    """Put on `tape` what the untaped operands remember of parameters. Raise if one has lost a gradient."""
    for x in operands:
        if isinstance(x, Value) and x._tape is None and x._origin is not None:
            x._origin.join(tape, operation)


def payload(value: Value) -> Any:
    """What `value` holds now. Under capture, that is a symbol even if it has a real array."""
    data = value._data
    if (capture := current_capture()) is None or not capture.is_outside(data):
        if turns:
            wait_for((value._id,))
        return data
    return capture.read(value)


def alias(value: Value, tape: Recorder | None, origin: Origin | None = None) -> Any:
    """A snapshot of `value`, with its id, on `tape`. It keeps its origin unless given one."""
    data = payload(value)
    if isinstance(data, Box):
        return data.map(lambda inner: alias(inner, tape, origin)).wrap(value._axes, value._notes)
    return new_value(data, value._axes, tape, origin or value._origin, value._id, value._notes)


def detached(value: Value) -> Any:
    """The elements of `value` under a new id, cut off from every tape and derivative."""
    data = payload(value)
    if isinstance(data, Box):
        data = detached(data.inner)._data if data.transparent else data.map(detached)
    elif isinstance(data, SymbolicArray):
        data = data.detached()
    return new_value(data, value._axes, None, CONSTANT if holds_no_data(value) else None, None, value._notes)


def holds_no_data(value: Value) -> bool:
    """Whether `value` is untaped, and made of parameters and numbers alone."""
    return value._origin is not None and not value._origin.is_lost and value._tape is None


def relabel(value: Value, axes: Axes) -> Any:
    """A snapshot of `value`, with its id and tape, whose axes have other names."""
    relabelled = new_value(payload(value), axes, value._tape, value._origin, value._id, value._notes)
    relabelled._base = value._base
    return relabelled


def on_one_tape(operation: str, *operands: Any) -> list[Any]:
    """The operands, all on the tape that any has. An operation made of several steps starts with this.

    Otherwise a first step on untaped operands alone would go unrecorded, and their gradients would be lost.
    """
    values = [x for x in operands if isinstance(x, Value)]
    tape = shared_tape(values, operation)
    if tape is None:
        return list(operands)
    join(values, tape, operation)
    return [alias(x, tape) if isinstance(x, Value) and x._tape is None else x for x in operands]
