"""Dropout, which acts only on taped input to a module that is training."""

from __future__ import annotations

from shapetape._core.resolve import resolve
from shapetape._shapes.layers import feature_maps
from shapetape._tensor import Tensor
from shapetape._tensor.functional.layers import drop, probability
from shapetape._tensor.operands import real
from shapetape.nn._module import Module
from shapetape.nn._training import training_on


def dropout(module: Module, x: Tensor, p: float, shared_axes: int = 0) -> Tensor:
    """`x` after dropout, if that is active."""
    name = type(module).__name__
    active, x = training_on(module, real(name, x)) if p else (False, real(name, x))
    return drop(name, x, probability(name, p), shared_axes) if active else x


class Dropout(Module):
    """Zeroes each element with probability `p`, and scales the rest by `1 / (1 - p)`.

    >>> nn.Dropout(1.0)(st.ones(2)).tolist(), nn.Dropout(1.0)(st.ones(2).trace()).tolist()
    ([1.0, 1.0], [0.0, 0.0])
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = probability(type(self).__name__, p)

    def forward(self, x: Tensor) -> Tensor:
        return dropout(self, x, self.p)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout2d(Dropout):
    """Dropout of whole channels of `(batch, channels, height, width)`."""

    def forward(self, x: Tensor) -> Tensor:
        resolve(feature_maps, "Dropout2d", real("Dropout2d", x))
        return dropout(self, x, self.p, shared_axes=2)
