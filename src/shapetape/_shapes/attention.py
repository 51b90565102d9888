"""The rules of attention."""

from shapetape._shapes.algebra import Extent
from shapetape._shapes.broadcasting import broadcast_into
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import Shape, checked_size, differ, divides, equal, is_one, merge
from shapetape._shapes.wording import format_shape, format_size, mismatch, versus


def attention(q: Shape, k: Shape, v: Shape, mask: Shape | None = None) -> Shape:
    """The result `(..., L, V)` for queries `(..., L, E)`, keys `(..., S, E)` and values `(..., S, V)`.

    The leading axes of keys and values may be 1. From rank 4 on, the last of them counts heads, and may
    divide that of the queries. The mask broadcasts to the scores, `(..., L, S)`.
    """
    operands = f"q {format_shape(q)}, k {format_shape(k)}, v {format_shape(v)}"
    if len(q) < 2 or not len(q) == len(k) == len(v):
        raise ShapeError(f"attention: q, k and v must have the same rank, at least 2: {operands}")
    if differ(q[-1], k[-1]):
        raise mismatch(f"attention: q and k differ in width {versus(q[-1], k[-1])}: {operands}", q[-1], k[-1])
    for position, (a, b) in enumerate(zip(k[:-1], v[:-1])):
        if differ(a, b):
            raise mismatch(f"attention: k and v differ at axis {position} {versus(a, b)}: {operands}", a, b)
    leading = list(q[:-2])
    for position, (a, b) in enumerate(zip(q[:-2], k[:-2])):
        if len(q) >= 4 and position == len(q) - 3:
            if divides(b, a) is False:
                problem = f"{format_size(a)} query heads do not split among {format_size(b)} key heads"
                raise ShapeError(f"attention: {problem}: {operands}")
        elif equal(a, b) is False and not is_one(b):
            raise mismatch(f"attention: q and k differ at axis {position} {versus(a, b)}: {operands}", a, b)
        elif not is_one(b):
            leading[position] = merge(a, b)
    if mask is not None:
        broadcast_into("attention mask", (*leading, q[-2], merge(k[-2], v[-2])), mask)
    return (*leading, q[-2], v[-1])


def even_parts(
    op: str, size: Extent, parts: Extent, size_name: str = "width", parts_name: str = "heads"
) -> Extent:
    """The size of each of `parts` equal parts: the width of a head, or the channels of a group."""
    parts = checked_size(op, parts, f"the number of {parts_name}", minimum=1)
    if divides(parts, checked_size(op, size)) is False:
        raise ShapeError(f"{op}: {size_name} {size} does not split into {parts} {parts_name}")
    return size // parts
