"""What an analysis finds. Lines count from 1, and columns from 0 in characters."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple


class Span(NamedTuple):
    """A stretch of source text."""

    line: int
    column: int
    end_line: int
    end_column: int


class Problem(NamedTuple):
    """Something that mypy said of a module.

    An `error` is one of shape, tape or kind. A `mismatch` is none of the user's concern, but shows that a
    type is not what mypy takes it for. `unread` is why the whole module was left out.
    """

    module: str
    span: Span
    severity: Literal["error", "note", "mismatch", "unread"]
    message: str
    code: str


class Shaped(NamedTuple):
    """An expression that is a tensor, or a tuple with some. `shapes` has an item for each of the tuple's."""

    module: str
    span: Span
    shapes: list[str | None]
    is_tuple: bool
    details: str


class Report(NamedTuple):
    """The problems of all modules, and the shapes in those that were asked about."""

    problems: list[Problem]
    shaped: list[Shaped]

    @classmethod
    def from_json(cls, data: Any) -> Report:
        """A report again, from the nested lists that JSON makes of one."""
        problems, shaped = data
        return cls(
            [Problem(module, Span(*span), *rest) for module, span, *rest in problems],
            [Shaped(module, Span(*span), *rest) for module, span, *rest in shaped],
        )


def more_precise(first: str | None, second: str | None) -> str | None:
    """Of two texts for one shape, that with fewer unknown parts, or else the first."""
    return min(filter(None, (first, second)), key=lambda text: ("..." in text, text.count("?")), default=None)


def characters(line: str, offset: int) -> int:
    """The column of an offset in UTF-8 bytes, which is how both Python's parser and mypy's count."""
    return offset if line.isascii() else len(line.encode()[:offset].decode(errors="ignore"))


def span_in(lines: list[str], line: int, offset: int, end_line: int | None, end_offset: int | None) -> Span:
    """The span for a parser's positions, of which any but the first may be missing or negative."""
    line = min(max(line, 1), len(lines))
    if end_line is None or end_offset is None or end_offset < 0 or not line <= end_line <= len(lines):
        end_line, end_offset = line, len(lines[line - 1].encode())
    start, end = characters(lines[line - 1], max(offset, 0)), characters(lines[end_line - 1], end_offset)
    return Span(line, start, end_line, end)
