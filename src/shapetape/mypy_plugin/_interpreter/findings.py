"""Which errors are certain, and on which line each is reported.

A run starts at a root, whose arguments stand for every value: what fails there fails whenever it is reached.
A function that the root calls gets particular values. A condition of unknown value may be there to keep just
those away from an operation, so nothing that depends on one is reported.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from shapetape._shapes.sizes import Shape
from shapetape.mypy_plugin._interpreter.machine import Frame, Machine
from shapetape.mypy_plugin._interpreter.source import Source
from shapetape.mypy_plugin._interpreter.values import Value

Span: TypeAlias = tuple[int, int, int, int]  # The first line and column, then the last.


class Finding(NamedTuple):
    """An error. `lines` are all those of the module that lead to it."""

    span: Span
    message: str
    lines: frozenset[int]
    origin: ast.AST | None  # The operation that fails.
    guards: int  # How many conditions of unknown value it depends on.


class Findings:
    """What the runs of one module have found."""

    def __init__(
        self, source: Source, flagged: Collection[int], ignored: Collection[int], for_editor: bool
    ) -> None:
        self.source = source
        self.flagged = flagged  # The lines on which mypy has reported a wrong type or shape.
        self.ignored = ignored  # Those with a `type: ignore` that covers shapes.
        self.for_editor = for_editor  # Whether the shapes of plain names and attributes are wanted too.
        self.errors: list[Finding] = []
        self.failures = 0  # Those that are not reported too.
        # For a flagged line, whether it always ran without failing, at a point where the types were stale.
        self.cleared: dict[int, bool] = {}
        self.fault: Exception | None = None  # The first one in the interpreter itself.
        self.shapes: dict[Span, list[Shape | None]] = defaultdict(list)
        self.layers: dict[Span, bool] = {}  # For a layer's constructor, whether its sizes were always known.
        self.lost: dict[Span, ast.expr] = {}  # The operations that took a known shape and gave nothing known.
        self.passed: dict[ast.AST | None, ast.AST | None] = {}  # For an operation, a call that it worked for.

    def take(self) -> tuple[list[Finding], dict[Span, list[Shape | None]]]:
        """The errors and shapes so far. Later runs start without them."""
        found = self.errors, self.shapes
        self.errors, self.shapes, self.passed = [], defaultdict(list), {}
        return found


def span_of(node: ast.AST | None) -> Span:
    """Where a node stands."""
    assert isinstance(node, ast.expr | ast.stmt)
    return node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0


def note_success(m: Machine) -> None:
    """Remember that the present operation can work, which makes a later failure its caller's fault."""
    m.findings.passed.setdefault(m.frame.node, _from_root(m.frames)[0].node)


def fail(m: Machine, message: str, given: Sequence[Value] = ()) -> None:
    """Report that the present operation fails, if it is sure to. `given` are inputs that a layer refused."""
    frames = _from_root(m.frames)
    m.findings.failures += 1
    if m.muted or any(frame.guards for frame in (m.frames if m.provisional else frames[1:])):
        return
    findings = m.findings
    own = [frame for frame in frames if frame.scope.source is findings.source and frame.node]
    if not own:
        return
    blamed = len(frames) - 1
    if findings.passed.get(m.frame.node, frames[0].node) is not frames[0].node:
        blamed = 0
    while blamed and any(value is argument for value in given for argument in frames[blamed].arguments):
        blamed -= 1
    frame = next((frame for frame in reversed(frames[: blamed + 1]) if frame in own), own[0])
    frame = next((frame for frame in own if span_of(frame.node)[0] in findings.ignored), frame)
    if frame is not m.frame:
        source = m.frame.scope.source
        where = "line " if source is findings.source else f"{source.name.replace('.', '/')}.py:"
        message += f" (at {where}{span_of(m.frame.node)[0]})"
    elif frame is not own[0]:
        message += f" (called from line {span_of(own[0].node)[0]})"
    spans = [span_of(frame.node) for frame in own]
    lines = frozenset(line for span in spans for line in range(span[0], span[2] + 1))
    findings.errors.append(
        Finding(span_of(frame.node), message, lines, m.frame.node, sum(f.guards for f in m.frames))
    )


def _from_root(frames: list[Frame]) -> list[Frame]:
    """The frames from the root on. A call without arguments, such as `main()`, is as good as a root."""
    start = int(
        frames[0].node is None and len(frames) > 1
    )  # The module's frame is idle while others are roots.
    while (
        start + 1 < len(frames) and (inner := frames[start + 1].function) and not frames[start + 1].arguments
    ):
        if inner.owner or inner.scope.parent or inner.scope.source is not frames[0].scope.source:
            break
        start += 1
    return frames[start:]
