"""Keeping a script from destroying files with Python's own functions, as `pickle.dump` to a checkpoint would.

What would change a file from before the run goes to a scratch copy, which the script then sees in its
place. So does a new file once there are tensors, since a later run might take its placeholders for data.
What would delete a file does nothing. Folders, and files from before the first tensor, are really made.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from shapetape._dry_run.run import DryRun

_stat, _copyfile = os.stat, shutil.copyfile
# It calls only `os.lstat`, which is left alone.
_real = os.path.realpath


class _Overlay:
    """Each public method takes the place of the `function` that it is given first."""

    def __init__(self, run: DryRun, scratch: str) -> None:
        self._run, self._scratch = run, scratch
        # By real path: what `st.save` has stored, and the scratch copy of each file that has one.
        self._saved, self._copies = run.storage.saved, run.storage.copies
        # The device and inode of each file that the script has made.
        self._made: set[tuple[int, int]] = set()
        self._has_spared = False
        # What Python's functions see of a file in `_saved`.
        self._empty = self._new_copy()

    def look(self, function: Callable[..., Any], path: Any, *arguments: Any, **options: Any) -> Any:
        return function(path if options.get("dir_fd") else self._seen_at(path), *arguments, **options)

    def open(
        self, function: Callable[..., Any], file: Any, mode: str = "r", *rest: Any, **options: Any
    ) -> Any:
        is_new = not set(mode).isdisjoint("wxa") and self._status(self._seen_at(file)) is None
        if is_new and "x" not in mode and self._run.calls and _is_in_a_folder(file):
            self._copies[_real(file)] = self._new_copy()
        changes = not set(mode).isdisjoint("wa+")
        path = self._writable(file, keeps="w" not in mode) if changes else self._seen_at(file)
        self._run.storage.was_opened |= path == self._empty
        opened = function(path, mode, *rest, **options)
        if is_new:
            self._note(opened.fileno())
        return opened

    def os_open(self, function: Callable[..., int], path: Any, flags: int, *rest: Any, **options: Any) -> int:
        folder = options.get("dir_fd")
        is_new = flags & os.O_CREAT and self._status(path, folder) is None
        if folder is None:
            path = self._writable(path) if flags & os.O_TRUNC else self._seen_at(path)
        descriptor = function(path, flags, *rest, **options)
        if is_new:
            self._note(descriptor)
        return descriptor

    def truncate(self, function: Callable[..., None], path: Any, length: int) -> None:
        function(self._writable(path, keeps=True), length)

    def remove(self, function: Callable[..., None], path: Any, *, dir_fd: int | None = None) -> None:
        link = self._link_at(path, dir_fd)
        was_ours = dir_fd is None and link is None and self._forget(path)
        if self._is_precious(path, dir_fd) if link is None else link not in self._made:
            self._has_spared = True
        elif not was_ours or self._status(path) is not None:
            function(path, dir_fd=dir_fd)

    def despite_spared(self, function: Callable[..., None], *arguments: Any, **options: Any) -> None:
        """Removing or making a folder or a link, where files that were spared may be in the way."""
        try:
            function(*arguments, **options)
        except OSError as error:
            if not (self._has_spared and error.errno in (errno.ENOTEMPTY, errno.EEXIST)):
                raise

    def symlink(self, function: Callable[..., None], src: Any, dst: Any, *rest: Any, **options: Any) -> None:
        target = os.path.join(os.path.dirname(dst), src)
        if self._seen_at(target) != target:  # A real link would lead nowhere afterwards.
            self._stand_in(target, dst)
            return
        before = self._link_at(dst)
        self.despite_spared(function, src, dst, *rest, **options)
        if before is None and (link := self._link_at(dst)):
            self._made.add(link)

    def rename(self, function: Callable[..., None], src: Any, dst: Any, **options: Any) -> None:
        if os.path.isdir(src):
            self._rename_folder(functools.partial(function, **options), _real(src), _real(dst))
        elif self._seen_at(src) != src or self._is_precious(src):
            self._stand_in(src, dst)
            self._forget(src)
        elif self._is_precious(dst):
            shutil.move(src, self._writable(dst), _copyfile)
        else:
            function(src, dst, **options)
            self._forget(dst)

    def copyfile(self, function: Callable[..., Any], src: Any, dst: Any, **options: Any) -> Any:
        if _real(src) not in self._saved:
            return function(src, dst, **options)
        self._stand_in(src, dst)
        return dst

    def listdir(self, function: Callable[..., list[Any]], path: Any = None) -> list[Any]:
        return [*function(path), *self._only_here(path)]

    def scandir(self, function: Callable[..., Any], path: Any = None) -> Any:
        if not (names := self._only_here(path)):
            return function(path)
        with function(path) as entries:
            return _Listing([*entries, *(_Entry(os.path.join(path or os.curdir, x)) for x in names)])

    def _only_here(self, folder: Any) -> list[str]:
        """The files in a folder that exist for the script alone."""
        if isinstance(folder, (int, bytes)) or not (self._saved or self._copies):
            return []
        top = _real(folder or os.curdir)
        paths = (x for x in {**self._saved, **self._copies} if os.path.dirname(x) == top)
        return [os.path.basename(x) for x in paths if self._status(x) is None]

    def _rename_folder(self, rename: Callable[[str, str], None], old: str, new: str) -> None:
        files: dict[str, Any]
        for files in (self._saved, self._copies):
            files |= {new + x[len(old) :]: files.pop(x) for x in list(files) if x.startswith(old + os.sep)}
        if any(self._is_precious(os.path.join(top, x)) for top, _, names in os.walk(old) for x in names):
            self._has_spared = True
        else:
            self.despite_spared(rename, old, new)

    def _stand_in(self, source: Any, target: Any) -> None:
        """Let the script see the file at `source` under another name too."""
        saved, seen = self._saved.get(_real(source)), _real(self._seen_at(source))
        self._forget(target)
        if saved is not None:
            self._saved[_real(target)] = saved
        else:
            self._copies[_real(target)] = seen

    def _forget(self, path: Any) -> bool:
        return any([self._saved.pop(_real(path), None), self._copies.pop(_real(path), None)])

    def _seen_at(self, path: Any) -> Any:
        """The file that the script takes to be at `path`."""
        if not (self._copies or self._saved) or not isinstance(path, (str, os.PathLike)):
            return path
        return self._empty if (real := _real(path)) in self._saved else self._copies.get(real, path)

    def _writable(self, path: Any, keeps: bool = False) -> Any:
        """Where to write in place of `path`. With `keeps`, a new copy starts with its contents."""
        seen = self._seen_at(path)
        if seen != self._empty and not self._is_precious(seen):
            return seen
        copy = self._new_copy()
        if keeps:
            _copyfile(seen, copy)
        self._forget(path)
        self._copies[os.fsdecode(_real(path))] = copy
        return copy

    def _is_precious(self, path: Any, folder: int | None = None) -> bool:
        """Whether it is a file with contents, from before the run."""
        status = self._status(path, folder)
        if status is None or not stat.S_ISREG(status.st_mode) or not status.st_size:
            return False
        is_copy = os.fsdecode(path).startswith(self._scratch)
        return not is_copy and (status.st_dev, status.st_ino) not in self._made

    def _status(self, path: Any, folder: int | None = None) -> os.stat_result | None:
        try:
            return None if isinstance(path, int) else _stat(path, dir_fd=folder)
        except OSError:
            return None

    def _link_at(self, path: Any, folder: int | None = None) -> tuple[int, int] | None:
        """The device and inode of a symbolic link."""
        with contextlib.suppress(OSError):
            if stat.S_ISLNK((status := os.lstat(path, dir_fd=folder)).st_mode):
                return status.st_dev, status.st_ino
        return None

    def _note(self, descriptor: int) -> None:
        status = os.fstat(descriptor)
        self._made.add((status.st_dev, status.st_ino))

    def _new_copy(self) -> str:
        descriptor, path = tempfile.mkstemp(dir=self._scratch)
        os.close(descriptor)
        return path


def _is_in_a_folder(file: Any) -> bool:
    return isinstance(file, (str, os.PathLike)) and os.path.isdir(os.path.dirname(_real(file)))


class _Entry:
    """An `os.DirEntry` for a file that exists for the script alone."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)

    def __fspath__(self) -> str:
        return self.path

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return True

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return False

    is_symlink = is_junction = is_dir

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)


