"""Layers as functions, for weights that you hold or compute yourself, and other steps that models share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from shapetape._core.dispatch import on_one_tape
from shapetape._core.randomness import default_generator
from shapetape._core.resolve import consult, resolve
from shapetape._devices.dtypes import is_real
from shapetape._shapes import layers, rules
from shapetape._shapes.axes import Axis
from shapetape._tensor import Tensor, arange, stack
from shapetape._tensor.conversion import converted
from shapetape._tensor.functional import layers as steps
from shapetape._tensor.functional.layers import probability
from shapetape._tensor.functional.sampling import gumbel_noise
from shapetape._tensor.methods import products
from shapetape._tensor.methods.reductions import in_precision_of, summable
from shapetape._tensor.operands import one_of, real, real_number, tensor_argument, unify
from shapetape._tensor.results import named
from shapetape._tensor.spellings import respelling_keywords


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of shape `(out, in)`.

    >>> nn.linear(st.ones(5, 3), st.ones(2, 3)).shape
    (5, 2)
    """
    given = [tensor_argument("linear", x) for x in (input, weight, *([] if bias is None else [bias]))]
    result: Tensor = products.linear(*on_one_tape("linear", *given))
    return result


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability `p`, and scale the rest by `1 / (1 - p)`.

    Unlike the layer, it goes by `training` alone, and so acts on input without a tape too.
    """
    p, x = probability("dropout", p), real("dropout", input)
    result: Tensor = steps.drop("dropout", x, p) if training and p else x
    return result


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last axes mean 0 and variance 1, then scale by `weight` and add `bias`."""
    op = "layer_norm"
    vectors = [None if x is None else real(op, x) for x in (weight, bias)]
    rank = resolve(layers.layer_norm, real(op, input), normalized_shape, *vectors).rank
    count = len(consult(layers.normalized_shape, op, normalized_shape))
    x, weight, bias = on_one_tape(op, input, weight, bias)
    result: Tensor = steps.normalize(x, weight, bias, range(rank - count, rank), real_number(op, eps, "eps"))
    return result


@respelling_keywords
def normalize(input: Tensor, p: float = 2.0, axis: Axis = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the p-norm along an axis, or by `eps` if that is larger. `Tensor.normalize` is not this.

    >>> nn.normalize(st.tensor([[0.0, 4.0]])).tolist()
    [[0.0, 1.0]]
    """
    resolve(rules.along, "normalize", real("normalize", input), axis)
    x: Any = summable(input)
    return in_precision_of(input, x / x.norm(p, axis, keepdims=True).clamp(min=eps))


@respelling_keywords
def cosine_similarity(x1: Tensor, x2: Tensor, axis: Axis = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along an axis, after the two are broadcast.

    >>> nn.cosine_similarity(st.tensor([[2.0, 0.0]]), st.tensor([[0.0, 1.0], [3.0, 0.0]])).tolist()
    [0.0, 1.0]
    """
    op = "cosine_similarity"
    axes = resolve(layers.cosine_similarity, real(op, x1), real(op, x2), axis)
    whole = resolve(rules.broadcast, op, x1, x2)
    last = consult(rules.axis_index, op, whole.sizes, axis) - whole.rank
    first, second = unify(op, on_one_tape(op, x1, x2))
    a, b = (_unit(summable(x), whole.sizes, last, eps) for x in (first, second))
    return named(in_precision_of(first, (a * b).sum(last)), axes)


def _unit(x: Any, whole: tuple[int, ...], axis: int, eps: float) -> Any:
    """Only an operand that stretches along the axis itself needs to be broadcast before its norm is taken."""
    if x.ndim < -axis or x.shape[axis] != whole[axis]:
        x = x.broadcast_to(whole)
    return x / x.norm(2, axis, keepdims=True).clamp(min=eps)


@respelling_keywords
def gumbel_softmax(
    logits: Tensor,
    tau: float | Tensor = 1.0,
    hard: bool = False,
    axis: Axis = -1,
    *,
    rng: np.random.Generator | None = None,
) -> Tensor:
    """A differentiable draw from the softmax of `logits`, which nears a one-hot row as `tau` falls to 0.

    With `hard` it is one-hot, and has the gradient of the soft draw. `rng` is by default that of `st.seed`.
    """
    op = "gumbel_softmax"
    position = consult(rules.axis_index, op, real(op, logits), axis)
    if not isinstance(tau, Tensor) and not real_number(op, tau, "tau") > 0:
        raise ValueError(f"{op}: tau must be positive, not {tau}")
    x, tau = on_one_tape(op, logits, tau)
    soft = ((summable(x) + gumbel_noise(rng or default_generator(), x)) / tau).softmax(position)
    if hard:
        classes = arange(x.shape[position], device=x.device).reshape(-1, *(1,) * (x.ndim - position - 1))
        chosen = soft.argmax(position, keepdims=True).broadcast_to(x.shape) == classes
        soft = converted(chosen, soft.dtype) + (soft - soft.detach())
    return in_precision_of(x, soft)


def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: Literal["right", "left"] = "right",
) -> Tensor:
    """Sequences of different lengths, padded to the longest and stacked as `(length, batch, ...)`.

    >>> nn.pad_sequence([st.tensor([1, 2]), st.tensor([3])], batch_first=True).tolist()
    [[1, 2], [3, 0]]
    """
    op = "pad_sequence"
    on_left = one_of(op, padding_side, "padding_side", ("right", "left")) == "left"
    parts = on_one_tape(op, *[tensor_argument(op, x) for x in sequences])
    axes = resolve(layers.pad_sequence, parts, bool(batch_first))
    longest, rows = axes.plain[bool(batch_first)], []
    for x in unify(op, parts):
        widths = (longest - len(x), 0) if on_left else (0, longest - len(x))
        value = padding_value if is_real(x.dtype) or padding_value % 1 else int(padding_value)
        rows.append(x.rename(0, None).pad((*(0, 0) * (x.ndim - 1), *widths), value=value))
    return named(stack(rows, axis=0 if batch_first else 1), axes)
