"""The process's one pool of worker threads. `executor` has the code that they run."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable

from shapetape._kernels.cpu.llvm.routine import Routine
from shapetape._kernels.cpu.runtime import os_threads
from shapetape._kernels.cpu.runtime.builtin import builtin
from shapetape._kernels.cpu.runtime.engine import compiling, load, symbols
from shapetape._kernels.cpu.runtime.executor import Worker, executor
from shapetape._kernels.cpu.runtime.threads import MAX_THREADS
from shapetape._kernels.cpu.target import host_target

_STATE_BYTES = Worker.SIZE * 8
_ALIGNMENT = 128


class ThreadPool:
    """Workers are the system's threads, not Python's: they never need the GIL and hold no exit up."""

    def __init__(self, beside: Iterable[Routine]) -> None:
        self._memory = ctypes.create_string_buffer(MAX_THREADS * _STATE_BYTES + _ALIGNMENT)
        address = ctypes.addressof(self._memory)
        self._states = address + -address % _ALIGNMENT
        symbols["pool_states"] = self._states
        self._executor = executor(host_target())
        load([*beside, self._executor])
        self.run: Callable[[int, int, int, int, int], int] = builtin(self._executor, "run_program")
        self.size = 0
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            # A child has none of the workers, and may have been forked in the middle of a stage.
            os.register_at_fork(after_in_child=self._start_afresh)
        # Workers run this code and read this memory until the process ends, after Python has cleaned up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def grow(self, size: int) -> None:
        """Start workers until there are `size` of them, counting the caller."""
        with compiling:
            while self.size < size:
                worker = self.size
                self._prepare_state(worker)
                # Counted first, in case of Ctrl-C. A missing worker only leaves its tasks to the others,
                # which is also why a refusal to start the thread is no error.
                self.size += 1
                os_threads.start_thread(self._executor.addresses[1], worker)

    def _prepare_state(self, worker: int) -> None:
        state = self._states + worker * _STATE_BYTES
        ctypes.memset(state, 0, _STATE_BYTES)
        os_threads.prepare(state + Worker.MUTEX * 8, state + Worker.CONDITION * 8)

    def _start_afresh(self) -> None:
        self._prepare_state(0)
        self.size = 1


_pool: ThreadPool | None = None


def thread_pool(beside: Iterable[Routine] = ()) -> ThreadPool:
    """The thread pool, which starts without workers. The first call also loads `beside`, at the same time."""
    global _pool
    with compiling:
        if _pool is None:
            _pool = ThreadPool(beside)
        return _pool
