"""A list of kernels over buffers, run by one native call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapetape._kernels.cpu.code import KernelCode
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, round_up
from shapetape._kernels.cpu.llvm.routine import Routine
from shapetape._kernels.cpu.runtime.engine import load
from shapetape._kernels.cpu.runtime.executor import Job
from shapetape._kernels.cpu.runtime.thread_pool import ThreadPool, thread_pool
from shapetape._kernels.cpu.runtime.threads import get_num_threads
from shapetape._kernels.cpu.target import runs_here

Arrays = tuple[np.ndarray[Any, Any], ...]

# A thread keeps its workspace for its next call, unless it is larger than this.
_KEPT_WORKSPACE_BYTES = 64 << 20
# Hardware prefetchers run ahead within a page, so threads' scratch areas share none.
_PAGE = 4096
# The bases of arguments that lie in none of the call's arrays. A plain number is an offset from zero.
_WORKSPACE_BASE, _ZERO_BASE = 0, -1


class Place(NamedTuple):
    """A buffer that starts `offset` bytes after the first element of one of the call's arrays."""

    array: int
    offset: int = 0


class Launch(NamedTuple):
    """A kernel, and where each of its buffers is."""

    kernel: KernelCode
    places: tuple[Place, ...]


class KernelFault(Exception):
    """A kernel refused its data, with `Builder.fail_if`. No later stage has run."""

    def __init__(self, launch: int, code: int, detail: int):
        super().__init__(launch, code, detail)
        self.launch, self.code, self.detail = launch, code, detail


def _loaded(kernels: Sequence[KernelCode]) -> ThreadPool:
    """Load the kernels' routines, and return the pool that runs them."""
    routines = [routine for kernel in kernels for routine in kernel.routines if not routine.addresses]
    for kernel in kernels if routines else ():
        if not runs_here(kernel.target):
            raise RuntimeError(f"this processor cannot run code for {kernel.target.cpu}")
    pool = thread_pool(routines)
    load(routines)
    return pool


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
        kernels = list({id(launch.kernel): launch.kernel for launch in launches}.values())
        self._routines = {routine for kernel in kernels for routine in kernel.routines}
        self._pool = _loaded(kernels)
        self._launch_of_step = [n for n, launch in enumerate(launches) for _ in launch.kernel.stages]
        self._launches = len(launches)
        self._arrays = 1 + max((place.array for launch in launches for place in launch.places), default=-1)
        stages = [(kernel, stage) for kernel in kernels for stage in kernel.stages]
        self._threads = max((min(k.target.threads, s.tasks) for k, s in stages), default=1)
        arguments = max((k.buffers + len(k.temporary_bytes) + len(s.arguments) for k, s in stages), default=0)
        bases = (Job.ARGUMENTS + arguments + 1) * 8
        first_free = end = round_up(bases + (1 + self._arrays) * 8, CACHE_LINE)
        steps: list[int] = []
        for kernel, places in launches:
            if len(places) != kernel.buffers:
                raise ValueError(f"a kernel of {kernel.buffers} buffers was given {len(places)} places")
            pointers, free = [word for array, offset in places for word in (array + 1, offset)], first_free
            for size in kernel.temporary_bytes:
                pointers += _WORKSPACE_BASE, free
                free += size
            end = max(end, free)
            for routine, tasks, numbers, _ in kernel.stages:
                steps += routine.addresses[0], tasks, len(pointers) // 2 + len(numbers), *pointers
                for number in numbers:
                    steps += _ZERO_BASE, number.addresses[0] if type(number) is Routine else number  # type: ignore[arg-type]
        scratch = round_up(end, _PAGE)
        scratch_bytes = round_up(max((stage.scratch_bytes for _, stage in stages), default=0), _PAGE)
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


def program_of(kernel: KernelCode) -> Program:
    """The program that runs one kernel, on one array for each of its buffers."""
    return Program([Launch(kernel, tuple(map(Place, range(kernel.buffers))))])
