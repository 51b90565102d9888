"""Making a tensor like another, and filling one with a value or with random integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shapetape._core.contents import as_constant, draw
from shapetape._core.dispatch import holds_no_data
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices import parse_device
from shapetape._devices.casting import check_range
from shapetape._devices.dtypes import INT64, parse_dtype
from shapetape._shapes import rules
from shapetape._tensor.functional.creation import check_generator, full, unpacked
from shapetape._tensor.methods.editing import EditingMethods, assign, check_editable, held_by
from shapetape._tensor.operands import tensor_argument, whole_number

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from shapetape._tensor.types.base import Tensor


def zeros_like(x: Tensor, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Zeros with the shape of `x`, and by default its dtype and device. They have no tape."""
    return _beside(x, tensor_argument("zeros_like", x).shape, 0, dtype, device)


def ones_like(x: Tensor, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Ones with the shape of `x`, and by default its dtype and device."""
    return _beside(x, tensor_argument("ones_like", x).shape, 1, dtype, device)


def full_like(
    x: Tensor, fill_value: float, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """One value, with the shape of `x`, and by default its dtype and device."""
    return _beside(x, tensor_argument("full_like", x).shape, fill_value, dtype, device)


def randint(
    rng: np.random.Generator,
    low: int,
    high: int,
    *sizes: int | Sequence[int],
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Integers drawn uniformly from `low` up to `high`, which is left out; int64.

    >>> st.randint(np.random.default_rng(0), 0, 10, 2, 3).shape
    (2, 3)
    """
    chosen = INT64 if dtype is None else parse_dtype(dtype)
    return _integers("randint", rng, low, high, unpacked(sizes), chosen, parse_device(device))


def randperm(rng: np.random.Generator, n: int, *, device: str | None = None) -> Tensor:
    """The integers below `n`, in a random order."""
    check_generator("randperm", rng)
    axes = resolve(rules.checked_sizes, "randperm", (n,))
    order: Tensor = draw(
        lambda: rng.permutation(axes.plain[0]).astype(INT64), axes, INT64, parse_device(device)
    )
    return order


def _beside(
    x: Value, sizes: Sequence[Any], value: float, dtype: DTypeLike | None, device: str | None
) -> Tensor:
    filled = full(sizes, value, dtype=x.dtype if dtype is None else dtype, device=device or x.device)
    return as_constant(filled) if holds_no_data(x) else filled


def _integers(
    operation: str,
    rng: np.random.Generator,
    low: int,
    high: int,
    sizes: Sequence[int],
    dtype: np.dtype,
    device: str,
) -> Tensor:
    check_generator(operation, rng)
    low, high = (whole_number(operation, bound, "a bound") for bound in (low, high))
    if low >= high:
        raise ValueError(f"{operation}: there is no integer from {low} up to {high}, which is left out")
    check_range(operation, np.array([low, high - 1]), dtype)
    axes = resolve(rules.checked_sizes, operation, sizes)
    drawn: Tensor = draw(lambda: np.asarray(rng.integers(low, high, axes.plain), dtype), axes, dtype, device)
    return drawn


class FillingMethods(EditingMethods):
    """New tensors of this one's dtype and device, and edits that replace every element."""

    __slots__ = ()

    def new_zeros(
        self, *sizes: int | Sequence[int], dtype: DTypeLike | None = None, device: str | None = None
    ) -> Tensor:
        """Zeros of the given sizes, by default with this tensor's dtype and device."""
        return _beside(self, unpacked(sizes), 0, dtype, device)

    def new_ones(
        self, *sizes: int | Sequence[int], dtype: DTypeLike | None = None, device: str | None = None
    ) -> Tensor:
        """Ones of the given sizes, by default with this tensor's dtype and device."""
        return _beside(self, unpacked(sizes), 1, dtype, device)

    def fill_(self, value: Tensor | float) -> Self:
        """Set every element to one value."""
        check_editable("fill_", self)
        filling = held_by("fill_", self, value)
        resolve(rules.same, "fill_", (), filling)
        return self.copy_(filling)

    def random_(self, rng: np.random.Generator, low: int, high: int | None = None) -> Self:
        """Fill with integers drawn from `low` up to `high`, which is left out; given one bound, from 0."""
        check_editable("random_", self)
        low, high = (0, low) if high is None else (low, high)
        assign("random_", self, _integers("random_", rng, low, high, self.shape, self.dtype, self.device))
        return self
