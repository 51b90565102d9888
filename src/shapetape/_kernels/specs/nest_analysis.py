"""What a back end needs to know about a loop nest's expressions: where they vary, and when they are ready."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import cast

from shapetape._kernels.specs.access import Access, Store
from shapetape._kernels.specs.expression import UNARY, Expression
from shapetape._kernels.specs.nest import Lookup, LoopNest, Position, RowReduction, Scatter, Source, Total

# The operations that take many instructions, or many cycles.
COSTLY = (UNARY - {"neg", "abs", "sign", "floor", "ceil", "trunc", "round", "not"}) | {"pow", "atan2"}


def in_order(
    roots: Iterable[Expression], operands: Callable[[Expression], Iterable[Expression]]
) -> list[Expression]:
    """Everything that `roots` are made of, operands first."""
    done: dict[Expression, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        expression, expanded = stack.pop()
        if expanded:
            done[expression] = None
        elif expression not in done:
            stack.append((expression, True))
            stack.extend((operand, False) for operand in reversed(tuple(operands(expression))))
    return list(done)


class NestAnalysis:
    """Facts about each expression of one nest.

    `axes[e]` holds the axes along which `e` varies. `sweep[e]` counts the sweeps over a row that must
    end before `e` can be computed: one for `x - max(x)`, and two for the softmax of `x`.
    """

    def __init__(self, nest: LoopNest):
        self.nest = nest
        writes: list[Store | Total | Scatter] = [*nest.stores, *nest.totals, *nest.scatters]
        roots = [write.value for write in writes]
        roots += [scatter.jump.index for scatter in nest.scatters]
        self.expressions = in_order(roots, self.parts)
        self.axes: dict[Expression, frozenset[int]] = {}
        self.sweep: dict[Expression, int] = {}
        for expression in self.expressions:
            self._add(expression)

    def source(self, expression: Expression) -> Source | None:
        """What an input stands for. Other expressions give None."""
        return self.nest.sources[cast(int, expression.value)] if expression.op == "input" else None

    def parts(self, expression: Expression) -> tuple[Expression, ...]:
        """The operands, counting those that a lookup or a row reduction hides behind an input."""
        match self.source(expression):
            case Lookup(jump=jump):
                return (jump.index,)
            case RowReduction(value=value):
                return (value,)
        return expression.operands

    def _add(self, expression: Expression) -> None:
        parts = self.parts(expression)
        axes = frozenset[int]().union(*(self.axes[part] for part in parts))
        sweep = max((self.sweep[part] for part in parts), default=0)
        match self.source(expression):
            case Access(strides=strides) | Position(strides=strides) | Lookup(base=Access(strides=strides)):
                axes |= moving_axes(strides)
            case RowReduction():
                axes, sweep = axes - set(self.nest.row_axes), sweep + 1
        self.axes[expression], self.sweep[expression] = axes, sweep


def moving_axes(strides: Iterable[int]) -> frozenset[int]:
    """The axes whose stride is not zero."""
    return frozenset(axis for axis, stride in enumerate(strides) if stride)


def accesses(nest: LoopNest) -> list[Access]:
    """Every access to memory, reads first."""
    reads = [source.base if isinstance(source, Lookup) else source for source in nest.sources]
    return [
        *(read for read in reads if isinstance(read, Access)),
        *(store.target for store in nest.stores),
        *(total.target for total in nest.totals),
        *(scatter.base for scatter in nest.scatters),
    ]
