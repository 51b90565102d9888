"""The optimisers, with PyTorch's arguments and defaults."""

from __future__ import annotations

from shapetape.optim._optimizer import Groups, Optimizer
from shapetape.optim._rules import AdamRule, AdamWRule, RMSpropRule, SGDRule
from shapetape.optim._settings import Setting


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    >>> w = st.tensor([1.0, 2.0])
    >>> optim.SGD([w], lr=0.25).step((w.trace() * w).sum().backward())
    >>> w.tolist()
    [0.5, 1.0]
    """

    momentum = Setting[float]()
    dampening = Setting[float]()
    nesterov = Setting[bool]()

    def __init__(
        self,
        params: Groups,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        allow_unused: bool = False,
        master_weights: bool = True,
    ) -> None:
        super().__init__(
            params, lr, SGDRule(momentum, dampening, weight_decay, nesterov), allow_unused, master_weights
        )


class Adam(Optimizer):
    """Adam. Its `weight_decay` is an L2 penalty, added to the gradient."""

    betas = Setting[tuple[float, float]]()
    eps = Setting[float]()
    amsgrad = Setting[bool]()

    def __init__(
        self,
        params: Groups,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        allow_unused: bool = False,
        master_weights: bool = True,
    ) -> None:
        super().__init__(
            params, lr, AdamRule(betas, eps, weight_decay, amsgrad), allow_unused, master_weights
        )


class AdamW(Adam):
    """Adam whose `weight_decay` shrinks the weights directly, by `lr * weight_decay` at each step."""

    def __init__(
        self,
        params: Groups,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        allow_unused: bool = False,
        master_weights: bool = True,
    ) -> None:
        Optimizer.__init__(
            self, params, lr, AdamWRule(betas, eps, weight_decay, amsgrad), allow_unused, master_weights
        )


class RMSprop(Optimizer):
    """Steps divided by the root of a running mean of squared gradients."""

    alpha = Setting[float]()
    eps = Setting[float]()
    momentum = Setting[float]()
    centered = Setting[bool]()

    def __init__(
        self,
        params: Groups,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        allow_unused: bool = False,
        master_weights: bool = True,
    ) -> None:
        super().__init__(
            params,
            lr,
            RMSpropRule(alpha, eps, weight_decay, momentum, centered),
            allow_unused,
            master_weights,
        )
