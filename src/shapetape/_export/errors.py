"""The error of `export`."""

from __future__ import annotations

from shapetape._core.errors import CaptureError
from shapetape._core.user_code import Place


class ExportError(CaptureError):
    """A function cannot be written as a file that computes the same at every size. Nothing was written."""

    __module__ = "shapetape"


def refusal(operation: str, place: Place | None, reason: str) -> ExportError:
    """The error for one operation, at the user's line."""
    where = "" if place is None else f" at {place[0]}:{place[1]}"
    return ExportError(f"export: {operation}{where} {reason}")
