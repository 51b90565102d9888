"""The system's threads, locks and clock, as native code calls them: POSIX's, or those of Windows."""

from __future__ import annotations

import ctypes
import sys
import time

from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register

if sys.platform == "win32":
    _system = ctypes.WinDLL("kernel32")
    _LOCK, _UNLOCK = "AcquireSRWLockExclusive", "ReleaseSRWLockExclusive"
    _SIGNAL, _YIELD = "WakeConditionVariable", "SwitchToThread"

    def start_thread(function: int, argument: int) -> None:
        """Start a thread that Python does not know of. A refusal is ignored."""
        _system.CreateThread(None, None, ctypes.c_void_p(function), ctypes.c_void_p(argument), 0, None)

    def prepare(mutex: int, condition: int) -> None:
        """The zeros at these addresses are already a mutex and a condition variable."""

    def wait(condition: Pointer, mutex: Pointer) -> None:
        """Release the mutex, sleep until a signal, and take the mutex again."""
        b = mutex.builder
        forever, exclusive = b.constant(-1, "int32"), b.constant(0, "int32")
        b.call_void("SleepConditionVariableSRW", condition.address, mutex.address, forever, exclusive)

    def nanoseconds(b: Builder, room: Pointer) -> Register:
        """The monotonic clock. `room` is two int64s to work in."""
        b.call_void("QueryPerformanceCounter", room.address)
        b.call_void("QueryPerformanceFrequency", (room + 1).address)
        return (room.load().to("float64") * 1e9 / (room + 1).load().to("float64")).to("int64")

else:
    _system = ctypes.CDLL(None)
    _LOCK, _UNLOCK = "pthread_mutex_lock", "pthread_mutex_unlock"
    _SIGNAL, _YIELD = "pthread_cond_signal", "sched_yield"

    def start_thread(function: int, argument: int) -> None:
        """Start a thread that Python does not know of. A refusal is ignored."""
        handle = ctypes.byref(ctypes.c_void_p())
        _system.pthread_create(handle, None, ctypes.c_void_p(function), ctypes.c_void_p(argument))

    def prepare(mutex: int, condition: int) -> None:
        """Make a mutex and a condition variable at these addresses, which hold zeros."""
        _system.pthread_mutex_init(ctypes.c_void_p(mutex), None)
        _system.pthread_cond_init(ctypes.c_void_p(condition), None)

    def wait(condition: Pointer, mutex: Pointer) -> None:
        """Release the mutex, sleep until a signal, and take the mutex again."""
        mutex.builder.call_void("pthread_cond_wait", condition.address, mutex.address)

    def nanoseconds(b: Builder, room: Pointer) -> Register:
        """The monotonic clock. `room` is two int64s to work in."""
        b.call_void("clock_gettime", b.constant(time.CLOCK_MONOTONIC, "int32"), room.address)
        return room.load() * 1_000_000_000 + (room + 1).load()


def lock(mutex: Pointer) -> None:
    mutex.builder.call_void(_LOCK, mutex.address)


def unlock(mutex: Pointer) -> None:
    mutex.builder.call_void(_UNLOCK, mutex.address)


def signal(condition: Pointer) -> None:
    """Wake a thread that waits on this condition variable, if there is one."""
    condition.builder.call_void(_SIGNAL, condition.address)


def offer_processor(b: Builder) -> None:
    """Let another thread run, if one is ready."""
    b.call_void(_YIELD)
