"""Typed pointers: plain, masked and strided loads and stores.

A lane whose mask is false touches no memory, which is how a remainder stays inside its buffer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapetape._kernels.cpu.llvm.half import narrowed, widened
from shapetape._kernels.cpu.llvm.values import LLVM_TYPES, Index, Register, type_text
from shapetape._kernels.cpu.target import HALVES, ITEM_SIZE

if TYPE_CHECKING:
    from shapetape._kernels.cpu.llvm.builder import Builder

_STORED_AS = {"bool": "uint8", **dict.fromkeys(HALVES, "uint16")}
_MASK_REGISTER_BYTES = 64


def register_dtype(dtype: str) -> str:
    """The type in which elements of `dtype` are loaded and computed."""
    return "float32" if dtype in HALVES else dtype


def _leading_lanes(mask: Register) -> int:
    """How many lanes are true in a constant mask from `first_lanes`, and 0 for any other mask."""
    count = mask.name.count("true")
    return count if mask.name == mask.builder.first_lanes(count, mask.lanes).name else 0


class Pointer:
    """The address of an element. Offsets and strides count elements."""

    __slots__ = ("address", "dtype")

    def __init__(self, address: Register, dtype: str):
        self.address = address
        self.dtype = dtype

    @property
    def builder(self) -> Builder:
        return self.address.builder

    @property
    def _stored(self) -> str:
        return _STORED_AS.get(self.dtype, self.dtype)

    @property
    def _size(self) -> int:
        return 8 if self.dtype == "pointer" else ITEM_SIZE[self.dtype]

    def __add__(self, offset: Index) -> Pointer:
        index = self.builder.index(offset)
        return self if index.known == 0 else Pointer(self._offset(index), self.dtype)

    def _offset(self, index: Register) -> Register:
        text = f"getelementptr {LLVM_TYPES[self._stored]}, {self.address}, {index}"
        return self.builder.pure(text, "pointer", index.lanes)

    def viewed_as(self, dtype: str) -> Pointer:
        """The same address, pointing at another type."""
        return Pointer(self.address, dtype)

    def load(self, lanes: int = 1, mask: Register | None = None, stride: int = 1) -> Register:
        """Load `lanes` elements, `stride` apart. Masked lanes are zero, except at stride 0, a broadcast."""
        if stride == 0:
            return self.load().splat(lanes)
        if stride != 1 and lanes > 1:
            return self.gather(self._strided(lanes, stride), mask)
        if mask is None or mask.known:
            text = f"load {type_text(self._stored, lanes)}, {self.address}, align {self._size}"
            return self._decode(self.builder.instruction(text, self._stored, lanes))
        if lanes == 1:
            result = self.builder.variable(self.builder.constant(0, register_dtype(self.dtype)))
            with self.builder.when(mask):
                result.value = self.load()
            return result.value
        return self._masked_read("load", self.address, mask)

    def store(self, value: Register, mask: Register | None = None, stride: int = 1) -> None:
        """Store the lanes of `value`, `stride` apart."""
        if stride != 1 and value.lanes > 1:
            self.scatter(self._strided(value.lanes, stride), value, mask)
        elif mask is None or mask.known:
            self.builder.emit(f"store {self._encode(value)}, {self.address}, align {self._size}")
        elif value.lanes == 1:
            with self.builder.when(mask):
                self.store(value)
        elif self.builder.target.vector_bytes < _MASK_REGISTER_BYTES and (count := _leading_lanes(mask)):
            # Without mask registers, a masked store takes as long as a dozen plain ones on some processors.
            for size in (1 << bit for bit in range(count.bit_length()) if count >> bit & 1):
                start = count & -2 * size
                (self + start).store(self.builder.shuffle(value, value, range(start, start + size)))
        else:
            self._masked_write("store", self.address, value, mask)

    def stream(self, value: Register) -> None:
        """Store a vector past the caches. It must be aligned to its own size; end with `Builder.fence`."""
        alignment = self._size * value.lanes
        self.builder.emit(
            f"store {self._encode(value)}, {self.address}, align {alignment}, !nontemporal !{{i32 1}}"
        )

    def gather(self, offsets: Register, mask: Register | None = None) -> Register:
        """Load one element for each lane of `offsets`."""
        if offsets.lanes == 1:
            return (self + offsets).load(1, mask)
        mask = self.builder.constant(True, "bool", offsets.lanes) if mask is None else mask
        return self._masked_read("gather", self._offset(offsets), mask)

    def scatter(self, offsets: Register, value: Register, mask: Register | None = None) -> None:
        """Store each lane at its offset. Of equal offsets, the last lane wins."""
        if offsets.lanes == 1:
            (self + offsets).store(value, mask)
            return
        mask = self.builder.constant(True, "bool", offsets.lanes) if mask is None else mask
        self._masked_write("scatter", self._offset(offsets), value, mask)

    def prefetch(self, cache_level: int = 1) -> None:
        """Ask for this cache line. It is only a hint, so the address need not be valid."""
        read, locality, data = (self.builder.constant(n, "int32") for n in (0, 4 - cache_level, 1))
        self.builder.call_void("llvm.prefetch.p0", self.address, read, locality, data)

    def _strided(self, lanes: int, stride: int) -> Register:
        dtype = "int32" if abs(stride) * lanes < 2**31 else "int64"
        return self.builder.steps(lanes, stride, dtype)

    def _masked_name(self, kind: str, address: Register, lanes: int) -> str:
        element = {"float32": "f32", "float64": "f64"}.get(self._stored, LLVM_TYPES[self._stored])
        return f"llvm.masked.{kind}.v{lanes}{element}.{'p0' if address.lanes == 1 else f'v{lanes}p0'}"

    def _masked_read(self, kind: str, address: Register, mask: Register) -> Register:
        builder, lanes = self.builder, mask.lanes
        alignment, zeros = builder.constant(self._size, "int32"), builder.constant(0, self._stored, lanes)
        name = self._masked_name(kind, address, lanes)
        return self._decode(builder.call(name, self._stored, address, alignment, mask, zeros, lanes=lanes))

    def _masked_write(self, kind: str, address: Register, value: Register, mask: Register) -> None:
        alignment = self.builder.constant(self._size, "int32")
        name = self._masked_name(kind, address, value.lanes)
        self.builder.call_void(name, self._encode(value), address, alignment, mask)

    def _decode(self, stored: Register) -> Register:
        return widened(stored, self.dtype) if self.dtype in HALVES else stored.to(self.dtype)

    def _encode(self, value: Register) -> Register:
        if value.dtype != register_dtype(self.dtype):
            raise TypeError(f"cannot store {value.dtype} through a pointer to {self.dtype}")
        return narrowed(value, self.dtype) if self.dtype in HALVES else value.to(self._stored)
