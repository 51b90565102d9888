"""Checking one cell against the live values, and deciding which of its errors are definite."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from shapetape._analysis import cells
from shapetape._analysis.imports import Files, Project, parse
from shapetape._analysis.names import bindings, read_names
from shapetape._analysis.report import Problem, Report
from shapetape._analysis.resident import ResidentMypy
from shapetape._notebook import guards, live, rewriting
from shapetape._notebook.definitions import Definitions
from shapetape._notebook.edits import doubtful_names, names_in

_TENSOR_TYPE = re.compile(r"\bTensor[0-4N]D\[.*?\]\"")
_AT_DEFAULTS = "at the defaults"  # Ends the message of an error that other arguments may avoid.
_TAPE_OR_KIND = re.compile(r"(, )?\b(NoneTape|OwnedTape|Real|Integer|Boolean)\b")


class CellError(NamedTuple):
    """An error on a line of a cell. One that is not definite depends on what happens when it runs."""

    line: int
    message: str
    is_definite: bool


def errors_of(
    cell: ast.Module, namespace: Mapping[str, Any], definitions: Definitions, mypy: ResidentMypy
) -> list[CellError]:
    """The cell's errors, without those that rest on a type that the run time would not hold it to."""
    check = _Check(cell, namespace, definitions)
    if not check.program.uses_shapetape:
        return []
    report = mypy.analyse(check.program.sources, check.modules)
    found = check.located(report)
    if not found:
        return []
    doubtful = check.doubtful(report)
    found = [
        (line, problem)
        for line, problem in found
        if not any(
            guards.is_expected(cell, n) or _names_on(cell, n) & doubtful for n in check.lines_of(problem)
        )
    ]
    errors = []
    for line, problem in _true_at_run_time(found, check, mypy):
        is_sure = all(guards.is_sure(cell, n, check.live.data, namespace) for n in check.lines_of(problem))
        message = cells.readable(problem.message, problem.module, check.program.sources)
        errors.append(CellError(line, message, is_sure and not message.endswith(_AT_DEFAULTS)))
    return errors


