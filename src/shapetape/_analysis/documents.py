"""Scripts and saved notebooks as programs, and the way back from a module to the user's own lines."""

from __future__ import annotations

import ast
import json
import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from shapetape._analysis import cells
from shapetape._analysis.imports import Files, Project, parse, program_of, search_path
from shapetape._analysis.mending import without_magics

IGNORED = re.compile(r"#\s*type:\s*ignore")


@dataclass
class DocumentPart:
    """A script, or one code cell of a notebook. `offset` lines of the document come before it."""

    text: str
    cell: int = 0
    offset: int = 0
    syntax_error: SyntaxError | None = None
    may_fail: bool = False


@dataclass
class Document:
    """A script or notebook, and the program that it makes with what it imports."""

    path: Path
    program: Project
    parts: list[DocumentPart]
    # Its own modules by name. A notebook's are written anew, so their lines must be traced back.
    modules: dict[str, cells.CellModule | None]

    def place_of(self, module: str, line: int, column: int) -> tuple[DocumentPart, int] | None:
        """The part and its line that a place in one of the modules stands for."""
        written = self.modules[module]
        if not (number := written.line_in_cell(line, column) if written else line):
            return None
        part = next(part for part in reversed(self.parts) if part.offset < number)
        return part, number - part.offset


def read(path: Path, files: Files) -> Document:
    """A script or notebook. Raises one of `UNREADABLE`."""
    if path.suffix == ".ipynb":
        return _notebook(path, files)
    if files.tree(path) is None:
        raise files.unreadable[path]
    program, name = program_of(path, files)
    return Document(path, program, [DocumentPart(files.text(path))], {name: None})


def merged(programs: Iterable[Project]) -> list[Project]:
    """As few programs as hold these, so that a module that many import is checked once."""
    groups: list[Project] = []
    for program in programs:
        if not any(group.absorb(program) for group in groups):
            groups.append(Project(dict(program.sources), dict(program.paths)))
    return groups


def _notebook(path: Path, files: Files) -> Document:
    """Its cells as they would run from top to bottom."""
    parts, whole, repeatable, offset = _code_cells(path), ast.Module([], []), set(), 0
    for part in parts:
        part.offset, offset = offset, offset + part.text.count("\n") + 1
        for statement in ast.increment_lineno(_tree_of(part), part.offset).body:
            if ast.dump(statement) not in repeatable:
                whole.body.append(statement)
            if isinstance(statement, ast.Import | ast.ImportFrom) or cells.is_axis(statement):
                repeatable.add(ast.dump(statement))
    modules = cells.as_modules(whole, {})
    program = Project({module.name: module.text for module in modules})
    program.add_imports(whole, "", search_path(path.parent), files)
    return Document(path, program, parts, {module.name: module for module in modules})


def _tree_of(cell: DocumentPart) -> ast.Module:
    """A cell that cannot be followed leaves unknown what it may assign."""
    try:
        if not cell.may_fail and (tree := parse(without_magics(cell.text))).body:
            return tree
    except SyntaxError as error:
        cell.syntax_error = error
    targets = " ".join(re.findall(r"^([\w ,]+)=(?!=)", cell.text, re.MULTILINE)).replace(",", " ").split()
    names = [name for name in targets if name.isidentifier() and not keyword.iskeyword(name)]
    return parse(" = ".join([*names, cells.UNKNOWN]))


def _code_cells(path: Path) -> list[DocumentPart]:
    try:
        notebook = json.loads(path.read_bytes())
        if notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python").lower() != "python":
            return []
        return [
            DocumentPart(
                re.sub(r"\r\n?", "\n", "".join(cell["source"])),
                number,
                may_fail="raises-exception" in cell.get("metadata", {}).get("tags", ()),
            )
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not a notebook of format 4 ({type(error).__name__}: {error})") from None
