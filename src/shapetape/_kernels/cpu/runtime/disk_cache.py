"""Bytes kept on disk under keys, so that another process need not compile the same things.

Nothing is locked. Each file starts with a checksum of its key and contents, so one that is half written,
damaged or misplaced is a miss, like one that is gone.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

MOST_BYTES = 256 << 20

# The folder is scanned each time that this share of the bound has been written.
_SLACK = 1 / 8
# Even the smallest file takes a block of the disk.
_BLOCK = 4096
_CHECKSUM_BYTES = 32


class DiskCache:
    """The entries of one `version` of whatever made them. Whatever goes wrong with the disk is a miss."""

    def __init__(self, version: bytes) -> None:
        self._version = hashlib.sha256(version).digest()
        root = os.environ.get("SHAPETAPE_CACHE_DIR") or _usual_folder()
        self._folder = os.path.join(os.path.expanduser(root), "kernels")

    def get(self, key: bytes) -> bytes | None:
        """What was put under `key`."""
        name, entry = self._name(key), b""
        with contextlib.suppress(OSError), open(os.path.join(self._folder, name), "rb", buffering=0) as file:
            entry = file.read()
            os.utime(file.name)
        data = entry[_CHECKSUM_BYTES:]
        return data if entry[:_CHECKSUM_BYTES] == _checksum(name, data) else None

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        """Keep some entries, and make room for them by deleting what was used longest ago."""
        with contextlib.suppress(OSError):
            # Only its owner may write to it, since what it holds gets executed.
            os.makedirs(self._folder, 0o700, exist_ok=True)
            for key, data in entries.items():
                name = self._name(key)
                Path(self._folder, name).write_bytes(_checksum(name, data) + data)
            # All processes append a byte for each block that they write.
            with Path(self._folder, "written").open("ab", buffering=0) as tally:
                tally.write(bytes(sum(1 + len(data) // _BLOCK for data in entries.values())))
                if tally.tell() * _BLOCK > MOST_BYTES * _SLACK:
                    tally.truncate(0)
                    self._prune()

    def _name(self, key: bytes) -> str:
        return hashlib.sha256(self._version + key).hexdigest()[:32]

    def _prune(self) -> None:
        with os.scandir(self._folder) as entries:
            files = [(entry.stat(), entry.path) for entry in entries]
        used = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            used += max(status.st_size, _BLOCK)
            if used > MOST_BYTES * (1 - _SLACK):
                Path(path).unlink(missing_ok=True)


def _usual_folder() -> str:
    import platformdirs  # Slow to import, beside a first step that finds everything here.

    return platformdirs.user_cache_dir("shapetape")


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()
