"""How sizes, shapes and mismatches read in an error."""

from collections.abc import Iterable

from shapetape._shapes.algebra import Extent
from shapetape._shapes.dim import Dim, StandIn, same_name
from shapetape._shapes.errors import ShapeError


def format_size(size: Extent) -> str:
    """A name, a number, an expression, or `?`."""
    return type(size).__name__ if isinstance(size, Dim) else "?" if isinstance(size, StandIn) else str(size)


def format_shape(shape: Iterable[Extent]) -> str:
    """A shape as it stands in errors: `(Batch, 784)`."""
    sizes = [format_size(size) for size in shape]
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"


def mismatch(message: str, a: Extent, b: Extent) -> ShapeError:
    """The error for two sizes that differ, with their values where the names would hide the cause."""
    named = [size for size in (a, b) if isinstance(size, Dim)]
    if len(named) == 1:
        message += f"; {format_size(named[0])} is {named[0]}"
    elif named and same_name(type(a), type(b)):
        message += f"; {format_size(a)} is {a} in one and {b} in the other"
    return ShapeError(message)


def versus(a: Extent, b: Extent) -> str:
    """The two sizes at fault: `(3 vs 4)`."""
    return f"({format_size(a)} vs {format_size(b)})"


def unlike_tapes(bare: str, other: str) -> str:
    """What is wrong with two arguments whose annotations share a tape, of which only `other` has one."""
    return f"{bare} must have a tape, since {other} has one; pass {bare}.put_tape({other}.tape)"
