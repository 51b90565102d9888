"""The in-place forms of element-wise methods. Each keeps the id, and needs a tensor without a tape."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, Literal, Self

from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._shapes import rules
from shapetape._tensor.lost_edits import augmented
from shapetape._tensor.methods.activations import ActivationMethods
from shapetape._tensor.methods.arithmetic import ArithmeticMethods
from shapetape._tensor.methods.editing import assign
from shapetape._tensor.methods.elementary import ElementaryMethods
from shapetape._tensor.methods.masks import MaskMethods
from shapetape._tensor.methods.matrices import MatrixMethods
from shapetape._tensor.methods.rounding import RoundingMethods
from shapetape._tensor.methods.statistics import StatisticsMethods

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


class InPlaceMethods(
    ActivationMethods,
    ArithmeticMethods,
    ElementaryMethods,
    MaskMethods,
    MatrixMethods,
    RoundingMethods,
    StatisticsMethods,
):
    """`x.exp_()` gives `x` the elements of `x.exp()`. What was computed from `x` earlier does not change."""

    __slots__ = ()

    if not TYPE_CHECKING:  # Checkers see the plain operators, which these equal.
        __iadd__, __isub__ = augmented(operator.add), augmented(operator.sub)
        __imul__, __itruediv__ = augmented(operator.mul), augmented(operator.truediv)

    def _become(self, operation: str, result: Value) -> Self:
        if result._axes is not self._axes:  # An array among the operands may have been the larger.
            resolve(rules.broadcast_into, operation, self, result)
        assign(operation, self, result)
        return self

    def _fitting(self, operation: str, operand: Any) -> Any:
        """`operand`, which must broadcast to this shape."""
        if isinstance(operand, Value) and operand._axes is not self._axes:
            resolve(rules.broadcast_into, operation, self, operand)
        return operand

    def add_(self, other: Tensor | float) -> Self:
        """Add `other`."""
        return self._become("add_", self + self._fitting("add_", other))

    def sub_(self, other: Tensor | float) -> Self:
        """Subtract `other`."""
        return self._become("sub_", self - self._fitting("sub_", other))

    def mul_(self, other: Tensor | float) -> Self:
        """Multiply by `other`."""
        return self._become("mul_", self * self._fitting("mul_", other))

    def div_(self, other: Tensor | float) -> Self:
        """Divide by `other`."""
        return self._become("div_", self / self._fitting("div_", other))

    def neg_(self) -> Self:
        """Change the sign."""
        return self._become("neg_", -self)

    def pow_(self, exponent: Tensor | float) -> Self:
        """`pow` in place."""
        return self._become("pow_", self.pow(self._fitting("pow_", exponent)))

    def fmod_(self, other: Tensor | float) -> Self:
        """`fmod` in place."""
        return self._become("fmod_", self.fmod(self._fitting("fmod_", other)))

    def lerp_(self, end: Tensor | float, weight: Tensor | float) -> Self:
        """`lerp` in place."""
        return self._become("lerp_", self.lerp(self._fitting("lerp_", end), self._fitting("lerp_", weight)))

    def clamp_(self, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Self:
        """`clamp` in place."""
        return self._become("clamp_", self.clamp(self._fitting("clamp_", min), self._fitting("clamp_", max)))

    def masked_fill_(self, mask: Tensor, value: Tensor | float) -> Self:
        """`masked_fill` in place."""
        return self._become("masked_fill_", self.masked_fill(mask, value))

    def normalize_(self, min: float = 0.0, max: float = 1.0) -> Self:
        """`normalize` in place."""
        return self._become("normalize_", self.normalize(min, max))

    def diag_(self, offset: int = 0) -> Self:
        """`diag` in place."""
        return self._become("diag_", self.diag(offset))

    def round_(self, decimals: int = 0, *, halves: Literal["even", "away"] = "even") -> Self:
        """`round` in place."""
        return self._become("round_", self.round(decimals, halves=halves))

    def logn_(self, base: float) -> Self:
        """`logn` in place."""
        return self._become("logn_", self.logn(base))

    def abs_(self) -> Self:
        """`abs` in place."""
        return self._become("abs_", self.abs())

    def sign_(self) -> Self:
        """`sign` in place."""
        return self._become("sign_", self.sign())

    def floor_(self) -> Self:
        """`floor` in place."""
        return self._become("floor_", self.floor())

    def ceil_(self) -> Self:
        """`ceil` in place."""
        return self._become("ceil_", self.ceil())

    def trunc_(self) -> Self:
        """`trunc` in place."""
        return self._become("trunc_", self.trunc())

    def square_(self) -> Self:
        """`square` in place."""
        return self._become("square_", self.square())

    def sqrt_(self) -> Self:
        """`sqrt` in place."""
        return self._become("sqrt_", self.sqrt())

    def rsqrt_(self) -> Self:
        """`rsqrt` in place."""
        return self._become("rsqrt_", self.rsqrt())

    def reciprocal_(self) -> Self:
        """`reciprocal` in place."""
        return self._become("reciprocal_", self.reciprocal())

    def exp_(self) -> Self:
        """`exp` in place."""
        return self._become("exp_", self.exp())

    def expm1_(self) -> Self:
        """`expm1` in place."""
        return self._become("expm1_", self.expm1())

    def log_(self) -> Self:
        """`log` in place."""
        return self._become("log_", self.log())

    def log1p_(self) -> Self:
        """`log1p` in place."""
        return self._become("log1p_", self.log1p())

    def log2_(self) -> Self:
        """`log2` in place."""
        return self._become("log2_", self.log2())

    def log10_(self) -> Self:
        """`log10` in place."""
        return self._become("log10_", self.log10())

    def erf_(self) -> Self:
        """`erf` in place."""
        return self._become("erf_", self.erf())

    def sin_(self) -> Self:
        """`sin` in place."""
        return self._become("sin_", self.sin())

    def cos_(self) -> Self:
        """`cos` in place."""
        return self._become("cos_", self.cos())

    def tan_(self) -> Self:
        """`tan` in place."""
        return self._become("tan_", self.tan())

    def asin_(self) -> Self:
        """`asin` in place."""
        return self._become("asin_", self.asin())

    def acos_(self) -> Self:
        """`acos` in place."""
        return self._become("acos_", self.acos())

    def atan_(self) -> Self:
        """`atan` in place."""
        return self._become("atan_", self.atan())

    def sinh_(self) -> Self:
        """`sinh` in place."""
        return self._become("sinh_", self.sinh())

    def cosh_(self) -> Self:
        """`cosh` in place."""
        return self._become("cosh_", self.cosh())

    def tanh_(self) -> Self:
        """`tanh` in place."""
        return self._become("tanh_", self.tanh())

    def asinh_(self) -> Self:
        """`asinh` in place."""
        return self._become("asinh_", self.asinh())

    def acosh_(self) -> Self:
        """`acosh` in place."""
        return self._become("acosh_", self.acosh())

    def atanh_(self) -> Self:
        """`atanh` in place."""
        return self._become("atanh_", self.atanh())

    def sigmoid_(self) -> Self:
        """`sigmoid` in place."""
        return self._become("sigmoid_", self.sigmoid())

    def relu_(self) -> Self:
        """`relu` in place."""
        return self._become("relu_", self.relu())
