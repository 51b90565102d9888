"""Object files kept on disk, so that another process need not compile the same routines.

An object file holds several routines, and is named by its own checksum. For each routine there is a small
file, named by the routine's key, that holds the name of its object file. Nothing is locked: a file that is
half written, damaged or gone fails the checksum, and the routine is compiled again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import platformdirs

MOST_BYTES = 128 << 20

# The folder is scanned each time that this share of the bound has been written.
_SLACK = 1 / 8
# Even the smallest file takes a block of the disk.
_BLOCK = 4096


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class DiskCache:
    """The cache for one `version` of the compiler. Whatever goes wrong with the disk is a miss."""

    def __init__(self, version: str) -> None:
        self._version = version
        root = os.environ.get("SHAPETAPE_CACHE_DIR") or platformdirs.user_cache_dir("shapetape")
        self._folder = Path(os.path.expanduser(root), "kernels")

    def find(self, routine: str) -> str | None:
        """The name of the object file that should hold this routine."""
        name = self._read(self._key(routine)).decode(errors="replace")
        return name if len(name) == len(_digest(b"")) and name.isalnum() else None

    def read(self, name: str) -> tuple[list[str], bytes] | None:
        """The routines that an object file holds, and its code."""
        entry = self._read(name)
        version, _, rest = entry.partition(b"\n")
        routines, _, code = rest.partition(b"\n")
        is_sound = _digest(entry) == name and version == self._version.encode()
        return (routines.decode().split(), code) if is_sound else None

    def write(self, routines: Iterable[str], code: bytes) -> None:
        """Keep an object file, and make room for it by deleting what was used longest ago."""
        routines = list(routines)
        entry = f"{self._version}\n{' '.join(routines)}\n".encode() + code
        name = _digest(entry)
        with contextlib.suppress(OSError):
            # Only its owner may write to it, since what it holds gets executed.
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._path(name).write_bytes(entry)
            for routine in routines:
                self._path(self._key(routine)).write_bytes(name.encode())
            # All processes append a byte for each block that they write.
            with self._path("written").open("ab", buffering=0) as tally:
                tally.write(bytes(len(routines) + 1 + len(entry) // _BLOCK))
                if tally.tell() * _BLOCK > MOST_BYTES * _SLACK:
                    tally.truncate(0)
                    self._prune()

    def _key(self, routine: str) -> str:
        return _digest(f"{self._version} {routine}".encode())

    def _path(self, name: str) -> Path:
        return self._folder / name

    def _read(self, name: str) -> bytes:
        data = b""
        with contextlib.suppress(OSError), open(self._path(name), "rb", buffering=0) as file:
            data = file.read()
            os.utime(file.name)
        return data

    def _prune(self) -> None:
        with os.scandir(self._folder) as entries:
            files = [(entry.stat(), entry.path) for entry in entries]
        used = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            used += max(status.st_size, _BLOCK)
            if used > MOST_BYTES * (1 - _SLACK):
                Path(path).unlink(missing_ok=True)
