"""The statements that made the notebook's functions, classes and other values that cannot be looked into."""

from __future__ import annotations

import ast
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from shapetape._analysis.names import FUNCTIONS, bindings, edited_names, names_read_at_once
from shapetape._shapes.dim import Dim, same_name

_MISSING = object()
_Holds = Callable[[object], bool]


class _Definition(NamedTuple):
    statement: ast.stmt
    # Whether the name itself, and each that the statement read, still has the value from then.
    conditions: dict[str, _Holds]


class Definitions:
    """Remembers a statement for as long as running it again would give a value of the same type."""

    def __init__(self, namespace: Mapping[str, object]) -> None:
        self._namespace = namespace
        self._found: dict[str, _Definition] = {}

    def get(self, name: str) -> ast.stmt | None:
        """The statement that gave a global its present value."""
        found = self._found.get(name)
        if found and all(holds(self._namespace.get(n, _MISSING)) for n, holds in found.conditions.items()):
            return found.statement
        return None

    def snapshot(self, cell: ast.Module) -> dict[str, _Holds]:
        """The values that a cell may replace, for `learn`."""
        return {name: _same_as(self._namespace.get(name, _MISSING)) for name, _ in bindings(cell)}

    def learn(self, cell: ast.Module, before: Mapping[str, _Holds], finished: bool) -> None:
        """Note what a cell has defined. An unchanged value means that it did not get that far."""
        times_bound = Counter(name for name, _ in bindings(cell))
        edited = {name for s in cell.body if not isinstance(s, ast.ClassDef) for name in edited_names(s)}
        later: set[str] = set()
        for statement in reversed(cell.body):
            names = {name for name, _ in bindings(statement)}
            for name in names - later:
                is_new = not before[name](self._namespace.get(name, _MISSING))
                is_patched = isinstance(statement, ast.ClassDef) and name in edited
                if is_new and not is_patched and (finished or times_bound[name] == 1):
                    self._note(name, statement, later | names)
            later |= names

    def learn_history(self, cells: Iterable[ast.Module]) -> None:
        """Note the definitions of earlier cells, where there is no doubt which of them holds."""
        statements = {ast.dump(statement): statement for cell in cells for statement in cell.body}.values()
        times_bound = Counter(name for statement in statements for name, _ in bindings(statement))
        rebound = {name for name, count in times_bound.items() if count > 1}
        for statement in statements:
            for name in {name for name, _ in bindings(statement)} - rebound - self._found.keys():
                self._note(name, statement, rebound)

    def _note(self, name: str, statement: ast.stmt, rebound: set[str]) -> None:
        self._found.pop(name, None)
        read = names_read_at_once(statement)
        is_plain = isinstance(statement, (*FUNCTIONS, ast.ClassDef)) or (
            isinstance(statement, ast.Assign) and [ast.unparse(t) for t in statement.targets] == [name]
        )
        if is_plain and not read & rebound and name in self._namespace:
            conditions = {n: _same_as(self._namespace.get(n, _MISSING)) for n in {name, *read}}
            self._found[name] = _Definition(statement, conditions)


def _same_as(value: object) -> _Holds:
    """A test for this very value, which does not keep a large one alive."""
    if isinstance(value, type) and issubclass(value, Dim):
        return lambda now: isinstance(now, type) and same_name(now, value)
    if isinstance(value, type):  # A class is another once a method has been assigned to it.
        is_same, methods = weakref.ref(value), _methods_of(value)
        return lambda now: isinstance(now, type) and now is is_same() and _methods_of(now) == methods
    if isinstance(value, int | float | str):
        return lambda now: type(now) is type(value) and now == value
    if isinstance(value, list | dict | set):  # These change without becoming another object.
        return lambda now: False
    try:
        reference = weakref.ref(value)
    except TypeError:
        return lambda now: now is value
    return lambda now: now is not None and now is reference()


def _methods_of(cls: type) -> dict[str, int]:
    return {name: id(member) for name, member in vars(cls).items() if callable(member)}
