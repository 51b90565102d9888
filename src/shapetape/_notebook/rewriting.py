"""Changes to code before mypy sees it, where its types are stricter than the run time."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable

from shapetape._analysis.cells import UNKNOWN
from shapetape._analysis.imports import parse

_RANKED = re.compile(r"(?:\w+\.)*(Tensor|Index|Mask)([0-4])D")

# The module for `with_one_axis_name`.
ONE_NAME = {"_one": "from shapetape import Dim\nclass One(Dim): ..."}


def open_tapes(tree: ast.AST) -> None:
    """Let an annotation that names no tape or kind stand for any, as it does when the code runs."""
    for node in ast.walk(tree):
        is_alias = isinstance(node, ast.Assign) and isinstance(node.value, ast.Subscript)
        for field in ("annotation", "returns", *["value"] * is_alias):
            if annotation := getattr(node, field, None):
                setattr(node, field, _OpenTapes().visit(annotation))


class _OpenTapes(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        head = node.value if isinstance(node, ast.Subscript) else node
        if not (
            isinstance(head, ast.Name | ast.Attribute) and (found := _RANKED.fullmatch(ast.unparse(head)))
        ):
            return self.generic_visit(node)
        given = []
        if isinstance(node, ast.Subscript):
            given = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        rank = int(found[2])
        if 0 < len(given) < rank:
            return node
        missing = rank + 1 + (found[1] == "Tensor") - len(given)
        arguments = ast.Tuple([*given, *(ast.Name(UNKNOWN, ast.Load()) for _ in range(missing))], ast.Load())
        return ast.copy_location(ast.Subscript(head, arguments, ast.Load()), node)


def replace_arrays(tree: ast.AST, tensor_for: Callable[[str], str | None]) -> None:
    """In `st.tensor(array)`, put the name that `tensor_for` gives in the array's place."""
    for node in ast.walk(tree):
        is_conversion = isinstance(node, ast.Call) and ast.unparse(node.func) in ("st.tensor", "tensor")
        if isinstance(node, ast.Call) and is_conversion and node.args and isinstance(node.args[0], ast.Name):
            node.args[0].id = tensor_for(node.args[0].id) or node.args[0].id


def axis_names(sources: Iterable[str]) -> set[str]:
    """The axis names that some modules define, and the loader's."""
    return {"Batch", *(name for text in sources for name in re.findall(r"class (\w+)\([\w.]*Dim\b", text))}


def without_axis_names(text: str, names: Collection[str]) -> str:
    """The code with a plain size for each named one. Statements keep the lines of `ast.unparse`."""
    return ast.unparse(_Renamed(names, None).visit(parse(text)))


def with_one_axis_name(text: str, names: Collection[str]) -> str:
    """The code with the same name for all named axes."""
    return "from _one import One as _One_\n" + ast.unparse(_Renamed(names, "_One_").visit(parse(text)))


class _Renamed(ast.NodeTransformer):
    def __init__(self, names: Collection[str], new: str | None) -> None:
        self.names, self.new = names, new

    def visit(self, node: ast.AST) -> ast.AST:
        if self.new is None and isinstance(node, ast.Call) and self._is_axis(node.func) and node.args:
            return self.visit(node.args[0])
        return ast.Name(self.new or UNKNOWN, ast.Load()) if self._is_axis(node) else self.generic_visit(node)

    def _is_axis(self, node: ast.AST) -> bool:
        name = getattr(node, "id", None) or getattr(node, "attr", None) or ""
        is_read = isinstance(getattr(node, "ctx", None), ast.Load)
        return is_read and (name in self.names or name.startswith("_imported_axis_"))
