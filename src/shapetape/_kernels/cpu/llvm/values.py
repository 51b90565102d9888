"""Typed scalars and vectors whose operators emit LLVM instructions.

Types go by NumPy's names. Registers hold no half precision: it is loaded as float32. Arithmetic is never
reordered or contracted, so it rounds as NumPy's does; `Builder.fma` fuses on purpose.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from shapetape._kernels.cpu.llvm.builder import Builder

# `half` and `uint16` exist only on the way to and from float16 memory.
LLVM_TYPES = {
    "bool": "i1",
    "uint8": "i8",
    "uint16": "i16",
    "int32": "i32",
    "int64": "i64",
    "half": "half",
    "float32": "float",
    "float64": "double",
    "pointer": "ptr",
}
FLOATS = {"half": 16, "float32": 32, "float64": 64}
_INTEGERS = {"bool": 1, "uint8": 8, "uint16": 16, "int32": 32, "int64": 64}
_SIGNED = ("int32", "int64")

Operand: TypeAlias = "Register | float"
Index: TypeAlias = "Register | int"

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": operator.floordiv,
    "urem": operator.mod,
}
_COMPARISONS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_COMPARISONS |= {"eq": operator.eq, "ne": operator.ne}


def type_text(dtype: str, lanes: int) -> str:
    """The LLVM type of a scalar (one lane) or a vector."""
    return LLVM_TYPES[dtype] if lanes == 1 else f"<{lanes} x {LLVM_TYPES[dtype]}>"


def literal(number: float, dtype: str) -> str:
    """A scalar constant as LLVM spells it."""
    if dtype == "bool":
        return "true" if number else "false"
    if dtype in _INTEGERS:
        return str(int(number))
    if dtype == "float32":
        with np.errstate(over="ignore"):
            number = float(np.float32(number))
    return "0x" + struct.pack(">d", number).hex()


class Register:
    """A scalar or a vector in a register. Python numbers and scalars broadcast against vectors.

    `known` is the value of every lane, where it is a constant. `//` and `%` are for indices: they take
    their operands as non-negative. `==` is Python's identity; the comparison is `equals`.
    """

    __slots__ = ("builder", "dtype", "known", "lanes", "name")

    def __init__(self, builder: Builder, name: str, dtype: str, lanes: int, known: float | None = None):
        self.builder = builder
        self.name = name
        self.dtype = dtype
        self.lanes = lanes
        self.known = known

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a Register is known only when the kernel runs: use Builder.when or Builder.select")

    def like(self, number: float) -> Register:
        """A constant of this value's type and width."""
        return self.builder.constant(number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Register:
        """This scalar in each of `lanes` lanes. A vector of that width is returned as it is."""
        if lanes == self.lanes:
            return self
        if self.known is not None:
            return self.builder.constant(self.known, self.dtype, lanes)
        if self.lanes != 1:
            raise TypeError(f"cannot broadcast {self.type} to {lanes} lanes")
        vector, pure = type_text(self.dtype, lanes), self.builder.pure
        first = pure(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        return pure(
            f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer", self.dtype, lanes
        )

    def lane(self, index: Index) -> Register:
        """One lane, as a scalar."""
        if self.lanes == 1:
            return self
        return self.builder.pure(f"extractelement {self}, {self.builder.index(index)}", self.dtype, 1)

    def with_lane(self, index: Index, scalar: Register) -> Register:
        """A copy with one lane replaced."""
        if self.lanes == 1:
            return scalar
        return self._same(f"insertelement {self}, {scalar}, {self.builder.index(index)}")

    def to(self, dtype: str) -> Register:
        """Convert, as `astype` does. A float outside an integer type's range gives an arbitrary integer."""
        source = self.dtype
        if dtype == source:
            return self
        if dtype == "bool":
            return self.differs(0)
        if source in FLOATS and dtype in FLOATS:
            instruction = "fpext" if FLOATS[dtype] > FLOATS[source] else "fptrunc"
        elif dtype in FLOATS:
            instruction = "sitofp" if source in _SIGNED else "uitofp"
        elif source in FLOATS:
            whole = self._convert("fptosi", dtype if dtype in _SIGNED else "int32")
            return whole._same(f"freeze {whole}").to(dtype)
        elif _INTEGERS[dtype] < _INTEGERS[source]:
            instruction = "trunc"
        else:
            instruction = "sext" if source in _SIGNED else "zext"
        return self._convert(instruction, dtype)

    def bits_as(self, dtype: str) -> Register:
        """The same bits under another type of the same size."""
        return self._convert("bitcast", dtype)

    def _convert(self, instruction: str, dtype: str) -> Register:
        text = f"{instruction} {self} to {type_text(dtype, self.lanes)}"
        return self.builder.pure(text, dtype, self.lanes)

    def _same(self, text: str) -> Register:
        return self.builder.pure(text, self.dtype, self.lanes)

    def binary(self, instruction: str, other: Operand) -> Register:
        """Apply the two-operand LLVM instruction of that name."""
        left, right = self.builder.unify(self, other)
        if left.dtype == "int64" and instruction in _FOLDS:
            folded = _fold(instruction, left, right)
            if folded is not None:
                return folded
        return left._same(f"{instruction} {left}, {right.name}")

    def _arithmetic(self, name: str, other: Operand) -> Register:
        return self.binary("f" + name if self.is_float else name, other)

    def _compare(self, relation: str, other: Operand) -> Register:
        left, right = self.builder.unify(self, other)
        if left.dtype == "int64" and left.known is not None and right.known is not None:
            return self.builder.constant(_COMPARISONS[relation](left.known, right.known), "bool", left.lanes)
        if left.is_float:
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        elif relation in ("eq", "ne"):
            test = f"icmp {relation}"
        else:
            test = f"icmp {'s' if left.dtype in _SIGNED else 'u'}{relation}"
        return self.builder.pure(f"{test} {left}, {right.name}", "bool", left.lanes)

    def __add__(self, other: Operand) -> Register:
        return self._arithmetic("add", other)

    def __radd__(self, other: float) -> Register:
        return self + other

    def __sub__(self, other: Operand) -> Register:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Register:
        return self._arithmetic("mul", other)

    def __rmul__(self, other: float) -> Register:
        return self * other

    def __truediv__(self, other: Operand) -> Register:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Register:
        return self.like(other) / self

    def __floordiv__(self, other: Index) -> Register:
        return self.binary("udiv", other)

    def __mod__(self, other: Index) -> Register:
        return self.binary("urem", other)

    def __neg__(self) -> Register:
        return self._same(f"fneg {self}") if self.is_float else 0 - self

    def __and__(self, other: Index) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Index) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Index) -> Register:
        return self.binary("xor", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Index) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: Index) -> Register:
        return self.binary("ashr" if self.dtype in _SIGNED else "lshr", other)

    def __lt__(self, other: Operand) -> Register:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Register:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Register:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Register:
        return self._compare("ge", other)

    def equals(self, other: Operand) -> Register:
        return self._compare("eq", other)

    def differs(self, other: Operand) -> Register:
        return self._compare("ne", other)

    def is_nan(self) -> Register:
        return self.builder.pure(f"fcmp uno {self}, zeroinitializer", "bool", self.lanes)


def _fold(instruction: str, left: Register, right: Register) -> Register | None:
    """Simplify index arithmetic, most of which is on constants once the shapes are baked in."""
    if left.known is not None and right.known is not None:
        if instruction in ("udiv", "urem") and (left.known < 0 or right.known <= 0):
            return None
        return left.like((_FOLDS[instruction](int(left.known), int(right.known)) + 2**63) % 2**64 - 2**63)
    if left.known is not None and instruction in ("add", "mul"):
        left, right = right, left
    match instruction, right.known:
        case ("add" | "sub", 0) | ("mul" | "udiv", 1):
            return left
        case ("mul", 0) | ("urem", 1):
            return left.like(0)
    return None
