"""Running kernels at every vector width, on buffers that end at a page that faults."""

import ctypes
import mmap
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np

from shapetape._kernels.cpu.code import emitted
from shapetape._kernels.cpu.kernel import Kernel
from shapetape._kernels.cpu.runtime.engine import object_code
from shapetape._kernels.cpu.runtime.program import _per_thread, program_of
from shapetape._kernels.cpu.target import AVX2, AVX512, NEON, SSE, host_target, runs_here


def _runnable(target, threads):
    """The target itself if this processor has its instructions, else its schedule on the host's."""
    host = host_target()
    if not runs_here(target):
        own = {name: getattr(host, name) for name in ("architecture", "cpu", "features", "converts_half")}
        target = replace(target, **own)
    return replace(target, threads=threads)


TARGETS = {"avx512": _runnable(AVX512, 3), "avx2": _runnable(AVX2, 2), "sse": _runnable(SSE, 1)}
FOREIGN_TARGETS = {"neon": replace(NEON, threads=2), "avx512": replace(AVX512, threads=2)}


def guarded(array, at_start=False):
    """A dense copy that ends (or starts) right at a page that cannot be touched."""
    array = np.asarray(array)
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for page in (0, mmap.PAGESIZE + room):
        address = ctypes.c_void_p(memory.ctypes.data + page)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (0 if at_start else room - array.nbytes)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _code(kernel):
    return emitted(kernel) if isinstance(kernel, Kernel) else kernel


def run_kernel(kernel, *arrays):
    """Run on guarded copies of the arrays, once for each end, and return the copies.

    The workspace is guarded too, and starts as zeros one time and as NaN the other.
    """
    program = program_of(_code(kernel))
    runs = [tuple(guarded(array, at_start) for array in arrays) for at_start in (True, False)]
    for copies, filler in zip(runs, (0, -1)):
        words = guarded(np.full(program.workspace_bytes // 8, filler))
        workspace = SimpleNamespace(size=words.nbytes, address=words.ctypes.data, words=words)
        with mock.patch.object(_per_thread, "workspace", workspace):
            program(copies)
    for first, second in zip(*runs):
        assert first.tobytes() == second.tobytes(), "two runs differ"
    return runs[0]


def compile_only(kernel):
    """The object code of a kernel whose target this processor may not be able to run."""
    return object_code(list(dict.fromkeys(_code(kernel).routines)))
