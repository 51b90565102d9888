"""A list of kernels over buffers, run by one native call."""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder, round_up
from shapetape._kernels.cpu.llvm.ir import Module
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.runtime.engine import Library, compiling
from shapetape._kernels.cpu.runtime.executor import Job
from shapetape._kernels.cpu.runtime.thread_pool import thread_pool
from shapetape._kernels.cpu.runtime.threads import get_num_threads
from shapetape._kernels.cpu.target import ITEM_SIZE, runs_here

Arrays = tuple[np.ndarray[Any, Any], ...]

# A thread keeps its workspace for its next call, unless it is larger than this.
_KEPT_WORKSPACE_BYTES = 64 << 20
# Hardware prefetchers run ahead within a page, so threads' scratch areas share none.
_PAGE = 4096


class Place(NamedTuple):
    """A buffer that starts `offset` bytes after the first element of one of the call's arrays."""

    array: int
    offset: int = 0


class Launch(NamedTuple):
    """A kernel, and where each of its buffers is."""

    kernel: Kernel
    places: tuple[Place, ...]


class KernelFault(Exception):
    """A kernel refused its data, with `Builder.fail_if`. No later stage has run."""

    def __init__(self, launch: int, code: int, detail: int):
        super().__init__(launch, code, detail)
        self.launch, self.code, self.detail = launch, code, detail


@dataclass
class _Code:
    """A kernel's machine code: the address of each stage, and the most scratch that one needs."""

    library: Library
    addresses: list[int]
    scratch_bytes: int


_loaded: weakref.WeakValueDictionary[Kernel, _Code] = weakref.WeakValueDictionary()


def define_stage(module: Module, name: str, kernel: Kernel, stage: Stage) -> int:
    """Add a stage's function to `module`, and return how many bytes of scratch it needs."""
    b = Builder(module)
    task, arguments = b.fresh("int64"), Pointer(b.fresh("pointer"), "pointer")
    dtypes = [*kernel.buffers, *(dtype for dtype, _ in kernel.temporaries)]
    pointers = [Pointer((arguments + index).load(), dtype) for index, dtype in enumerate(dtypes)]
    stage.emit(b, b.index(0) if stage.tasks == 1 else task, pointers)
    b.emit("ret i64 0")
    b.define(name, "i64", [task, arguments.address, b.scratch_base.address, b.fault.address])
    return b.scratch_bytes


def _load(kernels: Iterable[Kernel]) -> dict[Kernel, _Code]:
    """The code of each kernel. Those that no living program has are compiled together."""
    with compiling:
        found = {kernel: _loaded.get(kernel) for kernel in kernels}
        codes = {kernel: code for kernel, code in found.items() if code is not None}
        missing = [kernel for kernel, code in found.items() if code is None]
        for target, group in itertools.groupby(missing, lambda kernel: kernel.target):
            if not runs_here(target):
                raise RuntimeError(f"this processor cannot run code for {target.cpu}")
            module, defined = Module(target), []
            for number, kernel in enumerate(group):
                stages = {f"kernel{number}_{index}": stage for index, stage in enumerate(kernel.stages)}
                needs = [define_stage(module, name, kernel, stage) for name, stage in stages.items()]
                defined.append((kernel, stages, max(needs, default=0)))
            library = Library(module, (name for _, names, _ in defined for name in names))
            for kernel, names, scratch_bytes in defined:
                code = _Code(library, [library.address(name) for name in names], scratch_bytes)
                codes[kernel] = _loaded[kernel] = code
        return codes


class _Workspace:
    """Memory for one call: arguments, temporaries and scratch. All of a thread's programs share it."""

    def __init__(self, size: int):
        self.size = size
        self._memory = np.empty(size + _PAGE, np.uint8)
        start = -self._memory.ctypes.data % _PAGE
        self.address: int = self._memory.ctypes.data + start
        self.words = self._memory[start : start + size].view(np.int64)


class _PerThread(threading.local):
    workspace = _Workspace(0)


_per_thread = _PerThread()


