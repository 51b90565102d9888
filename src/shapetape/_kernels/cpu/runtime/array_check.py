"""Checking all of a program's arrays in one native call. In Python it would take longer than a small step.

It reads the fields that NumPy's C ABI fixes: after an object's header come the data pointer, the rank, the
shape, the strides, the base, the dtype and the flags.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum

import numpy as np

from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder
from shapetape._kernels.cpu.llvm.ir import Module
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.runtime.builtin import builtin
from shapetape._kernels.cpu.target import host_target


class _Field(IntEnum):
    """Words from the end of an array's header."""

    TYPE = -1
    DATA = 0
    RANK = 1
    SHAPE = 2
    BASE = 4
    DTYPE = 5
    FLAGS = 6


class _Wanted(IntEnum):
    """One array's entry in the table of requirements. Its sizes follow."""

    DTYPE = 0
    WRITTEN = 1
    RANK = 2
    SHAPE = 3


_ROW_MAJOR, _OWNS_DATA, _ALIGNED, _WRITEABLE = 0x1, 0x4, 0x100, 0x400
# The tuple of arrays, and the one tensor.
_REFERENCES = 2


def array_check(
    specs: Sequence[tuple[tuple[int, ...], np.dtype]], written: Collection[int]
) -> Callable[[tuple[object, ...]], bool]:
    """A test of whether a tuple starts with row-major arrays of these shapes and dtypes.

    Those that are `written` must also start on a cache line, and have one holder besides the tuple. That
    is the test of `_core.references`, and is to be trusted only where its `COUNTS_ARE_EXACT`.
    """
    table = [len(specs)]
    for position, (shape, dtype) in enumerate(specs):
        code = int.from_bytes(f"{dtype.kind}{dtype.char}{dtype.byteorder}".encode(), "little")
        table += [code, position in written, len(shape), *shape]
    return functools.partial(_native(), np.array(table, np.int64))


@functools.cache
def _native() -> Callable[..., bool]:
    module = Module(host_target(), optimised=False)
    _emit(Builder(module))
    return builtin(module.routine(), "check_arrays")


def _emit(b: Builder) -> None:
    parameters = [b.fresh("int64") for _ in range(3)]

    def at(address: Register, dtype: str = "int64") -> Pointer:
        return Pointer(b.pure(f"inttoptr {address} to ptr", "pointer"), dtype)

    def field(array: Register, name: _Field) -> Register:
        return (at(array + object.__basicsize__) + name).load()

    def answer(truth: bool) -> Register:
        return b.call("PyBool_FromLong", "int64", b.index(int(truth)))

    def require(condition: Register) -> None:
        with b.when(~condition):
            b.leave(answer(False))

    def has_flags(array: Register, flags: int) -> Register:
        return (field(array, _Field.FLAGS) & flags).equals(flags)

    table, arrays = field(at(parameters[1]).load(), _Field.DATA), (at(parameters[1]) + 1).load()
    entry = b.variable(table + 8)
    for position in b.loop(0, at(table).load()):
        array, wanted = (at(arrays + tuple.__basicsize__) + position).load(), at(entry.value)
        rank = (wanted + _Wanted.RANK).load()
        require(field(array, _Field.TYPE).equals(b.address_of("ndarray_type")))
        require(has_flags(array, _ROW_MAJOR | _ALIGNED))
        require(field(array, _Field.RANK).to("int32").equals(rank.to("int32")))
        sizes, wanted_sizes = at(field(array, _Field.SHAPE)), wanted + _Wanted.SHAPE
        for axis in b.loop(0, rank):
            require((sizes + axis).load().equals((wanted_sizes + axis).load()))
        # A dtype's kind, letter and byte order are the three bytes after its scalar type.
        code = (at(field(array, _Field.DTYPE) + object.__basicsize__) + 1).load() & 0xFFFFFF
        require(code.equals((wanted + _Wanted.DTYPE).load()))
        with b.when((wanted + _Wanted.WRITTEN).load().differs(0)):
            require(at(array, "int32").load().equals(_REFERENCES) & has_flags(array, _WRITEABLE))
            require((field(array, _Field.DATA) % CACHE_LINE).equals(0))
            base = field(array, _Field.BASE)
            with b.when(base.differs(0)):
                require(
                    at(base, "int32").load().equals(1)
                    & field(base, _Field.TYPE).equals(b.address_of("ndarray_type"))
                )
            require(has_flags(b.select(base.equals(0), array, base), _OWNS_DATA))
        entry.value += (rank + _Wanted.SHAPE) * 8
    b.emit(f"ret {answer(True)}")
    b.define("i64", parameters)
