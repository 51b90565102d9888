"""What the editor shows of one file, for one state of the open files."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shapetape._analysis.hints import Hint, hints, label_of
from shapetape._analysis.imports import Files, program_of
from shapetape._analysis.mending import without_unfinished_lines
from shapetape._analysis.report import Problem, Shaped, Span
from shapetape._analysis.resident import ResidentMypy


@dataclass
class FileView:
    """The errors, hints and shaped expressions of a file, and the paths that they depend on."""

    lines: list[str]
    problems: list[Problem] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    shaped: list[Shaped] = field(default_factory=list)
    reads: set[Path] = field(default_factory=set)

    def shape_at(self, line: int, column: int) -> tuple[Span, str] | None:
        """The smallest tensor expression around a place, and what is known of it."""

        def holds(span: Span) -> bool:
            return span[:2] <= (line, column) < span[2:]

        for hint in self.hints:
            for span in filter(holds, hint.targets):
                return span, _joined(hint.targets[span], self._details(span, hint.targets[span]))
        around = [item for item in self.shaped if holds(item.span)]
        if not around:
            return None
        item = max(around, key=lambda item: (item.span[:2], -item.span.end_line, -item.span.end_column))
        return item.span, _joined(label_of(item), item.details)

    def _details(self, span: Span, shape: str) -> str:
        return next(
            (item.details for item in self.shaped if item.span == span and item.shapes == [shape]), ""
        )


def view_of(
    path: Path, open_files: Mapping[Path, str], mypy: ResidentMypy, skipped: Collection[int] = ()
) -> FileView:
    """Analyse one of the open files. Their text counts, whether it is saved or not."""
    mended = {other: without_unfinished_lines(text) for other, text in open_files.items()}
    files, view = Files(mended), FileView(open_files[path].split("\n"))
    is_installed = any(folder.name.endswith("-packages") for folder in path.parents)
    if is_installed or files.tree(path) is None:
        return view
    program, name = program_of(path, files)
    view.reads = set(filter(None, program.paths.values()))
    if not program.uses_shapetape:
        return view
    report = mypy.analyse(program.sources, [name], skipped)
    # Without a line that is still being typed, what follows may look wrong when it is not.
    unfinished = (n for n, (a, b) in enumerate(zip(view.lines, mended[path].split("\n")), 1) if a != b)
    first_unfinished = next(unfinished, len(view.lines) + 1)
    view.problems = [
        problem
        for problem in report.problems
        if problem.module == name and problem.severity != "mismatch" and problem.span.line < first_unfinished
    ]
    view.hints, view.shaped = hints(mended[path], report.shaped), report.shaped
    return view


def _joined(shape: str, details: str) -> str:
    return f"{shape}, {details}" if details else shape
