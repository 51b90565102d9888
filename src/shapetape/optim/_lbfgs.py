"""Limited-memory BFGS."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from shapetape._autodiff import Gradients
from shapetape._core.context import current_capture
from shapetape._core.errors import CaptureError, TapeError
from shapetape._devices.dtypes import FLOAT64
from shapetape._devices.hollow import dry
from shapetape._shapes import rules
from shapetape._tensor import Tensor, Tensor0D, tensor
from shapetape._tensor.operands import one_of
from shapetape.optim._line_search import LinePoint, strong_wolfe
from shapetape.optim._optimizer import Parameters, tensors_of
from shapetape.optim._settings import checked

_NAME = "LBFGS"
# A step that shows less curvature than this is not remembered, as the estimate must stay positive definite.
_LEAST_CURVATURE = 1e-10
_MOST_TRIALS = 25

Closure = Callable[[], Tensor | tuple[Tensor, Gradients]]


class LBFGS:
    """A quasi-Newton method for smooth losses that are the same at each evaluation, as of a whole data set.

    It estimates the curvature from its last `history_size` moves, on the host in double precision. Without
    `line_search_fn="strong_wolfe"`, each move is `lr` times the estimated Newton step, which may overshoot.

    >>> w = nn.Parameter(st.zeros(2))
    >>> _ = optim.LBFGS([w]).step(lambda: (w - st.tensor([1.0, 2.0]).trace()).square().sum())
    >>> w.round(4).tolist()
    [1.0, 2.0]
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = None,
    ) -> None:
        self._parameters: list[Any] = [
            x for x in tensors_of(_NAME, params) if getattr(x, "requires_grad", True)
        ]
        if not self._parameters:
            raise ValueError(f"{_NAME}: there are no parameters to train; wrap tensors in nn.Parameter")
        self.lr: float = checked(_NAME, "lr", lr)
        self.max_iter = _count("max_iter", max_iter)
        self.max_eval = max_iter * 5 // 4 if max_eval is None else _count("max_eval", max_eval)
        self.tolerance_grad: float = checked(_NAME, "tolerance_grad", tolerance_grad)
        self.tolerance_change: float = checked(_NAME, "tolerance_change", tolerance_change)
        self.history_size = _count("history_size", history_size)
        self.line_search_fn = line_search_fn and one_of(
            _NAME, line_search_fn, "line_search_fn", ("strong_wolfe",)
        )
        # Each remembered move, with the change of the gradient that it caused.
        self._history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=self.history_size)
        # The latest move, and the gradient before it.
        self._latest: tuple[np.ndarray, np.ndarray] | None = None

    def parameters(self) -> Iterator[Tensor]:
        """The tensors that it updates: those that were not frozen when it was made."""
        return iter(self._parameters)

    def step(self, closure: Closure) -> Tensor0D:
        """Make up to `max_iter` moves, and return the loss from before them.

        `closure()` returns the taped loss, or the loss and its `Gradients`, as a compiled function can. If it
        raises, the parameters are left as they were after the last whole move.
        """
        if current_capture() is not None:
            raise CaptureError(
                f"{_NAME}.step branches on the loss, so it cannot be compiled; compile its closure instead, "
                "and let that return the loss and its gradients"
            )
        first, gradient = self._evaluate(closure)
        if (run := dry.get()) is not None:  # Further evaluations would differ only in their values.
            run.meter.stepped()
            return first  # type: ignore[no-any-return]
        here = LinePoint(0.0, float(first), 0.0, gradient)
        point = np.concatenate([x.numpy().ravel() for x in self._parameters], dtype=FLOAT64)
        evaluations = 1

        def along(direction: np.ndarray, length: float) -> LinePoint:
            nonlocal evaluations
            evaluations += 1
            self._move_to(point + length * direction)
            loss, gradient = self._evaluate(closure)
            return LinePoint(length, float(loss), float(gradient @ direction), gradient)

        try:
            for iteration in range(1, self.max_iter + 1):
                if not (math.isfinite(here.loss) and np.isfinite(here.gradient).all()):
                    raise FloatingPointError(
                        f"{_NAME}.step: the loss or its gradient is not finite; if a move overshot, "
                        "pass line_search_fn='strong_wolfe'"
                    )
                if np.abs(here.gradient).max(initial=0) <= self.tolerance_grad:
                    break
                is_first, direction = self._latest is None, self._direction(here.gradient)
                start = here._replace(length=0.0, slope=float(here.gradient @ direction))
                if start.slope > -self.tolerance_change:
                    break
                length = self.lr * (min(1.0, 1 / float(np.abs(here.gradient).sum())) if is_first else 1)
                reach = float(np.abs(direction).max())
                if self.line_search_fn:
                    search = functools.partial(along, direction)
                    here = strong_wolfe(search, start, length, self.tolerance_change / reach, _MOST_TRIALS)
                elif iteration < self.max_iter:
                    here = along(direction, length)
                else:
                    here = start._replace(length=length)  # The next call starts with this evaluation.
                point = point + here.length * direction
                self._latest = here.length * direction, start.gradient
                change = min(here.length * reach, abs(here.loss - start.loss))
                if evaluations >= self.max_eval or change <= self.tolerance_change:
                    break
        finally:
            self._move_to(point)
        result: Tensor0D = first
        return result

    def state_dict(self) -> dict[str, Tensor]:
        """The remembered moves and then the latest one, padded to `history_size`, and how many there are."""
        pairs = [*self._history, *([self._latest] if self._latest else [])]
        size = sum(x.numel() for x in self._parameters)
        padded = np.zeros((self.history_size + 1, 2, size))
        padded[: len(pairs)] = np.reshape(pairs, (len(pairs), 2, size))
        return {
            "count": tensor(len(pairs)),
            "history": tensor(padded, FLOAT64),
            "lr": tensor(self.lr, FLOAT64),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`, or change nothing if it does not fit."""
        from shapetape._io import load_into

        staged = self.state_dict()
        load_into(f"{_NAME}.load_state_dict", staged, state_dict, True, None)
        pairs = [(first, second) for first, second in staged["history"].numpy()[: int(staged["count"])]]
        self.lr, self._latest = float(staged["lr"]), pairs.pop() if pairs else None
        self._history = deque(pairs, self.history_size)

    def _evaluate(self, closure: Closure) -> tuple[Any, np.ndarray]:
        result: Any = closure()
        if isinstance(result, Tensor):
            if result._tape is None or result.tape.gradient_tape.spent:
                raise TapeError(
                    f"{_NAME}.step: the closure's loss has no live tape; trace() the input and leave "
                    "backward() out, or return the loss and its gradients"
                )
            result = result, result.backward(wrt=self._parameters)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Gradients)):
            raise TypeError(
                f"{_NAME}.step: the closure must return a taped loss, or a loss and its Gradients"
            )
        loss, grads = result
        parts = [grads[x] for x in self._parameters]
        if dry.get() is not None:
            return loss.detach(), np.empty(0)
        return loss.detach(), np.concatenate([x.numpy().ravel() for x in parts], dtype=FLOAT64)

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        """Remember what the latest move showed, and apply the estimated inverse Hessian to `-gradient`."""
        if self._latest is not None:
            move, change = self._latest[0], gradient - self._latest[1]
            if move @ change > _LEAST_CURVATURE:
                self._history.append((move, change))
            self._latest = np.zeros_like(move), gradient  # So that it is not remembered twice.
        direction, shares = -gradient, []
        for move, change in reversed(self._history):
            curvature = move @ change
            shares.append((move @ direction / curvature, curvature))
            direction -= shares[-1][0] * change
        if self._history:
            direction *= shares[0][1] / (self._history[-1][1] @ self._history[-1][1])
        for (move, change), (share, curvature) in zip(self._history, reversed(shares)):
            direction += (share - change @ direction / curvature) * move
        return direction

    def _move_to(self, point: np.ndarray) -> None:
        ends = np.cumsum([x.numel() for x in self._parameters])
        for x, part in zip(self._parameters, np.split(point, ends)):
            x.copy_(part.reshape(x.shape))


def _count(name: str, value: int) -> int:
    count: Any = rules.checked_size(_NAME, value, name, 1)
    return int(count)
