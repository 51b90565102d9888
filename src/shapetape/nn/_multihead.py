"""Attention with learned projections."""

from __future__ import annotations

import math
from typing import Any, Generic

from numpy.typing import DTypeLike

from shapetape._core.dispatch import on_one_tape
from shapetape._core.precision import default_dtype
from shapetape._core.resolve import consult
from shapetape._devices.dtypes import is_real, kind_letter
from shapetape._shapes import layers, rules
from shapetape._tensor import Tensor, Tensor1D, Tensor2D, arange, zeros
from shapetape._tensor.functional.attention import attention
from shapetape._tensor.functional.layers import probability
from shapetape._tensor.methods.products import linear
from shapetape._tensor.operands import real, tensor_argument
from shapetape._tensor.types.parameter import Parameter
from shapetape._typing import Size
from shapetape._typing.calls import In, Settings
from shapetape.nn._dropout import dropout
from shapetape.nn._initial import optional, uniform
from shapetape.nn._linear import Linear
from shapetape.nn._module import Module
from shapetape.nn._training import training_on

_OP = "MultiheadAttention"


class MultiheadAttention(Module, Generic[In, Settings]):
    """PyTorch's layer: sequences are `(length, batch, width)`, unless `batch_first` is set.

    A boolean mask is true where attention is *forbidden*, the reverse of `attention`'s; a real mask is added
    to the scores. A query that may see no key attends to nothing.

    >>> x = st.ones(2, 5, 8)
    >>> output, weights = nn.MultiheadAttention(8, 4, batch_first=True)(x, x, x)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    in_proj_weight: Tensor2D[Any, In]
    in_proj_bias: Tensor1D[Any]
    out_proj: Linear[In, In]

    def __init__(
        self,
        embed_dim: Size[In],
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.head_dim = int(rules.even_parts(_OP, embed_dim, num_heads))
        self.embed_dim, self.num_heads, self.batch_first = embed_dim, num_heads, batch_first
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout = probability(_OP, dropout)
        width = int(embed_dim)
        packed = self.kdim == self.vdim == width
        with default_dtype(dtype):
            self.in_proj_weight = optional(packed, lambda: _xavier(3 * width, width))
            if not packed:
                self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                    _xavier(width, size) for size in (width, self.kdim, self.vdim)
                )
            self.in_proj_bias = optional(bias, lambda: Parameter(zeros(3 * width)))
            self.out_proj = Linear(embed_dim, embed_dim, bias)
        if bias:
            self.out_proj.bias.copy_(0.0)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The output, shaped like `query`, and the attention weights, which are None unless needed."""
        inputs = (real(_OP, query), real(_OP, key), real(_OP, value))
        masks = [x if x is None else tensor_argument(_OP, x) for x in (key_padding_mask, attn_mask)]
        widths = (self.embed_dim, self.kdim, self.vdim)
        _, scores = consult(layers.multihead, _OP, widths, self.num_heads, self.batch_first, inputs, *masks)
        q, k, v, *masks = on_one_tape(_OP, *map(self._split_heads, self._project(*inputs)), *masks)
        bias = _bias(q, scores, *masks)
        weights: Any = None
        dropping, q = training_on(self, q) if self.dropout else (False, q)
        if need_weights:
            weights = dropout(self, _weights(q, k, bias, is_causal), self.dropout)
            heads = weights @ v
        else:
            heads = attention(q, k, v, bias, is_causal, dropout_p=self.dropout if dropping else 0.0)
        merged = heads.transpose(-3, -2).flatten(-2)
        output = self.out_proj(merged if self.batch_first or merged.ndim == 2 else merged.transpose(0, 1))
        if not need_weights:
            weights = None
        elif average_attn_weights:
            weights = weights.mean(-3)
        return output, weights

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}, batch_first={self.batch_first}"

    def _project(self, query: Any, key: Any, value: Any) -> tuple[Any, ...]:
        if query is key is value and self.in_proj_weight is not None:
            return tuple(linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1))
        *inputs, packed, bias = on_one_tape(_OP, query, key, value, self.in_proj_weight, self.in_proj_bias)
        if packed is None:
            weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        else:
            weights = packed.chunk(3, 0)
        return tuple(map(linear, inputs, weights, (None,) * 3 if bias is None else bias.chunk(3, 0)))

    def _split_heads(self, x: Any) -> Any:
        """From the layer's layout to `(batch, heads, length, head_dim)`."""
        x = x if self.batch_first or x.ndim == 2 else x.transpose(0, 1)
        return x.reshape(*x.shape[:-1], self.num_heads, self.head_dim).transpose(-3, -2)


def _xavier(rows: int, columns: int) -> Any:
    return uniform((rows, columns), math.sqrt(6 / max(1, rows + columns)))


def _bias(q: Any, scores: tuple[Any, ...], padding: Any, mask: Any) -> Any:
    """The two masks as one term to add to the scores, or None."""
    if padding is not None:
        padding = _additive(padding, q).unsqueeze(-2).unsqueeze(-2)
    if mask is not None:
        mask = _additive(mask, q)
        if len(scores) == 4 and mask.ndim == 3 and mask.shape[0] != 1:
            mask = mask.rename(0, None).reshape(*map(int, scores[:2]), *mask.shape[1:])
    if padding is None or mask is None:
        return mask if padding is None else padding
    heads = mask.shape[-3] if mask.ndim > 2 else 1
    return padding.broadcast_to(*scores[:-3], heads, *scores[-2:]) + mask


def _additive(mask: Any, q: Any) -> Any:
    if kind_letter(mask.dtype) not in "bf":
        raise TypeError(f"{_OP}: a mask must be bool or real, not {mask.dtype}")
    converted = mask.to(q.dtype)
    return converted if is_real(mask.dtype) else converted.masked_fill(mask, -math.inf)


def _weights(q: Any, k: Any, bias: Any, causal: bool) -> Any:
    scores = (q * (1 / math.sqrt(q.shape[-1] or 1))) @ k.transpose()
    if bias is None and not causal:
        return scores.softmax(-1)
    scores = scores if bias is None else scores + bias
    if causal:
        queries, keys = map(int, scores.shape[-2:])
        last_seen = arange(keys - queries, keys, device=q.device).unsqueeze(-1).broadcast_to(queries, keys)
        scores = scores.masked_fill(arange(keys, device=q.device) > last_seen, -math.inf)
    blind = (scores == -math.inf).all(-1, keepdims=True)
    return scores.masked_fill(blind, 0.0).softmax(-1).masked_fill(blind, 0.0)
