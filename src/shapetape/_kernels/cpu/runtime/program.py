"""A list of kernels over buffers, run by one native call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapetape._kernels.cpu.code import KernelCode
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, round_up
from shapetape._kernels.cpu.runtime.commands import (
    ArrayOffset,
    Commands,
    Item,
    Launch,
    While,
    loop_bases,
    walk,
)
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


class KernelFault(Exception):
    """A kernel refused its data, with `Builder.fail_if`. No later stage has run.

    `launch` counts the launches inside loops and branches too.
    """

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
    """Compiles its items, and runs them in order when called with the arrays that they refer to.

    The kernels trust each array to have the dtype and the extent that they were made for. A program holds
    no data, so several threads may call it at once. Its machine code is freed with its last user.
    """

    def __init__(self, items: Sequence[Item]):
        kernels = list({id(x.kernel): x.kernel for x in walk(items) if isinstance(x, Launch)}.values())
        self._routines = {routine for kernel in kernels for routine in kernel.routines}
        self._pool = _loaded(kernels)
        self._items = len(items)
        self._arrays = 1 + max((place.array for item in items for place in item.places), default=-1)
        # Such a program lets signal handlers run, and one of those may call another program.
        self._may_not_end = any(isinstance(item, While) for item in walk(items))
        stages = [(kernel, stage) for kernel in kernels for stage in kernel.stages]
        self._threads = max((min(k.target.threads, s.tasks) for k, s in stages), default=1)
        arguments = max((k.buffers + len(k.temporary_bytes) + len(s.arguments) for k, s in stages), default=0)
        bases = (Job.ARGUMENTS + arguments + 1) * 8
        first_free = round_up(bases + (1 + self._arrays + loop_bases(items)) * 8, CACHE_LINE)
        commands = Commands(items, self._arrays, first_free)
        self._item_of_step, self._launch_of_step = commands.item_of, commands.launch_of
        scratch = round_up(commands.end, _PAGE)
        scratch_bytes = round_up(max((stage.scratch_bytes for _, stage in stages), default=0), _PAGE)
        self.workspace_bytes = scratch + self._threads * scratch_bytes
        header = [len(self._launch_of_step), self._arrays, bases, scratch, scratch_bytes]
        self._commands = np.array(header + commands.words, np.int64)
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
        if self._may_not_end:
            workspace = _Workspace(self.workspace_bytes)
        elif workspace.size < self.workspace_bytes:
            workspace = _Workspace(self.workspace_bytes)
            if workspace.size <= _KEPT_WORKSPACE_BYTES:
                _per_thread.workspace = workspace
        if threads > 1:
            threads = min(threads, get_num_threads())
            if self._pool.size < threads:
                self._pool.grow(threads)
        return workspace, threads

    def timed(self, arrays: Arrays) -> list[float]:
        """Run the program, and return the seconds that each item took."""
        clock = np.zeros(len(self._launch_of_step) + 1, np.int64)
        self(arrays, clock.ctypes.data)
        seconds = [0.0] * self._items
        # Only an item's first command runs exactly once.
        starts = [
            n for n, item in enumerate(self._item_of_step) if not n or item != self._item_of_step[n - 1]
        ]
        for start, nanoseconds in zip(starts, np.diff(clock[[*starts, -1]]).tolist()):
            seconds[self._item_of_step[start]] = nanoseconds / 1e9
        return seconds


def program_of(kernel: KernelCode) -> Program:
    """The program that runs one kernel, on one array for each of its buffers."""
    return Program([Launch(kernel, tuple(map(ArrayOffset, range(kernel.buffers))))])