class _Listing(contextlib.AbstractContextManager["_Listing"], Iterator[Any]):
    """What `os.scandir` gives."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Any:
        return next(self._entries)

    def __exit__(self, *exception: object) -> None:
        pass


@contextlib.contextmanager
def files_spared(run: DryRun) -> Iterator[None]:
    """Inside the block, in every thread, no file from before it is overwritten or deleted."""
    with contextlib.ExitStack() as stack:
        overlay = _Overlay(
            run, _real(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        )
        wrappers: dict[Callable[..., Any], list[tuple[object, str]]] = {
            overlay.open: [(builtins, "open"), (io, "open")],
            overlay.os_open: [(os, "open")],
            overlay.look: [(os, "stat"), (os, "chmod"), (os, "utime")],
            overlay.truncate: [(os, "truncate")],
            overlay.remove: [(os, "remove"), (os, "unlink")],
            overlay.despite_spared: [(os, "rmdir"), (os, "mkdir")],
            overlay.symlink: [(os, "symlink")],
            overlay.rename: [(os, "rename"), (os, "replace")],
            overlay.copyfile: [(shutil, "copyfile")],
            overlay.listdir: [(os, "listdir")],
            overlay.scandir: [(os, "scandir")],
        }
        for wrapper, places in wrappers.items():
            for module, name in places:
                stack.enter_context(
                    mock.patch.object(module, name, functools.partial(wrapper, getattr(module, name)))
                )
        yield
