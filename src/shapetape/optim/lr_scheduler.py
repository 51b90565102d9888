"""Learning-rate schedules. Call `step()` after the optimiser's, inside a compiled function or outside it."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from shapetape._core.context import depends_on
from shapetape._tensor import Tensor, tensor
from shapetape._tensor.counting import Counter
from shapetape._tensor.operands import one_of
from shapetape.optim._optimizer import Optimizer
from shapetape.optim._plateau import ReduceLROnPlateau
from shapetape.optim._settings import checked, for_each_group

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


class LRScheduler:
    """The base of the schedules. A subclass defines `lr_at`, and calls this constructor last.

    Each step overwrites every group's learning rate, from the count and the rate that the group began with.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an optimiser, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        groups = optimizer.param_groups
        self._base_lrs = [group["lr"] if group._base_lr is None else group._base_lr for group in groups]
        self._counter = Counter()
        self._set_rates()
        for group, base in zip(groups, self._base_lrs):
            group._base_lr = base

    def lr_at(self, step: int, base_lr: float) -> float:
        """The learning rate after `step` steps, for a group that began with `base_lr`."""
        raise NotImplementedError(f"{type(self).__name__} has no lr_at method")

    def step(self) -> None:
        """Move on by one step."""
        depends_on(self.optimizer, "param_groups")
        groups = self.optimizer.param_groups
        if len(groups) != len(self._base_lrs):
            raise ValueError(f"{type(self).__name__}: the optimiser has a new group; make a new schedule")
        self._counter.advance(groups[0]._lr.device)
        self._set_rates()

    @property
    def last_epoch(self) -> int:
        """How many times `step` has been called."""
        return int(self._counter.count)

    def get_last_lr(self) -> list[float]:
        """Each group's present learning rate."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Tensor]:
        """The count and the first rates. The present rates are in the optimiser's state."""
        return {"last_epoch": self._counter.count.detach(), "base_lrs": tensor(self._base_lrs, "float64")}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`, or change nothing if it does not fit."""
        from shapetape._io import load_into

        staged = self.state_dict()
        load_into(f"{type(self).__name__}.load_state_dict", staged, state_dict, True, None)
        self._counter.count.copy_(staged["last_epoch"])
        self._base_lrs = staged["base_lrs"].tolist()

    def _set_rates(self) -> None:
        groups = self.optimizer.param_groups
        rates = [
            self._counter.mapped(functools.partial(self._rate, number), group._lr.device)
            for number, group in enumerate(groups)
        ]
        for group, rate in zip(groups, rates):
            group["lr"] = rate

    def _rate(self, group: int, step: int) -> float:
        rate: float = checked(type(self).__name__, "lr", self.lr_at(step, self._base_lrs[group]))
        return rate

    def _steps(self, name: str, count: int, least: int = 1) -> int:
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < least:
            raise ValueError(f"{type(self).__name__}: {name} must be an integer from {least}, not {count!r}")
        return int(count)


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`, which may be any Python function of the count."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def lr_at(self, step: int, base_lr: float) -> float:
        return base_lr * self.lr_lambda(step)


