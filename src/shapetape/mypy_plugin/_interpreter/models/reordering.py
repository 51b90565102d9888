"""Finding a `reshape` that stands where a `transpose` should, although no axis has a name.

The run time cannot see this bug. It shows in which sizes the program passes: `seq`, which was the third axis
of the tensor, given as the second.
"""

import math

from shapetape._shapes.algebra import UNKNOWN, Extent, Symbol, as_atom, exact_quotient, symbols_in, undivided
from shapetape._shapes.sizes import Shape
from shapetape._shapes.stars import star_position
from shapetape.mypy_plugin._interpreter.values import Axis


def moved_axis(old: Shape, new: Shape, is_spelled_out: bool, is_general: bool) -> int | None:
    """The axis of `old` whose elements a reshape would scatter.

    `is_spelled_out` if the new shape has literals, and `is_general` if the code takes other tensors too.
    """
    if any(size is UNKNOWN or (isinstance(size, int) and size == 0) for size in (*old, *new)):
        return None
    for i, size in enumerate(old):
        places = [[j for j, other in enumerate(shape) if _is_same(size, other)] for shape in (old, new)]
        if len(places[0]) == len(places[1]) == 1:
            (j,) = places[1]
            ratios = _ratio(old[:i], new[:j]), _ratio(old[i + 1 :], new[j + 1 :])
            # A size that the program has not even named may always be 1. And to read a matrix with rows of
            # another length is a known trick, which is taken for a slip only if the sizes have names.
            is_telling = (
                is_general and len(old) != len(new)
                if isinstance(size, int)
                else _are_named(old[: i + 1], new[: j + 1])
            )
            if is_telling and "same" not in ratios and "other" in ratios:
                return i
    if is_spelled_out or not all(isinstance(size, int) for size in (*old, *new)):
        return None
    return 2 if _merges_heads(old, new) else 1 if _merges_heads(new, old) else None


def _is_same(a: Extent, b: Extent) -> bool:
    if isinstance(a, int):
        return isinstance(a, Axis) and a is b
    atom = as_atom(a)
    return isinstance(atom, Symbol) and not atom.starred and bool(a == b)


def _are_named(a: Shape, b: Shape) -> bool:
    """Whether the program has a name for the last size of both runs, and for each size that only one has."""
    differing = {*symbols_in(*a)} ^ {*symbols_in(*b)}
    return all(symbol.label != "?" for symbol in (*differing, *symbols_in(a[-1])))


def _ratio(a: Shape, b: Shape) -> str | None:
    """Whether two runs of axes hold the same number of elements, another, or `None` if they are unrelated."""
    left, right = (undivided(math.prod(sizes)) for sizes in (a, b))
    if left == right:
        return "same"
    if isinstance(left, int) and isinstance(right, int):
        return "other"
    if (star_position(a) is None) != (star_position(b) is None):
        return None
    # A symbol may well be the number that the other side has.
    is_related = isinstance(left, int) == isinstance(right, int) or 1 in (left, right)
    is_multiple = exact_quotient(left, right) is not None or exact_quotient(right, left) is not None
    return "other" if is_related and is_multiple else None


def _merges_heads(split: Shape, merged: Shape) -> bool:
    """Whether these are `(batch, heads, seq, d)` and `(batch, seq, heads * d)`, which no grouping relates."""
    if (len(split), len(merged)) != (4, 3):
        return False
    batch, heads, seq, _ = split
    return merged[:2] == (batch, seq) and bool(heads % seq) and bool(seq % heads)
