"""Ways of writing a primitive's rules that many primitives share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import NUMBERS, Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.view import broadcast_shapes

Rule = Callable[..., Operand]


def each(*rules: Rule | None) -> Callable[..., list[Operand | None]]:
    """A pullback from one rule for each operand: `(cotangent, result, *operands) -> cotangent`."""

    def pullback(needed: Sequence[bool], *arguments: Operand, **params: Any) -> list[Operand | None]:
        return [rule(*arguments, **params) if need and rule else None for rule, need in zip(rules, needed)]

    return pullback


def linear_in_each(primitive: Primitive) -> Primitive:
    """Give `primitive`, linear in each real operand while the others stay fixed, its pushforward."""

    def pushforward(tangents: Sequence[Operand], _: Operand, *operands: Operand, **params: Any) -> Operand:
        return total(
            primitive(*operands[:position], tangent, *operands[position + 1 :], **params)
            for position, tangent in enumerate(tangents)
            if tangent is not None
        )

    primitive.pushforward = pushforward
    return primitive


def total(terms: Iterable[Operand]) -> Operand:
    """The sum of one or more terms."""
    from shapetape._primitives.arithmetic import add

    return functools.reduce(add, terms)


def like_first(first: Operand, *_: Operand, **__: Any) -> Spec:
    """The `infer` of a primitive whose result has the shape and dtype of its first operand."""
    return Spec(first.shape, first.dtype)


def per_element(cost: int) -> Callable[..., int]:
    """The `work` of a primitive that spends this much on each element of its largest operand."""

    def work(first: Operand, *operands: Operand, **_: Any) -> int:
        largest = first.size if type(first) is np.ndarray else 0
        for operand in operands:
            if type(operand) is np.ndarray and operand.size > largest:
                largest = operand.size
        return cost * largest

    return work


def pointwise(
    name: str,
    *scalings: Rule | None,
    kernel: Callable[..., Array] | str | None = None,
    fused: Callable[..., expression.Expression] | None = None,
    dtype: Callable[..., np.dtype] | None = None,
    cost: int = 2,
) -> Primitive:
    """An element-wise primitive, with NumPy's broadcasting over operands of one dtype.

    Each operand has a scaling, `(change, result, *operands) -> change times the partial derivative`,
    which serves both modes. `kernel` may name a NumPy function; it and `fused` default to `name`.
    """
    from shapetape._primitives import layout

    if fused is None:
        expression.check_operation(name)

    def infer(*operands: Operand, **params: Any) -> Spec:
        arrays = [operand for operand in operands if type(operand) not in NUMBERS]
        shape = arrays[0].shape if len(arrays) == 1 else broadcast_shapes(*[x.shape for x in arrays])
        return Spec(shape, dtype(*operands, **params) if dtype else arrays[-1].dtype)

    def pullback(
        needed: Sequence[bool], cotangent: Operand, result: Operand, *operands: Operand, **params: Any
    ) -> list[Operand | None]:
        if len(operands) == 1 and scalings[0]:  # Nothing was broadcast.
            return [scalings[0](cotangent, result, *operands, **params)]
        return [
            layout.sum_to(scaling(cotangent, result, *operands, **params), operand.shape)
            if need and scaling
            else None
            for scaling, need, operand in zip(scalings, needed, operands)
        ]

    def pushforward(
        tangents: Sequence[Operand], result: Operand, *operands: Operand, **params: Any
    ) -> Operand:
        terms = [
            scaling(tangent, result, *operands, **params)
            for scaling, tangent in zip(scalings, tangents)
            if scaling and tangent is not None
        ]
        return layout.broadcast_to(total(terms), result.shape) if terms else None

    def batch(batched: Sequence[bool], *operands: Operand, **params: Any) -> Operand:
        return primitive(*layout.align_batches(batched, operands), **params)

    primitive = Primitive(
        name,
        kernel=kernel if callable(kernel) else _numpy_function(kernel or name),
        infer=infer,
        pullback=pullback,
        pushforward=pushforward,
        batch=batch,
        fused=fused or functools.partial(expression.call, name),
        work=per_element(cost),
    )
    if not callable(kernel):
        primitive.on_numpy = getattr(np, kernel or name)
    return primitive


def _numpy_function(name: str) -> Callable[..., Array]:
    return lambda xp, *arrays: getattr(xp, name)(*arrays)
