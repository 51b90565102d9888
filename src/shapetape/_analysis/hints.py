"""The shapes that are shown beside the source: of what each statement assigns or returns."""

import ast
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shapetape._analysis.imports import parse
from shapetape._analysis.report import Shaped, Span, more_precise, span_in


class Hint(NamedTuple):
    """A label for the end of a statement, and the shape that it gives each of its targets."""

    line: int
    column: int
    label: str
    targets: dict[Span, str]


def hints(text: str, shaped: list[Shaped]) -> list[Hint]:
    """The hints for a module, in order."""
    lines = text.split("\n")
    by_span = {item.span: item for item in shaped}
    found = []
    for node in ast.walk(parse(text)):
        if isinstance(node, ast.For):
            end = _span(lines, node.iter)
            end = end._replace(
                end_column=lines[end.end_line - 1].find(":", end.end_column) + 1 or end.end_column
            )
            targets = dict(_assigned(lines, by_span, node.target, None))
            labels = [f"{ast.unparse(target)}: {shape}" for target, shape in targets.items()]
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return) and node.value:
            end, value = _span(lines, node), by_span.get(_span(lines, node.value))
            targets, labels = {}, [label_of(value)] if value else []
            if not isinstance(node, ast.Return):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                is_whole = not isinstance(node, ast.AugAssign)
                targets = dict(_assigned(lines, by_span, target, value if is_whole else None))
                named = isinstance(target, ast.Tuple | ast.List)
                labels = [f"{ast.unparse(t)}: " * named + shape for t, shape in targets.items()]
        else:
            continue
        if labels:
            spans = {_span(lines, target): shape for target, shape in targets.items()}
            found.append(Hint(end.end_line, end.end_column, ", ".join(labels), spans))
    return sorted(found, key=lambda hint: hint[:2])


def label_of(item: Shaped) -> str:
    """A shape, or those of a tuple with `_` for its other items."""
    return ", ".join(shape or "_" for shape in item.shapes)


def _assigned(
    lines: list[str], by_span: Mapping[Span, Shaped], target: ast.expr, value: Shaped | None
) -> Iterator[tuple[ast.expr, str]]:
    """The value comes first, since mypy's type for a reused name may cover its earlier values too."""
    if not isinstance(target, ast.Tuple | ast.List):
        if item := value or by_span.get(_span(lines, target)):
            yield target, label_of(item)
        return
    lined_up = value is not None and value.is_tuple and len(value.shapes) == len(target.elts)
    for position, part in enumerate(target.elts):
        if value and lined_up and (shape := value.shapes[position]) and not isinstance(part, ast.Starred):
            own = by_span.get(_span(lines, part))
            yield part, more_precise(shape, own and label_of(own)) or shape
        else:
            yield from _assigned(lines, by_span, part, None)


def _span(lines: list[str], node: ast.expr | ast.stmt) -> Span:
    return span_in(lines, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
