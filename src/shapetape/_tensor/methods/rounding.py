"""Rounding and limiting."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, Self

from shapetape._core.dispatch import on_one_tape
from shapetape._core.primitive import Primitive
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import FLOAT64, INT64, is_real, limits_of
from shapetape._primitives import arithmetic, rounding
from shapetape._primitives.arithmetic import absolute, div, eq, lt, mul, ne, where
from shapetape._shapes import rules
from shapetape._tensor.conversion import converted
from shapetape._tensor.operands import numeric, one_of, real, real_number, unify, whole_number
from shapetape._tensor.results import SameType, computed, like, mapped, named, unchanged

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor

_HALVES = {"even": rounding.round_even, "away": rounding.round_away}
# Ten to this power is the last that double precision can hold.
_MOST_DECIMALS = 308


def _whole(primitive: Primitive, x: SameType) -> SameType:
    return mapped(primitive, x) if is_real(x._data.dtype) else unchanged(x)


class RoundingMethods(Value):
    """Rounding has gradient 0, and leaves integers as they are."""

    __slots__ = ()

    def floor(self) -> Self:
        """The largest whole number that is not greater."""
        return _whole(rounding.floor, self)

    def ceil(self) -> Self:
        """The smallest whole number that is not less."""
        return _whole(rounding.ceil, self)

    def trunc(self) -> Self:
        """The whole part."""
        return _whole(rounding.trunc, self)

    def round(self, decimals: int = 0, *, halves: Literal["even", "away"] = "even") -> Self:
        """The nearest number with that many decimals. Halves go to the even neighbour, or away from zero.

        >>> x = st.tensor([0.5, 1.5, -2.5])
        >>> x.round().tolist(), x.round(halves="away").tolist()
        ([0.0, 2.0, -2.0], [1.0, 2.0, -3.0])
        """
        primitive = _HALVES[one_of("round", halves, "halves", _HALVES)]
        decimals = whole_number("round", decimals, "decimals")
        if decimals == 0 or (decimals > 0 and not is_real(self.dtype)):
            return _whole(primitive, self)
        unit = 10.0 ** min(abs(decimals), _MOST_DECIMALS)
        enlarge, restore = (mul, div) if decimals > 0 else (div, mul)
        wide = converted(self, FLOAT64)
        scaled = enlarge(wide, unit)
        # A number that overflows has no decimals to lose.
        rounded = where(lt(absolute(scaled), math.inf), restore(primitive(scaled), unit), wide)
        return like(self, converted(rounded, self.dtype))

    def __round__(self, ndigits: int | None = None) -> Self:
        return self.round(ndigits or 0)

    def sign(self) -> Tensor:
        """-1, 0 or 1."""
        return computed(arithmetic.sign, self._axes, numeric(self))

    def clamp(self, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
        """Each element brought within the limits. One that lies on a limit keeps its gradient.

        >>> st.tensor([-2.0, 0.5, 2.0]).clamp(0, 1).tolist()
        [0.0, 0.5, 1.0]
        """
        steps = [pair for pair in ((rounding.at_least, min), (rounding.at_most, max)) if pair[1] is not None]
        if not steps:
            raise TypeError("clamp: give min, max or both")
        result, *limits = unify("clamp", on_one_tape("clamp", self, *(limit for _, limit in steps)), INT64)
        axes = resolve(rules.broadcast, "clamp", self, *(x for x in limits if isinstance(x, Value)))
        for (primitive, _), limit in zip(steps, limits):
            result = primitive(result, limit)
        return named(result, axes)

    def nan_to_num(self, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Self:
        """NaN and the infinities replaced, the latter by default with the dtype's largest numbers."""
        largest = float(limits_of(real("nan_to_num", self).dtype).max)
        above = largest if posinf is None else real_number("nan_to_num", posinf, "posinf")
        below = -largest if neginf is None else real_number("nan_to_num", neginf, "neginf")
        bounded = where(eq(self, math.inf), above, where(eq(self, -math.inf), below, self))
        return like(self, where(ne(self, self), real_number("nan_to_num", nan, "nan"), bounded))
