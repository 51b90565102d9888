"""Print a script or notebook with each line's shapes beside it, without running it."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from shapetape._analysis import documents
from shapetape._analysis.hints import hints
from shapetape._analysis.imports import UNREADABLE, Files
from shapetape._analysis.report import Report
from shapetape._command.check import located, status_of, unreadable, unreadable_cells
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
        document = documents.read(path, Files())
    except UNREADABLE as error:
        raise CommandError(as_text(unreadable(path, error))) from None
    report = analyse(document.program.sources, document.modules)
    findings = {f for f in located(report.problems, document.program, [document]) if f.path == path}
    findings.update(unreadable_cells(document))
    labels = _labels(document, report)
    for finding in sorted(findings):
        labels[finding.cell].setdefault(finding.line, []).append(f"{finding.severity}: {finding.message}")
    for part in document.parts:
        if part.cell:
            print(f"# %% cell {part.cell}")
        print(_annotated(part.text, labels[part.cell]))
    return status_of(findings)


def _labels(document: documents.Document, report: Report) -> dict[int, dict[int, list[str]]]:
    """What mypy knows, by cell and line. A script is cell 0."""
    labels: dict[int, dict[int, list[str]]] = {part.cell: {} for part in document.parts}
    for name in document.modules:
        shaped = [item for item in report.shaped if item.module == name]
        for hint in hints(document.program.sources[name], shaped):
            if place := document.place_of(name, hint.line, 0):
                part, line = place
                labels[part.cell].setdefault(line, []).append(hint.label)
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
