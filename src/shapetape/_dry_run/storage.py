"""The files that a dry run would have saved. It can load them again, as after early stopping."""

from __future__ import annotations

import errno
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shapetape._core.contents import device_array
from shapetape._core.value import Value
from shapetape._devices import CPU, Array
from shapetape._devices.dtypes import FLOAT32, is_bfloat16
from shapetape._devices.hollow import Hollow, dry_run_for
from shapetape._formats.axis_names import names_of
from shapetape._formats.stored import Contents, Stored


class Storage:
    """Headers, by the real path of their file."""

    def __init__(self) -> None:
        self.saved: dict[str, Contents] = {}
        # The scratch copy that the script sees in place of each other file that it has written.
        self.copies: dict[str, str] = {}
        # Whether Python's `open` has met one of `saved`, which it finds empty.
        self.was_opened = False

    def save(self, path: Path, tensors: Mapping[str, Value], checkpoint: Mapping[str, Any] | None) -> None:
        """Fail as the real save would for a wrong folder, which is better known now than after training."""
        target = os.path.realpath(path)
        if os.path.isdir(target) or not os.path.isdir(os.path.dirname(target)):
            code = errno.EISDIR if os.path.isdir(target) else errno.ENOENT
            raise OSError(code, os.strerror(code), str(path))
        # A tied weight is stored once.
        distinct = {id(x): _header(x) for x in tensors.values()}
        self.saved[target] = Contents({name: distinct[id(x)] for name, x in tensors.items()}, {}, checkpoint)

    def may_have_caused(self, error: BaseException) -> bool:
        """Whether another library may have failed on a file that was not really written."""
        if isinstance(error, (EOFError, ValueError)) and self.was_opened:
            return True
        return any(os.path.basename(x) in str(error) for x in (*self.saved, *self.copies) if not _exists(x))

    def find(self, path: Path) -> Contents | None:
        """What has been saved under this name, if anything."""
        return self.saved.get(os.path.realpath(path))


def _exists(path: str) -> bool:
    """On the disk itself: the script sees more through `os.stat`."""
    return os.access(path, os.F_OK)


def _header(tensor: Value) -> Stored:
    array = device_array(tensor, "save")
    # Without its memory, which a file would not hold on to.
    kept = Hollow(array.shape, array.dtype, CPU, array.elements) if type(array) is Hollow else array
    read, labels = functools.partial(_read, kept), (names_of(tensor.shape), tensor._notes)
    if is_bfloat16(tensor.dtype):
        return Stored(tensor._axes.plain, lambda: read().astype(FLOAT32), *labels, FLOAT32, read)
    return Stored(tensor._axes.plain, read, *labels, tensor.dtype)


def _read(array: Array) -> Any:
    return dry_run_for("load").hollow(array, device=CPU)
