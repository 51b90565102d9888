"""The start of every module: what C lacks of NumPy's arithmetic. It includes no header."""

from __future__ import annotations

# Half precision is stored as its bits, and computed in single.
HALF_CONVERSIONS = """
__device__ inline float from_half(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
__device__ inline u16 to_half(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
"""

_TYPES = """
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
"""

_ARITHMETIC = """
#define HELPER template <typename T> __device__ inline

// Both pass on a NaN in either operand.
HELPER T larger(T a, T b) { return a > b || a != a ? a : b; }
HELPER T smaller(T a, T b) { return a < b || a != a ? a : b; }
HELPER T sign_of(T x) { return x > 0 ? (T)1 : x < 0 ? (T)-1 : x == 0 ? (T)0 : x; }

// Whether a division that truncated, and left `rest`, came out above the floor.
HELPER bool rounded_up(T rest, T divisor) { return rest != 0 && (rest < 0) != (divisor < 0); }

HELPER T real_remainder(T a, T b) {
  const T rest = fmod(a, b);
  return copysign(rounded_up(rest, b) ? rest + b : rest, b);
}
// Agrees with the remainder, which floor(a / b) does not: 1 // 0.1 is 9.
HELPER T real_floor_divide(T a, T b) {
  const T rest = fmod(a, b), quotient = (a - rest) / b - (T)rounded_up(rest, b), whole = floor(quotient);
  return b == 0 ? a / b : copysign(whole + (T)(quotient - whole > (T)0.5), a / b);
}

// Division by zero gives zero, and the least integer over -1 wraps.
HELPER T whole_rest(T a, T b) { return b == 0 || (i64)b == -1 ? (T)0 : (T)(a % b); }
HELPER T whole_remainder(T a, T b) {
  const T rest = whole_rest(a, b);
  return rounded_up(rest, b) ? (T)(rest + b) : rest;
}
HELPER T whole_floor_divide(T a, T b) {
  return b == 0 ? (T)0 : (i64)b == -1 ? (T)(0 - (u64)a) : (T)(a / b - rounded_up(whole_rest(a, b), b));
}
// A negative exponent gives the true power, truncated.
HELPER T whole_power(T base, T exponent) {
  if (exponent < 0 && base != 1 && (i64)base != -1) return 0;
  u64 result = 1, square = (u64)base;
  for (u64 bits = exponent < 0 ? exponent & 1 : exponent; bits; bits >>= 1, square *= square)
    if (bits & 1) result *= square;
  return (T)result;
}

HELPER void add_to(T* place, T value) { atomicAdd(place, value); }
__device__ inline void add_to(i64* place, i64 value) { atomicAdd((u64*)place, (u64)value); }
__device__ inline u16 narrow_sum(u16 bits, float value) { return to_half(from_half(bits) + value); }
__device__ inline u8 narrow_sum(u8 held, u8 value) { return (u8)(held + value); }
// An element of less than a word is swapped together with its neighbours.
template <typename T, typename Value> __device__ inline void add_to_narrow(T* place, Value value) {
  u32* const word = (u32*)((u64)place & ~3ULL);
  const u32 shift = 8 * (u32)((u64)place & 3), others = ~((u32)(T)-1 << shift);
  u32 seen = *word, expected;
  do {
    expected = seen;
    const u32 sum = narrow_sum((T)(expected >> shift), value);
    seen = atomicCAS(word, expected, (expected & others) | sum << shift);
  } while (seen != expected);
}
"""

PRELUDE = _TYPES + HALF_CONVERSIONS + _ARITHMETIC

# Fusing a product with a sum would let a value that is computed twice differ from itself, and a maximum
# would then equal none of its candidates. Matrix products ask for `fma` by name.
OPTIONS = ("--fmad=false",)
