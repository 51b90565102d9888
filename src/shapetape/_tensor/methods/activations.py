"""Activation functions."""

from __future__ import annotations

from typing import Literal, Self

from shapetape._core.value import Value
from shapetape._primitives import activations, elementary
from shapetape._primitives.arithmetic import div, gt, mul, neg, where
from shapetape._tensor.methods.elementary import on_reals
from shapetape._tensor.operands import one_of, real, real_number
from shapetape._tensor.results import like, mapped

_GELUS = {"none": activations.gelu, "tanh": activations.gelu_tanh}


class ActivationMethods(Value):
    """Activations. None of them overflows, forward or backward."""

    __slots__ = ()

    def sigmoid(self) -> Self:
        """`1 / (1 + exp(-x))`."""
        return on_reals(elementary.sigmoid, self)

    def log_sigmoid(self) -> Self:
        """The logarithm of the sigmoid."""
        return like(self, neg(activations.softplus(neg(real("log_sigmoid", self)))))

    def relu(self) -> Self:
        """`max(x, 0)`, with gradient 0 at 0."""
        return on_reals(elementary.relu, self)

    def leaky_relu(self, negative_slope: float = 0.01) -> Self:
        """`x` where it is positive, else `negative_slope * x`."""
        slope = real_number("leaky_relu", negative_slope, "the slope")
        return mapped(activations.leaky_relu, real("leaky_relu", self), slope=slope)

    def elu(self, alpha: float = 1.0) -> Self:
        """`x` where it is positive, else `alpha * (exp(x) - 1)`."""
        below = mul(elementary.expm1(real("elu", self)), real_number("elu", alpha, "alpha"))
        return like(self, where(gt(self, 0), self, below))

    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> Self:
        """`x` times the normal distribution function of `x`: exact, or with GPT-2's "tanh" form.

        >>> round(st.tensor(1.0).gelu().item(), 4), round(st.tensor(1.0).gelu("tanh").item(), 4)
        (0.8413, 0.8412)
        """
        return on_reals(_GELUS[one_of("gelu", approximate, "approximate", _GELUS)], self)

    def silu(self) -> Self:
        """`x * sigmoid(x)`."""
        return on_reals(activations.silu, self)

    def softplus(self, beta: float = 1.0) -> Self:
        """`log(1 + exp(beta * x)) / beta`."""
        beta = real_number("softplus", beta, "beta")
        if beta == 1:
            return on_reals(activations.softplus, self)
        return like(self, div(activations.softplus(mul(real("softplus", self), beta)), beta))
