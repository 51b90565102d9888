"""The kinds of element that operations refuse. Most such operations need no row, so they are listed here."""

from collections.abc import Mapping

from shapetape._shapes.errors import ShapeError

_ORDER = ("boolean", "integer", "real")  # A tensor of each kind can hold those before it.

# Their first operand must be real, and so must that of a method's form with an underscore.
_OF_REALS = frozenset(
    """
    exp expm1 log log1p log2 log10 logn sqrt rsqrt reciprocal erf nan_to_num normalize norm stft
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh div_ lerp_
    relu leaky_relu elu gelu silu sigmoid log_sigmoid softplus softmax log_softmax logsumexp
    mse_loss l1_loss huber_loss kl_div binary_cross_entropy_with_logits cross_entropy nll_loss
    attention conv1d conv2d conv_transpose1d conv_transpose2d batch_norm group_norm
    Linear Conv1d Conv2d ConvTranspose1d ConvTranspose2d RNN GRU LSTM GRUCell LSTMCell
    LayerNorm RMSNorm GroupNorm BatchNorm1d BatchNorm2d MultiheadAttention
    TransformerEncoderLayer TransformerDecoderLayer
    ReLU LeakyReLU ELU GELU SiLU Softplus Tanh Sigmoid Softmax LogSoftmax
    """.split()  # noqa: SIM905
)
_OF_BITS = ("and", "or", "xor", "invert")
# The operands whose elements go into the first.
_STORED = {
    **dict.fromkeys(("setitem", "with_change", "masked_fill", "masked_fill_", "fill_"), ("value",)),
    **dict.fromkeys(("add_", "sub_", "mul_", "fmod_"), ("other",)),
    "copy_": ("source",),
    "pow_": ("exponent",),
    "clamp_": ("min", "max"),
}
_REQUIRED = {
    **dict.fromkeys(("masked_fill", "masked_fill_"), ("mask", "boolean")),
    **dict.fromkeys(("take_along_axis", "scatter"), ("indices", "integer")),
    "where": ("condition", "boolean"),
}


def check_kinds(op: str, kinds: Mapping[str, str | None]) -> None:
    """Raise if an operand is of a kind that `op` refuses. `kinds` has each parameter's, or None, in order."""
    first = next(iter(kinds.values()), None)
    if first in ("boolean", "integer") and (op in _OF_REALS or op.removesuffix("_") in _OF_REALS):
        raise ShapeError(f"{op}: needs real numbers, not {first} values; convert with .to('float32') first")
    if op in _OF_BITS and "real" in kinds.values():
        raise ShapeError(f"{op}: needs masks or integers, not real numbers")
    if op in _REQUIRED:
        name, wanted = _REQUIRED[op]
        if kinds.get(name) not in (None, wanted):
            raise ShapeError(f"{op}: the {name} must hold {wanted}s, not {kinds[name]} values")
    for stored in map(kinds.get, _STORED.get(op, ())):
        if first and stored and _ORDER.index(stored) > _ORDER.index(first):
            raise ShapeError(
                f"{op}: a tensor of {first}s cannot hold {stored} values; convert them with .to()"
            )
