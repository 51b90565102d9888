"""Expressions as vector instructions, each operation with NumPy's meaning for its dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import cast

from shapetape._kernels.cpu.llvm import exponentials, trigonometry
from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.floats import from_c_library, magnitude, with_sign_of
from shapetape._kernels.cpu.llvm.half import round_to_half
from shapetape._kernels.cpu.llvm.pointers import Pointer, register_dtype
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.target import HALVES, ITEM_SIZE
from shapetape._kernels.specs.access import Access, Epilogue
from shapetape._kernels.specs.expression import Expression
from shapetape._kernels.specs.nest_analysis import in_order

Rules = dict[str, Callable[..., Register]]

_POLYNOMIALS = ("exp", "expm1", "log", "log1p", "erf", "sigmoid", "sinh", "cosh", "tanh")
_CHAINS = 4


def evaluate(
    b: Builder, roots: Sequence[Expression], load: Callable[[Expression], Register]
) -> list[Register]:
    """The value of each root. `load` gives an input's, as a scalar or a vector; scalars broadcast."""
    values: dict[Expression, Register] = {}
    for expression in in_order(roots, lambda parent: parent.operands):
        if expression.op == "input":
            values[expression] = load(expression)
        else:
            values[expression] = _apply(b, expression, [values[operand] for operand in expression.operands])
    return [values[root] for root in roots]


def run_epilogue(
    epilogue: Epilogue,
    buffers: Sequence[Pointer],
    position: Sequence[Index],
    result: Register,
    mask: Register | None = None,
) -> None:
    """Run an epilogue on a vector of results that starts at `position` and lies along the last axis."""
    b = result.builder

    def pointer(access: Access) -> Pointer:
        return buffers[access.slot] + access.offset + b.offset(position, access.strides)

    def load(leaf: Expression) -> Register:
        if leaf.value == 0:
            return result
        access = epilogue.loads[cast(int, leaf.value) - 1]
        if not access.strides[-1]:
            return pointer(access).load()
        return pointer(access).load(result.lanes, mask, access.strides[-1])

    for store, value in zip(epilogue.stores, evaluate(b, [store.value for store in epilogue.stores], load)):
        pointer(store.target).store(value.splat(result.lanes), mask, store.target.strides[-1])


def interleaving(epilogue: Epilogue, vectors: int) -> int:
    """How many of a row's `vectors` to give `run_epilogue` as one.

    A polynomial is a chain of dependent instructions, longer than the processor can look past. LLVM splits
    an oversized vector into several chains, and interleaves them.
    """
    parts = in_order([store.value for store in epilogue.stores], lambda parent: parent.operands)
    return _CHAINS if any(part.op in _POLYNOMIALS for part in parts) and vectors >= _CHAINS else 1


def _apply(b: Builder, expression: Expression, operands: list[Register]) -> Register:
    op, dtype = expression.op, register_dtype(expression.dtype.name)
    if op == "constant":
        return b.constant(cast(float, expression.value), dtype)
    if op == "select":
        return b.select(*operands)
    if op == "cast":
        result = operands[0].to(dtype)
    else:
        rules = _REAL if operands[0].is_float else _BOOLEAN if operands[0].dtype == "bool" else _INTEGER
        result = rules[op](*b.unify(*operands))
    return round_to_half(result, expression.dtype.name) if expression.dtype.name in HALVES else result


def _extreme(
    pick: Callable[[Builder, Register, Register], Register],
) -> Callable[[Register, Register], Register]:
    """`pick` passes on a NaN in its first operand only; the result does so for both."""

    def rule(left: Register, right: Register) -> Register:
        b = left.builder
        if left.known is not None:
            left, right = right, left
        if right.known is not None and not math.isnan(right.known):
            return pick(b, left, right)
        return b.select(right.is_nan(), right, pick(b, left, right))

    return rule


def _intrinsic(name: str) -> Callable[[Register], Register]:
    return lambda x: x.builder.intrinsic(name, x)


def _sign(x: Register) -> Register:
    b = x.builder
    return b.select(x > 0, 1, b.select(x < 0, -1, b.select(x.equals(0), 0, x)))


def _rounded_up(rest: Register, divisor: Register) -> Register:
    """Whether a division that truncated, and left `rest`, came out above the floor."""
    return rest.differs(0) & ((rest < 0) ^ (divisor < 0))


