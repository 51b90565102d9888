"""Which global names a statement reads, binds and edits."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Collection, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_OWN_SCOPE = (*_DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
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
_EDITING_METHODS |= {"set_submodule", "register_forward_hook", "register_forward_pre_hook"}
_MAKES_A_TENSOR = re.compile(r"(new_)?(zeros|ones|full|empty|eye|clone)(_like)?")
_HARMLESS_ATTRIBUTES = ("requires_grad", "training", "lr")


def read_names(statement: ast.AST) -> set[str]:
    """Every name that the statement may read, at any depth, also in an annotation written as a string."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        for annotation in filter(None, (getattr(node, "annotation", None), getattr(node, "returns", None))):
            names.update(re.findall(r"[^\W\d]\w*", ast.unparse(annotation)))
    return names


def global_names(definition: ast.AST) -> set[str]:
    """The names that a function or class reads, without any that it also has as a local."""
    inside = list(ast.walk(definition))
    local = {node.arg for node in inside if isinstance(node, ast.arg)}
    local |= {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return read_names(definition) - local


def names_read_at_once(statement: ast.stmt) -> set[str]:
    """The names that running the statement reads, without those that its functions read when called."""
    outline = copy.deepcopy(statement)
    for node in ast.walk(outline):
        if isinstance(node, FUNCTIONS):
            node.body = [ast.Pass()]
        elif isinstance(node, ast.Lambda):
            node.body = ast.Constant(None)
    return read_names(outline)


def bindings(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each global name that a statement binds, and whether that declares it, so that mypy fixes its type."""
    if isinstance(node, _DEFINITIONS):
        yield node.name, True
    elif isinstance(node, (ast.Import, ast.ImportFrom)):
        yield from ((alias.asname or alias.name.partition(".")[0], True) for alias in node.names)
    elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
        yield node.target.id, True
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id, False
    elif not isinstance(node, _OWN_SCOPE):
        for child in ast.iter_child_nodes(node):
            yield from bindings(child)


def edited_names(node: ast.AST, tensors: Collection[str] = ()) -> Iterator[str]:
    """The names at the root of what is edited, apart from `tensors` and an object being constructed."""
    target = None
    tensors = {*tensors, *_own_values(node)} if isinstance(node, FUNCTIONS) else tensors
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        target = None if getattr(node, "attr", None) in _HARMLESS_ATTRIBUTES else node.value
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _EDITING_METHODS:
        target = getattr(node.func, "value", None)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "setattr" and node.args:
        target = node.args[0]
    if target and ast.unparse(target) not in tensors:
        yield from roots_of(target)
    own = node.args.args[0].arg if isinstance(node, FUNCTIONS) and constructs(node) else None
    for child in ast.iter_child_nodes(node):
        yield from (name for name in edited_names(child, tensors) if name != own)


def _own_values(function: ast.AST) -> set[str]:
    """The locals that only ever hold a list, dict or tensor that the function has just made."""
    nodes = list(ast.walk(function))
    made = {n.targets[0] for n in nodes if isinstance(n, ast.Assign) and _is_new(n.value)}
    stored = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    others = {node.id for node in stored if node not in made}
    others |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    others |= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return {node.id for node in stored} - others


def _is_new(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        return _MAKES_A_TENSOR.fullmatch(getattr(value.func, "attr", "")) is not None
    return isinstance(value, ast.List | ast.Dict | ast.ListComp | ast.DictComp)


def constructs(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether this method sets up its first argument."""
    return function.name in ("__init__", "__post_init__") and bool(function.args.args)


def roots_of(node: ast.AST) -> Iterator[str]:
    """The names of which the value may be a part: `model` for `enumerate(model.blocks[1:])`."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        yield from roots_of(node.value)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        yield from roots_of(node.func)
    elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("enumerate", "zip", "list", "getattr"):
        yield from (root for argument in node.args for root in roots_of(argument))
    elif isinstance(node, ast.Tuple | ast.List):
        yield from (root for item in node.elts for root in roots_of(item))
