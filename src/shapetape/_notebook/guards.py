"""Whether a line of a cell is sure to run, and its error sure to matter."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from shapetape._analysis.names import FUNCTIONS, bindings, global_names, names_read_at_once, read_names
from shapetape._notebook.rounds import Loop, has_rounds

_LOOKS_AT_SHAPE = re.compile(r"\.(shape|ndim|size|dtype|tape)\b|\b(len|isinstance|hasattr)\(")
_EXPECTS_ERROR = re.compile(r"\b(raises|suppress|assertRaises\w*)\(")
_EXITS = (ast.Return, ast.Continue, ast.Break, ast.Raise)
_CHOICES = (ast.IfExp, ast.BoolOp)


def statements_at(cell: ast.Module, line: int) -> list[ast.stmt]:
    """The statements around a line, from the outermost in."""
    return [
        node
        for node in ast.walk(cell)
        if isinstance(node, ast.stmt) and _first_line(node) <= line <= (node.end_lineno or 0)
    ]


def is_expected(cell: ast.Module, line: int) -> bool:
    """Whether the cell is ready for an error on this line."""
    return any(
        (isinstance(node, ast.Try) and node.handlers and line <= (node.body[-1].end_lineno or 0))
        or (
            isinstance(node, ast.With)
            and any(_EXPECTS_ERROR.search(ast.unparse(item)) for item in node.items)
        )
        for node in statements_at(cell, line)
    )


def is_sure(cell: ast.Module, line: int, data: Collection[str], namespace: Mapping[str, Any]) -> bool:
    """Whether the line will run as it was checked. `data` are the globals whose present values were used."""
    around = statements_at(cell, line)
    if not around:
        return True
    if isinstance(definition := around[0], (*FUNCTIONS, ast.ClassDef)):
        # By the time that a later cell calls it, the globals may be others.
        is_used = any(definition.name in names_read_at_once(statement) for statement in cell.body)
        if not is_used and global_names(definition).intersection(data) - {name for name, _ in bindings(cell)}:
            return False
    loops = [node for node in around if isinstance(node, ast.For | ast.While)]
    counters = {name for loop in loops for name, _ in bindings(loop)}
    if not _loops_reach(around, line, counters, lambda loop: has_rounds(loop, cell, namespace)):
        return False
    for node in around:
        if (
            isinstance(node, ast.If)
            and line > (node.test.end_lineno or 0)
            and not _comes_round(node, counters)
        ):
            return False
        if isinstance(node, ast.Match) or (isinstance(node, ast.Try) and node.handlers):
            return False
    if not hasattr(around[-1], "body") and any(map(_chooses, ast.walk(around[-1]))):
        return False
    return not any(
        _leaves_by_shape(node) for node in ast.walk(around[0]) if getattr(node, "lineno", line) < line
    )


def _first_line(node: ast.stmt) -> int:
    return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))


def _loops_reach(
    around: list[ast.stmt], line: int, counters: set[str], has_rounds: Callable[[Loop], bool | None]
) -> bool:
    """Whether the loops around the line get to it. In a function, only an empty loop does not."""
    blocks = [x for x in around if isinstance(x, ast.For | ast.While)]
    blocks = [x for x in blocks if x.body[0].lineno <= line <= (x.body[-1].end_lineno or 0)]
    inline = () if hasattr(around[-1], "body") else ast.walk(around[-1])
    found = [has_rounds(x) for x in (*blocks, *(x for x in inline if isinstance(x, ast.comprehension)))]
    if any(isinstance(x, FUNCTIONS) for x in around):
        return False not in found
    earlier = (x for loop in blocks[:1] for x in ast.walk(loop) if isinstance(x, ast.If) and x.lineno < line)
    leaves = (x for x in earlier if isinstance(x.body[-1], _EXITS) and x not in around)
    return all(found) and all(_comes_round(x, counters) for x in leaves)


def _comes_round(branch: ast.If, counters: set[str]) -> bool:
    """Whether a branch is taken sooner or later, as `if step % 100 == 0` is."""
    test = ast.unparse(branch.test)
    if test == "__name__ == '__main__'":
        return True
    return "%" in test and bool(read_names(branch.test) & counters) and not _LOOKS_AT_SHAPE.search(test)


def _chooses(node: ast.AST) -> bool:
    return isinstance(node, _CHOICES) or (isinstance(node, ast.comprehension) and bool(node.ifs))


def _leaves_by_shape(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.If)
        and bool(_LOOKS_AT_SHAPE.search(ast.unparse(node.test)))
        and any(isinstance(inner, _EXITS) for inner in ast.walk(node))
    )
