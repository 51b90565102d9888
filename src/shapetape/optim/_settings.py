"""Hyperparameters: which values each may take, and the group of parameters that shares them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from shapetape._core.context import current_capture, depends_on
from shapetape._devices.dtypes import FLOAT64, is_half
from shapetape._tensor import Tensor
from shapetape._tensor.updates import lasting_zeros, relocate
from shapetape.optim._rules import with_momentum

if TYPE_CHECKING:
    from shapetape.optim._optimizer import Optimizer

_Value = TypeVar("_Value")

MASTER = "master_weight"

_FLAGS = ("nesterov", "amsgrad", "centered")
_MOMENTA = ("momentum", "betas")
_FRACTIONS = ("alpha", "dampening")


def checked(owner: str, name: str, value: Any) -> Any:
    """A hyperparameter as a plain hashable value."""
    if name in _FLAGS:
        return bool(value)
    if name == "betas":
        betas = tuple(checked(owner, "a beta", x) for x in value) if isinstance(value, Sequence) else ()
        if len(betas) != 2 or max(betas) >= 1:
            raise ValueError(f"{owner}: betas must be two numbers in [0, 1), not {value!r}")
        return betas
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{owner}: {name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf or (name in _FRACTIONS and float(value) > 1):
        limit = "in [0, 1]" if name in _FRACTIONS else "finite and at least 0"
        raise ValueError(f"{owner}: {name} must be {limit}, not {value}")
    return float(value)


def for_each_group(owner: str, optimizer: Any, name: str, value: float | Sequence[float]) -> list[float]:
    """A schedule's setting for each group of an optimiser, from one number for all or one for each."""
    if not hasattr(optimizer, "param_groups"):
        raise TypeError(f"{owner}: expected an optimiser, not {type(optimizer).__name__}")
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count:
        raise ValueError(f"{owner}: {name} has {len(values)} values for {count} groups")
    return [checked(owner, name, x) for x in values]


class ParamGroup(Mapping[str, Any]):
    """Parameters with their hyperparameters, read and set by name: `group["lr"] = 0.1`."""

    __module__ = "shapetape.optim"
    __eq__, __hash__ = object.__eq__, object.__hash__
    # What a schedule has put in the place of the momentum, or of the first beta. Like `_lr`, it is a tensor,
    # so that a new value needs no new capture.
    _momentum: Tensor | None = None
    _master_weights = False

    def __init__(
        self,
        owner: str,
        parameters: Sequence[Tensor],
        lr: float | Tensor,
        settings: Any,
        master_weights: bool = False,
    ) -> None:
        self._owner, self._master_weights = owner, master_weights
        self._parameters = tuple(parameters)
        # A named tuple. Settings shape the update's graph, so a compiled step is guarded by them.
        self._settings = settings
        device = parameters[0].device
        self._lr = lasting_zeros((), FLOAT64, device)
        # How many steps each parameter has taken. Frozen and unused ones fall behind.
        self._steps = lasting_zeros((len(parameters),), FLOAT64, device)
        self._moments: list[dict[str, Tensor]] = [{} for _ in parameters]
        # The rate from before a new schedule changed it, for the others that are made along with that one.
        self._base_lr: float | None = None
        self["lr"] = lr
        self._make_state()

    def __getitem__(self, name: str) -> Any:
        if name == "params":
            return self._parameters
        depends_on(self, "_settings")
        if name == "lr":
            # A compiled function has the rate as a scalar tensor, since it changes without a new capture.
            return self._lr.item() if current_capture() is None else self._lr.clone()
        if self._momentum is not None and name in _MOMENTA:
            return with_momentum(self._settings, self._momentum.item())._asdict()[name]
        return self._settings._asdict()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            self._lr.copy_(value if isinstance(value, Tensor) else checked(self._owner, name, value))
            self._base_lr = None
        else:
            depends_on(self, "_settings")
            self._settings = changed(self._owner, self._settings, {name: value})
            self._momentum = None if name in _MOMENTA else self._momentum
            self._make_state()

    def __iter__(self) -> Iterator[str]:
        return iter(("params", "lr", *self._settings._fields))

    def __len__(self) -> int:
        return 2 + len(self._settings)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={self[name]}" for name in self if name != "params")
        return f"<{len(self._parameters)} parameters: {shown}>"

    @property
    def _momentum_id(self) -> int | None:
        return None if self._momentum is None else self._momentum._id

    def _make_state(self) -> None:
        """Moments that exist before a step is captured spare it a second capture."""
        for position in range(len(self._parameters)):
            self._state_of(position)

    def _state_names(self, position: int) -> tuple[str, ...]:
        """What is kept for one parameter: its moments, and last any master weight."""
        names: tuple[str, ...] = self._settings.moments()
        has_master = self._master_weights and is_half(self._parameters[position]._data.dtype)
        return (*names, MASTER) if has_master else names

    def _state_of(self, position: int) -> list[Tensor]:
        """The state of one parameter, made or moved if its settings, dtype or device have changed."""
        parameter, moments = self._parameters[position], self._moments[position]
        data, state = parameter._data, []
        for name in self._state_names(position):
            moment = moments.get(name)
            # Every eager step asks, and a moment beside its parameter on the host needs no closer look.
            if moment is None or not (
                type(moment._data) is type(data) is np.ndarray and moment._data.dtype is data.dtype
            ):
                # Half precision could hold neither a squared gradient nor the epsilon beside it.
                dtype, device = np.promote_types(parameter.dtype, np.float32), parameter.device
                if moment is None:
                    moment = moments[name] = lasting_zeros(parameter.shape, dtype, device)
                elif moment.dtype != dtype or moment.device != device:
                    relocate(moment, dtype, device)
            state.append(moment)
        return state


def changed(owner: str, settings: Any, changes: Mapping[str, Any]) -> Any:
    """`settings` with some values replaced, all of them checked."""
    for name in changes:
        if name not in settings._fields:
            known = ", ".join(("lr", *settings._fields))
            raise ValueError(f"{owner}: there is no setting {name!r}; there are {known}")
    settings = settings._replace(**{name: checked(owner, name, value) for name, value in changes.items()})
    if getattr(settings, "nesterov", False) and (not settings.momentum or settings.dampening):
        raise ValueError(f"{owner}: nesterov needs momentum and no dampening")
    return settings


class Setting(Generic[_Value]):
    """A hyperparameter as an attribute of the optimiser. Assigning it changes every group."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> _Value:
        if optimizer is None:
            return self  # type: ignore[return-value]
        values: list[_Value] = [group[self._name] for group in optimizer.param_groups]
        if len(values) > 1 and isinstance(values[0], Tensor):
            raise ValueError(
                f"{type(optimizer).__name__}: a compiled function cannot tell whether the groups agree in "
                f"{self._name}; read param_groups[i][{self._name!r}]"
            )
        if len(values) > 1 and len(set(values)) > 1:
            raise ValueError(
                f"{type(optimizer).__name__}: the groups differ in {self._name} ({values}); "
                f"read param_groups[i][{self._name!r}]"
            )
        return values[0]

    def __set__(self, optimizer: Optimizer, value: _Value | Tensor) -> None:
        if self._name != "lr":
            for group in optimizer.param_groups:  # So that none changes if one refuses.
                changed(group._owner, group._settings, {self._name: value})
        for group in optimizer.param_groups:
            group[self._name] = value
