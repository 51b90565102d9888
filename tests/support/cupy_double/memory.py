"""Memory pools that hand out and split blocks as CuPy's do, so that tests can count what a program holds."""

import weakref

import numpy as np

from tests.support.cupy_double import state

_UNIT = 512
pools = weakref.WeakSet()


class MemoryPointer:
    def __init__(self, memory, ptr, device_id):
        self._memory, self.ptr, self.device_id = memory, ptr, device_id

    def __add__(self, offset):
        return MemoryPointer(self._memory, self.ptr + offset, self.device_id)


class MemoryPool:
    """Only the accounts are real: each array has host memory of its own."""

    def __init__(self):
        self._blocks = []  # For each allocation from CUDA, its size and the (start, end) of the parts in use.
        pools.add(self)

    def malloc(self, size):
        memory = np.full(size, 255, np.uint8)
        self.account_for(memory)
        return MemoryPointer(memory, memory.ctypes.data, state.current.device)

    def account_for(self, array):
        """Take the smallest free piece that fits, or a new block, until `array` is freed."""
        size = -(-array.nbytes // _UNIT) * _UNIT
        if not size:
            return
        gaps = [(length, start, used) for length, start, used in self._gaps() if length >= size]
        if not gaps:
            self._blocks.append((size, []))
            gaps = [(size, 0, self._blocks[-1][1])]
        _, start, used = min(gaps, key=lambda gap: gap[0])
        used.append((start, start + size))
        weakref.finalize(array, used.remove, (start, start + size))

    def _gaps(self):
        for size, used in self._blocks:
            edges = [0, *(edge for part in sorted(used) for edge in part), size]
            yield from ((end - start, start, used) for start, end in zip(edges[::2], edges[1::2]))

    def total_bytes(self):
        return sum(size for size, _ in self._blocks)

    def free_bytes(self):
        return sum(length for length, _, _ in self._gaps())

    def free_all_blocks(self):
        state.wait_for_device("freeing memory")
        self._blocks = [block for block in self._blocks if block[1]]


# The pool of all other arrays. Keeping its accounts is slow, so only the tests that read them set it.
shared = None
