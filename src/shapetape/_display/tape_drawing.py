"""The operations behind a taped tensor, drawn as a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

from shapetape._core.errors import TapeError
from shapetape._core.value import Value
from shapetape._display.heat_map import as_text
from shapetape._display.text import notes_text, shape_text
from shapetape._primitives.several import pick

_CHARACTER, _BOX_HEIGHT, _ROW_HEIGHT, _GAP = 7.3, 24, 68, 16
_LONGEST_LABEL = 40


@dataclass(eq=False)
class _Node:
    label: str
    shape: str
    is_operation: bool
    operands: list[_Node] = field(default_factory=list)
    row: int = 0  # Counted upwards from the result.
    x: float = 0

    @property
    def width(self) -> float:
        return len(self.label) * _CHARACTER + _GAP


class TapeDrawing:
    """What `draw_tape` returns. It prints as a list, and shows in a notebook as the picture in `svg`."""

    def __init__(self, nodes: list[_Node], left_out: int) -> None:
        self._nodes = nodes
        self._note = f"{left_out:,} earlier operations are not shown" if left_out else ""
        self.svg = _svg(nodes, self._note)

    def __repr__(self) -> str:
        order = [node for node in reversed(self._nodes) if node.is_operation]
        names = {node: f"%{number}" for number, node in enumerate(order, 1)}
        lines = []
        for node in order:
            operands = ", ".join(f"{names.get(x, x.label)} {x.shape}" for x in node.operands)
            lines.append(f"{names[node]} = {node.label}({operands}) -> {node.shape}")
        return "\n".join(filter(None, [self._note, *lines]))

    def _repr_html_(self) -> str:
        # Inline, where it takes the page's text colour; as an image it would not.
        return f'<pre style="overflow:auto;white-space:pre">{self.svg}</pre>{as_text(repr(self))}'


def draw_tape(result: Value, names: Any = None, *, limit: int = 100) -> TapeDrawing:
    """Draw the last `limit` operations that lead to `result`, before `backward()` spends them.

    `names` labels the inputs: a module, or a mapping from names to tensors and modules.

    >>> x = st.ones(3)
    >>> st.draw_tape(x.trace().exp().sum(), {"x": x})
    %1 = exp(x (3,)) -> (3,)
    %2 = sum(%1 (3,)) -> ()
    """
    if not isinstance(result, Value):
        raise TypeError(f"draw_tape: expected a tensor, not {type(result).__name__}")
    if result._tape is None:
        raise TapeError("draw_tape: the tensor has no tape; call trace() on the input before computing")
    known = {tensor._id: (name, tensor) for name, tensor in _named("", names)}
    assert result._tape is not None
    records = sorted(result._tape._live("draw_tape"), key=lambda record: -record[0])

    def leaf(id: int | None, shape: tuple[int, ...]) -> _Node:
        name, tensor = known.get(id or 0, ("input" if id else "constant", None))
        label = name if tensor is None else f"{name} {notes_text(tensor)}".strip()
        return _Node(label[:_LONGEST_LABEL], shape_text(shape if tensor is None else tensor.shape), False)

    nodes: dict[object, _Node] = {result._id: leaf(result._id, result.shape)}
    drawn: list[_Node] = []
    needed, left_out = {result._id}, 0
    by_id = {record[0]: record for record in records}
    for id, primitive, ids, operands, _, _, axes in records:
        if id not in needed:
            continue
        if (
            primitive is pick and ids[0] in by_id
        ):  # Drawn as a result of the operation that it is picked from.
            _, primitive, ids, operands, *_ = by_id[ids[0]]
        needed.update(filter(None, ids))
        if len(drawn) >= limit:
            left_out += 1
            if id in nodes:
                nodes[id].label = "..."
            continue
        node = nodes[id]
        node.label, node.shape, node.is_operation = primitive.name, shape_text(axes.sizes), True
        drawn.append(node)
        for operand_id, operand in zip(ids, operands):
            if hasattr(operand, "shape"):
                source = nodes.setdefault(operand_id or object(), leaf(operand_id, operand.shape))
                source.row = max(source.row, node.row + 1)
                node.operands.append(source)
    return TapeDrawing([*drawn, *(node for node in nodes.values() if not node.is_operation)], left_out)


def _named(prefix: str, names: Any) -> list[tuple[str, Value]]:
    if names is None or isinstance(names, Value):
        return [] if names is None else [(prefix or "input", names)]
    items = names.items() if isinstance(names, Mapping) else names.named_parameters()
    return [
        pair for name, item in items for pair in _named(f"{prefix}.{name}" if prefix else str(name), item)
    ]


def _place(nodes: list[_Node]) -> float:
    """Set each node above its first user, moved right until it is clear of others. Returns the width."""
    first_user: dict[_Node, _Node] = {}
    for node in nodes:
        for operand in node.operands:
            if operand not in first_user or node.row > first_user[operand].row:
                first_user[operand] = node
    free: dict[int, float] = {}
    for node in sorted(
        first_user.keys() | {nodes[0]}, key=lambda n: (n.row, not n.is_operation, nodes.index(n))
    ):
        room = max(node.width, len(node.shape) * _CHARACTER) + _GAP
        left = max(free.get(node.row, 0), first_user[node].x - 50 if node in first_user else 0)
        node.x = left + max(50, node.width / 2)
        free[node.row] = node.x + max(room, node.width / 2 + _GAP) - 30
    return max(free.values()) + 40


def _svg(nodes: list[_Node], note: str) -> str:
    width = max(_place(nodes), len(note) * _CHARACTER) + _ROW_HEIGHT
    top = max(node.row for node in nodes)
    margin = 24 if note else 2
    lines, boxes = [], [f'<text x="{_GAP}" y="14">{note}</text>\n' * bool(note)]

    def y(node: _Node) -> int:
        return margin + (top - node.row) * _ROW_HEIGHT

    # The spaces between elements are not drawn. They keep the words apart where the tags are stripped.
    for node in sorted(nodes, key=y):
        for source in node.operands:
            start, end = y(source) + _BOX_HEIGHT, y(node)
            # An edge that skips rows swings out to the left, past the boxes between its ends.
            swing, middle = (75 if source.row > node.row + 1 else 0), (start + end) / 2
            bends = (start + 40, end - 40) if swing else (middle + 10, middle)
            lines.append(
                f'<path d="M{source.x:.0f} {start}C{source.x - swing:.0f} {bends[0]:.0f} '
                f'{node.x - swing:.0f} {bends[1]:.0f} {node.x:.0f} {end}"/>'
            )
        colour = "#2f81f7" if node.is_operation else "#f2711c"
        boxes.append(
            f'<rect x="{node.x - node.width / 2:.0f}" y="{y(node)}" width="{node.width:.0f}" '
            f'height="{_BOX_HEIGHT}" rx="5" fill="{colour}" fill-opacity=".25" stroke="{colour}"/>'
            f'<text x="{node.x:.0f}" y="{y(node) + 16}" text-anchor="middle">{escape(node.label)}</text> '
            f'<text x="{node.x + 6:.0f}" y="{y(node) + _BOX_HEIGHT + 14}" opacity=".75">'
            f"{escape(node.shape)}</text>\n"
        )
    height = y(nodes[0]) + _BOX_HEIGHT + 20
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" fill="currentColor" '
        f'viewBox="-20 0 {width:.0f} {height}" font-family="monospace" font-size="12">'
        f'<g fill="none" stroke="currentColor" opacity=".45">{"".join(lines)}</g>{"".join(boxes)}</svg>'
    )
