"""What the vector maths needs to know about the two floating-point formats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shapetape._kernels.cpu.llvm.values import Register


@dataclass(frozen=True)
class Format:
    """An IEEE 754 format, and the integer type of the same size."""

    integer: str
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to a whole one, which then stands in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {"float32": Format("int32", 23, 127), "float64": Format("int64", 52, 1023)}


def by_precision(x: Register, single: int, double: int) -> int:
    """One of two numbers, by the type of `x`."""
    return single if x.dtype == "float32" else double


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.fma(total, x, coefficient)
    return total


def magnitude(x: Register) -> Register:
    """The absolute value."""
    return x.builder.intrinsic("fabs", x)


def with_sign_of(size: Register, x: Register) -> Register:
    """`size`, with the sign bit of `x`."""
    return x.builder.intrinsic("copysign", size, x)


def has_sign_bit(x: Register) -> Register:
    """Unlike `x < 0`, true of -0.0."""
    return x.bits_as(FORMATS[x.dtype].integer) < 0


def from_c_library(name: str, *operands: Register) -> Register:
    """Call a float64 function of the C library on each lane in turn."""
    b, dtype = operands[0].builder, operands[0].dtype
    wide = b.unify(*(operand.to("float64") for operand in operands))
    result = b.variable(wide[0])
    for lane in b.loop(0, wide[0].lanes):
        result.value = result.value.with_lane(lane, b.call(name, "float64", *(x.lane(lane) for x in wide)))
    return result.value.to(dtype)
