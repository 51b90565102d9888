"""Functions that make tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.axes import Axes
from shapetape._core.contents import as_constant, draw
from shapetape._core.primitive import NUMBERS
from shapetape._core.resolve import resolve
from shapetape._devices import parse_device
from shapetape._devices.casting import check_range
from shapetape._devices.dtypes import FLOAT32, is_half, is_real, kind_letter, limits_of, parse_dtype
from shapetape._primitives import layout
from shapetape._shapes import rules
from shapetape._tensor.conversion import dtype_of_kind, from_data
from shapetape._tensor.results import computed
from shapetape._tensor.types.kinds import Real, kind_of, usual_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from shapetape._tensor.types.base import Tensor


def unpacked(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Sizes or axes that were given one by one, or as one tuple or list."""
    return (
        tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)) else arguments
    )


def tensor(data: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Any:
    """A copy of `data`, in the class and kind that fit it. Real numbers become float32 by default.

    >>> t = st.tensor([[1, 2, 3]])
    >>> t.shape, t.dtype
    ((1, 3), dtype('int64'))
    """
    value = from_data("tensor", data, dtype, device)
    return as_constant(value) if type(data) in NUMBERS else value


def zeros(*sizes: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Any:
    """A tensor of zeros."""
    return filled("zeros", unpacked(sizes), 0, dtype_of_kind("zeros", dtype, None), device)


def ones(*sizes: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Any:
    """A tensor of ones."""
    return filled("ones", unpacked(sizes), 1, dtype_of_kind("ones", dtype, None), device)


def full(
    shape: Sequence[int], fill_value: float, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """A tensor with one value everywhere, by default of that value's kind.

    >>> st.full((2,), 0.5).tolist()
    [0.5, 0.5]
    """
    value = np.asarray(fill_value)
    if value.ndim or kind_letter(value.dtype) not in "biuf":
        raise TypeError(f"full: the value is one number, as in full((2, 3), 0.5), not {fill_value!r}")
    chosen = usual_dtype(kind_of(value.dtype)) if dtype is None else parse_dtype(dtype)
    check_range("full", value, chosen)
    number = value.item() if is_real(chosen) else value.astype(chosen).item()
    return filled("full", unpacked((shape,)), number, chosen, device)


def rand(
    rng: np.random.Generator, *sizes: Any, dtype: DTypeLike | None = None, device: str | None = None
) -> Any:
    """Numbers drawn uniformly from [0, 1). A seed gives the same ones on every device."""
    axes, chosen, drawn = _plan_draw("rand", rng, sizes, dtype)

    def sample() -> np.ndarray:
        array = np.asarray(rng.random(axes.plain, drawn), chosen)
        return np.minimum(array, 1 - limits_of(chosen).epsneg, out=array) if is_half(chosen) else array

    return draw(sample, axes, chosen, parse_device(device))


def randn(
    rng: np.random.Generator, *sizes: Any, dtype: DTypeLike | None = None, device: str | None = None
) -> Any:
    """Numbers drawn from the standard normal distribution."""
    axes, chosen, drawn = _plan_draw("randn", rng, sizes, dtype)
    return draw(
        lambda: np.asarray(rng.standard_normal(axes.plain, drawn), chosen), axes, chosen, parse_device(device)
    )


def filled(
    operation: str, sizes: tuple[Any, ...], value: float, dtype: np.dtype, device: str | None
) -> Tensor:
    """A tensor of `value`, with the sizes checked."""
    axes = resolve(rules.checked_sizes, operation, sizes)
    value = computed(
        layout.full, axes, shape=axes.plain, dtype=dtype, value=value, device=parse_device(device)
    )
    return value if axes.rank else as_constant(value)


def check_generator(operation: str, rng: object) -> None:
    """Raise unless `rng` is a NumPy generator."""
    if not isinstance(rng, np.random.Generator):
        raise TypeError(
            f"{operation}: the first argument is a generator, such as numpy.random.default_rng(0), "
            f"not {type(rng).__name__}"
        )


def _plan_draw(
    operation: str, rng: object, sizes: tuple[Any, ...], dtype: DTypeLike | None
) -> tuple[Axes, np.dtype, Any]:
    """The shape, the dtype, and the dtype to draw in: NumPy draws no half-precision numbers."""
    check_generator(operation, rng)
    chosen = dtype_of_kind(operation, dtype, Real)
    axes = resolve(rules.checked_sizes, operation, unpacked(sizes))
    return axes, chosen, FLOAT32 if is_half(chosen) else chosen
