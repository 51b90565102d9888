"""Modules, layers and losses, with PyTorch's parameter names, layouts and initialisation."""

from shapetape._core.naming import adopt_methods as _adopt_methods
from shapetape._tensor import Tensor as _Tensor
from shapetape._tensor import spellings as _spellings
from shapetape._tensor.functional.attention import attention
from shapetape._tensor.functional.channel_norms import batch_norm, group_norm
from shapetape._tensor.functional.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from shapetape._tensor.functional.interpolation import interpolate
from shapetape._tensor.functional.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from shapetape._tensor.types.parameter import Parameter
from shapetape.nn import init
from shapetape.nn._activations import (
    ELU,
    GELU,
    Flatten,
    Identity,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from shapetape.nn._channel_norms import BatchNorm1d, BatchNorm2d, GroupNorm, InstanceNorm1d, InstanceNorm2d
from shapetape.nn._containers import Residual, Sequential
from shapetape.nn._convolution import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from shapetape.nn._dropout import Dropout, Dropout2d
from shapetape.nn._functions import (
    cosine_similarity,
    dropout,
    gumbel_softmax,
    layer_norm,
    linear,
    normalize,
    pad_sequence,
)
from shapetape.nn._initial import skip_init
from shapetape.nn._linear import Embedding, Linear
from shapetape.nn._losses import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
)
from shapetape.nn._module import Module
from shapetape.nn._multihead import MultiheadAttention
from shapetape.nn._norms import LayerNorm, RMSNorm
from shapetape.nn._pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
    Upsample,
)
from shapetape.nn._recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell
from shapetape.nn._reshaping import PixelShuffle, Unflatten
from shapetape.nn._spectral_norm import spectral_norm
from shapetape.nn._transformer import TransformerDecoderLayer, TransformerEncoderLayer

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dropout",
    "Dropout2d",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GroupNorm",
    "Identity",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "MultiheadAttention",
    "Parameter",
    "PixelShuffle",
    "RMSNorm",
    "ReLU",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Tanh",
    "TransformerDecoderLayer",
    "TransformerEncoderLayer",
    "Unflatten",
    "Upsample",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "group_norm",
    "gumbel_softmax",
    "huber_loss",
    "init",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "linear",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "normalize",
    "pad_sequence",
    "skip_init",
    "spectral_norm",
]

for _layer in [x for x in map(globals().get, __all__) if isinstance(x, type)]:
    _adopt_methods(_layer, lambda base: base.__name__.startswith("_"))
for _layer in (Flatten, LogSoftmax, Softmax, Unflatten):
    _layer.__init__ = _spellings.respelling_keywords(_layer.__init__)  # type: ignore[method-assign]


def __getattr__(name: str) -> object:
    raise _spellings.missing(__name__, name, _spellings.LAYERS, _Tensor)
