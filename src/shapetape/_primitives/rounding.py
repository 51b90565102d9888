"""Rounding, remainders and limits: the functions that are made of straight pieces."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._devices import Array
from shapetape._devices.dtypes import is_real
from shapetape._kernels.specs import expression
from shapetape._primitives.arithmetic import div, gt, guarded_mul, lt, no_change, sub, where
from shapetape._primitives.builders import Rule, pointwise
from shapetape._primitives.formulas import formula


def _round_away(xp: Any, x: Any) -> Any:
    """Adding a half and truncating would send the number just below a half to 1."""
    whole = xp.trunc(x)
    return xp.where(xp.less(xp.abs(x - whole), 0.5), whole, whole + xp.sign(x))


def _needs_mending(xp: Any, *operands: Operand) -> bool:
    """CuPy's quotient of reals is `floor(a / b)`, so its remainder of 1 by 0.1 is 0, not almost 0.1."""
    return xp is not np and any(type(x) not in NUMBERS and is_real(x.dtype) for x in operands)


def _remainder(xp: Any, a: Operand, b: Operand) -> Array:
    if not _needs_mending(xp, a, b):
        return xp.remainder(a, b)
    rest = xp.fmod(a, b)
    return xp.copysign(xp.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)


def _floor_divide(xp: Any, a: Operand, b: Operand) -> Array:
    if not _needs_mending(xp, a, b):
        return xp.floor_divide(a, b)
    rest, exact = xp.fmod(a, b), xp.true_divide(a, b)
    whole = xp.rint((a - rest) / b) - ((rest != 0) & ((rest < 0) != (b < 0)))
    return xp.where((xp.abs(exact) == math.inf) & (b == 0), exact, xp.copysign(whole, exact))


def _fmod(xp: Any, a: Operand, b: Operand) -> Array:
    if xp is np or _needs_mending(xp, a, b):
        return xp.fmod(a, b)
    # CuPy's `fmod` takes integers through float64, which loses digits past 2**53. Its remainder is exact.
    rest = xp.remainder(a, b)
    return xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _by_divisor(change: Operand, rest: Operand, a: Operand, b: Operand) -> Operand:
    """The quotient comes from the remainder, since `a / b` may round up to the next whole number."""
    return guarded_mul(change, round_even(div(sub(rest, a), b)))


def _limit(name: str, pick: str, beyond: Rule) -> Primitive:
    """Like `maximum` or `minimum`, but an element that lies on the limit keeps its whole gradient."""
    return pointwise(
        name,
        lambda t, y, x, limit: where(beyond(x, limit), 0, t),
        lambda t, y, x, limit: where(beyond(x, limit), t, 0),
        kernel=pick,
        fused=functools.partial(expression.call, pick),
    )


floor = pointwise("floor", no_change)
ceil = pointwise("ceil", no_change)
trunc = pointwise("trunc", no_change)
round_even = pointwise("round", no_change, kernel="rint")
round_away = formula("round_away", _round_away, no_change)

floor_divide = pointwise("floor_divide", no_change, no_change, kernel=_floor_divide)
# With the sign of the divisor, as in Python, and of the dividend, as in C.
remainder = pointwise("remainder", lambda t, y, a, b: t, _by_divisor, kernel=_remainder)
fmod = pointwise("fmod", lambda t, y, a, b: t, _by_divisor, kernel=_fmod)

at_least = _limit("at_least", "maximum", lt)
at_most = _limit("at_most", "minimum", gt)
