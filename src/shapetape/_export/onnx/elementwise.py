"""Element-wise primitives. Each has a fused form, so only the few operations of expressions need rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._devices.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, UINT8, is_real
from shapetape._export.formulas import Formula
from shapetape._export.onnx.emitter import Emitter, held_as
from shapetape._export.template import TemplateNode
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.expression import COMPARISONS, Expression, call, select

# The other operations have their own name in ONNX, with a capital.
_RENAMED = {"maximum": "Max", "minimum": "Min", "eq": "Equal", "lt": "Less", "gt": "Greater"} | {
    "le": "LessOrEqual",
    "ge": "GreaterOrEqual",
}
_LOGICAL = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and", "ne": "xor"}
_WHOLE_ALREADY = ("floor", "ceil", "trunc", "round")


def _negative(x: Expression) -> Expression:
    """With the sign bit set, as -0.0 has it."""
    return call("or", call("lt", x, 0), call("lt", 1 / x, 0))


def _log1p(x: Expression) -> Expression:
    """The quotient makes up for the rounding of `1 + x`."""
    u = 1 + x
    return select(call("eq", u, 1), x, select(call("lt", u, 2), call("log", u) * x / (u - 1), call("log", u)))


def _expm1(x: Expression) -> Expression:
    half = call("tanh", x * 0.5)
    return select(call("lt", call("abs", x), 0.5), 2 * half / (1 - half), call("exp", x) - 1)


def _atan2(y: Expression, x: Expression) -> Expression:
    tied = call("eq", call("abs", x), call("abs", y))
    angle = call("atan", select(tied, call("sign", y) * call("sign", x), y / x))
    return select(
        _negative(x), angle + select(_negative(y), expression.constant(-math.pi, y.dtype), math.pi), angle
    )


def _rounds_up(rest: Expression, divisor: Expression) -> Expression:
    return call("and", call("ne", rest, 0), call("xor", call("lt", rest, 0), call("lt", divisor, 0)))


def _remainder(a: Expression, b: Expression) -> Expression:
    rest = call("fmod", a, b)
    return select(_rounds_up(rest, b), rest + b, rest)


def _floor_divide(a: Expression, b: Expression) -> Expression:
    rest = call("fmod", a, b)
    whole = call("round", (a - rest) / b) - expression.cast(_rounds_up(rest, b), a.dtype)
    return select(call("eq", b, 0), a / b, whole) if is_real(a.dtype) else whole


# What ONNX lacks, in terms of what it has.
_COMPOSED: dict[str, Callable[..., Expression]] = {
    "ne": lambda a, b: call("not", call("eq", a, b)),
    "trunc": lambda x: select(call("lt", x, 0), call("ceil", x), call("floor", x)),
    "tan": lambda x: call("sin", x) / call("cos", x),  # ONNX Runtime has its own in float32 only.
    "log1p": _log1p,
    "expm1": _expm1,
    "atan2": _atan2,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
}


def wrapped(e: Emitter, value: str) -> str:
    """A uint8, held as int32, after arithmetic that may have left its range."""
    return e("BitwiseAnd", value, e.number(255, INT32))


def elementwise(e: Emitter, step: TemplateNode, /, *operands: Any, **params: Any) -> str:
    """The rule of every primitive that has a `fused` form."""
    assert step.primitive is not None and step.primitive.fused is not None
    # A number has the dtype of the last tensor, which in `where` is not the condition.
    dtype = [step.dtype, *(x.dtype for x in step.operands if isinstance(x, TemplateNode))][-1]
    dtype = step.dtype if dtype == BOOL else dtype
    # Only a comparison takes an integer that the dtype cannot hold.
    is_wide = not is_real(dtype) and step.dtype == BOOL and any(type(x) in (int, Formula) for x in operands)

    def symbol(operand: Any, source: Any) -> Any:
        if isinstance(operand, Formula):
            return expression.input_(
                e.number(operand, INT64 if is_wide else dtype), INT64 if is_wide else dtype
            )
        if not isinstance(source, TemplateNode):
            return operand
        own = expression.input_(operand, source.dtype)
        return expression.cast(own, INT64) if is_wide else own

    @functools.cache
    def write(x: Expression) -> str:
        return _written(e, x, write)

    return write(step.primitive.fused(*map(symbol, operands, step.operands), **params))


def _written(e: Emitter, x: Expression, write: Callable[[Expression], str]) -> str:
    if x.op == "input":
        return str(x.value)
    if x.op == "constant":
        return e.number(x.value, x.dtype)
    dtype = x.operands[-1].dtype
    if x.op == "cast":
        return _cast(e, write(x.operands[0]), dtype, x.dtype)
    if dtype == BOOL:
        if x.op in ("and", "or", "xor", "not", "eq") or x.op in _LOGICAL:
            op = _LOGICAL.get(x.op, x.op)
            return e(_RENAMED.get(op, op.title()), *map(write, x.operands))
        return write(_in_dtype(x, INT32))
    if x.op in _WHOLE_ALREADY and not is_real(dtype):
        return write(x.operands[0])
    if x.op in _COMPOSED:
        return write(_in_dtype(x, FLOAT32) if dtype == FLOAT16 else _COMPOSED[x.op](*x.operands))
    operands = list(map(write, x.operands))
    if x.op == "select":
        return e("Where", *operands)
    if x.op == "fmod" and is_real(dtype):
        return e("Mod", *operands, fmod=1)
    if x.op == "fmod":  # ONNX's division of integers truncates, and its `fmod` goes through float64.
        return e("Sub", operands[0], e("Mul", e("Div", *operands), operands[1]))
    prefix = "Bitwise" if x.op in ("and", "or", "xor", "not") else ""
    result = e(prefix + _RENAMED.get(x.op, x.op.title()), *operands)
    return wrapped(e, result) if dtype == UINT8 and x.op not in COMPARISONS else result


def _in_dtype(x: Expression, dtype: np.dtype) -> Expression:
    """The same operation, computed in a wider dtype."""
    condition = x.operands[: x.op == "select"]
    operands = (*condition, *(expression.cast(y, dtype) for y in x.operands[len(condition) :]))
    return expression.cast(expression.make(x.op, operands, BOOL if x.op in COMPARISONS else dtype), x.dtype)


def _cast(e: Emitter, value: str, source: np.dtype, target: np.dtype) -> str:
    if held_as(source) != held_as(target):
        value = e.cast(value, held_as(target))
    return wrapped(e, value) if target == UINT8 else value
