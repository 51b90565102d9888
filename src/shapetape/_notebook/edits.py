"""The names whose types cannot be trusted in a cell, because it changes what they hold.

The search knows neither scopes nor order. Doubting too much costs little: the run time still checks.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping

from shapetape._analysis.names import (
    FUNCTIONS,
    bindings,
    constructs,
    edited_names,
    global_names,
    read_names,
    roots_of,
)

_MAY_BIND_ANYTHING = re.compile(r"\b(exec|globals|vars|locals)\(|import \*|_magic\('(run|store|load|reset)")


def doubtful_names(
    cell: ast.Module,
    earlier: ast.Module,
    mistyped: Collection[str],
    tensors: Collection[str],
    data: Mapping[str, set[int]],
) -> set[str]:
    """What is edited in `cell` or by the `earlier` functions, or `mistyped`, and all that comes of those.

    Editing one of `tensors` keeps its shape. `data` tells which globals share objects.
    """
    nodes = [*ast.walk(cell), *ast.walk(earlier)]
    edited = set(edited_names(cell, tensors)) | set(edited_names(earlier, tensors))
    while more := set(_holders(nodes, edited, data)) - edited:
        edited |= more
    doubtful = (edited - {"self"}) | set(mistyped) | set(_bound_unseen(cell, nodes, data))
    flows = [_flow(node) for node in nodes if isinstance(node, ast.stmt)]
    while more := {name for read, bound in flows if read & doubtful for name in bound} - doubtful:
        doubtful |= more
    return doubtful


def names_in(statement: ast.stmt) -> set[str]:
    """The names that a statement computes with, without its blocks or a list that it adds to."""
    parts = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]
    if isinstance(statement, ast.AugAssign):
        parts = [statement]
    elif isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        parts = [*call.args] if getattr(call.func, "attr", None) == "append" else parts
    elif isinstance(statement, ast.Assign) and all(isinstance(t, ast.Subscript) for t in statement.targets):
        parts = [statement.value]
    return set[str]().union(*map(read_names, parts))


def _flow(statement: ast.stmt) -> tuple[set[str], set[str]]:
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        return global_names(statement), {statement.name}
    parts = (part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt))
    return names_in(statement), {name for part in parts for name, _ in bindings(part)}


def _holders(nodes: list[ast.AST], edited: set[str], data: Mapping[str, set[int]]) -> Iterator[str]:
    """The other names through which an edited object can be reached."""
    shared = set[int]().union(*(data.get(name, ()) for name in edited))
    yield from (name for name, parts in data.items() if parts & shared)
    editors = {
        node.name
        for node in nodes
        if isinstance(node, FUNCTIONS) and not constructs(node) and _edits_argument(node, edited)
    }
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in editors:
            receiver = [node.func] * isinstance(node.func, ast.Attribute)
            given = [*receiver, *node.args, *(keyword.value for keyword in node.keywords)]
            yield from (root for argument in given for root in roots_of(argument))
        elif isinstance(node, ast.Assign | ast.For):
            targets, value = (
                ([node.target], node.iter) if isinstance(node, ast.For) else (node.targets, node.value)
            )
            if any(name in edited for target in targets for name, _ in bindings(target)):
                yield from roots_of(value)


def _edits_argument(function: ast.FunctionDef | ast.AsyncFunctionDef, edited: set[str]) -> bool:
    """Every method has a `self`, so for that name only the method's own edits count."""
    arguments = {argument.arg for argument in function.args.args}
    return bool(arguments & (edited - {"self"}) or arguments.intersection(edited_names(function)))


def _bound_unseen(cell: ast.Module, nodes: list[ast.AST], data: Collection[str]) -> Iterator[str]:
    """The globals that get a new value where mypy does not look: in a function, a magic or a string."""
    yield from (name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    text = ast.unparse(cell)
    if _MAY_BIND_ANYTHING.search(text):
        yield from data
    for magic in re.findall(r"\.run_line_magic\('\w+', ['\"]([\w\s,]+)=", text):
        yield from re.findall(r"\w+", magic)
