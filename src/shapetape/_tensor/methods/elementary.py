"""Mathematical functions of one element. Outside its domain, a function gives NaN."""

from __future__ import annotations

import math
from typing import Self

from shapetape._core.dispatch import apply
from shapetape._core.primitive import Primitive
from shapetape._core.value import Value
from shapetape._devices.dtypes import is_real
from shapetape._primitives import arithmetic, elementary, gamma, trigonometry
from shapetape._tensor.operands import real, real_number
from shapetape._tensor.results import SameType, like, mapped


def on_reals(primitive: Primitive, x: SameType) -> SameType:
    """An element-wise primitive of one real operand."""
    if not is_real(x._data.dtype):
        real(primitive.name, x)
    result: SameType = apply(primitive, x._axes, x)
    return result


class ElementaryMethods(Value):
    """Exponentials, roots and trigonometry, on real numbers."""

    __slots__ = ()

    def exp(self) -> Self:
        """e to the power of each element."""
        return on_reals(elementary.exp, self)

    def expm1(self) -> Self:
        """`exp(x) - 1`, accurate near 0."""
        return on_reals(elementary.expm1, self)

    def log(self) -> Self:
        """The natural logarithm."""
        return on_reals(elementary.log, self)

    def log1p(self) -> Self:
        """`log(1 + x)`, accurate near 0."""
        return on_reals(elementary.log1p, self)

    def log2(self) -> Self:
        """The logarithm to base 2."""
        return on_reals(elementary.log2, self)

    def log10(self) -> Self:
        """The logarithm to base 10."""
        return on_reals(elementary.log10, self)

    def logn(self, base: float) -> Self:
        """The logarithm to any base.

        >>> st.tensor([9.0]).logn(3).tolist()
        [2.0]
        """
        base = real_number("logn", base, "the base")
        if not base > 0 or base == 1:
            raise ValueError(f"logn: the base must be positive and not 1, but is {base}")
        return mapped(arithmetic.div, mapped(elementary.log, real("logn", self)), math.log(base))

    def sqrt(self) -> Self:
        """The square root."""
        return on_reals(elementary.sqrt, self)

    def rsqrt(self) -> Self:
        """`1 / sqrt(x)`."""
        return on_reals(elementary.rsqrt, self)

    def reciprocal(self) -> Self:
        """`1 / x`."""
        return like(self, arithmetic.div(1, real("reciprocal", self)))

    def erf(self) -> Self:
        """The error function."""
        return on_reals(elementary.erf, self)

    def lgamma(self) -> Self:
        """The logarithm of the size of the gamma function, which is `log(n!)` at `n + 1`."""
        return like(self, gamma.lgamma(real("lgamma", self)))

    def digamma(self) -> Self:
        """The derivative of `lgamma`."""
        return like(self, gamma.polygamma(real("digamma", self), 0))

    def sin(self) -> Self:
        """The sine of an angle in radians."""
        return on_reals(trigonometry.sin, self)

    def cos(self) -> Self:
        """The cosine of an angle in radians."""
        return on_reals(trigonometry.cos, self)

    def tan(self) -> Self:
        """The tangent of an angle in radians."""
        return on_reals(trigonometry.tan, self)

    def asin(self) -> Self:
        """The inverse sine."""
        return on_reals(trigonometry.asin, self)

    def acos(self) -> Self:
        """The inverse cosine."""
        return on_reals(trigonometry.acos, self)

    def atan(self) -> Self:
        """The inverse tangent."""
        return on_reals(trigonometry.atan, self)

    def sinh(self) -> Self:
        """The hyperbolic sine."""
        return on_reals(trigonometry.sinh, self)

    def cosh(self) -> Self:
        """The hyperbolic cosine."""
        return on_reals(trigonometry.cosh, self)

    def tanh(self) -> Self:
        """The hyperbolic tangent."""
        return on_reals(elementary.tanh, self)

    def asinh(self) -> Self:
        """The inverse hyperbolic sine."""
        return on_reals(trigonometry.asinh, self)

    def acosh(self) -> Self:
        """The inverse hyperbolic cosine."""
        return on_reals(trigonometry.acosh, self)

    def atanh(self) -> Self:
        """The inverse hyperbolic tangent."""
        return on_reals(trigonometry.atanh, self)