def _real_remainder(left: Register, right: Register) -> Register:
    b, rest = left.builder, from_c_library("fmod", left, right)
    return with_sign_of(b.select(_rounded_up(rest, right), rest + right, rest), right)


def _real_floor_divide(left: Register, right: Register) -> Register:
    """Agrees with the remainder, which `floor(left / right)` does not: 1 // 0.1 is 9."""
    b, rest = left.builder, from_c_library("fmod", left, right)
    quotient = (left - rest) / right - _rounded_up(rest, right).to(left.dtype)
    whole = b.intrinsic("floor", quotient)
    whole = with_sign_of(whole + (quotient - whole > 0.5).to(left.dtype), left / right)
    return b.select(right.equals(0), left / right, whole)


def _truncated_division(left: Register, right: Register) -> tuple[Register, Register]:
    """The quotient and the rest. The processor would trap on a zero, and on the least integer over -1."""
    b = left.builder
    if left.dtype == "uint8":
        quotient = left.binary("udiv", b.maximum(right, 1))
    else:
        quotient = left.binary("sdiv", b.select(right.equals(0) | right.equals(-1), 1, right))
        quotient = b.select(right.equals(-1), -left, quotient)
    return b.select(right.equals(0), 0, quotient), b.select(right.equals(0), 0, left - quotient * right)


def _integer_floor_divide(left: Register, right: Register) -> Register:
    quotient, rest = _truncated_division(left, right)
    return quotient - _rounded_up(rest, right).to(left.dtype)


def _integer_remainder(left: Register, right: Register) -> Register:
    _, rest = _truncated_division(left, right)
    return left.builder.select(_rounded_up(rest, right), rest + right, rest)


def _integer_power(base: Register, exponent: Register) -> Register:
    """By repeated squaring. A negative exponent gives the true power, truncated."""
    b = base.builder
    result, square, bits = b.variable(base.like(1)), b.variable(base), b.variable(exponent)
    for _ in b.do_while(lambda: b.any(bits.value.differs(0))):
        result.value = b.select((bits.value & 1).equals(0), result.value, result.value * square.value)
        square.value *= square.value
        bits.value = bits.value.binary("lshr", 1)
    return b.select((exponent < 0) & base.differs(1) & base.differs(-1), 0, result.value)


def _shift(instruction: str) -> Callable[[Register, Register], Register]:
    def rule(x: Register, count: Register) -> Register:
        inside = (count >= 0) & (count < 8 * ITEM_SIZE[x.dtype])
        return x.builder.select(inside, x.binary(instruction, count), 0)

    return rule


_COMPARISONS: Rules = {"eq": Register.equals, "ne": Register.differs}
_COMPARISONS |= {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_BITWISE: Rules = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}
_ARITHMETIC: Rules = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")} | {
    "sign": _sign
}
_ALREADY_WHOLE: Rules = dict.fromkeys(("floor", "ceil", "trunc", "round"), lambda x: x)

_BOOLEAN: Rules = {
    **_COMPARISONS,
    **_BITWISE,
    **_ALREADY_WHOLE,
    "add": operator.or_,
    "maximum": operator.or_,
    "mul": operator.and_,
    "minimum": operator.and_,
    "abs": lambda x: x,
}
_INTEGER: Rules = {
    **_COMPARISONS,
    **_BITWISE,
    **_ARITHMETIC,
    **_ALREADY_WHOLE,
    "abs": lambda x: x.builder.select(x < 0, -x, x),
    "maximum": lambda left, right: left.builder.maximum(left, right),
    "minimum": lambda left, right: left.builder.minimum(left, right),
    "floor_divide": _integer_floor_divide,
    "remainder": _integer_remainder,
    "fmod": lambda left, right: _truncated_division(left, right)[1],
    "pow": _integer_power,
    "shift_left": _shift("shl"),
    "shift_right": _shift("lshr"),
}
_REAL: Rules = {
    **_COMPARISONS,
    **_ARITHMETIC,
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc")},
    **{name: getattr(exponentials, name) for name in _POLYNOMIALS},
    **{name: getattr(trigonometry, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    "round": _intrinsic("roundeven"),
    "abs": magnitude,
    "div": operator.truediv,
    "maximum": _extreme(Builder.maximum),
    "minimum": _extreme(Builder.minimum),
    "floor_divide": _real_floor_divide,
    "remainder": _real_remainder,
    "fmod": lambda left, right: from_c_library("fmod", left, right),
    "pow": exponentials.power,
}
