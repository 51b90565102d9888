"""Small solves and factorisations as kernels, so that a loop of them never returns to Python."""

from __future__ import annotations

from typing import Any

from shapetape._compiler.lower.context import LoweringContext
from shapetape._compiler.lower.registry import register_lowering
from shapetape._devices.dtypes import FLOAT32, FLOAT64
from shapetape._graph.graph import Node
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.small_matrices import LARGEST, SmallMatrices
from shapetape._kernels.specs.view import View
from shapetape._primitives import linear_algebra, matrix_functions, triangular

# With more multiplications for one matrix, as for a wide right side, LAPACK is faster.
_MOST_WORK = 2 * LARGEST**3


@register_lowering(linear_algebra.solve, triangular.solve_triangular)
def _solve(
    context: LoweringContext, node: Node, a: View, b: View, what: str, lower: bool | None = None
) -> View | None:
    operands = [x.broadcast((*node.shape[:-2], *x.shape[-2:])) for x in (a, b)]
    routine = "solve" if lower is None else "lower" if lower else "upper"
    return _planned(context, node, routine, operands, b.shape[-1], what=what)


@register_lowering(triangular.cholesky)
def _cholesky(context: LoweringContext, node: Node, a: View, what: str) -> View | None:
    return _planned(context, node, "cholesky", [a], 0, asymmetry=triangular.ASYMMETRY, what=what)


@register_lowering(matrix_functions.slogdet)
def _slogdet(context: LoweringContext, node: Node, a: View) -> View | None:
    return _planned(context, node, "slogdet", [a], 0)


def _planned(
    context: LoweringContext, node: Node, routine: Any, operands: list[View], columns: int, **more: Any
) -> View | None:
    *batch, _, size = operands[0].shape
    if node.dtype not in (FLOAT32, FLOAT64) or size > LARGEST or size * size * (size + columns) > _MOST_WORK:
        return None
    context.require(SmallMatrices)

    def describe(*accesses: Access) -> SmallMatrices:
        return SmallMatrices(routine, tuple(batch), size, columns, accesses, **more)

    result = context.allocate(node.shape, node.dtype)
    # One that may refuse its matrix must run before any state is updated.
    context.call(describe, operands, [result], has_effect="what" in more)
    return result
