"""Print a script or notebook with each line's shapes beside it, without running it."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from shapetape._analysis import documents
from shapetape._analysis.hints import hints
from shapetape._analysis.imports import UNREADABLE, Files, Program
from shapetape._analysis.report import Report, Span
from shapetape._command.check import located, status_of, unreadable
from shapetape._command.errors import CommandError, require
from shapetape._command.findings import as_text

_WIDEST_MARGIN = 72


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")


def run(arguments: argparse.Namespace) -> int:
    require("mypy", "mypy")
    from shapetape._analysis.engine import analyse

    path = arguments.file.resolve()
    try:
        program, parts = documents.read(path, Files())
    except UNREADABLE as error:
        raise CommandError(as_text(unreadable(path, error))) from None
    report = analyse(program.sources, [name for part in parts for name in part.modules])
    findings = {finding for finding in located(report.problems, program, parts) if finding.path == path}
    findings.update(unreadable(path, part.syntax_error, part.cell) for part in parts if part.syntax_error)
    for part in parts:
        labels = _labels(part, program, report)
        for finding in sorted(findings):
            if finding.cell == (part.cell or 0):
                labels.setdefault(finding.line, []).append(f"{finding.severity}: {finding.message}")
        if part.cell:
            print(f"# %% cell {part.cell}")
        print(_annotated(part.text, labels))
    return status_of(findings)


def _labels(part: documents.Part, program: Program, report: Report) -> dict[int, list[str]]:
    """What mypy knows of each line."""
    labels: dict[int, list[str]] = {}
    for name in part.modules:
        for hint in hints(program.sources[name], [item for item in report.shaped if item.module == name]):
            if line := part.line_of(name, Span(hint.line, 0, hint.line, hint.column)):
                labels.setdefault(line, []).append(hint.label)
    return labels


def _annotated(text: str, labels: Mapping[int, list[str]]) -> str:
    """The labels become comments in one column, as far as long lines allow."""
    lines = text.removesuffix("\n").split("\n")
    widths = [len(line) for number, line in enumerate(lines, 1) if number in labels]
    margin = max((width for width in widths if width <= _WIDEST_MARGIN), default=0)
    return "\n".join(
        f"{line:<{margin}}  # {'; '.join(labels[number])}" if number in labels else line
        for number, line in enumerate(lines, 1)
    )
