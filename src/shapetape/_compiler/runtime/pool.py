"""Host memory that is used again, because the system charges for each page of a new large array."""

from __future__ import annotations

import functools
import itertools
import math
import threading
import time
import weakref
from collections.abc import Callable

import numpy as np

from shapetape._core.references import unshared

ALIGNMENT = 64
_SMALLEST_POOLED = 1 << 15
_LARGEST_ROOMY_RESULT, _LARGEST_ROOMY_ARENA = 1 << 24, 1 << 30

# Stores just ahead of loads, counting within a page, delay them. NumPy's large arrays start near a page.
_PAGE, _SMALLEST_STAGGERED = 4096, 1 << 20
_page_offsets = itertools.cycle((1024, 2048, 3072))

# What eager mode keeps for good, in use or not, and how long it keeps more, or a size that nothing asks for.
OPEN_BYTES = 1 << 29
STALE_SECONDS = 2.0
# Past that allowance, a size may still have this many blocks.
_FEWEST_BLOCKS = 32


def writable(array: np.ndarray, owned: bool) -> np.ndarray:
    """`array` if it is `owned` and starts on a cache line, or else a row-major copy that is and does."""
    if owned and array.ctypes.data % ALIGNMENT == 0:
        return array
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy


def _block(size: int) -> np.ndarray:
    """Aligned bytes. Behind a memoryview, NumPy makes the block itself the base of every view of it."""
    boundary, offset = (_PAGE, next(_page_offsets)) if size >= _SMALLEST_STAGGERED else (ALIGNMENT, 0)
    memory = np.empty(size + boundary, np.uint8)
    return np.frombuffer(memory.data, np.uint8, size, (offset - memory.ctypes.data) % boundary)


class Pool:
    """Blocks of one size. A block is free when nothing else refers to it."""

    capacity = 0

    def __init__(self, size: int) -> None:
        self.size = size
        self.blocks: list[np.ndarray] = []

    def take(self) -> np.ndarray:
        """Bytes that nobody else is using. A thread that only looks at a block makes it seem taken."""
        for block in unshared(self.blocks):
            return block
        return self._grow()

    def _grow(self) -> np.ndarray:
        block = _block(self.size)
        # The oldest goes: its holder has kept it for longest, and may well keep it for good.
        self.blocks = [*self.blocks, block][-self.capacity :] if self.capacity else []
        return block


class OpenPool(Pool):
    """A pool that grows on demand.

    Together these hold `OPEN_BYTES`, or while they are busy, as much as has been in use at one time.
    """

    last_used = 0.0

    def take(self) -> np.ndarray:
        self.last_used = time.monotonic()
        return Pool.take(self)

    def _grow(self) -> np.ndarray:
        _forget_stale_sizes()
        # Giving up more than the new block's worth would only move the page faults elsewhere.
        wanted = min(_held() + self.size - OPEN_BYTES, self.size)
        for pool in sorted(open_pools.copy().values(), key=lambda pool: pool.last_used):
            if wanted > 0:
                wanted -= pool.release(wanted)
        self.capacity = max(_FEWEST_BLOCKS, OPEN_BYTES // self.size)
        block = super()._grow()
        if _held() > OPEN_BYTES:
            _sweeper.start()
        return block

    def release(self, wanted: int) -> int:
        """Give up free blocks until they come to `wanted` bytes, and say what they came to."""
        free = set(map(id, itertools.islice(unshared(self.blocks), math.ceil(wanted / self.size))))
        self.blocks = [block for block in self.blocks if id(block) not in free]
        return len(free) * self.size


def _held() -> int:
    return sum(pool.size * len(pool.blocks) for pool in list(open_pools.values()))


def _forget_stale_sizes() -> None:
    for pool in list(open_pools.values()):
        if pool.last_used < time.monotonic() - STALE_SECONDS:
            pool.blocks = []


class _Sweeper:
    """A thread that lives while the pools hold too much, since the program may never ask them again."""

    _thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._sweep, name="shapetape-pools", daemon=True)
            self._thread.start()

    def _sweep(self) -> None:
        while _held() > OPEN_BYTES:
            time.sleep(STALE_SECONDS)
            _forget_stale_sizes()


_sweeper = _Sweeper()


class Arena(Pool):
    """Memory for what a program's kernels pass to one another. All programs use the largest there is."""

    capacity = 2
    _largest: Callable[[], Arena | None] = lambda: None

    def take(self) -> np.ndarray:
        largest = Arena._largest()
        if largest is None or largest.size < self.size:
            if largest is not None:
                largest.blocks = []
            largest, Arena._largest = self, weakref.ref(self)
        for block in unshared(largest.blocks):
            return block
        return largest._grow()


# A pool lives as long as some program uses it.
_pools: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()
_arenas: weakref.WeakValueDictionary[int, Arena] = weakref.WeakValueDictionary()
open_pools: dict[int, OpenPool] = {}


class Claim:
    """What one program takes from the pools at each run.

    One whose sizes change `may_grow`. Its blocks then have room to spare, which costs nothing until it is
    written, so that a longer input finds most of its pages there already.
    """

    def __init__(self, may_grow: bool = False) -> None:
        self._may_grow = may_grow
        self._blocks: dict[int, int] = {}

    def arena(self, size: int) -> Callable[[], np.ndarray]:
        """A source of at least `size` bytes, which the program lets go of before it returns."""
        may_grow = self._may_grow and size < _LARGEST_ROOMY_ARENA
        size = _roomy(2 * size, 2 * _LARGEST_ROOMY_ARENA) if may_grow else _rounded(size)
        return _arenas.setdefault(size, Arena(size)).take

    def results(
        self, shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...]
    ) -> Callable[[], np.ndarray]:
        """A source of uninitialised arrays, dense under these element strides.

        The caller usually still holds the one before.
        """
        size = math.prod(shape) * dtype.itemsize
        strides = tuple([stride * dtype.itemsize for stride in strides])
        if size < _SMALLEST_POOLED:
            if np.empty(shape, dtype).strides == strides or not size:
                return functools.partial(np.empty, shape, dtype)
            return lambda: np.ndarray(shape, dtype, None, 0, strides)
        take = self._pool(_roomy(size, _LARGEST_ROOMY_RESULT) if self._may_grow else _rounded(size)).take
        return lambda: np.ndarray(shape, dtype, take(), 0, strides)

    def _pool(self, size: int) -> Pool:
        pool = _pools.setdefault(size, Pool(size))
        self._blocks[size] = self._blocks.get(size, 0) + 2
        pool.capacity = max(pool.capacity, self._blocks[size] + 1)
        return pool


class OpenClaim(Claim):
    """That of an eager kernel, of which a tape may hold any number of results."""

    def __init__(self) -> None:
        super().__init__(may_grow=True)

    def arena(self, size: int) -> Callable[[], np.ndarray]:
        return self._pool(_roomy(size, _LARGEST_ROOMY_RESULT)).take

    def _pool(self, size: int) -> Pool:
        return open_pools.get(size) or open_pools.setdefault(size, OpenPool(size))


def _rounded(size: int) -> int:
    """Sizes come in steps of a quarter at most, so that programs for similar shapes share."""
    step = max(ALIGNMENT, 1 << max(0, size.bit_length() - 3))
    return -(-max(size, 1) // step) * step


def _roomy(size: int, limit: int) -> int:
    """The next power of two, up to `limit`."""
    return 1 << (max(size, ALIGNMENT) - 1).bit_length() if size <= limit else _rounded(size)
