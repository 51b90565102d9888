"""One operation of an expression as C, with NumPy's meaning for its dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from shapetape._devices.dtypes import is_real, kind_letter
from shapetape._kernels.specs.expression import COMPARISONS, Expression

_TYPES = {
    "bool": "bool",
    "uint8": "u8",
    "int32": "int",
    "int64": "i64",
    "float16": "float",
    "float32": "float",
    "float64": "double",
}

# In these, {0} and {1} are the operands, {T} their type, {U} an unsigned type that holds it, and {f} the
# suffix of the C library's functions for it.
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ORDERED = {op: f"{{0}} {_COMPARISONS[op]} {{1}}" for op in COMPARISONS} | {
    "maximum": "larger({0}, {1})",
    "minimum": "smaller({0}, {1})",
}
_WHOLE = {
    **_ORDERED,
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), "{0}"),
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}
_BOOLEAN = {**_WHOLE, "not": "!{0}", "add": "{0} | {1}", "mul": "{0} & {1}", "abs": "{0}"}
# Signed overflow is undefined in C, so sums and products go through the unsigned type.
_INTEGER = {
    **_WHOLE,
    "not": "~{0}",
    "add": "({U}){0} + ({U}){1}",
    "sub": "({U}){0} - ({U}){1}",
    "mul": "({U}){0} * ({U}){1}",
    "neg": "0 - ({U}){0}",
    "abs": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}",
    "sign": "sign_of({0})",
    "floor_divide": "whole_floor_divide({0}, {1})",
    "remainder": "whole_remainder({0}, {1})",
    "fmod": "whole_rest({0}, {1})",
    "pow": "whole_power({0}, {1})",
    "shift_left": "({U}){1} < 8 * sizeof({T}) ? ({U}){0} << {1} : 0",
    "shift_right": "({U}){1} < 8 * sizeof({T}) ? ({U}){0} >> {1} : 0",
}
_LIBRARY = "floor ceil trunc sqrt exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh"
_REAL = {
    **_ORDERED,
    **{name: name + "{f}({0})" for name in _LIBRARY.split()},
    **{name: name + "{f}({0}, {1})" for name in ("fmod", "pow", "atan2")},
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "sign": "sign_of({0})",
    "round": "rint{f}({0})",
    "sigmoid": "1 / (1 + exp{f}(-{0}))",
    "floor_divide": "real_floor_divide({0}, {1})",
    "remainder": "real_remainder({0}, {1})",
}
_RULES = {"b": _BOOLEAN, "u": _INTEGER, "i": _INTEGER, "f": _REAL}


def register_type(dtype: np.dtype) -> str:
    """The C type in which a value of `dtype` is computed."""
    return _TYPES[dtype.name]


def memory_type(dtype: np.dtype) -> str:
    """The C type in which it is stored."""
    return "u16" if dtype == np.float16 else _TYPES[dtype.name]


def literal(value: float, dtype: np.dtype) -> str:
    """`value`, which `dtype` holds exactly."""
    if not is_real(dtype):
        # In C a minus sign is no part of a number, so the least integer has no decimal form.
        digits = f"{int(value) % 2**64:#x}ULL" if value < 0 else f"{int(value)}LL"
    elif math.isfinite(value):
        digits = repr(float(value))
    else:
        digits = f"__int_as_float((int){int(np.float32(value).view(np.uint32)):#x}U)"
    return f"(({register_type(dtype)}){digits})"


def operation(op: str, dtype: np.dtype, *operands: str) -> str:
    """`op` on operands of `dtype`. The result may have a wider type, until it is assigned."""
    wide = dtype.itemsize == 8
    rule = _RULES[kind_letter(dtype)][op]
    return rule.format(*operands, T=register_type(dtype), U="u64" if wide else "u32", f="" if wide else "f")


def formula(expression: Expression, operands: Sequence[str]) -> str:
    """Anything but an input, from the names of its operands."""
    op, dtype = expression.op, expression.dtype
    if op == "constant":
        return literal(cast(float, expression.value), dtype)
    if op == "select":
        return "{} ? {} : {}".format(*operands)
    if op != "cast":
        text = operation(op, expression.operands[0].dtype, *operands)
    elif dtype.kind == "u":
        text = f"(u8)(i64){operands[0]}"
    else:
        text = f"({register_type(dtype)}){operands[0]}"
    return f"from_half(to_half({text}))" if dtype == np.float16 else text
