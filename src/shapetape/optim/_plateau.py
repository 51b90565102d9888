"""The schedule that follows a measurement instead of a count."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from shapetape._core.context import depends_on
from shapetape._core.resolve import resolve
from shapetape._devices.dtypes import FLOAT64
from shapetape._shapes import rules
from shapetape._tensor import Tensor, tensor, where
from shapetape._tensor.operands import one_of, real_number
from shapetape._tensor.updates import snapshot_of
from shapetape.optim._optimizer import Optimizer
from shapetape.optim._settings import checked, for_each_group

_NAME = "ReduceLROnPlateau"


class ReduceLROnPlateau:
    """Multiplies the rate by `factor` once a metric has not improved for more than `patience` steps.

    An improvement must exceed `threshold`, as a share of the best so far or absolutely. After a reduction,
    `cooldown` steps do not count. A reduction of less than `eps` is skipped.

    >>> schedule = optim.lr_scheduler.ReduceLROnPlateau(optim.SGD([st.zeros(1)], lr=1.0), patience=1)
    >>> for loss in (3.0, 2.0, 2.0, 2.0):
    ...     schedule.step(loss)
    >>> schedule.get_last_lr()
    [0.1]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self.min_lrs = for_each_group(_NAME, optimizer, "min_lr", min_lr)
        self.optimizer = optimizer
        self.mode = one_of(_NAME, mode, "the mode", ("min", "max"))
        self.threshold_mode = one_of(_NAME, threshold_mode, "threshold_mode", ("rel", "abs"))
        self.factor, self.patience = checked(_NAME, "factor", factor), checked(_NAME, "patience", patience)
        self.threshold, self.eps = checked(_NAME, "threshold", threshold), checked(_NAME, "eps", eps)
        self.cooldown = checked(_NAME, "cooldown", cooldown)
        if factor >= 1:
            raise ValueError(f"{_NAME}: the factor must be below 1, not {factor}")
        # Tensors, and no branch on them, so that a compiled function may call `step`.
        self._state = {
            "best": tensor(math.inf if mode == "min" else -math.inf, FLOAT64),
            **{name: tensor(0) for name in ("num_bad_epochs", "cooldown_counter", "last_epoch")},
        }

    def step(self, metrics: float | Tensor) -> None:
        """Take in the latest value of the metric, such as a validation loss."""
        depends_on(self.optimizer, "param_groups")
        for setting in ("mode", "factor", "patience", "threshold", "threshold_mode", "cooldown", "eps"):
            depends_on(self, setting)
        if len(self.optimizer.param_groups) != len(self.min_lrs):
            raise ValueError(f"{_NAME}: the optimiser has a new group; make a new schedule")
        if isinstance(metrics, Tensor):
            resolve(rules.same, f"{_NAME}.step", (), metrics)
            current = metrics.detach().cpu().to(FLOAT64)
        else:
            current = tensor(real_number(f"{_NAME}.step", metrics, "the metric"), FLOAT64)
        best, bad, cooling, steps = self._state.values()
        margin = -self.threshold if self.mode == "min" else self.threshold
        needed = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        improved = current < needed if self.mode == "min" else current > needed
        count: Any = where(improved | (cooling > 0), 0, bad + 1)
        is_due = count > self.patience
        for group, least in zip(self.optimizer.param_groups, self.min_lrs):
            old: Any = group._lr
            new = (old * self.factor).clamp(min=least)
            group["lr"] = where(is_due.to(old.device) & (old - new > self.eps), new, old)
        best.copy_(where(improved, current, best))
        bad.copy_(where(is_due, 0, count))
        cooling.copy_(where(is_due, int(self.cooldown), (cooling - 1).clamp(min=0)))
        steps.copy_(steps + 1)

    @property
    def best(self) -> float:
        """The best value of the metric so far."""
        return float(self._state["best"])

    @property
    def last_epoch(self) -> int:
        """How many times `step` has been called."""
        return int(self._state["last_epoch"])

    def get_last_lr(self) -> list[float]:
        """Each group's present learning rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Tensor]:
        """The best value and the counts. The present rates are in the optimiser's state."""
        return snapshot_of(self._state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`, or change nothing if it does not fit."""
        from shapetape._io import load_into

        load_into(f"{_NAME}.load_state_dict", self._state, state_dict, True, None)