class LinearLR(LRScheduler):
    """A warm-up or a decay: the factor goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        self.start_factor, self.end_factor = start_factor, checked("LinearLR", "end_factor", end_factor)
        self.total_iters = self._steps("total_iters", total_iters)
        super().__init__(optimizer)

    def lr_at(self, step: int, base_lr: float) -> float:
        done = min(step / self.total_iters, 1.0)
        return float(base_lr * (self.start_factor * (1 - done) + self.end_factor * done))


class CosineAnnealingLR(LRScheduler):
    """Half a cosine, which reaches `eta_min` at step `T_max`, after a linear rise over `warmup` of them.

    >>> optimizer = optim.SGD([st.zeros(1)], lr=1.0)
    >>> schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4, warmup=2)
    >>> [round(schedule.lr_at(step, 1.0), 3) for step in range(5)]
    [0.5, 1.0, 1.0, 0.5, 0.0]
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, *, warmup: int = 0) -> None:
        self.warmup = self._steps("warmup", warmup, 0)
        self.T_max = self._steps("T_max", T_max, self.warmup + 1)
        self.eta_min: float = checked("CosineAnnealingLR", "eta_min", eta_min)
        super().__init__(optimizer)

    def lr_at(self, step: int, base_lr: float) -> float:
        if step < self.warmup:
            return base_lr * (step + 1) / self.warmup
        angle = math.pi * (step - self.warmup) / (self.T_max - self.warmup)
        return self.eta_min + (base_lr - self.eta_min) * (1 + math.cos(angle)) / 2


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = self._steps("step_size", step_size)
        self.gamma: float = checked(type(self).__name__, "gamma", gamma)
        super().__init__(optimizer)

    def lr_at(self, step: int, base_lr: float) -> float:
        return base_lr * self.gamma ** (step // self.step_size)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1) -> None:
        self.milestones = sorted(self._steps("a milestone", step, 0) for step in milestones)
        self.gamma: float = checked("MultiStepLR", "gamma", gamma)
        super().__init__(optimizer)

    def lr_at(self, step: int, base_lr: float) -> float:
        return base_lr * self.gamma ** bisect.bisect_right(self.milestones, step)


class OneCycleLR(LRScheduler):
    """Rises from `max_lr / div_factor` to `max_lr`, and falls to the first rate over `final_div_factor`.

    The rise takes `pct_start` of the steps. With `three_phase`, a fall as long to the first rate follows it.
    With `cycle_momentum`, the momentum or first beta moves the other way, between `max_momentum` and
    `base_momentum`. Give `total_steps`, or `epochs` and `steps_per_epoch`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        name = "OneCycleLR"
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError(f"{name}: give total_steps, or epochs and steps_per_epoch")
            total_steps = self._steps("epochs", epochs) * self._steps("steps_per_epoch", steps_per_epoch)
        self.total_steps, self.cycle_momentum = self._steps("total_steps", total_steps), cycle_momentum
        self.anneal_strategy = one_of(name, anneal_strategy, "anneal_strategy", ("cos", "linear"))
        if not (0 <= pct_start <= (0.5 if three_phase else 1) and div_factor > 0 and final_div_factor > 0):
            raise ValueError(
                f"{name}: the phases must fit in the steps, and the two factors must be positive"
            )
        rise, first, last = pct_start * total_steps - 1, 1 / div_factor, 1 / div_factor / final_div_factor
        # At each turn: the step, the share of the highest rate, and how far the momentum is above its lowest.
        middle = [(2 * rise, first, 1.0)] if three_phase else []
        self._turns = [(0.0, first, 1.0), (rise, 1.0, 0.0), *middle, (total_steps - 1.0, last, 1.0)]
        peaks = for_each_group(name, optimizer, "max_lr", max_lr)
        self._lowest = for_each_group(name, optimizer, "base_momentum", base_momentum)
        self._highest = for_each_group(name, optimizer, "max_momentum", max_momentum)
        if cycle_momentum and not all(
            0 <= low <= high < 1 and high for low, high in zip(self._lowest, self._highest)
        ):
            raise ValueError(f"{name}: needs 0 <= base_momentum <= max_momentum < 1, and some momentum")
        for group, peak, highest in zip(optimizer.param_groups, peaks, self._highest):
            group["lr"] = peak
            if cycle_momentum:
                setting = "betas" if "betas" in group else "momentum"
                group[setting] = (highest, group["betas"][1]) if setting == "betas" else highest
                group._momentum = tensor(highest, "float64", group._lr.device)
        super().__init__(optimizer)

    def lr_at(self, step: int, base_lr: float) -> float:
        return base_lr * self._between_turns(step)[0]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`, with the rates and momenta that its count gives."""
        super().load_state_dict(state_dict)
        self._set_rates()

    def _set_rates(self) -> None:
        super()._set_rates()
        for number, group in enumerate(self.optimizer.param_groups):
            if self.cycle_momentum and group._momentum is not None:
                momentum = functools.partial(self._momentum_at, number)
                group._momentum.copy_(self._counter.mapped(momentum, group._momentum.device))

    def _momentum_at(self, group: int, step: int) -> float:
        return (
            self._lowest[group] + (self._highest[group] - self._lowest[group]) * self._between_turns(step)[1]
        )

    def _between_turns(self, step: int) -> list[float]:
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR: step {step} is past the end of its {self.total_steps} steps")
        for (start, *before), (end, *after) in itertools.pairwise(self._turns):
            if step <= end:
                done = (step - start) / (end - start) if end > start else 1.0
                done = (1 - math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else done
                return [a + (b - a) * done for a, b in zip(before, after)]
        return list(self._turns[-1][1:])


class SequentialLR(LRScheduler):
    """One schedule after another. At each of the `milestones` the next starts from its own step 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self.schedulers = list(schedulers)
        if any(getattr(schedule, "cycle_momentum", False) for schedule in self.schedulers):
            raise ValueError("SequentialLR: only rates can be chained; give OneCycleLR cycle_momentum=False")
        self._starts = [0, *(self._steps("a milestone", step) for step in milestones)]
        if len(self._starts) != len(self.schedulers) or any(
            a >= b for a, b in itertools.pairwise(self._starts)
        ):
            raise ValueError(
                f"SequentialLR: {len(self.schedulers)} schedules need one rising milestone between each two, "
                f"not {list(milestones)}"
            )
        super().__init__(optimizer)

    def lr_at(self, step: int, base_lr: float) -> float:
        phase = bisect.bisect_right(self._starts, step) - 1
        return self.schedulers[phase].lr_at(step - self._starts[phase], base_lr)
