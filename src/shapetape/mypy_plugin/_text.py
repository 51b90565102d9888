"""Shapes as text, for `reveal_shape` and for editors: from types, and from what the interpreter has seen."""

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mypy.checker import TypeChecker
from mypy.nodes import ExpressionStmt, MypyFile
from mypy.server.subexpr import get_subexpressions
from mypy.types import Type

from shapetape._shapes.sizes import Shape
from shapetape._shapes.wording import format_shape, format_size
from shapetape.mypy_plugin._site import UNKNOWN_SIZE
from shapetape.mypy_plugin._statements import all_statements
from shapetape.mypy_plugin._tensors import describe, is_any

if TYPE_CHECKING:
    from shapetape.mypy_plugin._interpreter.findings import Span
    from shapetape.mypy_plugin._interpreter.roots import Outcome

REVEALED = "Revealed shape is "

# What the interpreter found in the latest check of each module, with the tree that it belongs to.
_outcomes: "dict[str, tuple[int, Outcome]]" = {}


def shape_text(typ: Type) -> str | None:
    """The shape of a tensor of this type, if anything is known of it."""
    tensor = describe(typ)
    shape = (tensor.starred or tensor.shape) if tensor else None
    return None if shape is None else format_shape(shape)


def shapes_seen(tree: MypyFile) -> "dict[Span, str]":
    """The shapes of a module's calls, operations and assigned names, as far as the interpreter knows them.

    A span is a node's `lineno`, `col_offset`, `end_lineno` and `end_col_offset` in Python's `ast`.
    """
    identity, outcome = _outcomes.get(tree.fullname, (0, None))
    if outcome is None or identity != id(tree):
        return {}
    found = {span: _sizes_at(outcome, span) for span in outcome.script_shapes | outcome.root_shapes}
    return {
        span: format_shape(sizes) for span, sizes in found.items() if sizes is not None and sizes != ["..."]
    }


def amend_reports(checker: TypeChecker, outcome: "Outcome") -> None:
    """Bring what `reveal_shape` and `unknown-size` have said of types in line with the interpreter."""
    _outcomes[checker.tree.fullname] = id(checker.tree), outcome
    reports = checker.errors.error_info_map.get(checker.errors.file, [])
    ours = [
        report for report in reports if report.code == UNKNOWN_SIZE or report.message.startswith(REVEALED)
    ]
    everywhere = [*outcome.script_shapes, *outcome.root_shapes, *outcome.known_layers] if ours else []
    spans = {span[:2] + span[3:]: span for span in everywhere}
    for report in ours:
        span = spans.get((report.line, report.column, report.end_column))
        sizes = _sizes_at(outcome, span) if span else None
        sizes = ["..."] if sizes is None else sizes
        if report.code != UNKNOWN_SIZE:
            report.message = REVEALED + _filled_in(report.message.removeprefix(REVEALED), sizes)
        elif span in outcome.known_layers or not {"?", "..."} & {*sizes}:
            reports.remove(report)
    if checker.errors.is_error_code_enabled(UNKNOWN_SIZE):
        _report_lost(checker, outcome, {report.line for report in reports if report.code == UNKNOWN_SIZE})


def _filled_in(typed: str, sizes: list[str]) -> str:
    """A shape as the types have it, with the interpreter's sizes where they have none."""
    own = typed[1:-1].removesuffix(",").split(", ")
    if typed == "unknown":
        return typed if sizes == ["..."] else format_shape(sizes)
    is_alike = len(own) == len(sizes) and "..." not in sizes
    return (
        format_shape(b if a == "?" else a for a, b in zip(own, sizes)) if is_alike and "?" in own else typed
    )


def _report_lost(checker: TypeChecker, outcome: "Outcome", reported: set[int]) -> None:
    """Report where a shape goes into something whose result mypy has as `Any`, and nothing comes out."""
    unused = {
        statement.expr
        for statement in all_statements(checker.tree.defs)
        if isinstance(statement, ExpressionStmt)
    }
    nodes = {(node.line, node.column, node.end_column): node for node in get_subexpressions(checker.tree)}
    for span, written in sorted(outcome.lost.items(), key=lambda item: item[0]):
        node = nodes.get(span[:2] + span[3:])
        if node is None or node in unused or span[0] in reported:
            continue
        if not checker.has_type(node) or is_any(checker.lookup_type(node)):
            op = ast.unparse(written.func if isinstance(written, ast.Call) else written)
            checker.fail(f"{op}: the result has an unknown rank", node, code=UNKNOWN_SIZE)
            reported.add(span[0])


def _sizes_at(outcome: "Outcome", span: "Span") -> list[str] | None:
    """The sizes that an expression has for every argument, or else those that it always had in the script."""
    general, particular = (
        _agreed(shapes.get(span, ())) for shapes in (outcome.root_shapes, outcome.script_shapes)
    )
    if general is None or particular is None:
        return particular if general is None else general
    return min(general, particular, key=lambda sizes: ("..." in sizes, sizes.count("?")))


def _agreed(shapes: Sequence[Shape | None]) -> list[str] | None:
    texts = [[_size_text(size) for size in shape] for shape in shapes if shape is not None]
    if len(texts) < len(shapes) or len({(len(text), "..." in text) for text in texts}) != 1:
        return None
    return [sizes[0] if len(set(sizes)) == 1 else "?" for sizes in zip(*texts)]


def _size_text(size: object) -> str:
    text = format_size(size)
    return "?" if "?" in text else text
