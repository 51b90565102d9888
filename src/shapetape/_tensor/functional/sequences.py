"""Functions that make evenly spaced numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.axes import Axes
from shapetape._core.contents import adopt, as_constant, as_value
from shapetape._core.precision import default_real
from shapetape._core.resolve import resolve
from shapetape._devices import parse_device, transfer
from shapetape._devices.casting import check_range
from shapetape._devices.dtypes import INT64, is_real, parse_dtype
from shapetape._devices.hollow import dry
from shapetape._primitives import arithmetic, layout
from shapetape._primitives.matrix_tools import diagonal_offsets
from shapetape._shapes import rules
from shapetape._tensor.operands import real_number, whole_number
from shapetape._tensor.results import computed, named

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from shapetape._tensor.types.base import Tensor

# How near a whole number of steps must come to the end to count as meeting it.
_TOLERANCE = 1e-12


def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    inclusive: bool = False,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Numbers from `start`, or from 0, in steps up to `end`, which is left out unless `inclusive`.

    They are int64 if all three are integers, else float32. `arange(Seq(8))` has the axis `Seq`.

    >>> st.arange(3).tolist(), st.arange(0, 1, 0.5, inclusive=True).tolist()
    ([0, 1, 2], [0.0, 0.5, 1.0])
    """
    start, end = (0, start) if end is None else (start, end)
    bounds = [real_number("arange", number, "a bound or step") for number in (start, end, step)]
    if not step or not all(map(math.isfinite, bounds)):
        raise ValueError(f"arange: cannot go from {start} to {end} in steps of {step}")
    whole = all(isinstance(number, (int, np.integer)) for number in (start, end, step))
    chosen = (INT64 if whole else default_real()) if dtype is None else parse_dtype(dtype)
    if whole:
        axes = resolve(rules.arange, start, end, step, bool(inclusive))
        if start == 0 and step == 1 and chosen == INT64:
            positions = layout.iota(size=axes.plain[0], dtype=chosen, device=parse_device(device))
            return named(as_value(positions), axes)
        result = _constant("arange", lambda n: int(start) + int(step) * np.arange(n), axes, chosen, device)
        return result if is_real(chosen) else as_constant(result)
    first, last, stride = bounds
    steps = (last - first) / stride
    if math.isclose(steps, round(steps), rel_tol=_TOLERANCE):
        steps = round(steps)
    count = max(math.floor(steps) + 1 if inclusive else math.ceil(steps), 0)
    axes = resolve(rules.checked_sizes, "arange", (count,))
    return _constant("arange", lambda n: first + stride * np.arange(n), axes, chosen, device)


def linspace(
    start: float, end: float, steps: int, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """`steps` evenly spaced numbers, with both ends among them.

    >>> st.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    axes, points = _spaced("linspace", start, end, steps)
    return _constant("linspace", points, axes, dtype, device)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    axes, exponents = _spaced("logspace", start, end, steps)
    radix = real_number("logspace", base, "the base")
    with np.errstate(all="ignore"):
        return _constant("logspace", lambda n: radix ** exponents(n), axes, dtype, device)


def eye(
    n: int,
    m: int | None = None,
    *,
    offset: int = 0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """`n` rows of `m` zeros, or of `n`, with ones on the diagonal that lies `offset` above the main one."""
    axes = resolve(rules.checked_sizes, "eye", (n, n if m is None else m))
    mask = arithmetic.eq(
        diagonal_numbers(axes, parse_device(device)), whole_number("eye", offset, "the offset")
    )
    return computed(
        arithmetic.cast, axes, mask, dtype=default_real() if dtype is None else parse_dtype(dtype)
    )


def diagonal_numbers(axes: Axes, device: str) -> Any:
    """For each element of a matrix, how far its diagonal lies above the main one."""
    return as_value(diagonal_offsets(axes.plain, device))


def _spaced(operation: str, start: float, end: float, steps: int) -> tuple[Axes, Callable[[int], np.ndarray]]:
    axes = resolve(rules.checked_sizes, operation, (steps,))
    first, last = (real_number(operation, number, "an end") for number in (start, end))
    return axes, lambda n: np.linspace(first, last, n)


def _constant(
    operation: str,
    numbers: Callable[[int], np.ndarray],
    axes: Axes,
    dtype: DTypeLike | None,
    device: str | None,
) -> Tensor:
    """Made in double precision on the host and rounded once, so that every device gets the same numbers."""
    chosen = default_real() if dtype is None else parse_dtype(dtype)
    if (run := dry.get()) is not None and not run.follows(axes.plain, INT64):
        blank: Tensor = adopt(run.blank(axes.plain, chosen, parse_device(device)), axes)
        return blank
    array = numbers(*axes.plain)
    check_range(operation, array, chosen)
    with np.errstate(over="ignore"):
        result: Tensor = adopt(transfer(array.astype(chosen), parse_device(device)), axes)
    return result