class _Check:
    """A cell as a program: its own modules, the live values that it reads, and the user's imported files."""

    def __init__(self, cell: ast.Module, namespace: Mapping[str, Any], definitions: Definitions) -> None:
        self.cell, rebound = cell, {name for name, _ in bindings(cell)}
        self.live = live.LiveModule(namespace, definitions, rebound)
        written = copy.deepcopy(cell)
        rewriting.open_tapes(written)
        arguments = {node.arg for node in ast.walk(cell) if isinstance(node, ast.arg)}
        stored = {n.id for n in ast.walk(cell) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        rewriting.replace_arrays(
            written, lambda name: None if name in arguments | stored else self.live.array_as_tensor(name)
        )
        for name in sorted(read_names(written)):
            self.live.declare(name)
        known = {name: cells.Source(live.MODULE, name) for name in self.live.names}
        written.body = [
            s for s in written.body if not (cells.is_axis(s) and getattr(s, "name", "") in self.live.axes)
        ]
        self.modules = {module.name: module for module in cells.as_modules(written, known)}
        self.earlier = parse(self.live.text)
        rewriting.open_tapes(self.earlier)
        self.earlier = parse(text := ast.unparse(self.earlier))
        self.program = Project({live.MODULE: text} | {name: m.text for name, m in self.modules.items()})
        files, roots = Files(), [Path.cwd()]
        for tree in (self.earlier, cell):
            self.program.add_imports(tree, "", roots, files)

    def located(self, report: Report) -> list[tuple[int, Problem]]:
        """The errors in the cell, each with its line there."""
        errors = (problem for problem in report.problems if problem.severity == "error")
        return [(line, p) for p in errors if not _is_of_tape_or_kind(p) and (line := self._line_of(p))]

    def lines_of(self, problem: Problem) -> list[int]:
        """The line of an error in the cell, and that of the call that led to it."""
        callers = map(int, re.findall(r"\(called from line (\d+)\)", problem.message))
        lines = [self._line_of(problem), *(self.modules[problem.module].line_in_cell(n, 0) for n in callers)]
        return list(filter(None, lines))

    def doubtful(self, report: Report) -> set[str]:
        """The names whose types may be wrong in this cell."""
        mistyped: set[str] = set()
        for problem in report.problems:
            is_mismatch = problem.severity == "mismatch" and re.search(r"Tensor|\w\[", problem.message)
            if (is_mismatch or _is_of_tape_or_kind(problem)) and (line := self._line_of(problem)):
                mistyped |= _handled_on(self.cell, line)
        tensors = {
            self.program.sources[item.module].split("\n")[item.span.line - 1][
                item.span.column : item.span.end_column
            ]
            for item in report.shaped
            if not item.is_tuple
        }
        return doubtful_names(self.cell, self.earlier, mistyped - self._libraries(), tensors, self.live.data)

    def rewritten(self, rewrite: Callable[[str], str]) -> dict[str, str]:
        """The program's sources, each changed."""
        return {name: rewrite(text) for name, text in self.program.sources.items()}

    def _libraries(self) -> set[str]:
        imports = (
            s for s in (*self.earlier.body, *self.cell.body) if isinstance(s, ast.Import | ast.ImportFrom)
        )
        return {name for s in imports if "shapetape" in ast.unparse(s) for name, _ in bindings(s)}

    def _line_of(self, problem: Problem) -> int | None:
        module = self.modules.get(problem.module)
        return module.line_in_cell(problem.span.line, problem.span.column) if module else None


def _names_on(cell: ast.Module, line: int) -> set[str]:
    around = guards.statements_at(cell, line)
    innermost = [s for s in around if s.lineno == around[-1].lineno]  # Several may share the line.
    return set[str]().union(*map(names_in, innermost))


def _handled_on(cell: ast.Module, line: int) -> set[str]:
    """The names that the statement on a line reads or binds."""
    simple = (s for s in guards.statements_at(cell, line) if not hasattr(s, "body"))
    return _names_on(cell, line) | {name for statement in simple for name, _ in bindings(statement)}


def _is_of_tape_or_kind(problem: Problem) -> bool:
    """Whether a value differs from an annotation only in what the annotation may not have meant to fix."""
    types = {_TAPE_OR_KIND.sub("", text) for text in _TENSOR_TYPE.findall(problem.message)}
    return problem.severity == "error" and problem.code != "shape" and len(types) == 1


def _true_at_run_time(
    found: list[tuple[int, Problem]], check: _Check, mypy: ResidentMypy
) -> list[tuple[int, Problem]]:
    """Leave out the errors of a name against a number, which the run time accepts at equal size.

    An error is of two sizes if it stays without any names, and of two names if it goes once they are one.
    """
    names = rewriting.axis_names(check.program.sources.values())
    if not any(names.intersection(re.findall(r"\w+", problem.message)) for _, problem in found):
        return found
    pairs = [(item, re.search(r"\((\w+) vs (\w+)\)", item[1].message)) for item in found]
    if of_names := [item for item, pair in pairs if pair and names.issuperset(pair.groups())]:
        return of_names
    unnamed = check.rewritten(lambda text: rewriting.without_axis_names(text, names))
    staying = {(p.module, p.span.line) for p in mypy.analyse(unnamed).problems if p.severity == "error"}
    of_sizes = [(line, p) for line, p in found if (p.module, p.span.line) in staying]
    if of_sizes:
        return of_sizes
    merged = check.rewritten(lambda text: rewriting.with_one_axis_name(text, names)) | rewriting.ONE_NAME
    problems = mypy.analyse(merged).problems
    return [] if any(p.severity == "error" and p.module in check.modules for p in problems) else found
