"""Conversions between float32 values and the bits of float16 or bfloat16.

For processors without an instruction LLVM would call helpers from a C compiler's library, which a Python
process need not have; so those get integer arithmetic.
"""

from __future__ import annotations

from shapetape._kernels.cpu.llvm.values import Register

_SHIFT = 23 - 10
_REBIAS = (127 - 15) << 23
_INFINITY = 0x7C00
_SMALLEST_NORMAL = 0x0400
_QUIET = 1 << 22


def half_from_bits(bits: Register) -> Register:
    """Widen float16, given as uint16, to float32."""
    builder = bits.builder
    if builder.target.converts_half:
        return bits.bits_as("half").to("float32")
    word = bits.to("int32")
    size = word & 0x7FFF
    normal = (size << _SHIFT) + builder.select(size >= _INFINITY, size.like(2 * _REBIAS), _REBIAS)
    subnormal = (size.to("float32") * 2.0**-24).bits_as("int32")
    magnitude = builder.select(size < _SMALLEST_NORMAL, subnormal, normal)
    return (magnitude | ((word & 0x8000) << 16)).bits_as("float32")


def half_to_bits(value: Register) -> Register:
    """Round float32 to the nearest float16, given as uint16."""
    builder = value.builder
    if builder.target.converts_half:
        return value.to("half").bits_as("uint16")
    word = value.bits_as("int32")
    size = word & 0x7FFFFFFF
    magnitude = size.bits_as("float32")
    # Just under half a unit, plus one if the result is odd, rounds ties to even.
    normal = (size - _REBIAS + 0xFFF + ((size >> _SHIFT) & 1)) >> _SHIFT
    # Floats from 0.5 to 1 are 2**-24 apart, as float16's subnormals are, so the addition does the rounding.
    subnormal = (magnitude + 0.5).bits_as("int32") & 0xFFFF
    bits = builder.select(magnitude < 2.0**-14, subnormal, builder.minimum(normal, _INFINITY))
    bits = builder.select(value.is_nan(), _INFINITY | 0x200, bits)
    return (bits | ((word >> 16) & 0x8000)).to("uint16")


def _nearest_bfloat(value: Register) -> Register:
    """The bits of a float32, whose upper half is the nearest bfloat16. x86's instruction drops subnormals."""
    word = value.bits_as("int32")
    # A carry out of a NaN's low bits could make it a number.
    return value.builder.select(value.is_nan(), word | _QUIET, word + 0x7FFF + ((word >> 16) & 1))


def widened(bits: Register, dtype: str) -> Register:
    """The float32 for the bits of a half-precision `dtype`, given as uint16."""
    return half_from_bits(bits) if dtype == "float16" else (bits.to("int32") << 16).bits_as("float32")


def narrowed(value: Register, dtype: str) -> Register:
    """Round float32 to the nearest number of a half-precision `dtype`, given as uint16."""
    return half_to_bits(value) if dtype == "float16" else (_nearest_bfloat(value) >> 16).to("uint16")


def round_to_half(value: Register, dtype: str) -> Register:
    """The float32 that storing `value` in a half-precision `dtype` and loading it again would give."""
    if dtype == "float16":
        return half_from_bits(half_to_bits(value))
    return (_nearest_bfloat(value) & -0x10000).bits_as("float32")
