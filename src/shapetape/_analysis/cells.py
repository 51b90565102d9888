"""Notebook code as modules that mypy can check.

A notebook defines names again, which mypy refuses within one module. So the code is cut wherever it does, and
each module imports what it uses from the one that last bound it.
"""

from __future__ import annotations

import ast
import copy
import itertools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shapetape._analysis.imports import OPT_IN
from shapetape._analysis.names import FUNCTIONS, bindings, edited_names, global_names, read_names

# A name that is defined nowhere, which mypy therefore takes to be of any type.
UNKNOWN = "_unknown_"

_GENERATED_NAME = re.compile(r"\b(_cell_\d+|_live)\.|(?<=\w)__\d+\b")
_GENERATED_PLACE = re.compile(r"\((at|called from) (?:line |(_cell_\d+|_live)\.py:)(\d+)\)")
_numbers = itertools.count(1)


class Source(NamedTuple):
    """Where mypy finds the type of a global name."""

    module: str
    name: str


@dataclass
class CellModule:
    """The text of a module, and the statements of the cell that it was written from."""

    name: str
    tree: ast.Module
    text: str

    def line_in_cell(self, line: int, column: int) -> int | None:
        """The line of the cell that a place in the text stands for, or None if it is not from the cell."""
        places = self._places.get(line)
        return min(places, key=lambda place: abs(place[0] - column))[1] if places else None

    @cached_property
    def _places(self) -> dict[int, list[tuple[int, int]]]:
        """For each line of the text, the column of each node and its line in the cell."""
        places = defaultdict(list)
        for written, original in zip(ast.walk(ast.parse(self.text)), ast.walk(self.tree)):
            if isinstance(written, ast.expr | ast.stmt) and (line := getattr(original, "lineno", 0)):
                places[written.lineno].append((written.col_offset, line))
        return places


def as_modules(cell: ast.Module, known: Mapping[str, Source]) -> list[CellModule]:
    """The modules for some code, given the sources of the globals from before it."""
    known = dict(known)
    runs = _runs([s for statement in copy.deepcopy(cell.body) for s in _simplified(statement)])
    binding_runs = Counter(name for run in runs for name in {n for s in run for n, _ in bindings(s)})
    rebound = {name for name, count in binding_runs.items() if count > 1}
    modules = []
    for run in runs:
        for statement in run:
            hide_from_functions(statement, rebound)
        bound: dict[str, Source] = {}
        modules.append(_module(run, known, bound))
        # Later modules would get an edited object from the module that made it, as it was then.
        edited = {name for statement in run for name in edited_names(statement)}
        known = {name: source for name, source in known.items() if name not in edited} | bound
    return modules


def is_axis(statement: ast.stmt) -> bool:
    """Whether a statement defines an axis name. One that is defined again is still the same name."""
    bases = statement.bases if isinstance(statement, ast.ClassDef) else ()
    return any(ast.unparse(base).rpartition(".")[2] == "Dim" for base in bases)


def readable(message: str, module: str, sources: Mapping[str, str]) -> str:
    """A message without the names and line numbers of generated modules, which the user has never seen."""

    def quoted(place: re.Match[str]) -> str:
        line = sources[place[2] or module].split("\n")[int(place[3]) - 1]
        return f"({place[1]} `{line.strip()}`)"

    return _GENERATED_NAME.sub("", _GENERATED_PLACE.sub(quoted, message))


def _simplified(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
        module = sys.modules.get(statement.module or "")
        names = getattr(module, "__all__", ())
        statement.names = [ast.alias(name) for name in names] or statement.names
    elif (
        isinstance(statement, ast.AnnAssign)
        and statement.value is not None
        and ast.unparse(statement.target) in read_names(statement.value)
    ):
        # In `x: T = f(x)` the old `x` has another type, so it is read one statement earlier.
        earlier = ast.Assign([ast.Name("_value_", ast.Store())], statement.value)
        statement.value = ast.copy_location(ast.Name("_value_", ast.Load()), statement)
        return [ast.copy_location(earlier, statement), statement]
    return [statement]


def _runs(statements: list[ast.stmt]) -> list[list[ast.stmt]]:
    """Cut a cell wherever mypy would refuse to give a name a new meaning."""
    runs: list[list[ast.stmt]] = [[]]
    declared: set[str] = set()
    used: set[str] = set()
    for statement in statements:
        binds = list(bindings(statement))
        if any(name in declared or (declares and name in used) for name, declares in binds):
            runs.append([])
            declared, used = set(), set()
        runs[-1].append(statement)
        declared.update(name for name, declares in binds if declares)
        used.update(name for name, _ in binds)
        if not isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            used.update(read_names(statement))
    return runs


def _module(statements: list[ast.stmt], known: Mapping[str, Source], bound: dict[str, Source]) -> CellModule:
    name = f"_cell_{next(_numbers)}"
    times_bound: Counter[str] = Counter()
    inherited: dict[str, None] = {}
    declared = {n for statement in statements for n, declares in bindings(statement) if declares}
    for statement in statements:
        inherited.update(dict.fromkeys(sorted(read_names(statement) - times_bound.keys() - declared)))
        times_bound.update(bound_name for bound_name, _ in bindings(statement))

    before = [OPT_IN]
    for used in inherited:
        if (source := known.get(used)) is None:
            continue  # mypy takes an undefined name to be of any type.
        if used in times_bound:
            before.append(f"import {source.module}; {used} = {source.module}.{source.name}")
            times_bound[used] += 1
        else:
            before.append(f"from {source.module} import {source.name} as {used}")
    # The declared type of a name bound several times is the union of them all; a copy has the last.
    changing = {n for n, count in times_bound.items() if count > 1 and n not in declared}
    for bound_name in times_bound.keys() - {"*"}:
        bound[bound_name] = Source(name, f"_last_{bound_name}" if bound_name in changing else bound_name)
    after = [f"_last_{n} = {n}" for n in sorted(changing)]
    for statement in statements:
        hide_from_functions(statement, changing)
    tree = ast.Module([*_generated(before), *statements, *_generated(after)], [])
    return CellModule(name, tree, ast.unparse(tree))


def hide_from_functions(statement: ast.stmt, changing: Collection[str]) -> None:
    """Which value of a changing global a function sees depends on when it is called, so it is unknown."""
    for node in ast.walk(statement):
        if isinstance(node, (*FUNCTIONS, ast.Lambda)):
            hidden = global_names(node).intersection(changing)
            for name in ast.walk(node):
                if isinstance(name, ast.Name) and name.id in hidden:
                    name.id = UNKNOWN


def _generated(lines: list[str]) -> list[ast.stmt]:
    tree = ast.parse("\n".join(lines))
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            node.lineno = 0
    return tree.body
