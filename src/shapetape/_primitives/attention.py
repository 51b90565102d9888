"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapetape._core.context import SymbolicArray
from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._core.value import Value
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import BOOL, FLOAT32, INT64, is_half
from shapetape._devices.hollow import Hollow
from shapetape._kernels.specs.attention import grouped_shape
from shapetape._kernels.specs.dropout import gain
from shapetape._primitives.arithmetic import add, cast, div, eq, le, mul, sub, where
from shapetape._primitives.dropout import keep_mask
from shapetape._primitives.elementary import exp
from shapetape._primitives.layout import full_like, iota, reshape_to, sum_to, zeros_like
from shapetape._primitives.products import product
from shapetape._primitives.reductions import reduce_max, reduce_sum


def _grouped(k: Operand, *operands: Operand) -> list[Operand]:
    """The operands with their heads in groups, so that keys broadcast; float16 would overflow the scores."""
    grouped = (reshape_to(x, grouped_shape(x.shape, k.shape)) for x in operands)
    return [cast(x, dtype=FLOAT32) if is_half(x.dtype) else x for x in grouped]


def _restored(x: Operand, shape: tuple[int, ...], dtype: np.dtype) -> Operand:
    return reshape_to(x if x.dtype == dtype else cast(x, dtype=dtype), shape)


def _over_keys(reduction: Primitive, x: Operand) -> Operand:
    return reduction(x, axes=(len(x.shape) - 1,), keepdims=True)


def _weights(q: Operand, k: Operand, masks: Sequence[Operand], scale: float, causal: bool) -> Operand:
    scores = product(mul(q, scale), k, False, True)
    queries, keys = scores.shape[-2:]
    for mask in masks:
        scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else add(scores, mask)
    if causal and queries > 1:
        rows, columns = (iota(size=size, dtype=INT64, device=device_of(q)) for size in (queries, keys))
        scores = where(le(columns, add(reshape_to(rows, (queries, 1)), keys - queries)), scores, -math.inf)
    highest = _over_keys(reduce_max, scores)
    blind = eq(highest, -math.inf)
    powers = exp(sub(scores, where(blind, 0, highest)))
    return div(powers, where(blind, 1, _over_keys(reduce_sum, powers)))


def _thinning(weights: Operand, keys: Operand, dropout: float) -> Callable[[Operand], Operand]:
    """What applies dropout to the weights, or to their gradient."""
    if not dropout:
        return lambda x: x
    kept = keep_mask(keys, shape=weights.shape, p=dropout)
    return lambda x: where(kept, mul(x, gain(dropout)), 0)


def _infer(q: Operand, k: Operand, v: Operand, *_: Operand, **__: Any) -> Spec:
    return Spec((*q.shape[:-1], v.shape[-1]), q.dtype)


def _expand(*operands: Operand, scale: float, causal: bool, dropout: float = 0) -> Operand:
    shape, dtype = _infer(*operands)
    if 0 in shape or not operands[1].shape[-2]:
        return full_like(operands[0], 0, shape)
    q, k, v, *masks = _grouped(operands[1], *operands[: -1 if dropout else None])
    weights = _weights(q, k, masks, scale, causal)
    return _restored(product(_thinning(weights, operands[-1], dropout)(weights), v), shape, dtype)


def _gradients(
    needed: Sequence[bool],
    cotangent: Operand,
    *operands: Operand,
    scale: float,
    causal: bool,
    dropout: float = 0,
) -> list[Operand | None]:
    if 0 in cotangent.shape or not operands[1].shape[-2]:
        return [zeros_like(x) if need else None for need, x in zip(needed, operands)]
    g, *grouped = _grouped(operands[1], cotangent, *operands[: -1 if dropout else None])
    q, k, v, *masks = grouped
    weights = _weights(q, k, masks, scale, causal)
    thinned = _thinning(weights, operands[-1], dropout)
    changes = thinned(product(g, v, False, True))
    of_scores = mul(weights, sub(changes, _over_keys(reduce_sum, mul(weights, changes))))
    rules: list[Callable[[], Operand]] = [
        lambda: mul(product(of_scores, k), scale),
        lambda: mul(product(of_scores, q, True), scale),
        lambda: product(thinned(weights), g, True),
        lambda: of_scores,
    ]
    shares = [
        _restored(sum_to(rule(), split.shape), x.shape, x.dtype) if need else None
        for need, rule, split, x in zip(needed, rules, grouped, operands)
    ]
    return shares + [None] * bool(dropout)


def _pullback(
    needed: Sequence[bool], cotangent: Operand, _: Operand, *operands: Operand, **params: Any
) -> list[Operand | None]:
    # Three primitives share one kernel once compiled, but on arrays each would compute the weights again.
    if not isinstance(cotangent, (SymbolicArray, Value, Hollow)):
        return _gradients(needed, cotangent, *operands, **params)
    shares = [
        attention_gradient(cotangent, *operands, of=n, **params) if needed[n] else None for n in range(3)
    ]
    if any(needed[3:]):
        return shares + _gradients([False] * 3 + [*needed[3:]], cotangent, *operands, **params)[3:]
    return shares + [None] * len(operands[3:])


def _expand_gradient(cotangent: Operand, *operands: Operand, of: int, **params: Any) -> Operand:
    return _gradients([position == of for position in range(3)], cotangent, *operands, **params)[of]


def _work(q: Array, k: Array, *_: Array, **__: Any) -> int:
    """Two products, and about ten passes over the scores."""
    return int(math.prod(q.shape[:-1]) * k.shape[-2] * (q.shape[-1] // 2 + 16))


def _kernel_from(expand: Callable[..., Operand]) -> Callable[..., Array]:
    return lambda xp, *arrays, **params: expand(*arrays, **params)


# `attention(q, k, v, *mask, scale, causal)`. All operands have one rank; the mask is bool, or real and added.
# With the parameter `dropout`, the keys of the weights' `keep_mask` come last.
attention: Primitive = Primitive(
    "attention",
    kernel=_kernel_from(_expand),
    infer=_infer,
    pullback=_pullback,
    expand=_expand,
    work=_work,
)

# The gradient of q, k or v, for `of` 0, 1 or 2, from the cotangent and the operands of `attention`.
attention_gradient: Primitive = Primitive(
    "attention_gradient",
    kernel=_kernel_from(_expand_gradient),
    infer=lambda cotangent, *operands, of, **params: Spec(operands[of].shape, cotangent.dtype),
    expand=_expand_gradient,
)
