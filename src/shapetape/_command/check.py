"""Report errors of shape, tape and kind in scripts and notebooks, without running them.

It needs no configuration, and reads none of mypy's.
"""

import argparse
import gc
from collections.abc import Iterator
from pathlib import Path

from shapetape._analysis import documents
from shapetape._analysis.cells import readable
from shapetape._analysis.documents import IGNORED, Document
from shapetape._analysis.imports import UNREADABLE, Files, Project, project_of
from shapetape._analysis.report import Problem
from shapetape._command.errors import require
from shapetape._command.findings import FORMATS, Finding

NOT_CHECKED = "not checked: "


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="files and folders (default: .)")
    parser.add_argument("--format", choices=FORMATS, default="text", help="github annotates a pull request")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="GLOB", help="leave out these files or folders"
    )


def run(arguments: argparse.Namespace) -> int:
    require("mypy", "mypy")
    from shapetape._analysis.engine import analyse
    from shapetape._command.discovery import discover, is_excluded

    paths = discover(arguments.paths or [Path()], arguments.exclude)
    named = {path.resolve() for path in arguments.paths}
    files, checked, findings = Files(), [], set()
    for path in paths:
        try:
            document = documents.read(path, files)
        except UNREADABLE as error:
            files.unreadable[path] = error
            continue
        if document.program.uses_shapetape:
            checked.append(document)
            findings.update(unreadable_cells(document))
    # An imported module is reported too, unless it belongs to another project.
    projects = {project_of(folder) for folder in {path.parent for path in paths}}
    for program in documents.merged(document.program for document in checked):
        gc.collect()  # mypy's own settings would keep every earlier run.
        for finding in located(analyse(program.sources).problems, program, checked):
            is_own = any(map(finding.path.is_relative_to, projects))
            if finding.path in named or (is_own and not is_excluded(finding.path, arguments.exclude)):
                findings.add(finding)
    for path, reason in files.unreadable.items():
        # A stray file that may have nothing to do with tensors must not fail the check.
        severity = "error" if path in named or _mentions_shapetape(path) else "warning"
        if path in named or not is_excluded(path, arguments.exclude):
            findings.add(unreadable(path, reason)._replace(severity=severity))

    for finding in sorted(findings):
        print(FORMATS[arguments.format](finding))
    print(_summary(findings, len(checked), len(paths)))
    return status_of(findings)


def located(problems: list[Problem], program: Project, checked: list[Document]) -> Iterator[Finding]:
    """The problems that the user is to see, at their places in the user's files."""
    notebooks = {name: document for document in checked for name, cell in document.modules.items() if cell}
    for module, span, severity, message, code in problems:
        if severity == "mismatch":
            continue
        message += f"  [{code}]" * (severity == "error")
        kind, message = ("error", NOT_CHECKED + message) if severity == "unread" else (severity, message)
        if path := program.path_of(module):
            yield Finding(path, 0, span.line, kind, message)
        elif module in notebooks and (place := notebooks[module].place_of(module, span.line, span.column)):
            part, line = place
            if not IGNORED.search(part.text.split("\n")[line - 1]):
                message = readable(message, module, program.sources)
                yield Finding(notebooks[module].path, part.cell, line, kind, message)


def unreadable_cells(document: Document) -> list[Finding]:
    """The cells of a notebook that have a syntax error."""
    return [unreadable(document.path, p.syntax_error, p.cell) for p in document.parts if p.syntax_error]


def unreadable(path: Path, error: BaseException, cell: int = 0) -> Finding:
    """That a file or cell was not checked, and why."""
    if isinstance(error, SyntaxError):
        return Finding(path, cell, error.lineno or 0, "error", NOT_CHECKED + error.msg)
    return Finding(path, 0, 0, "error", f"{NOT_CHECKED}{getattr(error, 'strerror', None) or error}")


def status_of(findings: set[Finding]) -> int:
    """1 for an error in the code, or else 2 if some code could not be checked."""
    errors = [finding for finding in findings if finding.severity == "error"]
    return min((1 + error.message.startswith(NOT_CHECKED) for error in errors), default=0)


def _mentions_shapetape(path: Path) -> bool:
    try:
        return b"shapetape" in path.read_bytes().replace(b"\0", b"")  # UTF-16 has a zero between letters.
    except OSError:
        return False


def _summary(findings: set[Finding], checked: int, seen: int) -> str:
    skipped = [finding for finding in findings if finding.message.startswith(NOT_CHECKED)]
    errors = sum(finding.severity == "error" for finding in findings.difference(skipped))
    counts = f"checked {_counted(checked, 'file')} with tensors" + f", of {seen}" * (seen != checked)
    rest = f"; {len(skipped)} could not be read" * bool(skipped)
    return f"Found {_counted(errors, 'error')} ({counts}{rest})"


def _counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count != 1)}"
