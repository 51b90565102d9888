"""Report errors of shape, tape and kind in scripts and notebooks, without running them.

It needs no configuration, and reads none of mypy's.
"""

import argparse
import gc
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from shapetape._analysis import documents
from shapetape._analysis.imports import UNREADABLE, Files, Program, project_of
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
    files, programs, parts, findings = Files(), [], [], set()
    for path in paths:
        try:
            program, own = documents.read(path, files)
        except UNREADABLE as error:
            files.unreadable[path] = error
            continue
        if program.uses_shapetape:
            programs.append(program)
            parts += own
    # An imported module is reported too, unless it belongs to another project.
    projects = {project_of(folder) for folder in {path.parent for path in paths}}
    for program in documents.merged(programs):
        gc.collect()  # mypy's own settings would keep every earlier run.
        for finding in located(analyse(program.sources).problems, program, parts):
            is_own = any(map(finding.path.is_relative_to, projects))
            if finding.path in named or (is_own and not is_excluded(finding.path, arguments.exclude)):
                findings.add(finding)
    findings.update(
        unreadable(part.path, part.syntax_error, part.cell) for part in parts if part.syntax_error
    )
    for path, reason in files.unreadable.items():
        # A stray file that may have nothing to do with tensors must not fail the check.
        severity = "error" if path in named or _mentions_shapetape(path) else "warning"
        if path in named or not is_excluded(path, arguments.exclude):
            findings.add(unreadable(path, reason)._replace(severity=severity))

    for finding in sorted(findings):
        print(FORMATS[arguments.format](finding))
    print(_summary(findings, len(programs), len(paths)))
    return status_of(findings)


def located(problems: list[Problem], program: Program, parts: list[documents.Part]) -> Iterator[Finding]:
    """The problems that the user is to see, at their places in the user's files."""
    cells: Mapping[str, documents.Part] = {name: part for part in parts if part.cell for name in part.modules}
    for module, span, severity, message, code in problems:
        if severity == "mismatch":
            continue
        message = re.sub(r"_cell_\d+\.", "", message) + f"  [{code}]" * (severity == "error")
        kind, message = ("error", NOT_CHECKED + message) if severity == "unread" else (severity, message)
        if part := cells.get(module):
            line = part.line_of(module, span)
            if line and not part.may_fail and not documents.IGNORED.search(part.text.split("\n")[line - 1]):
                yield Finding(part.path, part.cell or 0, line, 0, kind, message)
        elif path := program.path_of(module):
            yield Finding(path, 0, span.line, 0, kind, message)


def unreadable(path: Path, error: BaseException, cell: int | None = None) -> Finding:
    """That a file or cell was not checked, and why."""
    if isinstance(error, SyntaxError):
        return Finding(path, cell or 0, error.lineno or 0, 0, "error", NOT_CHECKED + error.msg)
    return Finding(path, 0, 0, 0, "error", f"{NOT_CHECKED}{getattr(error, 'strerror', None) or error}")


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
