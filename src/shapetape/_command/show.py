"""Print a script or notebook with each line's shapes beside it. Only --dry-run executes it."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapetape._analysis import documents
from shapetape._analysis.hints import hints
from shapetape._analysis.imports import UNREADABLE, Files
from shapetape._analysis.report import Report, Shaped, span_in
from shapetape._command.check import located, status_of, unreadable, unreadable_cells
from shapetape._command.dry_run import executed, findings_of
from shapetape._command.errors import CommandError, require
from shapetape._command.findings import Finding, as_text, shown
from shapetape._shapes.wording import format_shape

if TYPE_CHECKING:
    from shapetape._dry_run.script import Outcome

_WIDEST_MARGIN, _MOST_SHAPES = 72, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument(
        "--dry-run", action="store_true", help="execute the script without data, to fill in unknown shapes"
    )
    parser.add_argument(
        "arguments", nargs="*", metavar="ARG", help="passed to the script; put -- before them"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.arguments and not arguments.dry_run:
        raise CommandError("show takes one file; further arguments are for the script, with --dry-run")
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
    if arguments.dry_run:
        with contextlib.redirect_stdout(sys.stderr):
            outcome = executed(path, arguments.arguments, shows_shapes=True)
        report = _filled_in(report, outcome, document)
        findings = _with_failure(findings, findings_of(outcome), path)
    labels = _labels(document, report)
    for finding in sorted(findings):
        labels[finding.cell].setdefault(finding.line, []).append(f"{finding.severity}: {finding.message}")
    for part in document.parts:
        if part.cell:
            print(f"# %% cell {part.cell}")
        print(_annotated(part.text, labels[part.cell]))
    return status_of(findings)


def _filled_in(report: Report, outcome: Outcome, document: documents.Document) -> Report:
    """The shapes that the run saw, wherever mypy knows less than the whole shape."""
    (module,) = document.modules
    lines = document.program.sources[module].split("\n")
    shaped = {item.span: item for item in report.shaped if item.module == module}
    for (_, *position), sightings in outcome.shapes.items():
        span = span_in(lines, *position)
        if span not in shaped or any("?" in (x or "") or "..." in (x or "") for x in shaped[span].shapes):
            shapes = [_alternatives(column) for column in zip(*sightings)]
            shaped[span] = Shaped(module, span, shapes, len(shapes) > 1, "")
    return report._replace(shaped=list(shaped.values()))


def _alternatives(sightings: Sequence[Any]) -> str | None:
    shapes = list(dict.fromkeys(format_shape(axes.sizes) for axes in sightings if axes))
    return " or ".join(shapes[:_MOST_SHAPES] + ["others"] * (len(shapes) > _MOST_SHAPES)) or None


def _with_failure(findings: set[Finding], of_run: Sequence[Finding], path: Path) -> set[Finding]:
    """A failure of the run shows at its innermost line in this file, unless mypy has an error there."""
    failure = next((x for x in of_run if x.severity != "note"), None)
    if failure is None:
        return findings
    if failure.path != path:
        line = next((x.line for x in of_run if x.path == path and failure.severity == "error"), 1)
        message = f"{failure.message} (at {shown(failure.path)}:{failure.line})"
        failure = failure._replace(path=path, line=line, message=message)
    is_known = any(x.line == failure.line and x.severity == "error" for x in findings)
    return findings if is_known else {*findings, failure._replace(line=failure.line or 1)}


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
