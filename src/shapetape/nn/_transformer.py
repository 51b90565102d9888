"""Transformer blocks, with the masks and the layouts of `MultiheadAttention`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Literal

from numpy.typing import DTypeLike

from shapetape._core.dispatch import on_one_tape
from shapetape._core.precision import default_dtype
from shapetape._shapes import rules
from shapetape._tensor import Tensor
from shapetape._tensor.operands import one_of, real
from shapetape._typing import Size
from shapetape._typing.calls import In, Settings
from shapetape.nn._dropout import Dropout
from shapetape.nn._linear import Linear
from shapetape.nn._module import Module
from shapetape.nn._multihead import MultiheadAttention
from shapetape.nn._norms import LayerNorm


class _Block(Module, Generic[In, Settings]):
    self_attn: MultiheadAttention[In]
    linear1: Linear[In, Any]
    linear2: Linear[Any, In]
    norm1: LayerNorm[In]
    norm2: LayerNorm[In]

    # The attention layers, each of which is a branch with a norm, as the feed-forward part is.
    _ATTENTIONS: tuple[str, ...]

    def __init__(
        self,
        d_model: Size[In],
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Literal["relu", "gelu"] | Callable[[Any], Any] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        op = type(self).__name__
        rules.even_parts(op, d_model, nhead)
        with default_dtype(dtype):
            for name in self._ATTENTIONS:
                setattr(
                    self, name, MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
                )
            self.linear1 = Linear(d_model, dim_feedforward, bias)
            self.dropout = Dropout(dropout)
            self.linear2 = Linear(dim_feedforward, d_model, bias)
            for number in range(1, len(self._ATTENTIONS) + 2):
                setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias))
        self.norm_first = norm_first
        self.activation = (
            activation if callable(activation) else one_of(op, activation, "activation", ("relu", "gelu"))
        )

    def _branch(self, norm: LayerNorm[In], x: Any, change: Callable[[Any], Any]) -> Any:
        if self.norm_first:
            return x + self.dropout(change(norm(x)))
        return norm(x + self.dropout(change(x)))

    def _attend_to_self(self, x: Any, mask: Any, padding: Any, causal: bool) -> Any:
        return self._branch(
            self.norm1, x, lambda y: self.self_attn(y, y, y, padding, False, mask, is_causal=causal)[0]
        )

    def _feed_forward(self, x: Any) -> Any:
        hidden = self.linear1(x)
        hidden = self.activation(hidden) if callable(self.activation) else getattr(hidden, self.activation)()
        return self.linear2(self.dropout(hidden))


class TransformerEncoderLayer(_Block[In, Settings], Generic[In, Settings]):
    """Self-attention, then a feed-forward network, each with a residual and a layer norm.

    With `norm_first`, and `is_causal` in the call, it is the block of a GPT.

    >>> nn.TransformerEncoderLayer(8, 2, 32, batch_first=True)(st.ones(3, 5, 8), is_causal=True).shape
    (3, 5, 8)
    """

    _ATTENTIONS = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        op = "TransformerEncoderLayer"
        x, src_mask = on_one_tape(op, real(op, src), src_mask)
        x = self._attend_to_self(x, src_mask, src_key_padding_mask, is_causal)
        result: Tensor = self._branch(self.norm2, x, self._feed_forward)
        return result


class TransformerDecoderLayer(_Block[In, Settings], Generic[In, Settings]):
    """Self-attention, attention to an encoder's `memory`, then a feed-forward network."""

    _ATTENTIONS = ("self_attn", "multihead_attn")

    multihead_attn: MultiheadAttention[In]
    norm3: LayerNorm[In]

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
    ) -> Tensor:
        op = "TransformerDecoderLayer"
        x, memory, tgt_mask, memory_mask = on_one_tape(op, real(op, tgt), memory, tgt_mask, memory_mask)
        x = self._attend_to_self(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._branch(
            self.norm2,
            x,
            lambda y: self.multihead_attn(y, memory, memory, memory_key_padding_mask, False, memory_mask)[0],
        )
        result: Tensor = self._branch(self.norm3, x, self._feed_forward)
        return result
