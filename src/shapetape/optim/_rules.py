"""Each optimiser's settings and arithmetic, as PyTorch defines them.

`moments` names the tensors kept for each parameter. `factors` turns the learning rate and the step count
into the scalars of this step. `update` takes the gradient, those factors, the parameter and its moments,
as tensors or as bare arrays, and returns the new parameter and moments.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from shapetape._primitives.arithmetic import descend, eq, flush, maximum, where
from shapetape._primitives.elementary import sqrt

_FEWEST_FLUSHED = 1 << 14
# A mean counts as gone this many times above the least normal number, as the rate is yet to scale it.
_MEAN_MARGIN, _SQUARE_MARGIN = 2.0**26, 2.0


def _flushed(moment: Any, gradient: Any, margin: float = _MEAN_MARGIN) -> Any:
    """`moment`, but 0 where it has all but decayed for want of a gradient, as that of an unused row does.

    It would otherwise stick among the subnormal numbers, on which processors are many times slower.
    """
    if math.prod(moment.shape) < _FEWEST_FLUSHED:
        return moment
    return flush(moment, gradient, margin * float(np.finfo(moment.dtype).tiny))


class SGDRule(NamedTuple):
    """Gradient descent, with momentum if asked."""

    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool

    @property
    def ignores_zeros(self) -> bool:
        """Whether a gradient of zero changes nothing."""
        return not (self.momentum or self.weight_decay)

    def moments(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    def counts_steps(self) -> bool:
        return bool(self.dampening)

    def factors(self, lr: Any, step: Any) -> tuple[Any, ...]:
        # The first gradient enters the buffer undamped, and 0 ** 0 picks that step out.
        return (lr, 1 - self.dampening * (1 - 0.0 ** (step - 1))) if self.dampening else (lr,)

    def update(self, gradient: Any, lr: Any, *rest: Any) -> tuple[Any, ...]:
        weight, *buffer = rest[1:] if self.dampening else rest
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weight
        if not buffer:
            return (descend(weight, lr, gradient),)
        velocity = self.momentum * _flushed(buffer[0], gradient) + (
            rest[0] * gradient if self.dampening else gradient
        )
        return weight - lr * (gradient + self.momentum * velocity if self.nesterov else velocity), velocity


class AdamRule(NamedTuple):
    """Adam, with weight decay added to the gradient."""

    betas: tuple[float, float]
    eps: float
    weight_decay: float
    amsgrad: bool

    def moments(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + self.amsgrad]

    def counts_steps(self) -> bool:
        return True

    def factors(self, lr: Any, step: Any) -> tuple[Any, ...]:
        # Both bias corrections fold into two scalars, which leaves one root and one division per element.
        correction = (1 - self.betas[1] ** step) ** 0.5
        return lr * correction / (1 - self.betas[0] ** step), self.eps * correction

    def update(self, gradient: Any, rate: Any, eps: Any, weight: Any, *moments: Any) -> tuple[Any, ...]:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weight
        return self._descend(gradient, rate, eps, weight, *moments)

    def _descend(self, gradient: Any, rate: Any, eps: Any, weight: Any, *moments: Any) -> tuple[Any, ...]:
        first, second = self.betas
        mean = first * _flushed(moments[0], gradient) + (1 - first) * gradient
        square = _flushed(moments[1], gradient, _SQUARE_MARGIN) if self.eps else moments[1]
        squares = [second * square + (1 - second) * (gradient * gradient)]
        if self.amsgrad:
            squares.append(maximum(moments[2], squares[0]))
        return weight - rate * mean / (sqrt(squares[-1]) + eps), mean, *squares


class AdamWRule(AdamRule):
    """Adam, with weight decay applied to the weight itself."""

    __slots__ = ()

    def factors(self, lr: Any, step: Any) -> tuple[Any, ...]:
        return *super().factors(lr, step), 1 - lr * self.weight_decay

    def update(self, gradient: Any, rate: Any, eps: Any, shrink: Any, *state: Any) -> tuple[Any, ...]:
        return self._descend(gradient, rate, eps, shrink * state[0], *state[1:])


class RMSpropRule(NamedTuple):
    """Steps divided by the root of a running mean of squared gradients."""

    alpha: float
    eps: float
    weight_decay: float
    momentum: float
    centered: bool

    def moments(self) -> tuple[str, ...]:
        return ("square_avg", *("grad_avg",) * self.centered, *("momentum_buffer",) * bool(self.momentum))

    def counts_steps(self) -> bool:
        return False

    def factors(self, lr: Any, step: Any) -> tuple[Any, ...]:
        return (lr,)

    def update(self, gradient: Any, lr: Any, weight: Any, *moments: Any) -> tuple[Any, ...]:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weight
        square = _flushed(moments[0], gradient, _SQUARE_MARGIN) if self.eps else moments[0]
        spread = self.alpha * square + (1 - self.alpha) * (gradient * gradient)
        new = [spread]
        if self.centered:
            new.append(self.alpha * _flushed(moments[1], gradient) + (1 - self.alpha) * gradient)
            spread = spread - new[1] * new[1]
        direction = gradient / (sqrt(spread) + self.eps)
        if len(moments) > len(new):
            direction = self.momentum * _flushed(moments[-1], gradient) + direction
            new.append(direction)
        return weight - lr * direction, *new


def with_momentum(rule: Any, momentum: Any) -> Any:
    """`rule` with another momentum, or another first beta. It may be a tensor."""
    if hasattr(rule, "betas"):
        return rule._replace(betas=(momentum, rule.betas[1]))
    return rule._replace(momentum=momentum)


class ScheduledMomentum(NamedTuple):
    """A rule whose momentum changes from step to step, and so comes first among the factors."""

    rule: Any
    # Adam's rule equals AdamW's as a tuple, and this one is the key of a cache of kernels.
    kind: type

    def factors(self, momentum: Any, lr: Any, step: Any) -> tuple[Any, ...]:
        return momentum, *with_momentum(self.rule, momentum).factors(lr, step)

    def update(self, gradient: Any, momentum: Any, *rest: Any) -> tuple[Any, ...]:
        updated: tuple[Any, ...] = with_momentum(self.rule, momentum).update(gradient, *rest)
        return updated


class OnMasterWeight(NamedTuple):
    """A rule applied to a float32 copy of a half-precision parameter, which is kept after its moments.

    The copy counts only where it still rounds to the parameter. So it can start as zeros, and whatever else
    changes the parameter, such as a load or a clamp, need not know of it.
    """

    rule: Any
    kind: type
    dtype: np.dtype
    moments: int

    def update(self, gradient: Any, *rest: Any) -> tuple[Any, ...]:
        factors, (weight, *moments, master) = rest[: -self.moments - 2], rest[-self.moments - 2 :]
        exact = where(eq(master.to(self.dtype).to(master.dtype), weight), master, weight)
        updated = self.rule.update(gradient, *factors, exact, *moments)
        return *updated, updated[0]
