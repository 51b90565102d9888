"""What a fused kernel computes for one element, whatever the back end.

Expressions are interned, so equal ones are the same object: they hash by identity, and a back end
that remembers what it has emitted gets common subexpressions for free. Every operation has NumPy's
meaning for its dtype.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable

import numpy as np

from shapetape._kernels.sizes import Size, lift

BOOL = np.dtype(np.bool_)

# Operations whose operands and result share one dtype. The bitwise ones serve masks too;
# `shift_right` fills with zeros, integer arithmetic wraps, and `round` sends halves to even.
UNARY = frozenset(
    {"neg", "abs", "sign", "floor", "ceil", "trunc", "round", "not"}
    | {"sqrt", "exp", "expm1", "log", "log1p", "erf", "sigmoid"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"}
)
BINARY = frozenset(
    {"add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "atan2", "maximum", "minimum"}
    | {"and", "or", "xor", "shift_left", "shift_right"}
)
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
# The rest: "input" and "constant" (leaves that carry a `value`), "select" and "cast".

Number = bool | int | float


class Expression:
    """One scalar operation and its operands. Build it with the functions and operators here."""

    __slots__ = ("__weakref__", "dtype", "op", "operands", "value")

    op: str
    operands: tuple[Expression, ...]
    dtype: np.dtype
    value: Hashable

    def __add__(self, other: Operand) -> Expression:
        return call("add", self, other)

    def __radd__(self, other: Number) -> Expression:
        return call("add", other, self)

    def __sub__(self, other: Operand) -> Expression:
        return call("sub", self, other)

    def __rsub__(self, other: Number) -> Expression:
        return call("sub", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return call("mul", self, other)

    def __rmul__(self, other: Number) -> Expression:
        return call("mul", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return call("div", self, other)

    def __rtruediv__(self, other: Number) -> Expression:
        return call("div", other, self)

    def __neg__(self) -> Expression:
        return call("neg", self)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>" if self.operands else f"<{self.op} {self.value} {self.dtype}>"


Operand = Expression | Number

_interned: weakref.WeakValueDictionary[Hashable, Expression] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def make(op: str, operands: tuple[Expression, ...], dtype: np.dtype, value: Hashable = None) -> Expression:
    """Return the one expression with these parts."""
    # Keyed by repr, so that 0.0 differs from -0.0 and NaN equals itself.
    key = (op, operands, dtype, repr(value) if op == "constant" and type(value) is not Size else value)
    with _interning:
        expression = _interned.get(key)
        if expression is None:
            expression = _interned[key] = Expression()
            expression.op, expression.operands = op, operands
            expression.dtype, expression.value = dtype, value
    return expression


def input_(slot: Hashable, dtype: np.dtype) -> Expression:
    """The current element of whatever the kernel calls `slot`: a buffer, an accumulator, an index."""
    return make("input", (), dtype, slot)


def constant(value: Number, dtype: np.dtype) -> Expression:
    """`value`, rounded to `dtype`."""
    return make("constant", (), dtype, lift(_rounded, value, dtype))


def _rounded(value: Number, dtype: np.dtype) -> Hashable:
    with np.errstate(over="ignore"):
        return dtype.type(value).item()  # type: ignore[no-any-return]


def check_operation(op: str) -> None:
    """Raise unless every back end can compute `op`."""
    if op not in UNARY and op not in BINARY and op not in COMPARISONS:
        known = ", ".join(sorted(UNARY | BINARY | COMPARISONS))
        raise ValueError(f"{op} has no native form; compose it from these: {known}")


def call(op: str, *operands: Operand) -> Expression:
    """A unary, binary or comparing operation. Python numbers take the other operand's dtype."""
    check_operation(op)
    dtype = _dtype_of(operands)
    return make(op, _lift(operands, dtype), BOOL if op in COMPARISONS else dtype)


def select(condition: Expression, chosen: Operand, otherwise: Operand) -> Expression:
    """`chosen` where `condition` holds, else `otherwise`. One of the two must be an expression."""
    dtype = _dtype_of((chosen, otherwise))
    return make("select", (condition, *_lift((chosen, otherwise), dtype)), dtype)


def cast(operand: Expression, dtype: np.dtype) -> Expression:
    """`operand` converted to `dtype`; reals truncate towards zero."""
    return operand if operand.dtype == dtype else make("cast", (operand,), dtype)


def _dtype_of(operands: tuple[Operand, ...]) -> np.dtype:
    return next(operand.dtype for operand in operands if isinstance(operand, Expression))


def _lift(operands: tuple[Operand, ...], dtype: np.dtype) -> tuple[Expression, ...]:
    return tuple(x if isinstance(x, Expression) else constant(x, dtype) for x in operands)
