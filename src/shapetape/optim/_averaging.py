"""A copy of a model that follows the average of its weights."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from shapetape._core.context import depends_on
from shapetape._core.resolve import resolve
from shapetape._devices.dtypes import FLOAT32, is_half, is_real
from shapetape._shapes import rules
from shapetape._tensor import Index0D, where, zeros
from shapetape._tensor.methods.reductions import summable
from shapetape._tensor.operands import real_number
from shapetape._tensor.updates import relocate
from shapetape.nn import Module, Parameter

_Model = TypeVar("_Model", bound=Module)

_NAME = "AveragedModel"


class AveragedModel(Module, Generic[_Model]):
    """A frozen copy of `model`, as `module`, whose weights are an average over calls of `update_parameters`.

    With `decay` it is the exponential moving average, and without it the plain mean. The first update copies.
    Buffers, such as batch statistics, are copied at each update, or averaged too with `use_buffers`.
    Half-precision weights are averaged and kept in float32, where small changes are not rounded away.

    >>> layer = nn.Linear(1, 1)
    >>> average = optim.AveragedModel(layer, decay=0.75)
    >>> for value in (0.0, 4.0):
    ...     _ = layer.bias.fill_(value)
    ...     average.update_parameters(layer)
    >>> average(st.zeros(1)).item()
    1.0
    """

    module: _Model
    n_averaged: Index0D

    def __init__(self, model: _Model, *, decay: float | None = None, use_buffers: bool = False) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"{_NAME}: expected a module, not {type(model).__name__}")
        if decay is not None and not 0 <= real_number(_NAME, decay, "the decay") <= 1:
            raise ValueError(f"{_NAME}: the decay must be in [0, 1], not {decay}")
        self.module = copy.deepcopy(model).requires_grad_(False)
        for x in self.module.parameters():
            if is_half(x.dtype):
                relocate(x, FLOAT32, x.device)
        self.decay, self.use_buffers = decay, use_buffers
        self.n_averaged = zeros(dtype="int64")

    if TYPE_CHECKING:
        # So that a call has the signature of the model's own.
        @property
        def forward(self) -> _Model: ...
    else:

        def forward(self, *args, **kwargs):
            """What the copy computes."""
            depends_on(self, "module")
            return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Take the present weights of `model` into the average."""
        own, theirs = self.module._state(), model._state()
        if own.keys() != theirs.keys():
            raise ValueError(f"{_NAME}: only one of the two models has {min(own.keys() ^ theirs.keys())!r}")
        pairs: dict[int, tuple[Any, Any]] = {id(x): (x, theirs[name].detach()) for name, x in own.items()}
        for name, x in own.items():
            resolve(rules.same, f"{_NAME}: {name}", x, theirs[name])
        for setting in ("module", "decay", "use_buffers"):
            depends_on(self, setting)
        count: Any = self.n_averaged
        weight = 1 / (count.to("float64") + 1)
        if self.decay is not None:
            weight = where(count == 0, weight, 1 - self.decay)
        for average, latest in pairs.values():
            if isinstance(average, Parameter) or (self.use_buffers and is_real(average.dtype)):
                old: Any = summable(average)
                latest = old.lerp(latest.to(old.device).to(old.dtype), weight.to(old.device).to(old.dtype))
            average.copy_(latest)
        count.copy_(count + 1)
