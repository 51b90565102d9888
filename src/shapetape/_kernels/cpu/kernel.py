"""The convention that every CPU kernel follows.

A kernel is one or more stages, run in order. A stage is a function of a task index, the running thread's
scratch memory and the kernel's buffers. Its tasks may run in any order and on any thread. Their number
follows from the sizes and the target, so the result does not depend on who runs which.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.specs.access import Access, Epilogue


@dataclass(frozen=True)
class Stage:
    """`emit(builder, task, pointers)` writes the code of one task.

    The pointers are the kernel's buffers, then its temporaries. Give neighbouring tasks neighbouring
    data: a thread starts with its own run of tasks, and so finds that data in its cache in the next stage.
    """

    tasks: int
    emit: Callable[[Builder, Register, Sequence[Pointer]], None]


@dataclass(frozen=True)
class Kernel:
    """A scheduled kernel. Any number in it may be a size, which its code then takes as an argument.

    `buffers` holds the dtype of each buffer. `temporaries` holds the dtype and length of each array that
    stages pass to one another; they start uninitialised and aligned to a cache line.
    """

    target: Target
    buffers: tuple[str, ...]
    stages: tuple[Stage, ...]
    temporaries: tuple[tuple[str, int], ...] = ()


def buffer_dtypes(accesses: Sequence[Access], epilogue: Epilogue | None = None) -> tuple[str, ...]:
    """The `buffers` of a kernel that has these accesses, and those of its epilogue."""
    outer = [*epilogue.loads, *(store.target for store in epilogue.stores)] if epilogue else []
    dtypes = {access.slot: access.dtype.name for access in (*accesses, *outer)}
    return tuple(dtypes.get(slot, "uint8") for slot in range(max(dtypes) + 1))
