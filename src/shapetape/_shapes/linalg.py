"""Rules for factorisations. The last two axes are the matrix, and any others a batch."""

from shapetape._shapes.algebra import UNKNOWN, Extent, minimum
from shapetape._shapes.broadcasting import broadcast_part
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.matrices import matrix
from shapetape._shapes.products import matmul
from shapetape._shapes.sizes import Shape, differ, equal, merge
from shapetape._shapes.wording import format_shape, mismatch, versus


def square(op: str, a: Shape) -> Shape:
    """The shape of a matrix whose rows and columns must be the same axis."""
    *batch, rows, columns = matrix(op, a)
    if differ(rows, columns):
        raise mismatch(f"{op}: the matrix must be square, not {format_shape(a)}", rows, columns)
    return (*batch, *[merge(rows, columns)] * 2)


def solve_triangular(a: Shape, b: Shape, left: bool = True) -> Shape:
    """The shape of the `x` with `a @ x == b`, or else with `x @ a == b`."""
    op, both = "solve_triangular", f"{format_shape(a)} and {format_shape(b)}"
    return matmul(square(op, a), b, op, both) if _known(left) else matmul(b, square(op, a), op, both)


def eigh(a: Shape) -> tuple[Shape, Shape]:
    """The shapes of the eigenvalues and of the eigenvectors."""
    vectors = square("eigh", a)
    return vectors[:-1], vectors


def svd(a: Shape, full_matrices: bool = True) -> tuple[Shape, Shape, Shape]:
    """The shapes of U, the singular values and V's transpose."""
    *batch, rows, columns = matrix("svd", a)
    count = _smaller(rows, columns)
    left, right = (rows, columns) if _known(full_matrices) else (count, count)
    return (*batch, rows, left), (*batch, count), (*batch, right, columns)


def qr(a: Shape, mode: str = "reduced") -> tuple[Shape, Shape]:
    """The shapes of Q and R."""
    *batch, rows, columns = matrix("qr", a)
    if _known(mode) not in ("reduced", "complete"):
        raise ShapeError(f"qr: the mode is 'reduced' or 'complete', not {mode!r}")
    inner = rows if mode == "complete" else _smaller(rows, columns)
    return (*batch, rows, inner), (*batch, inner, columns)


def lstsq(a: Shape, b: Shape) -> tuple[Shape, Shape, Shape, Shape]:
    """The shapes of the solution, the squared residuals, the rank and the singular values."""
    *own, rows, columns = matrix("lstsq", a)
    both = f"{format_shape(a)} and {format_shape(b)}"
    if not b:
        raise ShapeError(f"lstsq: an operand has no axes: {both}")
    given, targets = (b[-2], b[-1:]) if len(b) > 1 else (b[0], ())
    if differ(rows, given):
        raise mismatch(f"lstsq: the numbers of rows differ {versus(rows, given)}: {both}", rows, given)
    batch = broadcast_part("lstsq", (a[:-2], b[:-2]), both, trailing=2)
    return (*batch, columns, *targets), (*batch, *targets), tuple(own), (*own, _smaller(rows, columns))


def _smaller(a: Extent, b: Extent) -> Extent:
    if equal(a, b):
        return merge(a, b)
    return min(int(a), int(b)) if isinstance(a, int) and isinstance(b, int) else minimum(a, b)


def _known(option: object) -> object:
    if option is UNKNOWN:
        raise Undecided
    return option
