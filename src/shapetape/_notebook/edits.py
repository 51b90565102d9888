"""The names whose types cannot be trusted in a cell, because it changes what they hold.

The search knows neither scopes nor order. Doubting too much costs little: the run time still checks.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping

from shapetape._analysis.names import FUNCTIONS, bindings, read_names

_EDITING_METHODS = {
    "append",
    "extend",
    "insert",
    "pop",
    "remove",
    "reverse",
    "sort",
    "clear",
    "update",
    "apply",
}
_EDITING_METHODS |= {"setdefault", "add_module", "register_buffer", "register_parameter", "__setattr__"}
_HARMLESS_ATTRIBUTES = ("requires_grad", "training", "lr")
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
    edited = set(_edited(cell, tensors)) | set(_edited(earlier, tensors))
    while more := set(_holders(nodes, edited, data)) - edited:
        edited |= more
    doubtful = (edited - {"self"}) | set(mistyped) | set(_bound_unseen(cell, nodes, data))
    flows = [_flow(node) for node in nodes if isinstance(node, ast.stmt)]
    while more := {name for read, bound in flows if read & doubtful for name in bound} - doubtful:
        doubtful |= more
    return doubtful


def names_in(statement: ast.stmt) -> set[str]:
    """The names that a statement reads itself, without the statements in its blocks."""
    parts = (part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt))
    own = read_names(statement) if isinstance(statement, ast.AugAssign) else set()
    return own.union(*map(read_names, parts))


def _flow(statement: ast.stmt) -> tuple[set[str], set[str]]:
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        local = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and _is_stored(node)}
        local |= {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
        return read_names(statement) - local, {statement.name}
    parts = (part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt))
    return names_in(statement), {name for part in parts for name, _ in bindings(part)}


def _is_stored(node: ast.Name | ast.Attribute | ast.Subscript) -> bool:
    return not isinstance(node.ctx, ast.Load)


def _edited(node: ast.AST, tensors: Collection[str]) -> Iterator[str]:
    """The names at the root of what is edited, apart from an object that is being constructed."""
    target = None
    if isinstance(node, ast.Attribute | ast.Subscript) and _is_stored(node):
        target = None if getattr(node, "attr", None) in _HARMLESS_ATTRIBUTES else node.value
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _EDITING_METHODS:
        target = node.func
    elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "setattr" and node.args:
        target = node.args[0]
    if target and ast.unparse(target) not in tensors:
        yield from _roots(target)
    own = node.args.args[0].arg if isinstance(node, FUNCTIONS) and _constructs(node) else None
    for child in ast.iter_child_nodes(node):
        yield from (name for name in _edited(child, tensors) if name != own)


def _constructs(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return function.name in ("__init__", "__post_init__") and bool(function.args.args)


def _roots(node: ast.AST) -> Iterator[str]:
    """The names of which the value may be a part: `model` for `enumerate(model.blocks[1:])`."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        yield from _roots(node.value)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from _roots(node.func)
    elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("enumerate", "zip", "list", "getattr"):
        yield from (root for argument in node.args for root in _roots(argument))
    elif isinstance(node, ast.Tuple | ast.List):
        yield from (root for item in node.elts for root in _roots(item))


def _holders(nodes: list[ast.AST], edited: set[str], data: Mapping[str, set[int]]) -> Iterator[str]:
    """The other names through which an edited object can be reached."""
    shared = set[int]().union(*(data.get(name, ()) for name in edited))
    yield from (name for name, parts in data.items() if parts & shared)
    editors = {
        node.name
        for node in nodes
        if isinstance(node, FUNCTIONS) and not _constructs(node) and _edits_argument(node, edited)
    }
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in editors:
            receiver = [node.func] * isinstance(node.func, ast.Attribute)
            given = [*receiver, *node.args, *(keyword.value for keyword in node.keywords)]
            yield from (root for argument in given for root in _roots(argument))
        elif isinstance(node, ast.Assign | ast.For):
            targets, value = (
                ([node.target], node.iter) if isinstance(node, ast.For) else (node.targets, node.value)
            )
            if any(name in edited for target in targets for name, _ in bindings(target)):
                yield from _roots(value)


def _edits_argument(function: ast.FunctionDef | ast.AsyncFunctionDef, edited: set[str]) -> bool:
    """Every method has a `self`, so for that name only the method's own edits count."""
    arguments = {argument.arg for argument in function.args.args}
    return bool(arguments & (edited - {"self"}) or arguments.intersection(_edited(function, ())))


def _bound_unseen(cell: ast.Module, nodes: list[ast.AST], data: Collection[str]) -> Iterator[str]:
    """The globals that get a new value where mypy does not look: in a function, a magic or a string."""
    yield from (name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    text = ast.unparse(cell)
    if _MAY_BIND_ANYTHING.search(text):
        yield from data
    for magic in re.findall(r"\.run_line_magic\('\w+', ['\"]([\w\s,]+)=", text):
        yield from re.findall(r"\w+", magic)
