"""Collective operations on arrays. Each starts by checking that every rank is making the same call."""

from __future__ import annotations

import hashlib
import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import owns_array
from shapetape._core.value import Value, new_value
from shapetape._devices import CPU, Array, device_of
from shapetape._shapes import ShapeError
from shapetape.distributed._nccl import GpuRing

_LATENCY_SECONDS, _BYTES_PER_SECOND = 5e-5, 1e9
_LONGEST_NAP_SECONDS = 1e-3
# MPI counts elements in a C int.
_MOST_ELEMENTS = 1 << 30


class Collective(NamedTuple):
    """A collective call: its name, and a line for each thing in it that the ranks must agree on."""

    name: str
    items: tuple[str, ...]
    digest: int


def call_of(name: str, *items: str) -> Collective:
    """The call with its digest, which is all that travels while the ranks agree."""
    digest = hashlib.blake2b(repr((name, items)).encode(), digest_size=8).digest()
    return Collective(name, items, int.from_bytes(digest, "little", signed=True))


_LEAVE = call_of("exit")


class Channel:
    """The link between two or more ranks."""

    def __init__(self, mpi: Any, communicator: Any) -> None:
        self.rank: int = communicator.rank
        self.size: int = communicator.size
        self._mpi = mpi
        self._communicator = communicator
        self._rings: dict[str, GpuRing] = {}
        self._departed: int | None = None
        self._spare: Value | None = None

    def agree(self, call: Collective) -> None:
        """Wait for all ranks. Unless all are making this call, raise on all of them."""
        if self._departed is None:
            digests = np.empty(self.size, np.int64)
            mine = np.array([call.digest], np.int64)
            _wait(self._communicator.Iallgather(mine, digests), digests.nbytes)
            if digests.tolist() == [call.digest] * self.size:
                return
            calls = [Collective(*other) for other in self._communicator.allgather(tuple(call))]
            if _LEAVE not in calls:
                raise _disagreement(calls)
            self._departed = calls.index(_LEAVE)
        if call is not _LEAVE:
            raise RuntimeError(
                f"{call.name}: rank {self._departed} has exited while rank {self.rank} goes on; "
                "every rank must take the same number of steps"
            )

    def leave(self) -> None:
        """Meet the others once more, so that any that still expects this rank raises instead of hanging."""
        if not self._mpi.Is_finalized():
            self.agree(_LEAVE)

    def sum(self, flat: Array) -> Array:
        """The element-wise sum of a vector over the ranks."""
        device = device_of(flat)
        if device != CPU:
            if device not in self._rings:
                self._rings[device] = GpuRing(self._communicator, device)
            return self._rings[device].sum(flat)
        flat = np.ascontiguousarray(flat)
        total = self._room_for(flat)
        for part, result in zip(_pieces(flat), _pieces(total)):
            _wait(self._communicator.Iallreduce(part, result), part.nbytes)
        return total

    def fill(self, array: np.ndarray, root: int) -> None:
        """Make a row-major host array equal to that of `root`."""
        for part in _pieces(array.reshape(-1).view(np.uint8)):
            _wait(self._communicator.Ibcast(part, root), part.nbytes)

    def gather(self, item: Any) -> list[Any]:
        """A small Python object from every rank."""
        return list(self._communicator.allgather(item))

    def _room_for(self, flat: np.ndarray) -> np.ndarray:
        """The last sum's memory if it is free again, since faulting in new pages costs more than the sum."""
        spare = self._spare
        if spare is None or not owns_array(spare) or spare._data.size < flat.nbytes:
            spare = self._spare = new_value(np.empty(flat.nbytes, np.uint8), axes_of((flat.nbytes,)))
        return spare._data[: flat.nbytes].view(flat.dtype)  # type: ignore[no-any-return]


def _wait(request: Any, size: int) -> None:
    """Poll for as long as `size` bytes should take, then sleep between polls, for longer as time passes.

    MPI's own wait never sleeps, so on a busy machine it holds up the very rank that it waits for.
    """
    start, expected = time.monotonic(), _LATENCY_SECONDS + size / _BYTES_PER_SECOND
    while not request.Test():
        late = time.monotonic() - start - expected
        if late > 0:
            time.sleep(min(late / 20, _LONGEST_NAP_SECONDS))


def _pieces(flat: np.ndarray) -> list[np.ndarray]:
    return [flat[start : start + _MOST_ELEMENTS] for start in range(0, flat.size, _MOST_ELEMENTS)]


def _disagreement(calls: list[Collective]) -> Exception:
    first = calls[0]
    rank, other = next((rank, call) for rank, call in enumerate(calls) if call != first)
    if other.name != first.name:
        return RuntimeError(
            f"ranks disagree: rank 0 calls {first.name} while rank {rank} calls {other.name}; "
            "every rank must make the same calls in the same order"
        )
    pairs = itertools.zip_longest(first.items, other.items, fillvalue="nothing more")
    ours, theirs = next(pair for pair in pairs if pair[0] != pair[1])
    return ShapeError(f"{first.name}: ranks disagree: rank 0 has {ours}, where rank {rank} has {theirs}")
