"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._core import trees
from shapetape._core.contents import adopt
from shapetape._core.dispatch import detached
from shapetape._core.value import Value
from shapetape._devices import transfer
from shapetape._devices.dtypes import FLOAT64, is_real
from shapetape._devices.hollow import dry
from shapetape._tensor.conversion import converted
from shapetape._transforms.derivatives import linearize, push
from shapetape._transforms.modules import of_parameters

Flat = Callable[[list[Any]], list[Any]]

_DIRECTIONS = 2


def gradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    order: int = 2,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
) -> bool:
    """Hold both modes of differentiation against finite differences, up to `order`, in float64.

    `inputs` is a tuple of arguments, or the only one; its real tensors are varied, along random directions.
    Returns True, or raises `AssertionError` with the mode, the order and the input at fault.

    >>> st.gradcheck(lambda a, b: (a * b).tanh(), (st.tensor([0.5, -1.0]), st.tensor(0.3)))
    True
    """
    given = inputs if isinstance(inputs, (tuple, list)) else (inputs,)
    of_tree, given = of_parameters("gradcheck", lambda arguments: function(*arguments), given)
    leaves, structure = trees.flatten(given)
    varied = [position for position, leaf in enumerate(leaves) if _is_real(leaf)]
    if not varied or order < 1:
        raise ValueError("gradcheck: needs a tensor of real numbers among the inputs, and an order from 1 up")

    def flat(point: list[Any]) -> list[Any]:
        changed = dict(zip(varied, point))
        returned = of_tree(structure.unflatten(changed.get(i, leaf) for i, leaf in enumerate(leaves)))
        outputs = list(filter(_is_real, trees.flatten(returned)[0]))
        if not outputs:
            raise ValueError("gradcheck: the function returns no tensor of real numbers")
        return outputs

    point = [converted(detached(leaves[position]), FLOAT64) for position in varied]
    _Checker(eps, atol, rtol).check(flat, point, order, "")
    return True


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, Value) and is_real(leaf.dtype)


class _Checker:
    def __init__(self, eps: float, atol: float, rtol: float) -> None:
        self.eps, self.atol, self.rtol = eps, atol, rtol
        self.rng = np.random.default_rng(0)

    def check(self, function: Flat, point: list[Any], order: int, inner: str) -> None:
        """Check `function`, and then as functions in their own right its two derivatives."""
        outputs, _, pull = linearize("gradcheck", function, point)
        for number in range(len(point)):
            for _ in range(_DIRECTIONS):
                direction = [self.random_like(x, i == number) for i, x in enumerate(point)]
                expected = self.differences(function, point, direction)
                weights = [self.random_like(y) for y in outputs]
                terms = [w.numpy() * change for w, change in zip(weights, expected)]
                got = np.vdot(pull(weights)[number].numpy(), direction[number].numpy())
                # Rounding grows with the terms of the sum, not with what is left after they cancel.
                noise = float(np.sqrt(sum(np.sum(term * term) for term in terms)))
                self.compare(f"reverse{inner}", number, got, sum(map(np.sum, terms)), noise)
                for change, reference in zip(push("gradcheck", function, point, direction)[1], expected):
                    self.compare(f"forward{inner}", number, change.numpy(), reference, np.abs(reference))
        if order > 1:
            direction = [self.random_like(x) for x in point]
            derivatives: dict[str, Flat] = {
                "reverse": lambda at: linearize("gradcheck", function, at)[2](weights),
                "forward": lambda at: push("gradcheck", function, at, direction)[1],
            }
            for mode, derivative in derivatives.items():
                self.check(derivative, point, order - 1, f" over {mode}{inner}")

    def random_like(self, value: Value, nonzero: bool = True) -> Any:
        array = np.asarray(self.rng.standard_normal(value._axes.plain) * nonzero, value.dtype)
        return adopt(transfer(array, value.device), value._axes)

    def differences(self, function: Flat, point: list[Any], direction: list[Any]) -> list[np.ndarray]:
        above, below = (
            function([x + change * step for x, change in zip(point, direction)])
            for step in (self.eps, -self.eps)
        )
        with np.errstate(invalid="ignore"):
            # An output that stays infinite does not change.
            pairs = [(a.numpy(), b.numpy()) for a, b in zip(above, below)]
            return [np.where(a == b, 0, (a - b) / (2 * self.eps)) for a, b in pairs]

    def compare(self, mode: str, number: int, got: Any, expected: Any, scale: Any) -> None:
        with np.errstate(invalid="ignore"):
            wrong = ~np.ravel(np.abs(got - expected) <= self.atol + self.rtol * scale)
        if wrong.any() and dry.get() is None:
            at = wrong.argmax()
            raise AssertionError(
                f"gradcheck: {mode} mode gives {np.ravel(got)[at]:.6g} for real input {number}, "
                f"but finite differences give {np.ravel(expected)[at]:.6g}"
            )
