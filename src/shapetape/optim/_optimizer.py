"""What all optimisers share: groups, the checks before a step, and saved state."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from shapetape._autodiff import Gradients
from shapetape._core.contents import as_value
from shapetape._core.context import depends_on
from shapetape._core.errors import TapeError
from shapetape._core.resolve import resolve
from shapetape._core.turns import in_turn
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import FLOAT64, is_half, is_real
from shapetape._shapes import rules
from shapetape._tensor import Tensor, tensor
from shapetape._tensor.operands import tensor_argument
from shapetape._tensor.updates import Element, Transaction, Update, readable, relocate, snapshot_of
from shapetape.optim._oversight import Oversight, listing
from shapetape.optim._rules import OnMasterWeight, ScheduledMomentum
from shapetape.optim._settings import MASTER, ParamGroup, Setting, changed


class HasParameters(Protocol):
    """A module, as far as an optimiser cares."""

    def parameters(self) -> Iterator[Tensor]: ...


Parameters: TypeAlias = HasParameters | Iterable[Tensor | HasParameters]
Groups: TypeAlias = Parameters | Iterable[Mapping[str, Any]]


def tensors_of(owner: str, params: Any) -> list[Tensor]:
    """The distinct tensors of a module, or of an iterable of tensors and modules."""
    found: dict[int, Tensor] = {}
    if isinstance(params, Tensor) or hasattr(params, "parameters"):
        params = [params]
    if isinstance(params, (str, set, frozenset, Mapping)) or not isinstance(params, Iterable):
        raise TypeError(f"{owner}: expected a module or a list of tensors, not {type(params).__name__}")
    for item in params:
        for x in item.parameters() if hasattr(item, "parameters") else [item]:
            if not isinstance(x, Tensor) or not is_real(x.dtype):
                what = f"a tensor of {x.dtype}" if isinstance(x, Tensor) else type(x).__name__
                raise TypeError(f"{owner}: only tensors of real numbers have gradients, not {what}")
            if x._tape is not None:
                raise TapeError(f"{owner}: a taped tensor cannot be updated; pass the one that was traced")
            found.setdefault(id(x), x)
    return list(found.values())


class _StateIds:
    """The ids of all that a step writes. They are listed only if another thread asks."""

    def __init__(self, groups: Sequence[ParamGroup]) -> None:
        self._groups = groups

    def __iter__(self) -> Iterator[int]:
        for group in self._groups:
            moments = [moment for named in group._moments for moment in named.copy().values()]
            yield from (x._id for x in (group._steps, *group._parameters, *moments))


class Optimizer:
    """The base of the optimisers. It takes a module, tensors, or groups such as `{"params": ..., "lr": ...}`.

    Hyperparameters are attributes. A new `lr` reaches a compiled step with no new capture. Steps too small
    for a half-precision parameter add up in a float32 copy of it, unless `master_weights` is false.
    """

    __module__ = "shapetape.optim"

    lr = Setting[float]()
    weight_decay = Setting[float]()
    # A copy has none, since the modules that it knows are those of the original.
    _oversight: Oversight | None = None
    # For a pickle from before there were any.
    _master_weights = False

    def __init__(
        self, params: Groups, lr: float, settings: Any, allow_unused: bool, master_weights: bool = True
    ) -> None:
        self._name = type(self).__name__
        self._default_lr, self._defaults = lr, changed(self._name, settings, settings._asdict())
        self.allow_unused, self._master_weights = allow_unused, bool(master_weights)
        self._oversight = Oversight(self._name)
        self.param_groups: tuple[ParamGroup, ...] = ()
        given: Any = (
            params if isinstance(params, Tensor) or not isinstance(params, Iterator) else list(params)
        )
        are_groups = isinstance(given, (list, tuple)) and any(isinstance(item, Mapping) for item in given)
        for group in given if are_groups else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, with any settings that differ from those given to the constructor."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError(f'{self._name}: each group is a dict with the key "params"')
        options = dict(param_group)
        parameters = tensors_of(self._name, options.pop("params"))
        if not parameters:
            raise ValueError(f"{self._name}: there are no parameters to train; wrap tensors in nn.Parameter")
        if not {x.id for x in parameters}.isdisjoint(x.id for x in self.parameters()):
            raise ValueError(f"{self._name}: a parameter is in two groups, so it would be updated twice")
        lr = options.pop("lr", self._default_lr)
        settings = changed(self._name, self._defaults, options)
        group = ParamGroup(self._name, parameters, lr, settings, self._master_weights)
        self.param_groups += (group,)
        if self._oversight is not None:
            self._oversight.add(parameters)

    def parameters(self) -> Iterator[Tensor]:
        """The tensors of all groups."""
        return (parameter for group in self.param_groups for parameter in group._parameters)

    def step(self, grads: Gradients, *, allow_unused: bool | None = None) -> None:
        """Update every parameter that is not frozen.

        If one has no gradient, raise `TapeError` and change nothing, unless `allow_unused` is set here or in
        the constructor: then it stays as it is. Under Ctrl-C or `MemoryError` too, the step happens whole or
        not at all.
        """
        if not isinstance(grads, Gradients):
            raise TypeError(f"{self._name}.step: expected what backward() gave, not {type(grads).__name__}")
        depends_on(self, "param_groups")
        missing: list[Tensor] = []
        due = [self._due(group, grads, missing) for group in self.param_groups]
        if missing:
            self._refuse_missing(missing, grads, allow_unused)
        elif not any(due):
            raise TapeError(f"{self._name}.step: every parameter is frozen, so nothing would be learned")
        if self._oversight is not None:
            if self.allow_unused if allow_unused is None else allow_unused:
                for group in self.param_groups:
                    self._oversight.check_branches(group)
            self._oversight.check_mode()
            self._oversight.check_parameters(grads._held, sum(map(len, due)))
        in_turn(_StateIds(self.param_groups), self._update_all, due)

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot of the settings, step counts, moments and master weights. Parameters go by position."""
        return snapshot_of(self._state())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`. If anything does not fit, list it all and change nothing."""
        from shapetape._io import load_into

        live, staged = self._state(), self.state_dict()
        absent = [
            x for x in self._optional_state() if isinstance(state_dict, Mapping) and x not in state_dict
        ]
        needed = {name: x for name, x in staged.items() if name not in absent}
        load_into(f"{self._name}.load_state_dict", needed, state_dict, True, None)
        settings = []
        for number, group in enumerate(self.param_groups):
            saved = {
                name: staged[f"param_groups.{number}.{name}"].tolist() for name in group._settings._fields
            }
            settings.append(changed(self._name, group._settings, saved))
        for group, new in zip(self.param_groups, settings):
            group._settings = new
        for name, target in live.items():
            target.copy_(needed.get(name, 0.0))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_oversight"}

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, self.param_groups))})"

    def _due(self, group: ParamGroup, grads: Gradients, missing: list[Tensor]) -> dict[int, Array]:
        """The gradients of the parameters to update, by position. Those without one join `missing`."""
        due = {}
        for position, x in enumerate(group._parameters):
            if not getattr(x, "requires_grad", True):
                continue
            gradient, data = grads._held.get(x._id), x._data
            if gradient is None:
                missing.append(x)
                continue
            if grads._tensors and getattr(gradient, "shape", None) != data.shape:
                resolve(rules.same, f"{self._name}.step: the gradient", x, tensor_argument("step", grads[x]))
            on_host = type(gradient) is type(data) is np.ndarray
            if gradient.dtype != data.dtype or not (on_host or device_of(gradient) == x.device):
                raise TapeError(f"{self._name}.step: the gradients are from before the model moved")
            due[position] = gradient
        return due

    def _refuse_missing(
        self, parameters: Sequence[Tensor], grads: Gradients, allow_unused: bool | None
    ) -> None:
        if allow_unused is None:
            depends_on(self, "allow_unused")
            allow_unused = self.allow_unused
        if allow_unused:
            return
        replaced = self._oversight.replaced(parameters, grads._held) if self._oversight else []
        names = [
            (x._origin and x._origin.description) or f"a tensor of shape {x.shape}"
            for x in replaced or parameters
        ]
        cure = (
            "the model has lost or replaced that since the optimiser was made, so make a new optimiser"
            if replaced
            else "use it in the loss, freeze it, or pass allow_unused=True"
        )
        raise TapeError(f"{self._name}.step: no gradient for {listing(names)}; {cure}")

    def _update_all(self, due: Sequence[Mapping[int, Array]]) -> None:
        edits = Transaction()
        for group, gradients in zip(self.param_groups, due):
            self._update(group, gradients, edits)
        edits.commit()

    def _update(self, group: ParamGroup, gradients: Mapping[int, Array], edits: Transaction) -> None:
        depends_on(group, "_settings")
        depends_on(group, "_momentum_id")
        settings, parameters = group._settings, group._parameters
        if group._lr.device != parameters[0].device:
            relocate(group._lr, FLOAT64, parameters[0].device)
            relocate(group._steps, FLOAT64, parameters[0].device)
        lr, steps = readable(group._lr), None
        on_host = not isinstance(lr, Tensor)
        if settings.counts_steps():
            taken = (
                1 if len(gradients) == len(parameters) else np.isin(range(len(parameters)), list(gradients))
            )
            steps = readable(group._steps) + taken
            edits.assign(group._steps, as_value(steps))
        rule, factors_of = settings, settings.factors
        if (momentum := group._momentum) is not None:
            rule = ScheduledMomentum(settings, type(settings))
            given = momentum.item() if on_host else momentum.to(group._lr.device)
            factors_of = functools.partial(rule.factors, given)
        factors: list[Sequence[Any]]
        if not on_host:
            vectors = factors_of(lr, steps)
            factors = [[Element(x, n) if x.shape else x for x in vectors] for n in gradients]
        elif steps is None:
            factors = [factors_of(lr.item(), None)] * len(gradients)
        else:
            counts = steps.tolist()
            by_count = {count: factors_of(lr.item(), count) for count in {counts[n] for n in gradients}}
            factors = [by_count[counts[n]] for n in gradients]
        halves = {x.dtype for x in gradients.values() if is_half(x.dtype)} if group._master_weights else ()
        if settings.moments() or halves:
            targets = [[parameters[n], *group._state_of(n)] for n in gradients]
        else:
            targets = [[parameters[n]] for n in gradients]
        updates: Iterable[Update] = zip(targets, gradients.values(), factors)
        for dtype in sorted(halves, key=str):
            updates = list(updates)
            mastered = OnMasterWeight(rule, type(rule), dtype, len(settings.moments()))
            edits.rewrite(OnMasterWeight.update, mastered, [x for x in updates if x[1].dtype == dtype])
            updates = [x for x in updates if x[1].dtype != dtype]
        edits.rewrite(type(rule).update, rule, updates)

    def _optional_state(self) -> list[str]:
        """What a saved state may lack. Without its master weight, a parameter goes on from its own value."""
        return [name for name in self._state() if name.endswith(MASTER)]

    def _state(self) -> dict[str, Tensor]:
        state, first = {}, 0
        for number, group in enumerate(self.param_groups):
            values = {name: tensor(value, FLOAT64) for name, value in group._settings._asdict().items()}
            for name, value in {"lr": group._lr, "steps": group._steps, **values}.items():
                state[f"param_groups.{number}.{name}"] = value
            for position in range(len(group._parameters)):
                for name, moment in zip(group._state_names(position), group._state_of(position)):
                    state[f"state.{first + position}.{name}"] = moment
            first += len(group._parameters)
        return state
