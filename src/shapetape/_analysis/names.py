"""Which global names a statement reads, and which it binds."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_OWN_SCOPE = (*_DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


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
