"""Rows for the losses, and for the layers that have no window."""

from typing import Any

from shapetape._shapes import layers, reshaping, rules
from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import Shape
from shapetape._shapes.table.rows import Operand, Rule, function, layer


def _known(flag: Any) -> bool:
    if flag is UNKNOWN:
        raise Undecided
    return bool(flag)


def _integers(op: str, what: str, x: Operand) -> Shape:
    if x.kind in ("real", "boolean"):
        raise ShapeError(f"{op}: {what} must be integers, not {x.kind} values")
    return x


def _cross_entropy(
    op: str, logits: Shape, labels: Operand, weight: Shape | None = None, reduction: str = "mean"
) -> Shape:
    dense = labels.kind == "real" if labels.kind else len(labels) == len(logits)
    if not dense or len(labels) == len(logits) - 1:
        _integers(op, "class labels", labels)
    return layers.reduced_loss(op, layers.class_losses(op, logits, labels, weight, dense), reduction)


function("nn.cross_entropy", _cross_entropy, kind="real")
function(
    "nn.nll_loss",
    lambda op, input, target, weight=None, reduction="mean": layers.reduced_loss(
        op, layers.class_losses(op, input, _integers(op, "class labels", target), weight, False), reduction
    ),
    kind="real",
)
function(
    "nn.mse_loss nn.l1_loss nn.huber_loss",
    lambda op, input, target, reduction="mean": layers.reduced_loss(
        op, rules.same(op, input, target), reduction
    ),
    kind="real",
)
function(
    "nn.kl_div",
    lambda op, input, target, reduction="mean": layers.reduced_loss(
        op, rules.same(op, input, target), reduction, "batchmean"
    ),
    kind="real",
)
function(
    "nn.binary_cross_entropy_with_logits",
    lambda op, input, target, weight=None, reduction="mean", pos_weight=None: layers.reduced_loss(
        op, layers.weighted(op, rules.same(op, input, target), weight, pos_weight), reduction
    ),
    kind="real",
)
function("nn.linear", lambda input, weight, bias=None: layers.linear(input, weight, bias), kind="promote")
function("nn.dropout")
function(
    "nn.layer_norm",
    lambda input, normalized_shape, weight=None, bias=None: layers.layer_norm(
        input, normalized_shape, weight, bias
    ),
)
function("nn.normalize", lambda op, input, axis=1: rules.along(op, input, axis))
function("nn.gumbel_softmax", lambda op, logits, axis=-1: rules.along(op, logits, axis))
function("nn.cosine_similarity", lambda x1, x2, axis=1: layers.cosine_similarity(x1, x2, axis), kind="real")
function("nn.pad_sequence", layers.pad_sequence, kind="promote")

layer(
    "nn.Linear",
    lambda in_features, out_features: lambda x: rules.linear(x, (out_features, in_features)),
    kind="real",
)
layer(
    "nn.Embedding",
    lambda num_embeddings, embedding_dim: (
        lambda indices: layers.embedding(_integers("Embedding", "the indices", indices), embedding_dim)
    ),
    kind="real",
)
layer(
    "nn.LayerNorm nn.RMSNorm",
    lambda op, normalized_shape: (
        lambda x: layers.normalized(op, x, layers.normalized_shape(op, normalized_shape))
    ),
)
layer(
    "nn.Identity nn.ReLU nn.Tanh nn.Sigmoid nn.SiLU nn.Softplus nn.GELU nn.LeakyReLU nn.ELU nn.Dropout",
    lambda: lambda x: x,
)
layer("nn.Dropout2d", lambda op: lambda x: layers.feature_maps(op, x))
layer("nn.Softmax", lambda axis: lambda x: rules.along("softmax", x, axis))
layer("nn.LogSoftmax", lambda axis: lambda x: rules.along("log_softmax", x, axis))
layer("nn.Flatten", lambda start_axis=1, end_axis=-1: lambda x: rules.flatten(x, start_axis, end_axis))
layer("nn.Unflatten", lambda axis, unflattened_size: lambda x: reshaping.unflatten(x, axis, unflattened_size))


def _multihead(
    op: str,
    embed_dim: Extent,
    num_heads: Extent,
    kdim: Extent | None = None,
    vdim: Extent | None = None,
    batch_first: bool = False,
) -> Rule:
    rules.even_parts(op, embed_dim, num_heads)
    widths = (embed_dim, embed_dim if kdim is None else kdim, embed_dim if vdim is None else vdim)

    def forward(
        query: Shape,
        key: Shape,
        value: Shape,
        key_padding_mask: Shape | None = None,
        attn_mask: Shape | None = None,
        average_attn_weights: bool = True,
    ) -> tuple[Shape, Shape]:
        inputs = (query, key, value)
        output, scores = layers.multihead(
            op, widths, num_heads, _known(batch_first), inputs, key_padding_mask, attn_mask
        )
        return output, (*scores[:-3], *scores[-2:]) if _known(average_attn_weights) else scores

    return forward


def _encoder_layer(op: str, d_model: Extent, nhead: Extent, batch_first: bool = False) -> Rule:
    rules.even_parts(op, d_model, nhead)
    attend = _multihead("MultiheadAttention", d_model, nhead, batch_first=batch_first)
    return lambda src, src_mask=None, src_key_padding_mask=None: attend(
        src, src, src, src_key_padding_mask, src_mask
    )[0]


def _decoder_layer(op: str, d_model: Extent, nhead: Extent, batch_first: bool = False) -> Rule:
    rules.even_parts(op, d_model, nhead)
    attend = _multihead("MultiheadAttention", d_model, nhead, batch_first=batch_first)

    def forward(
        tgt: Shape,
        memory: Shape,
        tgt_mask: Shape | None = None,
        memory_mask: Shape | None = None,
        tgt_key_padding_mask: Shape | None = None,
        memory_key_padding_mask: Shape | None = None,
    ) -> Shape:
        attend(tgt, tgt, tgt, tgt_key_padding_mask, tgt_mask)
        attend(tgt, memory, memory, memory_key_padding_mask, memory_mask)
        return tgt

    return forward


def _recurrent(
    op: str,
    input_size: Extent,
    hidden_size: Extent,
    num_layers: Extent = 1,
    batch_first: bool = False,
    bidirectional: bool = False,
) -> Rule:
    def forward(input: Shape, hx: Any = None) -> tuple[Shape, Any]:
        settings = (input_size, hidden_size, num_layers, _known(batch_first), _known(bidirectional))
        output, state = layers.recurrent(op, input, _states(op, hx), *settings)
        return output, (state, state) if op == "LSTM" else state

    return forward


def _cell(op: str, input_size: Extent, hidden_size: Extent) -> Rule:
    def forward(input: Shape, hx: Any = None) -> Any:
        state = layers.recurrent_cell(op, input, _states(op, hx), input_size, hidden_size)
        return (state, state) if op == "LSTMCell" else state

    return forward


def _states(op: str, hx: Any) -> tuple[Shape, ...]:
    if op.startswith("LSTM") and isinstance(hx, Operand):  # Something untyped stands for the pair.
        return ()
    return () if hx is None else tuple(hx) if op.startswith("LSTM") else (hx,)


layer("nn.MultiheadAttention", _multihead)
layer("nn.TransformerEncoderLayer", _encoder_layer)
layer("nn.TransformerDecoderLayer", _decoder_layer)
layer("nn.RNN nn.GRU nn.LSTM", _recurrent)
layer("nn.GRUCell nn.LSTMCell", _cell)
