"""Replacing a file all at once."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

# In the environment of the processes that a script starts under `shapetape dry-run`.
STARTED_BY_DRY_RUN = "SHAPETAPE_STARTED_BY_DRY_RUN"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is complete and on the disk.

    A symbolic link is written through, and the permissions and owner of an old file are kept.
    """
    if STARTED_BY_DRY_RUN in os.environ:
        raise RuntimeError(f"cannot save {path}: a dry run has started this process, and saves nothing")
    target = Path(os.path.realpath(path))
    try:
        old = _replaceable(target)
        # A private folder, which also catches any temporary file of the writer's own.
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            yield draft
            with draft.open("r+b") as file:
                if old is not None and hasattr(os, "chown"):
                    _keep_owner(draft, old)
                draft.chmod(stat.S_IMODE((old or _new_file_in(folder)).st_mode))
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise OSError(f"cannot save {path}: {error}") from None
        raise OSError(error.errno, error.strerror, str(path)) from None
    _flush_folder(target.parent)


def _replaceable(target: Path) -> os.stat_result | None:
    """The status of the old file, if any. Renaming would overwrite even what opening would refuse."""
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL
        raise OSError(code, "Not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return status


def _new_file_in(folder: str) -> os.stat_result:
    """The status that an ordinary new file gets. A writer may have made the draft a private one."""
    sample = Path(folder, "sample")
    sample.touch()
    return sample.stat()


def _keep_owner(draft: Path, old: os.stat_result) -> None:
    # One at a time: anyone may choose among their own groups, but only root may give a file away.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(draft, owner, group)


def _flush_folder(folder: Path) -> None:
    """Make the new name survive a power cut, on the systems that can open a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
