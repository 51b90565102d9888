"""What the formats share: a tensor that is still in its file, and reading its bytes."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from shapetape._core.value import Notes
from shapetape._devices.dtypes import is_bfloat16
from shapetape._shapes.sizes import MAX_RANK

StrPath: TypeAlias = str | os.PathLike[str]

# The name of a tensor that was saved by itself, as NumPy calls it in an .npz file.
ONLY = "arr_0"

_CHUNK = 1 << 22


@dataclass(frozen=True)
class Stored:
    """What a header says of a tensor. `read` gives a new array, while the file is still open."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]
    # For each axis, the full name of its `Dim` class, or None.
    names: tuple[str | None, ...] | None = None
    notes: Notes | None = None
    # The dtype that `read` gives, if the header says so.
    dtype: np.dtype | None = None
    # For a tensor that is stored in bfloat16, which `read` widens: the same without that.
    read_bfloat16: Callable[[], np.ndarray] | None = None

    def read_for(self, dtype: np.dtype | None) -> np.ndarray:
        """`read`, with no detour through float32 if the elements are wanted in the file's bfloat16."""
        as_stored = dtype is not None and is_bfloat16(dtype) and self.read_bfloat16
        return (as_stored or self.read)()


@dataclass(frozen=True)
class Contents:
    """What a file holds."""

    tensors: Mapping[str, Stored]
    # Further names of tied weights, each with the name under which the weight is stored.
    ties: Mapping[str, str] = field(default_factory=dict)
    # In a checkpoint, all that is not a tensor.
    checkpoint: Mapping[str, Any] | None = None


class BadFile(ValueError):
    """A refusal that names its file already."""


@contextlib.contextmanager
def blamed(path: Path, member: str | None = None) -> Iterator[None]:
    """Turn whatever a decoder raises over bad contents into a `ValueError` that names where they are."""
    try:
        yield
    except BadFile:
        raise
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        # The system's own errors pass, except for a seek to where a damaged offset points.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        place = path if member is None else f"{path}, member {member!r}"
        raise BadFile(f"cannot load {place}: {error}") from None


def bytes_needed(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """The length of the data that a header announces."""
    if any(size < 0 for size in shape):
        raise ValueError(f"its header gives a negative size: {shape}")
    return math.prod(shape) * dtype.itemsize


def check_rank(rank: int) -> None:
    """Raise unless a tensor can have this many axes."""
    if not 0 <= rank <= MAX_RANK:
        raise ValueError(f"its header gives {rank} axes, and a tensor has 0 to {MAX_RANK}")


def check_length(shape: tuple[int, ...], dtype: np.dtype, present: int) -> None:
    """Raise unless exactly the bytes that a header announces are `present`."""
    needed = bytes_needed(shape, dtype)
    if present != needed:
        fault = "truncated" if present < needed else "too long"
        found = f"only {present}" if present < needed else "more"
        raise ValueError(
            f"it is {fault}: shape {shape} of {dtype.name} takes {needed} bytes, and {found} follow"
        )


def bytes_left(file: BufferedIOBase) -> int:
    """How much of an uncompressed file is still to be read."""
    return os.fstat(file.fileno()).st_size - file.tell()


def read_header(file: BufferedIOBase, length: int) -> bytes:
    """The next `length` bytes, which must be there."""
    data = file.read(length)
    if len(data) < length:
        raise ValueError("it is truncated: it ends inside its header")
    return data


def read_array(file: BufferedIOBase, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The next array in a file whose length has been checked. Not mapped, so the file may change later."""
    array = np.empty(shape, dtype)
    check_length(shape, dtype, file.readinto(array.reshape(-1).view(np.uint8).data))
    return array


def inflate_array(stream: BufferedIOBase, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The rest of a compressed stream. Memory grows with what arrives, not with what a header claims."""
    needed, data = bytes_needed(shape, dtype), bytearray()
    while chunk := stream.read(min(_CHUNK, needed + 1 - len(data))):
        data += chunk
    check_length(shape, dtype, len(data))
    return np.frombuffer(data, dtype).reshape(shape)


def unread(shape: tuple[int, ...], dtype: np.dtype, read: Callable[[], np.ndarray]) -> Contents:
    """The contents of a file of one array, of which only the header has been read."""
    return Contents({ONLY: Stored(shape, read, dtype=dtype)})


def alone(array: np.ndarray) -> Contents:
    """The contents of a file of one array."""
    return Contents({ONLY: Stored(array.shape, lambda: array)})
