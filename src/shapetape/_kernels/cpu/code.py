"""A kernel as routines, and the numbers to launch them with."""

from __future__ import annotations

from typing import Any, NamedTuple

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder, round_up
from shapetape._kernels.cpu.llvm.ir import Module
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.routine import Routine
from shapetape._kernels.cpu.target import ITEM_SIZE, Target
from shapetape._kernels.sizes import fixed, present


class StageCode(NamedTuple):
    """The routine of a stage. It gets the kernel's buffers and temporaries, and then its own `arguments`."""

    routine: Routine
    tasks: int
    arguments: tuple[int | Routine, ...]
    scratch_bytes: int


class KernelCode(NamedTuple):
    """All that a program needs of a kernel. Its routines need not be loaded yet."""

    target: Target
    buffers: int
    temporary_bytes: tuple[int, ...]
    stages: tuple[StageCode, ...]
    routines: tuple[Routine, ...]
    # What can give the same code for other sizes, for as long as something holds it.
    family: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelCode, self[:-1]


def emitted(kernel: Kernel) -> KernelCode:
    """Write the code of each stage."""
    stages = tuple(_emitted(kernel, stage) for stage in kernel.stages)
    routines: list[Any] = [
        x for stage in stages for x in (stage.routine, *stage.arguments) if type(present(x)) is Routine
    ]
    room = tuple(round_up(length * ITEM_SIZE[dtype], CACHE_LINE) for dtype, length in kernel.temporaries)
    return KernelCode(kernel.target, len(kernel.buffers), room, stages, tuple(routines))


def _emitted(kernel: Kernel, stage: Stage) -> StageCode:
    b = Builder(Module(kernel.target))
    task, table = b.fresh("int64"), Pointer(b.fresh("pointer"), "pointer")
    dtypes = [*kernel.buffers, *(dtype for dtype, _ in kernel.temporaries)]
    b.take_arguments(table.address, len(dtypes))
    pointers = [Pointer((table + index).load(), dtype) for index, dtype in enumerate(dtypes)]
    stage.emit(b, b.index(0) if fixed(stage.tasks) == 1 else task, pointers)
    b.emit("ret i64 0")
    b.define("i64", [task, table.address, b.scratch_base.address, b.fault.address])
    return StageCode(b.module.routine(), stage.tasks, tuple(b.arguments), b.scratch_bytes)  # type: ignore[arg-type]
