"""Scripts and saved notebooks as programs, and the way back from a module to the user's own lines."""

from __future__ import annotations

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from shapetape._analysis import cells
from shapetape._analysis.imports import Files, Program, parse, program_of, search_path
from shapetape._analysis.mending import without_magics
from shapetape._analysis.names import bindings
from shapetape._analysis.report import Span

IGNORED = re.compile(r"#\s*type:\s*ignore")
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass
class Part:
    """A script, or one code cell of a notebook."""

    path: Path
    text: str
    cell: int | None = None
    # Its modules by name. A cell's are written anew, so their lines must be traced back.
    modules: dict[str, cells.Module | None] = field(default_factory=dict)
    syntax_error: SyntaxError | None = None
    may_fail: bool = False

    def line_of(self, module: str, span: Span) -> int | None:
        """The line of the text that a place in one of its modules stands for."""
        written = self.modules[module]
        return written.line_in_cell(span.line, span.column) if written else span.line


def read(path: Path, files: Files) -> tuple[Program, list[Part]]:
    """A script or notebook with what it imports. Raises one of `UNREADABLE`."""
    if path.suffix == ".ipynb":
        return _notebook(path, files)
    if files.tree(path) is None:
        raise files.unreadable[path]
    program, name = program_of(path, files)
    return program, [Part(path, files.text(path), modules={name: None})]


def merged(programs: Iterable[Program]) -> list[Program]:
    """As few programs as hold these, so that a module that many import is checked once."""
    groups: list[Program] = []
    for program in programs:
        if not any(group.absorb(program) for group in groups):
            groups.append(Program(dict(program.sources), dict(program.paths)))
    return groups


def _notebook(path: Path, files: Files) -> tuple[Program, list[Part]]:
    """Its cells as they would run from top to bottom."""
    program, parts, roots = Program(), _code_cells(path), search_path(path.parent)
    trees = list(map(_tree_of, parts))
    # An import or an axis name that is repeated word for word changes nothing.
    statements = {ast.dump(statement): statement for tree in trees for statement in tree.body}.values()
    meanings = Counter(name for s in statements if not isinstance(s, _IMPORTS) for name, _ in bindings(s))
    rebound = {name for name, count in meanings.items() if count > 1}
    known: dict[str, cells.Source] = {}
    for part, tree in zip(parts, trees):
        if part.syntax_error or not tree.body:
            known = {name: source for name, source in known.items() if not _may_assign(part.text, name)}
            continue
        program.add_imports(tree, "", roots, files)
        modules, bound = cells.as_modules(tree, known, rebound)
        part.modules = {module.name: module for module in modules}
        program.sources |= {module.name: module.text for module in modules}
        known |= bound
    return program, parts


def _tree_of(cell: Part) -> ast.Module:
    try:
        return parse(without_magics(cell.text))
    except SyntaxError as error:
        cell.syntax_error = error
        return ast.Module([], [])


def _may_assign(text: str, name: str) -> bool:
    return bool(re.search(rf"^[\w\s,]*\b{name}\b[\w\s,]*=", text, re.MULTILINE))


def _code_cells(path: Path) -> list[Part]:
    try:
        notebook = json.loads(path.read_bytes())
        if notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python").lower() != "python":
            return []
        return [
            Part(
                path,
                re.sub(r"\r\n?", "\n", "".join(cell["source"])),
                number,
                may_fail="raises-exception" in cell.get("metadata", {}).get("tags", ()),
            )
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not a notebook of format 4 ({type(error).__name__}: {error})") from None
