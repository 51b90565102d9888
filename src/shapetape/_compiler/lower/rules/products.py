"""The matrix product."""

from __future__ import annotations

import math

from shapetape._compiler.lower.context import LoweringContext
from shapetape._compiler.lower.registry import register_lowering
from shapetape._devices import CPU
from shapetape._devices.dtypes import FLOAT32, FLOAT64
from shapetape._graph.graph import Node
from shapetape._kernels.specs.access import Access, Epilogue
from shapetape._kernels.specs.product import MatrixProduct
from shapetape._kernels.specs.view import View
from shapetape._primitives import products

# On a GPU, a product of this many multiplications goes to cuBLAS. That splits the CUDA graph in two, since
# CuPy's calls of cuBLAS cannot be captured. The bound is an estimate: nothing has been timed on a GPU.
_CUBLAS_WORK = 1 << 27


@register_lowering(products.matmul, products.widening_matmul)
def _matmul(
    context: LoweringContext, node: Node, a: View, b: View, transpose_a: bool, transpose_b: bool
) -> View | None:
    if node.dtype not in (FLOAT32, FLOAT64):
        return None
    a, b = _transposed(a) if transpose_a else a, _transposed(b) if transpose_b else b
    *batch, rows, columns = node.shape
    depth = a.shape[-1]
    if context.device != CPU and math.prod(node.shape) * depth >= _CUBLAS_WORK:
        return None
    if batch and math.prod(b.shape[:-2]) == 1:
        # One matrix for a whole batch: one tall product.
        batch, rows = [], math.prod(batch) * rows
        a, b = context.reshaped(a, (rows, depth)), context.reshaped(b, (depth, columns))
    result = context.allocate((*batch, rows, columns), node.dtype)

    def describe(left: Access, right: Access, epilogue: Epilogue) -> MatrixProduct:
        return MatrixProduct(tuple(batch), rows, columns, depth, left, right, epilogue)

    reads = a.broadcast((*batch, rows, depth)), b.broadcast((*batch, depth, columns))
    context.kernel_with_epilogue(describe, reads, result)
    return result.reshaped(node.shape)


def _transposed(x: View) -> View:
    rank = len(x.shape)
    return x.permuted((*range(rank - 2), rank - 1, rank - 2))