class Program:
    """Compiles its launches, and runs them in order when called with the arrays that they refer to.

    The kernels trust each array to have the dtype and the extent that they were made for. A program holds
    no data, so several threads may call it at once. Its machine code is freed with its last user.
    """

    def __init__(self, launches: Sequence[Launch]):
        self._codes = _load(launch.kernel for launch in launches)
        self._pool = thread_pool()
        self._launch_of_step = [n for n, launch in enumerate(launches) for _ in launch.kernel.stages]
        self._launches = len(launches)
        self._arrays = 1 + max((place.array for launch in launches for place in launch.places), default=-1)
        self._threads = max(
            (min(k.target.threads, s.tasks) for k in self._codes for s in k.stages), default=1
        )
        arguments = max((len(k.buffers) + len(k.temporaries) for k in self._codes), default=0)
        bases = (Job.ARGUMENTS + arguments) * 8
        first_free = end = round_up(bases + (1 + self._arrays) * 8, CACHE_LINE)
        steps: list[int] = []
        for kernel, places in launches:
            if len(places) != len(kernel.buffers):
                raise ValueError(f"a kernel of {len(kernel.buffers)} buffers was given {len(places)} places")
            # Base 0 is the workspace.
            pairs, free = [(array + 1, offset) for array, offset in places], first_free
            for dtype, length in kernel.temporaries:
                pairs.append((0, free))
                free += round_up(length * ITEM_SIZE[dtype], CACHE_LINE)
            end = max(end, free)
            for stage, address in zip(kernel.stages, self._codes[kernel].addresses):
                steps += [address, stage.tasks, len(pairs), *itertools.chain.from_iterable(pairs)]
        scratch = round_up(end, _PAGE)
        scratch_bytes = round_up(max((code.scratch_bytes for code in self._codes.values()), default=0), _PAGE)
        self.workspace_bytes = scratch + self._threads * scratch_bytes
        header = [len(self._launch_of_step), self._arrays, bases, scratch, scratch_bytes]
        self._commands = np.array(header + steps, np.int64)
        self._commands_address: int = self._commands.ctypes.data

    def __call__(self, arrays: Arrays, times: int = 0) -> None:
        workspace, threads = self._resources(arrays)
        outcome = self._pool.run(self._commands_address, id(arrays), workspace.address, threads, times)
        if outcome > 0:
            code, detail = workspace.words[[Job.FAULT_CODE, Job.FAULT_DETAIL]].tolist()
            raise KernelFault(self._launch_of_step[outcome - 1], code, detail)
        if outcome:
            kind = type(arrays[-1 - outcome]).__name__
            raise TypeError(f"item {-1 - outcome} of the program's arrays is a {kind}, not an ndarray")

    def bound(self, arrays: Arrays) -> Callable[[], object]:
        """The call for this thread to make later, of kernels that cannot fault.

        It runs no Python and takes no memory, so neither Ctrl-C nor `MemoryError` can come out of it.
        """
        workspace, threads = self._resources(arrays)
        call = functools.partial(
            self._pool.run, self._commands_address, id(arrays), workspace.address, threads, 0
        )
        vars(call)["behind_addresses"] = self, arrays, workspace
        return call

    def _resources(self, arrays: Arrays) -> tuple[_Workspace, int]:
        """The workspace and the number of threads for a call, whose workers are then running."""
        if type(arrays) is not tuple or len(arrays) < self._arrays:
            raise TypeError(f"the program takes a tuple of {self._arrays} arrays")
        workspace, threads = _per_thread.workspace, self._threads
        if workspace.size < self.workspace_bytes:
            workspace = _Workspace(self.workspace_bytes)
            if workspace.size <= _KEPT_WORKSPACE_BYTES:
                _per_thread.workspace = workspace
        if threads > 1:
            threads = min(threads, get_num_threads())
            if self._pool.size < threads:
                self._pool.grow(threads)
        return workspace, threads

    def timed(self, arrays: Arrays) -> list[float]:
        """Run the program, and return the seconds that each launch took."""
        clock = np.zeros(len(self._launch_of_step) + 1, np.int64)
        self(arrays, clock.ctypes.data)
        seconds = [0.0] * self._launches
        for launch, nanoseconds in zip(self._launch_of_step, np.diff(clock).tolist()):
            seconds[launch] += nanoseconds / 1e9
        return seconds


def program_of(kernel: Kernel) -> Program:
    """The program that runs one kernel, on one array for each of its buffers."""
    return Program([Launch(kernel, tuple(map(Place, range(len(kernel.buffers)))))])
