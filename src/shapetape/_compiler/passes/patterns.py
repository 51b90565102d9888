"""Matching a node and its operands against a pattern, and the table that pairs patterns with replacements.

| A pattern | Matches |
|---|---|
| `"x"` | any operand, and calls it `x`; a name used twice must match the same node |
| `Number("x")` | a Python number |
| `Filled(1)` | that number, or an array that is that number everywhere |
| `Op(primitive, *patterns, name=...)` | a node of that primitive; with no patterns, whatever its operands |
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from shapetape._core.primitive import Operand, Primitive
from shapetape._graph.graph import Node
from shapetape._primitives import layout


class Number(NamedTuple):
    """Matches a Python number, under this name."""

    name: str


class Filled(NamedTuple):
    """Matches what is `value` everywhere."""

    value: float


class Op:
    """Matches a node of this primitive, or of one of these."""

    def __init__(
        self, primitives: Primitive | tuple[Primitive, ...], *operands: Pattern, name: str = ""
    ) -> None:
        self.primitives = primitives if isinstance(primitives, tuple) else (primitives,)
        self.operands, self.name = operands, name


Pattern: TypeAlias = str | Number | Filled | Op
# (the matched node, the parts that the pattern names, as keywords) -> an equivalent, or None to pass.
Replacement: TypeAlias = Callable[..., Operand | None]


def uniform_value(x: Operand) -> Any:
    """The number that `x` is everywhere, or None."""
    if type(x) is not Node:
        return x
    return x.params["value"] if x.primitive is layout.full else None


def matches(pattern: Pattern, x: Operand, found: dict[str, Operand]) -> bool:
    """Whether `x` fits. What the pattern names is entered in `found`."""
    if isinstance(pattern, str):
        return found.setdefault(pattern, x) is x
    if isinstance(pattern, Number):
        return type(x) is not Node and matches(pattern.name, x, found)
    if isinstance(pattern, Filled):
        return bool(uniform_value(x) == pattern.value)
    if type(x) is not Node or x.primitive not in pattern.primitives:
        return False
    named = not pattern.name or matches(pattern.name, x, found)
    return named and all(matches(*pair, found) for pair in zip(pattern.operands, x.operands))


class Rewrites:
    """Patterns with their replacements. The first that matches and does not pass is taken."""

    def __init__(self, rows: Iterable[tuple[Op, Replacement]]) -> None:
        self._rows: dict[Primitive | None, list[tuple[Op, Replacement]]] = collections.defaultdict(list)
        for row in rows:
            for primitive in row[0].primitives:
                self._rows[primitive].append(row)

    def __call__(self, node: Node) -> Node | None:
        """An equivalent of `node`, or None if no row applies."""
        for pattern, replacement in self._rows.get(node.primitive, ()):
            found: dict[str, Operand] = {}
            if matches(pattern, node, found) and (new := replacement(node, **found)) is not None:
                return new  # type: ignore[no-any-return]
        return None
