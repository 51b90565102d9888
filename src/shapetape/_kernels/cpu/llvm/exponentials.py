"""Vector exponentials and logarithms, and the functions made of them.

All are within 4 ulp in float32 and float64, with or without fused multiply-add, and give what the C
library does at infinities, NaN, signed zeros and subnormals. LLVM would call that library lane by lane.
"""

from __future__ import annotations

import math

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

# log 2 as a sum. The first part is short, so that its product with an exponent is exact.
_LOG_2 = {
    "float32": (0.693359375, -2.1219444005469057e-4),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}

# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2: a minimax fit, and the Taylor series.
_EXP_TAIL = {
    "float32": (0.49999997, 0.16666543, 0.041667506, 0.008366551, 0.0013864264),
    "float64": tuple(1 / math.factorial(n) for n in range(2, 14)),
}

# -log(erfc(x)) / x - 1 up to 4 and up to 6, where erf rounds to 1: minimax fits to erf's relative error.
# fmt: off
_ERF = {
    "float32": (
        0.12837921, 0.6366164, 0.10281498, -0.019323269, 0.00020779834, 0.0012503113, -0.00038051582,
        4.0644765e-05,
    ),
    "float64": (
        0.1283791670955125, 0.6366197723676107, 0.10277260330008345, -0.019128446963336668,
        -0.00020919522871041993, 0.0016962105256948295, -0.0005901468154700558, 2.595526765253714e-05,
        6.428977096922487e-05, -2.9322976899292293e-05, 2.7949520970075764e-06, 3.5657720728108313e-06,
        -2.4307777576990514e-06, 8.543947670867696e-07, -1.7445868916396715e-07, 8.523283599918975e-09,
        7.73352725615978e-09, -3.1410757841406088e-09, 6.788691500039771e-10, -9.518405265511173e-11,
        8.693721077325416e-12, -4.739552732486337e-13, 1.1760556978196146e-14,
    ),
}
# fmt: on


def _split(x: Register, offset: int) -> tuple[Register, Register]:
    """Write `x` as `n * log(2) + r`. Returns an integer with `n + offset` in its low bits, and `r`."""
    b, form = x.builder, FORMATS[x.dtype]
    shifted = b.fma(x, 1 / math.log(2), form.rounder + offset)
    n = shifted - (form.rounder + offset)
    high, low = _LOG_2[x.dtype]
    return shifted.bits_as(form.integer), b.fma(n, -low, b.fma(n, -high, x))


def _power_of_two(biased_exponent: Register, dtype: str) -> Register:
    return (biased_exponent << FORMATS[dtype].fraction_bits).bits_as(dtype)


def _small_exp(r: Register) -> Register:
    return polynomial(r, (1, 1, *_EXP_TAIL[r.dtype]))


def exp(x: Register, doublings: int = 0) -> Register:
    """`exp(x) * 2**doublings`, which is finite wherever that product is."""
    b, form = x.builder, FORMATS[x.dtype]
    # Some processors take a hundred cycles over a product that underflows, so masked scores never get there.
    vanishes = x < -by_precision(x, 104, 746)
    exponent, r = _split(
        b.select(vanishes, 0, b.minimum(x, by_precision(x, 90, 711))), 2 * form.bias + doublings
    )
    # Scaling in two halves reaches both the subnormals and infinity.
    half = exponent.binary("lshr", 1)
    result = _small_exp(r) * _power_of_two(half, x.dtype) * _power_of_two(exponent - half, x.dtype)
    return b.select(vanishes, 0, result)


def softmax_exp(x: Register) -> Register:
    """A cheaper `exp` for `x <= 0`, whose results are zero where they would be close to subnormal."""
    b = x.builder
    lowest = -by_precision(x, 80, 700)
    exponent, r = _split(b.maximum(x, lowest), FORMATS[x.dtype].bias)
    return b.select(x < lowest, 0, _small_exp(r) * _power_of_two(exponent, x.dtype))


def _moderate_expm1(x: Register) -> Register:
    """`exp(x) - 1` where `exp(x)` is a normal number. The sign of a zero is lost."""
    b = x.builder
    exponent, r = _split(x, FORMATS[x.dtype].bias)
    scale = _power_of_two(exponent, x.dtype)
    return b.fma(b.fma(r * r, polynomial(r, _EXP_TAIL[x.dtype]), r), scale, scale - 1)


