"""Joining an MPI job, sharing a machine within it, and ending it when a rank fails."""

from __future__ import annotations

import atexit
import faulthandler
import importlib
import os
import signal
import sys
import time
from types import TracebackType
from typing import Any

from shapetape._kernels.cpu.runtime.threads import get_num_threads, set_num_threads, usable_processors
from shapetape.distributed._channel import Channel

# Where MPICH and its kin, Open MPI and Slurm tell a process how many there are.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_SECONDS_TO_FORWARD_OUTPUT = 0.2
_STANDARD_ERROR = 2


def join(timeout: float) -> tuple[Channel | None, int]:
    """The channel to the other ranks, if there are any, and this rank's number on its machine."""
    launched = _launched()
    if launched in (None, 1) and "PMIX_RANK" not in os.environ and "mpi4py.MPI" not in sys.modules:
        return None, 0
    mpi = _wait_for_every_rank_to_call_init(timeout)
    if mpi.COMM_WORLD.size == 1:
        if launched not in (None, 1):
            raise RuntimeError(
                f"distributed.init: {launched} processes were started, but each finds itself alone; "
                f"use the launcher that belongs to mpi4py's library, {mpi.get_vendor()[0]}"
            )
        return None, 0
    _end_job_on_error()
    # A communicator of our own, so that a program's own messages never meet ours.
    channel = Channel(mpi, mpi.COMM_WORLD.Dup())
    atexit.register(channel.leave)
    machine = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
    _share_cores(machine)
    return channel, int(machine.rank)


def share_of(mine: set[int], everyone: list[set[int]], usable: int) -> int:
    """The processors that fall to a rank, from each local rank's affinity and the container's quota."""
    rivals = sum(not mine.isdisjoint(theirs) for theirs in everyone)
    return max(1, usable // (len(everyone) if usable < len(mine) else rivals))


def _share_cores(machine: Any) -> None:
    mine = os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))
    threads = share_of(mine, machine.allgather(mine), usable_processors())
    if not os.environ.get("SHAPETAPE_NUM_THREADS"):
        set_num_threads(min(threads, get_num_threads()))
    # NumPy's BLAS has already sized its own pool for the whole machine.
    pools = importlib.import_module("threadpoolctl").ThreadpoolController().select(user_api="blas")
    for pool in pools.lib_controllers:
        pool.set_num_threads(min(threads, pool.num_threads))


def _launched() -> int | None:
    return next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), None)


def _wait_for_every_rank_to_call_init(timeout: float) -> Any:
    """Start MPI. The launcher overlooks a rank that exits before this, so the wait needs an end.

    MPI holds the interpreter's lock meanwhile, and only `faulthandler` has a timer that runs without it.
    All that it can print is the stack, so this function's name is the explanation.
    """
    faulthandler.dump_traceback_later(timeout, file=_STANDARD_ERROR, exit=True)
    try:
        return importlib.import_module("mpi4py.MPI")
    except ImportError as error:
        raise ImportError("several processes need mpi4py: pip install 'shapetape[mpi]'") from error
    finally:
        faulthandler.cancel_dump_traceback_later()


class _EndJob:
    """An exception hook. Without it a failed rank would wait for the others to finish, and they for it."""

    def __init__(self) -> None:
        self._report = sys.excepthook

    def __call__(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        world = mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None
        try:
            if world is not None:
                error.add_note(f"on rank {world.rank} of {world.size}")
            self._report(kind, error, traceback)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_SECONDS_TO_FORWARD_OUTPUT)  # The launcher drops what it has not passed on yet.
        finally:
            if world is not None:
                world.Abort(1)
            # Before MPI has started, the launcher ends the job only for a death by a signal.
            signal.raise_signal(signal.SIGTERM)


def _end_job_on_error() -> None:
    if not isinstance(sys.excepthook, _EndJob):
        sys.excepthook = _EndJob()


# Already at import, for a rank that fails on its way to `init`, as when its data is missing.
if _launched() not in (None, 1):
    _end_job_on_error()
