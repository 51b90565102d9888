"""Finding the user's line behind a call into shapetape, and warning there."""

from __future__ import annotations

import sys
import warnings
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from shapetape._shapes.tracebacks import PACKAGE

# A file and a line number.
Place: TypeAlias = tuple[str, int]
Lines: TypeAlias = tuple[Place, ...]


def users_line() -> Place:
    """The innermost line being run that is not shapetape's own, or else the outermost."""
    frame = users_frame()
    return frame.f_code.co_filename, frame.f_lineno


def users_frame() -> FrameType:
    """The frame of `users_line`. For the library to call: it skips its caller unseen."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(PACKAGE) and (outer := frame.f_back) is not None:
        frame = outer
    return frame


def users_lines() -> Lines:
    """`users_line`, and while that is in a model's `forward`, the user's line that called it."""
    frame: FrameType | None = sys._getframe(2)
    lines: Lines = ()
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(PACKAGE):
            lines += ((code.co_filename, frame.f_lineno),)
            if code.co_name != "forward":
                break
        frame = frame.f_back
    return lines


class Site(NamedTuple):
    """A line at which to warn, perhaps after its frame has ended."""

    file: str
    line: int
    namespace: dict[str, Any]

    @classmethod
    def of(cls, frame: FrameType) -> Site:
        """Where `frame` is now."""
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)

    def warn_once(self, message: str) -> None:
        """Warn, but not a second time until the filters change, even if they say "always"."""
        # Where `warnings.warn` notes what it has shown. Python empties it when the filters change.
        shown = self.namespace.setdefault("__warningregistry__", {})
        module = self.namespace.get("__name__", "<string>")
        warnings.warn_explicit(message, UserWarning, self.file, self.line, module, shown)
        shown[message, UserWarning, self.line] = True


def warn_once(message: str) -> None:
    """`Site.warn_once` at the user's line."""
    Site.of(users_frame()).warn_once(message)
