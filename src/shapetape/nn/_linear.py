"""Layers that are one weight matrix."""

from __future__ import annotations

from typing import Generic

from numpy.typing import DTypeLike

from shapetape._core.precision import default_dtype
from shapetape._shapes import rules
from shapetape._tensor import Tensor, Tensor1D, Tensor2D, where
from shapetape._tensor.functional.layers import look_up
from shapetape._tensor.methods.products import linear
from shapetape._typing import Size
from shapetape._typing.calls import In, Out
from shapetape.nn._initial import is_skipping, normal, optional, scaled
from shapetape.nn._module import Module


class Linear(Module, Generic[In, Out]):
    """`x @ weight.transpose() + bias`, from `(..., In)` to `(..., Out)`.

    >>> nn.Linear(4, 2)(st.ones(3, 4)).shape
    (3, 2)
    """

    weight: Tensor2D[Out, In]
    bias: Tensor1D[Out]

    def __init__(
        self,
        in_features: Size[In],
        out_features: Size[Out],
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        inputs, outputs = rules.checked_sizes("Linear", (in_features, out_features))
        self.in_features, self.out_features = in_features, out_features
        with default_dtype(dtype):
            self.weight = scaled((outputs, inputs), inputs)
            self.bias = optional(bias, lambda: scaled((outputs,), inputs))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = linear(x, self.weight, self.bias)
        return result

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}{', bias=False' if self.bias is None else ''}"


class Embedding(Module, Generic[In, Out]):
    """A row of `weight` for each integer, from `(...)` to `(..., Out)`.

    Indices carry the tape, so trace the tokens. Positions from `st.arange` need none. The row at
    `padding_idx` starts as zeros and gets no gradient.

    >>> nn.Embedding(10, 4)(st.tensor([[1, 2, 9]])).shape
    (1, 3, 4)
    """

    weight: Tensor2D[In, Out]

    def __init__(
        self,
        num_embeddings: Size[In],
        embedding_dim: Size[Out],
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        rows, width = rules.checked_sizes("Embedding", (num_embeddings, embedding_dim))
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise IndexError(f"Embedding: padding_idx {padding_idx} is out of range for {rows} rows")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        with default_dtype(dtype):
            self.weight = normal((rows, width))
        if padding_idx is not None and not is_skipping():
            self.weight[padding_idx] = 0.0

    def forward(self, indices: Tensor) -> Tensor:
        rows: Tensor = look_up("Embedding", self.weight, indices)
        if self.padding_idx is None:
            return rows
        return where((indices == self.padding_idx).unsqueeze(-1), rows.detach(), rows)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"
