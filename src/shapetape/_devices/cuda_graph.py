"""CUDA C as launches that a GPU repeats with one call. Each of these works on the current device."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shapetape._devices.placement import Array

if TYPE_CHECKING:
    import cupy

# Giving memory back to CUDA waits for the whole device, which would spoil another thread's capture.
_capturing = threading.Lock()


class Launch(NamedTuple):
    """A call of a function that takes an array, and then 64-bit integers."""

    function: cupy.RawKernel
    blocks: int
    threads: int
    array: Array
    numbers: Sequence[int]

    def __call__(self) -> None:
        self.function((self.blocks,), (self.threads,), (self.array, *map(np.int64, self.numbers)))


def compiled(source: str, options: tuple[str, ...], names: Iterable[str]) -> dict[str, cupy.RawKernel]:
    """These functions of `source`, through NVRTC and CuPy's cache on disk."""
    import cupy

    module = cupy.RawModule(code=source, options=options)
    return {name: module.get_function(name) for name in names}


def captured(launches: Iterable[Launch]) -> cupy.cuda.Graph:
    """The launches as a CUDA graph, not yet run. The caller keeps their functions and arrays alive."""
    import cupy

    # The default stream cannot be captured. The graph then runs on whichever stream is current.
    with _capturing, cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            for launch in launches:
                launch()
        finally:
            graph = stream.end_capture()
    return graph


def seconds_each(launches: Sequence[Launch], repeats: int) -> float:
    """How long the GPU takes for the launches. They repeat in one graph, so Python's share is slight."""
    import cupy

    graph, start, end = captured([*launches] * repeats), cupy.cuda.Event(), cupy.cuda.Event()
    graph.launch()
    start.record()
    graph.launch()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / 1000 / repeats


def new_arena(nbytes: int) -> Array:
    """Memory for one call of a plan. It goes back to a pool that only arenas use.

    In CuPy's shared pool, the next small array would split the freed arena, and the next call would
    need a second one.
    """
    import cupy

    pool = _arena_pool(cupy.cuda.MemoryPool)
    if 0 < pool.free_bytes() < nbytes:
        with _capturing:
            pool.free_all_blocks()  # They are too small, so they would only stand beside the new one.
    return cupy.ndarray((nbytes,), np.uint8, pool.malloc(nbytes), (1,))


@functools.cache
def _arena_pool(make: type[cupy.cuda.MemoryPool]) -> cupy.cuda.MemoryPool:
    return make()


def strided_view(
    array: cupy.ndarray, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: Sequence[int]
) -> Array:
    """The memory from `offset` bytes into `array`, seen with these strides, which count elements."""
    import cupy

    if 0 in shape:
        return cupy.empty(shape, dtype)
    return cupy.ndarray(shape, dtype, array.data + offset, tuple(step * dtype.itemsize for step in strides))
