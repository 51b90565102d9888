"""Hints for a long file before its whole analysis is done: new at the edit, and old elsewhere."""

import ast
from collections.abc import Mapping
from pathlib import Path

from shapetape._analysis.hints import Hint
from shapetape._analysis.imports import parse
from shapetape._analysis.mending import without_unfinished_lines
from shapetape._analysis.names import FUNCTIONS
from shapetape._analysis.resident import ResidentMypy
from shapetape._editor.views import FileView, view_of


def draft_of(path: Path, open_files: Mapping[Path, str], before: FileView, mypy: ResidentMypy) -> FileView:
    """Analyse the definitions that were edited since `before`, and the code outside any function."""
    lines = open_files[path].split("\n")
    head = _in_common(lines, before.lines)
    tail = _in_common(lines[head:][::-1], before.lines[head:][::-1])
    try:
        statements = parse(without_unfinished_lines(open_files[path])).body
    except SyntaxError:
        return FileView(lines)
    first, last = head + 1, max(head + 1, len(lines) - tail)
    untouched = [
        range(s.lineno, (s.end_lineno or 0) + 1)
        for s in statements
        if isinstance(s, (*FUNCTIONS, ast.ClassDef))
        and not (s.lineno <= last and first <= (s.end_lineno or 0))
    ]
    skipped = {line for definition in untouched for line in definition}
    draft = view_of(path, open_files, mypy, skipped)
    shift = len(lines) - len(before.lines)
    unedited = (hint for hint in before.hints if not head < hint.line <= len(before.lines) - tail)
    moved = [Hint(h.line + shift * (h.line > head), h.column, h.label, {}) for h in unedited]
    hints = [h for h in draft.hints if h.line not in skipped] + [h for h in moved if h.line in skipped]
    return FileView(lines, hints=sorted(hints, key=lambda hint: hint[:2]))


def _in_common(a: list[str], b: list[str]) -> int:
    return next((count for count, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))
