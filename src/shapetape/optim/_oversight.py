"""Noticing that a model has changed behind its optimiser: new parameters, replaced ones, or eval mode."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from shapetape._core.context import outermost_capture
from shapetape._core.identity import next_id
from shapetape._core.user_code import warn_once
from shapetape._tensor import Tensor
from shapetape._tensor.census import census
from shapetape._tensor.training_modes import was_taped_in_eval
from shapetape._tensor.types.parameter import Parameter
from shapetape.optim._settings import ParamGroup

_NAMES_SHOWN = 5


def listing(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


class Oversight:
    """What one optimiser knows of the modules that its parameters came from. It keeps none of them alive."""

    def __init__(self, owner: str) -> None:
        self._owner, self._made = owner, next_id()
        self._held: set[int] = set()
        # Each module, with the ids that it had then. What the optimiser did not get was left out on purpose.
        self._modules: list[tuple[weakref.ref[Any], Collection[int]]] = []
        # The ids whose gradient needs no further look.
        self._settled: set[int] = set()
        self._has_stepped_in_train_mode = False
        _LIVING.add(self)

    def add(self, parameters: Sequence[Tensor]) -> None:
        """Take in a new group. Its modules are among those whose parameters were listed lately."""
        ids = {x._id for x in parameters}
        self._held |= ids
        candidates = {id(module): module for ref in census.listed.copy() if (module := ref()) is not None}
        for module in self._living_modules():
            candidates.pop(id(module), None)
        for module in candidates.values():
            if not ids.isdisjoint(own := _parameters_of(module)):
                self._modules.append((weakref.ref(module), own))
                self._settled.update(own)
        self._settled |= ids

    def check_parameters(self, gradients: Collection[int], used: int) -> None:
        """Warn of parameters in the loss that joined the modules later, and that no optimiser holds.

        `used` is how many of the ids in `gradients` are the optimiser's own.
        """
        if len(gradients) == used and not census.left_out:
            return
        ids = itertools.chain(gradients, census.left_out)
        strays = {x._id for x in census.among(ids, self._settled) if x.requires_grad}
        if not strays:
            return
        self._settled |= strays
        present = self._present()
        if names := [repr(name) for id, name in present.items() if id in strays and not _is_held(id)]:
            warn_once(
                f"{self._owner}.step: no optimiser holds {listing(names)}, which joined the model after "
                "this one was made and so will never learn; make the optimiser after the model is complete, "
                "call add_param_group, or freeze them with requires_grad_(False)"
            )

    def check_mode(self) -> None:
        """Warn if training goes on in eval mode. That of only a part, or of a whole run, is on purpose."""
        for ref, _ in self._modules:
            if (module := ref()) is not None and module._training:
                self._has_stepped_in_train_mode = True
                return
        if not self._has_stepped_in_train_mode:
            return
        layers = (layer for module in self._living_modules() for layer in module.modules())
        if (layer := next(filter(was_taped_in_eval, layers), None)) is not None:
            self._has_stepped_in_train_mode = False
            warn_once(
                f"{self._owner}.step: training goes on in eval mode, so {type(layer).__name__} acts as in "
                "inference; call train() after each validation, or leave eval() out, since input without a "
                "tape is inference already"
            )

    def check_branches(self, group: ParamGroup) -> None:
        """Warn if a compiled step would move a parameter that eager mode skips with its branch."""
        skipped = () if (capture := outermost_capture()) is None else census.in_one_branch.get(capture, ())
        moves = skipped and (group._settings.moments() or group._settings.weight_decay)
        if moves and any(x._id in skipped for x in group._parameters):
            warn_once(
                f"{self._owner}.step: in a compiled step, a parameter of the branch that st.cond does not "
                "take has a gradient of zeros, so momentum and weight decay move it despite allow_unused; to "
                "skip it, choose by an `if` on a plain argument, and to accept this, leave allow_unused out"
            )

    def replaced(self, missing: Sequence[Tensor], gradients: Collection[int]) -> list[Tensor]:
        """Those of `missing` that have left their module, or whose name a newer one without an optimiser has.

        The second is for a layer that was given to the optimiser by itself, and then replaced in its parent.
        """
        gone = {id for ref, ids in self._modules if ref() is not None for id in ids} - self._present().keys()
        unheld = [x for x in census.among(gradients, self._held) if not _is_held(x._id)]
        successors = {x._owed.description: x._id for x in unheld}
        return [
            x
            for x in missing
            if isinstance(x, Parameter)
            and (x._id in gone or successors.get(x._owed.description, 0) > self._made)
        ]

    def _present(self) -> dict[int, str]:
        """The name of each parameter that the modules have now, by its id."""
        return {id: name for module in self._living_modules() for id, name in _parameters_of(module).items()}

    def _living_modules(self) -> Iterator[Any]:
        return (module for ref, _ in self._modules if (module := ref()) is not None)


_LIVING: weakref.WeakSet[Oversight] = weakref.WeakSet()


def _parameters_of(module: Any) -> dict[int, str]:
    return {x._id: name for name, x in module._distinct(Parameter)}


def _is_held(id: int) -> bool:
    return any(id in oversight._held for oversight in list(_LIVING))
