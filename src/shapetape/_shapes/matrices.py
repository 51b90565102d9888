"""Rules for diagonals, linear systems and inner products."""

from typing import Any

from shapetape._shapes.algebra import UNKNOWN, Extent, Symbolic, minimum, symbols_in
from shapetape._shapes.axes import distinct_axes
from shapetape._shapes.einsum import EinsumPlan
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.operations import ANY_INTEGER
from shapetape._shapes.products import matmul
from shapetape._shapes.sizes import Shape, checked_size, differ, equal, less, merge, within_rank
from shapetape._shapes.wording import format_shape, mismatch, versus


def matrix(op: str, shape: Shape) -> Shape:
    """`shape`, whose last two axes are a matrix."""
    if len(shape) < 2:
        raise ShapeError(f"{op}: needs a matrix, not {format_shape(shape)}")
    return shape


def diagonal(shape: Shape, offset: Extent = 0) -> Shape:
    """`shape` with the length of a diagonal for its last two axes."""
    *batch, rows, columns = matrix("diagonal", shape)
    offset = checked_size("diagonal", offset, "the offset", ANY_INTEGER)
    if isinstance(offset, Symbolic):
        return (*batch, UNKNOWN)
    if offset == 0 and equal(rows, columns):
        return (*batch, merge(rows, columns))
    down, across = rows + min(offset, 0), columns - max(offset, 0)
    length = minimum(across, down)
    if _has_names(length) and less(down, across) is None:
        length = UNKNOWN
    return (*batch, 0 if less(length, 0) else length)


def diag_embed(shape: Shape, offset: Extent = 0) -> Shape:
    """`shape` with a square matrix for its last axis, large enough to hold that on a diagonal."""
    if not shape:
        raise ShapeError("diag_embed: needs a vector, not ()")
    offset = checked_size("diag_embed", offset, "the offset", ANY_INTEGER)
    size = UNKNOWN if isinstance(offset, Symbolic) else shape[-1] + abs(offset) if offset else shape[-1]
    return within_rank("diag_embed", (*shape[:-1], size, size))


def matrix_transpose(shape: Shape) -> Shape:
    """The shape of `x.T`. NumPy's reverses every axis, which is rarely meant for another rank."""
    if len(shape) != 2:
        raise ShapeError(
            f"T: needs a matrix, not {format_shape(shape)}; use transpose() for the last two axes"
        )
    return shape[::-1]


def inverse(shape: Shape, op: str = "inverse") -> Shape:
    """A square matrix maps one axis to the other, so its inverse has their names the other way round."""
    *batch, rows, columns = matrix(op, shape)
    unnamed = (int(size) if isinstance(size, int) else size for size in (rows, columns))
    if not _has_names(rows, columns) and differ(*unnamed):
        raise ShapeError(f"{op}: the matrix must be square, not {format_shape(shape)}")
    return (*batch, columns, rows)


def _has_names(*sizes: Extent) -> bool:
    """Two names may well be of one length, as those of a change of basis are. Generic sizes are any two."""
    return any(not symbol.generic and not symbol.loose for symbol in symbols_in(*sizes))


def solve(a: Shape, b: Shape) -> Shape:
    """The shape of `a.inverse() @ b`."""
    return matmul(inverse(a, "solve"), b, "solve", f"{format_shape(a)} and {format_shape(b)}")


def matdiv(a: Shape, b: Shape) -> Shape:
    """The shape of `a @ b.inverse()`."""
    return matmul(a, inverse(b, "matdiv"), "matdiv", f"{format_shape(a)} and {format_shape(b)}")


def tensordot_plan(a: Shape, b: Shape, axes: Any = 2, op: str = "tensordot") -> EinsumPlan:
    """The labels of an inner product over a number of axes, or over two lists of them."""
    both = f"{format_shape(a)} and {format_shape(b)}"
    if not isinstance(axes, tuple | list):
        count = checked_size(op, axes, "the number of axes")
        if isinstance(count, Symbolic):
            raise Undecided
        if count > min(len(a), len(b)):
            raise ShapeError(f"{op}: an operand has fewer than {count} axes: {both}")
        axes = tuple(range(-count, 0)), tuple(range(count))
    lists = [part if isinstance(part, tuple | list) else (part,) for part in axes]
    if len(lists) != 2 or len(lists[0]) != len(lists[1]):
        raise ShapeError(f"{op}: give a number of axes, or two lists of as many axes each: {both}")
    left, right = [f"a{i}" for i in range(len(a))], [f"b{j}" for j in range(len(b))]
    for i, j in zip(distinct_axes(op, a, lists[0]), distinct_axes(op, b, lists[1])):
        if differ(a[i], b[j]):
            raise mismatch(f"{op}: sizes differ at axes {i} and {j} {versus(a[i], b[j])}: {both}", a[i], b[j])
        right[j] = left[i]
    sizes = dict(zip((*left, *right), (*a, *b)))
    output = tuple(label for label in sizes if (label in left) != (label in right))
    return EinsumPlan((tuple(left), tuple(right)), output, sizes, within_rank(op, [sizes[x] for x in output]))
