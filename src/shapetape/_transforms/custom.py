"""Operations that users define."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import as_value
from shapetape._core.dispatch import on_one_tape, payload, relabel
from shapetape._core.primitive import Operand, Spec
from shapetape._core.resolve import consult
from shapetape._core.value import Value
from shapetape._devices import Array, read_only
from shapetape._devices.dtypes import promote
from shapetape._primitives.layout import sum_to, zeros_like
from shapetape._primitives.several import MultiPrimitive
from shapetape._shapes import ShapeError, rules
from shapetape._tensor.conversion import converted
from shapetape._tensor.operands import tensor_argument


class Operation:
    """A new operation, from a function of arrays, its derivative and its shape rule.

    `forward(*arrays)` gets read-only device arrays. `backward(gradient, result, *inputs)` gets tensors and
    returns the gradient of each input, or None for one that has none. Written in tensor operations, it also
    gives forward mode and higher orders. `shape(*shapes)` returns the result's shape or raises `ShapeError`;
    without it the broadcast rule holds. With `results=n`, a call gives a tuple of `n` tensors: `forward` and
    `shape` return that many, and `backward` gets a tuple of gradients and a tuple of results.
    Keywords of a call must be hashable, and go to all three.

    >>> cube = st.Operation("cube", lambda x: x**3, lambda gradient, result, x: gradient * 3 * x * x)
    >>> st.grad(st.grad(cube))(st.tensor(2.0)).item()
    12.0
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Array],
        backward: Callable[..., Any] | None = None,
        shape: Callable[..., Sequence[Any]] | None = None,
        *,
        results: int | None = None,
    ) -> None:
        if results is not None and (type(results) is not int or results < 1):
            raise ValueError(f"{name}: results is how many tensors a call gives, not {results!r}")
        self.__name__ = name
        self._forward = forward
        self._backward = backward
        self._shape = shape
        self._count = results
        self._primitive = MultiPrimitive(
            name, kernel=self._kernel, infer=self._infer, pullback=self._pullback if backward else None
        )

    def __repr__(self) -> str:
        return f"<Operation {self.__name__}>"

    def __call__(self, *inputs: Value, **options: Any) -> Any:
        """Apply the operation. Each result has the widest dtype of the inputs."""
        if not [tensor_argument(self.__name__, x) for x in inputs]:
            raise TypeError(f"{self.__name__}: needs at least one tensor")
        # Packed into one parameter, so that a user's keywords cannot clash with ours.
        packed = tuple(options.items())
        shapes = consult(self._rule, inputs, packed)
        results = self._primitive(*inputs, options=packed)
        return self._as_given([relabel(y, axes_of(shape)) for y, shape in zip(results, shapes)])

    def _as_given(self, results: Sequence[Any]) -> Any:
        """One thing for each result, as the user's functions see them."""
        return results[0] if self._count is None else tuple(results)

    def _each(self, function: str, returned: Any) -> Sequence[Any]:
        """The reverse of `_as_given`, for what one of the user's functions returned."""
        if self._count is None:
            return [returned]
        if not isinstance(returned, (tuple, list)) or len(returned) != self._count:
            raise TypeError(
                f"{self.__name__}: {function} must return a tuple of {self._count}, one for each result"
            )
        return returned

    def _rule(self, shapes: tuple[tuple[int, ...], ...], options: Any) -> tuple[tuple[int, ...], ...]:
        if self._shape is None:
            return (rules.broadcast(self.__name__, *shapes),) * (self._count or 1)
        declared = self._each("shape", self._shape(*shapes, **dict(options)))
        return tuple(rules.checked_sizes(self.__name__, shape) for shape in declared)

    def _infer(self, *operands: Operand, options: Any) -> list[Spec]:
        dtype = promote(tuple(x.dtype for x in operands), ())
        return [
            Spec(tuple(map(int, shape)), dtype)
            for shape in self._rule(tuple(x.shape for x in operands), options)
        ]

    def _kernel(self, xp: Any, *arrays: Array, options: Any) -> list[Array]:
        specs = self._infer(*arrays, options=options)
        returned = self._each("forward", self._forward(*map(read_only, arrays), **dict(options)))
        # Copies, because the user's function may keep its results and change them later.
        return [self._checked(xp.array(result), *spec) for result, spec in zip(returned, specs)]

    def _checked(self, result: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        if result.shape != shape:
            raise ShapeError(
                f"{self.__name__}: forward returned {rules.format_shape(result.shape)}, "
                f"but the shape rule says {rules.format_shape(shape)}"
            )
        if not np.can_cast(result.dtype, dtype, "same_kind"):
            raise TypeError(f"{self.__name__}: forward returned {result.dtype} for inputs of {dtype}")
        return result.astype(dtype, copy=False)

    def _pullback(
        self,
        needed: Sequence[bool],
        cotangents: Sequence[Operand | None],
        results: Sequence[Operand],
        *operands: Operand,
        options: Any,
    ) -> list[Operand | None]:
        assert self._backward is not None
        name, count = f"{self.__name__} backward", len(results)
        operands = (
            *(zeros_like(y) if g is None else g for g, y in zip(cotangents, results)),
            *results,
            *operands,
        )
        tensors = on_one_tape(name, *map(as_value, operands))
        gradients, results, inputs = tensors[:count], tensors[count : 2 * count], tensors[2 * count :]
        returned = self._backward(
            self._as_given(gradients), self._as_given(results), *inputs, **dict(options)
        )
        shares = returned if isinstance(returned, (tuple, list)) else (returned,)
        if len(shares) != len(inputs):
            raise TypeError(f"{name}: returned {len(shares)} gradients for {len(inputs)} inputs")
        on_arrays = not any(isinstance(operand, Value) for operand in operands)
        checked: list[Operand | None] = []
        for need, share, x in zip(needed, shares, inputs):
            if not need or share is None:
                checked.append(None)
                continue
            share = converted(self._unbroadcast(name, tensor_argument(name, share), x, results[0]), x.dtype)
            checked.append(payload(share) if on_arrays else share)
        return checked

    def _unbroadcast(self, name: str, share: Value, x: Value, result: Value) -> Any:
        if self._shape is None and share.shape == result.shape:
            return sum_to(share, x.shape)
        rules.same(name, x.shape, share.shape)
        return share
