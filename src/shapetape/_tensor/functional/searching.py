"""Finding places in sorted rows, making grids, and comparing with a tolerance."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from shapetape._core.axes import axes_of
from shapetape._core.dispatch import on_one_tape
from shapetape._core.resolve import consult, resolve
from shapetape._devices.dtypes import FLOAT32, INT64
from shapetape._primitives import layout, sorting
from shapetape._shapes import rules, searching
from shapetape._tensor.functional.creation import unpacked
from shapetape._tensor.operands import one_of, real_number, tensor_argument, unify
from shapetape._tensor.results import computed, named

if TYPE_CHECKING:
    from collections.abc import Sequence

    from shapetape._tensor.types.base import Tensor


def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    *,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
) -> Tensor:
    """Where each value would go to keep the rising last axis sorted: before its equals, or after if `right`.

    A vector serves values of any shape. Otherwise each row serves the matching row of `values`.

    >>> st.searchsorted(st.tensor([1, 3, 5]), st.tensor([3, 6])).tolist()
    [1, 3]
    """
    op = "searchsorted"
    if side is not None and one_of(op, side, "side", ("left", "right")) == "left" and right:
        raise ValueError(f"{op}: right=True contradicts side='left'")
    axes = resolve(searching.searchsorted, tensor_argument(op, sorted_sequence), tensor_argument(op, values))
    # A single value would otherwise be rounded to the dtype of the sequence.
    rows, wanted = unify(op, (sorted_sequence, values if axes.rank else values.unsqueeze(0)), INT64)
    found = sorting.searchsorted(rows, wanted, right=bool(right) or side == "right")
    return computed(layout.reshape, axes, found, shape=axes.plain)


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: Literal["ij", "xy"] = "ij") -> tuple[Tensor, ...]:
    """Each vector, repeated along the axes of all the others. With "xy", the first two axes change places.

    >>> [grid.tolist() for grid in st.meshgrid(st.arange(2), st.arange(3))]
    [[[0, 0, 0], [1, 1, 1]], [[0, 1, 2], [0, 1, 2]]]
    """
    vectors = on_one_tape("meshgrid", *[tensor_argument("meshgrid", x) for x in unpacked(tensors)])
    axes = axes_of(consult(searching.meshgrid, vectors, indexing)[0])
    places = searching.grid_axes(len(vectors), indexing)
    lines = [
        layout.reshape(x, shape=layout.with_size((1,) * axes.rank, place, axes.plain[place]))
        for x, place in zip(unify("meshgrid", vectors), places)
    ]
    return tuple(computed(layout.broadcast, axes, line, shape=axes.plain) for line in lines)


def isclose(
    a: Tensor, b: Tensor | float, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `a` is within `atol + rtol * abs(b)` of `b`. An infinity is close only to itself."""
    return _close("isclose", a, b, rtol, atol, equal_nan)


def allclose(
    a: Tensor, b: Tensor | float, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. Inside `compile` and `vmap`, use `isclose(a, b).all()`.

    >>> st.allclose(st.tensor([0.1]) + 0.2, st.tensor([0.3]))
    True
    """
    return bool(_close("allclose", a, b, rtol, atol, equal_nan).all())


def _close(op: str, a: Any, b: Any, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    rtol, atol = real_number(op, rtol, "rtol"), real_number(op, atol, "atol")
    given = [x.detach() if hasattr(x, "_tape") else x for x in (tensor_argument(op, a), b)]
    x, y = unify(op, given, FLOAT32)
    y = y if hasattr(y, "_tape") else x.new_ones() * y
    axes = resolve(rules.broadcast, op, x, y)
    close = (x == y) | (y.isfinite() & ((x - y).abs() <= atol + rtol * y.abs()))
    close = close | (x.isnan() & y.isnan()) if equal_nan else close
    taped = [z for z in (a, b) if getattr(z, "_tape", None) is not None]
    return named(on_one_tape(op, close, *taped)[0], axes)
