"""The process's one team of worker threads. `runtime` has the code that they run."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

from shapetape._kernels.cpu.runtime.builtin import builtin
from shapetape._kernels.cpu.runtime.engine import Library, compiling
from shapetape._kernels.cpu.runtime.executor import Seat, runtime_module
from shapetape._kernels.cpu.runtime.threads import MAX_THREADS
from shapetape._kernels.cpu.target import host_target

_SEAT_BYTES = Seat.SIZE * 8
_ALIGNMENT = 128


class Team:
    """Workers are the system's threads, not Python's: they never need the GIL and hold no exit up."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._memory = ctypes.create_string_buffer(MAX_THREADS * _SEAT_BYTES + _ALIGNMENT)
        address = ctypes.addressof(self._memory)
        self._seats = address + -address % _ALIGNMENT
        self._library = Library(runtime_module(host_target(), self._seats), ("team_enter", "team_work"))
        self.run: Callable[[int, int, int, int, int], int] = builtin(self._library, "team_enter")
        self.size = 0
        self._start_afresh()
        # A child has none of the workers, and may have been forked in the middle of a stage.
        os.register_at_fork(after_in_child=self._start_afresh)
        # Workers run this code and read this memory until the process ends, after Python has cleaned up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def grow(self, size: int) -> None:
        """Start workers until the team has `size` members, counting the caller."""
        with compiling:
            while self.size < size:
                member = self.size
                self._prepare_seat(member)
                # Counted first, in case of Ctrl-C. An empty seat only leaves its tasks to the others,
                # which is also why a refusal to start the thread is no error.
                self.size += 1
                work = ctypes.c_void_p(self._library.address("team_work"))
                self._libc.pthread_create(
                    ctypes.byref(ctypes.c_void_p()), None, work, ctypes.c_void_p(member)
                )

    def _prepare_seat(self, member: int) -> None:
        seat = self._seats + member * _SEAT_BYTES
        ctypes.memset(seat, 0, _SEAT_BYTES)
        self._libc.pthread_mutex_init(ctypes.c_void_p(seat + Seat.MUTEX * 8), None)
        self._libc.pthread_cond_init(ctypes.c_void_p(seat + Seat.CONDITION * 8), None)

    def _start_afresh(self) -> None:
        self._prepare_seat(0)
        self.size = 1


_team: Team | None = None


def team() -> Team:
    """The team, which starts without workers."""
    global _team
    with compiling:
        if _team is None:
            _team = Team()
        return _team
