"""Attention."""

from __future__ import annotations

import math

from shapetape._core.dispatch import apply, on_one_tape
from shapetape._core.resolve import resolve
from shapetape._devices.dtypes import is_real, kind_letter
from shapetape._primitives import attention as primitives
from shapetape._primitives.layout import reshape_to
from shapetape._shapes import rules
from shapetape._tensor.conversion import converted
from shapetape._tensor.functional.layers import dropout_keys, probability
from shapetape._tensor.operands import real, tensor_argument, unify
from shapetape._tensor.types.base import Tensor


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    *,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    """`softmax(q @ k.T * scale) @ v`: queries `(..., L, E)` read values `(..., S, V)` by keys `(..., S, E)`.

    `mask` broadcasts to `(..., L, S)`. It is true where a query may see a key, or else real and added to the
    scores. With `causal`, a query sees no later key; the queries count as the *last* `L` of the `S`
    positions, as a key-value cache needs. A query that sees no key gives zeros. There may be fewer key heads
    than query heads: neighbouring query heads then share one. `scale` defaults to `1 / sqrt(E)`.
    `dropout_p` drops that share of the weights whenever it is given, so pass it only in training.

    >>> q, v = st.zeros(3, 4), st.tensor([[1.0], [3.0], [8.0]])
    >>> nn.attention(q, q, v, causal=True).numpy().round(3).tolist()
    [[1.0], [2.0], [4.0]]
    """
    operands = [real("attention", x) for x in (q, k, v)]
    masks = [] if mask is None else [tensor_argument("attention", mask)]
    axes = resolve(rules.attention, *operands, *masks)
    if not q._data.dtype == k._data.dtype == v._data.dtype:
        operands = unify("attention", operands)
    if mask is not None:
        if kind_letter(mask._data.dtype) not in "bf":
            raise TypeError(f"attention: the mask must be bool or real, not {mask.dtype}; try `mask != 0`")
        *operands, joined = on_one_tape("attention", *operands, mask)
        if is_real(mask._data.dtype):
            joined = converted(joined, operands[0]._data.dtype)
        operands.append(reshape_to(joined, (*(1,) * (axes.rank - mask._axes.rank), *mask._axes.plain)))
    factor = 1 / math.sqrt(q._axes.plain[-1] or 1) if scale is None else float(scale)
    params = {"scale": factor, "causal": bool(causal)}
    if dropout_p:
        params["dropout"] = probability("attention", dropout_p)
        operands.append(dropout_keys(q.device))
    result: Tensor = apply(primitives.attention, axes, *operands, **params)
    return result
