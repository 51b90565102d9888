"""What native code needs of the processor: atomic words, and the floating-point mode."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register

# Round to nearest, trap on nothing, keep subnormals.
_DEFAULT_MXCSR = 0x1F80


def atomic_load(word: Pointer) -> Register:
    """Read an int64 that other threads write. Atomics here are sequentially consistent, bar `publish`."""
    return word.builder.instruction(f"load atomic i64, {word.address} seq_cst, align 8", "int64")


def publish(word: Pointer, value: Index) -> None:
    """Write an int64, so that whoever reads it also sees all earlier writes."""
    word.builder.emit(f"store atomic {word.builder.index(value)}, {word.address} release, align 8")


def atomic_update(operation: str, word: Pointer, operand: Index) -> Register:
    """Apply `add`, `sub` or `xchg` to an int64, and return what it held before."""
    b = word.builder
    return b.instruction(f"atomicrmw {operation} {word.address}, {b.index(operand)} seq_cst", "int64")


def replace_if_equal(word: Pointer, expected: Index, new: Index) -> Register:
    """Compare and swap. The result says whether it swapped."""
    b = word.builder
    pair = b.instruction(
        f"cmpxchg {word.address}, {b.index(expected)}, {b.index(new)} seq_cst seq_cst", "int64"
    )
    return b.instruction(f"extractvalue {{i64, i1}} {pair.name}, 1", "bool")


def pause(b: Builder) -> None:
    """Tell the processor that this is a waiting loop."""
    if b.target.architecture == "x86_64":
        b.call_void("llvm.x86.sse2.pause")
    elif b.target.architecture == "aarch64":
        b.call_void("llvm.aarch64.hint", b.constant(1, "int32"))


@contextmanager
def default_float_mode(b: Builder) -> Iterator[None]:
    """Compute in the standard mode, whatever other libraries have set, then restore mode and flags."""
    if b.target.architecture == "x86_64":
        saved = b.stack("int32", 2)
        b.call_void("llvm.x86.sse.stmxcsr", saved.address)
        (saved + 1).store(b.constant(_DEFAULT_MXCSR, "int32"))
        b.call_void("llvm.x86.sse.ldmxcsr", (saved + 1).address)
        yield
        b.call_void("llvm.x86.sse.ldmxcsr", saved.address)
    else:
        # More room than any C library's `fenv_t` takes.
        saved = b.stack("int64", 16)
        b.call("fegetenv", "int32", saved.address)
        if b.target.architecture == "aarch64":
            b.call_void("llvm.aarch64.set.fpcr", b.index(0))
        yield
        b.call("fesetenv", "int32", saved.address)
