"""Keeping a script from destroying files with Python's own functions, as `pickle.dump` to a checkpoint would.

What would overwrite a file from before the run goes to a scratch copy, which the script then sees in its
place. What would delete one does nothing. New files are really made.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from shapetape._dry_run.storage import Storage

_open, _stat, _copyfile = open, os.stat, shutil.copyfile


class _Overlay:
    def __init__(self, storage: Storage, scratch: str) -> None:
        self._saved, self._scratch, self._numbers = storage.saved, scratch, itertools.count()
        # The scratch copy of each file that has one, by its real path.
        self._copies: dict[str, str] = {}
        # The device and inode of each file that the script has made.
        self._made: set[tuple[int, int]] = set()
        # `realpath` calls `lstat`, which is left alone, so nothing here calls itself.
        self._placeholder = self._new_copy()
        _open(self._placeholder, "x").close()

    def seen(self, function: Callable[..., Any], path: Any, *arguments: Any, **options: Any) -> Any:
        """`function` of the file that the script takes to be at `path`."""
        return function(self._resolved(path, options.get("dir_fd")), *arguments, **options)

    def open(self, file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        is_new = not set(mode).isdisjoint("wxa") and self._status(self._resolved(file)) is None
        overwrites = "w" in mode or ("+" in mode and "a" not in mode)
        path = self._writable(file, keeps="w" not in mode) if overwrites else self._resolved(file)
        opened = _open(path, mode, *arguments, **options)
        if is_new:
            self._note(opened.fileno())
        return opened

    def os_open(self, function: Callable[..., int], path: Any, flags: int, *rest: Any, **options: Any) -> int:
        folder = options.get("dir_fd")
        is_new = flags & os.O_CREAT and self._status(path, folder) is None
        descriptor = function(
            self._writable(path) if flags & os.O_TRUNC and folder is None else path, flags, *rest, **options
        )
        if is_new:
            self._note(descriptor)
        return descriptor

    def truncate(self, function: Callable[..., None], path: Any, length: int) -> None:
        function(self._writable(path, keeps=True), length)

    def remove(self, function: Callable[..., None], path: Any, *, dir_fd: int | None = None) -> None:
        real = os.path.realpath(path)
        is_ours = dir_fd is None and (self._saved.pop(real, None), self._copies.pop(real, None)) != (
            None,
            None,
        )
        if not self._is_precious(path, dir_fd) and not (is_ours and self._status(path) is None):
            function(path, dir_fd=dir_fd)

    def rmdir(self, function: Callable[..., None], path: Any, *, dir_fd: int | None = None) -> None:
        try:
            function(path, dir_fd=dir_fd)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # It may hold files that were spared.
                raise

    def rename(self, function: Callable[..., None], source: Any, target: Any, **options: Any) -> None:
        real = os.path.realpath(source)
        if os.path.isdir(source):
            if any(
                self._is_precious(os.path.join(top, x)) for top, _, names in os.walk(source) for x in names
            ):
                return
            inside = [x for x in self._saved if x.startswith(real + os.sep)]
            self._saved.update(
                {os.path.realpath(target) + x[len(real) :]: self._saved.pop(x) for x in inside}
            )
            if not (os.path.isdir(target) and os.listdir(target)):
                function(source, target, **options)
        elif real in self._saved or real in self._copies or self._is_precious(source):
            self._stand_in_at(source, target)
            self._saved.pop(real, None)
            self._copies.pop(real, None)
        elif self._is_precious(target):
            shutil.move(source, self._writable(target), _copyfile)
        else:
            function(source, target, **options)

    def copyfile(self, source: Any, target: Any, **options: Any) -> Any:
        if os.path.realpath(source) not in self._saved:
            return _copyfile(source, target, **options)
        self._stand_in_at(source, target)
        return target

    def _stand_in_at(self, source: Any, target: Any) -> None:
        real, new = os.path.realpath(source), os.path.realpath(target)
        if real in self._saved:
            self._saved[new] = self._saved[real]
        else:
            self._copies[new] = os.path.realpath(self._resolved(source))

    def _resolved(self, path: Any, folder: int | None = None) -> Any:
        if (
            folder is not None
            or not (self._copies or self._saved)
            or not isinstance(path, (str, os.PathLike))
        ):
            return path
        real = os.path.realpath(path)
        return self._copies.get(real) or (self._placeholder if real in self._saved else path)

    def _writable(self, path: Any, keeps: bool = False) -> Any:
        """Where to write in place of `path`. With `keeps`, the copy starts with its contents."""
        seen = self._resolved(path)
        if seen != self._placeholder and not self._is_precious(seen):
            return seen
        copy = self._new_copy()
        if keeps:
            _copyfile(seen, copy)
        self._saved.pop(os.path.realpath(path), None)
        self._copies[os.fsdecode(os.path.realpath(path))] = copy
        return copy

    def _is_precious(self, path: Any, folder: int | None = None) -> bool:
        """Whether it is a file with contents, from before the run."""
        status = self._status(path, folder)
        if status is None or not stat.S_ISREG(status.st_mode) or not status.st_size:
            return False
        return (status.st_dev, status.st_ino) not in self._made and not os.fsdecode(path).startswith(
            self._scratch
        )

    def _status(self, path: Any, folder: int | None = None) -> os.stat_result | None:
        try:
            return None if isinstance(path, int) else _stat(path, dir_fd=folder)
        except OSError:
            return None

    def _note(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        self._made.add((status.st_dev, status.st_ino))

    def _new_copy(self) -> str:
        return os.path.join(self._scratch, str(next(self._numbers)))


@contextlib.contextmanager
def files_spared(storage: Storage) -> Iterator[None]:
    """Inside the block, in every thread, no file from before it is overwritten or deleted."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.ExitStack() as patches,
    ):
        overlay = _Overlay(storage, os.path.realpath(scratch))
        wrappers: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("stat", "chmod", "utime"), overlay.seen),
            **dict.fromkeys(("remove", "unlink"), overlay.remove),
            **dict.fromkeys(("rename", "replace"), overlay.rename),
            "rmdir": overlay.rmdir,
            "truncate": overlay.truncate,
            "open": overlay.os_open,
        }
        for name, wrapper in wrappers.items():
            patches.enter_context(mock.patch.object(os, name, functools.partial(wrapper, getattr(os, name))))
        for module in (builtins, io):
            patches.enter_context(mock.patch.object(module, "open", overlay.open))
        patches.enter_context(mock.patch.object(shutil, "copyfile", overlay.copyfile))
        yield