def expm1(x: Register) -> Register:
    b = x.builder
    return with_sign_of(b.select(magnitude(x) < 2, _moderate_expm1(x), exp(x) - 1), x)


def sigmoid(x: Register) -> Register:
    """Beside the 1, a tiny exponential does not matter, and a huge one may overflow a little early."""
    b, bias = x.builder, FORMATS[x.dtype].bias
    exponent, r = _split(b.maximum(b.minimum(-x, (bias + 1) * math.log(2)), -40), bias)
    return 1 / b.fma(_small_exp(r), _power_of_two(exponent, x.dtype), 1)


def tanh(x: Register) -> Register:
    size = x.builder.minimum(magnitude(x), by_precision(x, 10, 20))
    grown = _moderate_expm1(size + size)
    return with_sign_of(grown / (grown + 2), x)


def cosh(x: Register) -> Register:
    half = exp(magnitude(x), doublings=-1)
    return half + 0.25 / half


def sinh(x: Register) -> Register:
    b, size = x.builder, magnitude(x)
    half = exp(size, doublings=-1)
    series = [1 / math.factorial(2 * n + 3) for n in range(by_precision(x, 5, 9))]
    near_zero = b.fma(x * x * size, polynomial(x * x, series), size)
    return with_sign_of(b.select(size < 1, near_zero, half - 0.25 / half), x)


def erf(x: Register) -> Register:
    b = x.builder
    size = b.minimum(magnitude(x), by_precision(x, 4, 6))
    return with_sign_of(_moderate_expm1(-b.fma(size, polynomial(size, _ERF[x.dtype]), size)), x)


def log(x: Register) -> Register:
    b, form = x.builder, FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = b.select(subnormal, x * 2.0**form.fraction_bits, x).bits_as(form.integer)
    # x = 2**n * (1 + f), with 1 + f between the square roots of 1/2 and of 2.
    root_of_half = ((form.bias - 1) << form.fraction_bits) + int((math.sqrt(2) - 1) * 2**form.fraction_bits)
    exponent = (bits - root_of_half) >> form.fraction_bits
    f = (bits - (exponent << form.fraction_bits)).bits_as(x.dtype) - 1
    n = exponent.to("int32").to(x.dtype) - b.select(subnormal, x.like(form.fraction_bits), 0)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    tail = s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(by_precision(x, 4, 10))])
    high, low = _LOG_2[x.dtype]
    result = b.fma(n, high, f + b.fma(s, tail - f, n * low))
    special = b.select(x.equals(0), -math.inf, b.select(x < 0, math.nan, x))
    return b.select((x > 0) & (x < math.inf), result, special)


def log1p(x: Register) -> Register:
    b, rounded = x.builder, x + 1
    lost = (x - (rounded - 1)) / rounded
    return with_sign_of(log(rounded) + b.select(lost.is_nan(), 0, lost), x)


def power(base: Register, exponent: Register) -> Register:
    """`base ** exponent` for reals."""
    b = base.builder
    if exponent.known in (-2, -1, 0, 1, 2, 3, 4):
        factor, result = 1 / base if exponent.known < 0 else base, base.like(1)
        for _ in range(int(abs(exponent.known))):
            result = result * factor
        return result
    if exponent.known in (0.5, -0.5):
        root = b.select(base.equals(-math.inf), math.inf, magnitude(b.intrinsic("sqrt", base)))
        return root if exponent.known == 0.5 else 1 / root
    if base.dtype == "float64":
        # The logarithm would need more precision than any register has.
        return from_c_library("pow", base, exponent)
    size = magnitude(base)
    result = exp(exponent.to("float64") * log(size.to("float64"))).to(base.dtype)
    result = b.select(size.equals(1) & ~exponent.is_nan(), 1, result)
    whole = b.intrinsic("floor", exponent).equals(exponent)
    odd = whole & b.intrinsic("floor", exponent * 0.5).differs(exponent * 0.5)
    result = b.select(has_sign_bit(base) & odd, -result, result)
    result = b.select((base < 0) & (base > -math.inf) & ~whole, math.nan, result)
    return b.select(exponent.equals(0) | base.equals(1), 1, result)
