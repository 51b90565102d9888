"""Vector trigonometry, within 4 ulp in float32 and float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from shapetape._kernels.cpu.llvm.floats import (
    FORMATS,
    by_precision,
    from_c_library,
    has_sign_bit,
    magnitude,
    polynomial,
    with_sign_of,
)
from shapetape._kernels.cpu.llvm.values import Register

# pi / 2 as a sum. All parts but the last have 33 bits, so their products with a count below 2**20 are exact.
_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)
_LARGEST_REDUCED = 1e6


def _periodic(name: str, x: Register, choose: Callable[[Register, Register, Register], Register]) -> Register:
    """`choose(turns, sin(r), cos(r))`, where `x` is `r` and a number of quarter turns."""
    b, rounder = x.builder, FORMATS["float64"].rounder
    r = x.to("float64")
    shifted = b.fma(r, 2 / math.pi, rounder)
    for part in _QUARTER_TURN[: by_precision(x, 3, 4)]:
        r = b.fma(shifted - rounder, -part, r)
    r = r.to(x.dtype)
    square, terms = r * r, range(1, by_precision(x, 6, 9))
    sine = b.fma(r * square, polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]), r)
    cosine = polynomial(square, [1, *((-1) ** n / math.factorial(2 * n) for n in terms)])
    turns = shifted.bits_as("int64").to(FORMATS[x.dtype].integer)
    result = b.variable(choose(turns, with_sign_of(sine, r), cosine))
    huge = magnitude(x) > _LARGEST_REDUCED
    with b.when(b.any(huge)):
        result.value = b.select(huge, from_c_library(name, x), result.value)
    return result.value


def _turned_sine(turns: Register, sine: Register, cosine: Register) -> Register:
    size = turns.builder.select((turns & 1).equals(0), sine, cosine)
    return turns.builder.select((turns & 2).equals(0), size, -size)


def _turned_tangent(turns: Register, sine: Register, cosine: Register) -> Register:
    b, even = turns.builder, (turns & 1).equals(0)
    return b.select(even, sine, -cosine) / b.select(even, cosine, sine)


def sin(x: Register) -> Register:
    return _periodic("sin", x, _turned_sine)


def cos(x: Register) -> Register:
    return _periodic("cos", x, lambda turns, sine, cosine: _turned_sine(turns + 1, sine, cosine))


def tan(x: Register) -> Register:
    return _periodic("tan", x, _turned_tangent)


def atan2(y: Register, x: Register) -> Register:
    b = x.builder
    rise, run = magnitude(y), magnitude(x)
    steep = rise > run
    slope = b.select(steep, run, rise) / b.select(steep, rise, run)
    slope = b.select(rise.equals(run), b.select(run.equals(0), run, 1), slope)
    # Past a half, the series is taken about the diagonal.
    diagonal = slope > 0.5
    t = b.select(diagonal, (slope - 1) / (slope + 1), slope)
    series = [(-1) ** n / (2 * n + 1) for n in range(1, by_precision(x, 11, 25))]
    angle = b.fma(t * t * t, polynomial(t * t, series), t) + b.select(diagonal, t.like(math.pi / 4), 0)
    angle = b.select(steep, math.pi / 2 - angle, angle)
    return with_sign_of(b.select(has_sign_bit(x), math.pi - angle, angle), y)


def atan(x: Register) -> Register:
    return atan2(x, x.like(1))


def _other_side(x: Register) -> Register:
    return x.builder.intrinsic("sqrt", (1 - x) * (1 + x))


def asin(x: Register) -> Register:
    return atan2(x, _other_side(x))


def acos(x: Register) -> Register:
    return atan2(_other_side(x), x)
