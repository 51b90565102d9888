"""Mistakes in single operations, and the words for them."""

from typing import Literal as L

import shapetape as st
from shapetape import Dim, Tensor1D, Tensor2D


class Batch(Dim): ...


class Seq(Dim): ...


x = Tensor2D[Batch, L[4]].zeros(3, 4)
square = Tensor2D[Batch, Seq].zeros(3, 3)

x @ Tensor2D[L[5], L[2]].zeros()  # rejected everywhere: matmul: inner dimensions differ: (Batch, 4) @ (5, 2)
x + Tensor1D[L[5]].zeros()  # rejected everywhere: add: sizes differ at axis -1 (4 vs 5): (Batch, 4) and (5,)
square * square.transpose()  # rejected everywhere: mul: sizes differ at axis -2 (Batch vs Seq)
x[:, :1] * x[0]  # rejected: if that is meant, give them equal ranks
x + st.zeros(3, 4)  # rejected statically: add: sizes differ at axis -2 (Batch vs 3)
x.sum(axis=2)  # rejected: sum: axis 2 is out of range for (Batch, 4)
x.sum(axis=Seq)  # rejected: sum: no axis is named Seq in (Batch, 4)
x.squeeze(1)  # rejected: squeeze: axis 1 of (Batch, 4) does not have size 1
x.permute(0, 0)  # rejected: permute: axis 0 of (Batch, 4) is given twice
x[0, 4]  # rejected: index: 4 is out of range for axis 1 of (Batch, 4)
x[0] = st.zeros(5)  # rejected: sizes differ at axis -1 (5 vs 4)
x.split([1, 2], axis=1)  # rejected: split: sizes (1, 2) do not add up to axis 1 of (Batch, 4)
square.reshape(square.shape[1], square.shape[0])  # rejected: use permute first
st.concat(x, square, axis=0)  # rejected: concat: sizes differ at axis 1 (4 vs Seq)
st.einsum("bd,bd->b", x, square)  # rejected: einsum: sizes of d differ (4 vs Seq)
x.rearrange("b d -> b")  # rejected: rearrange: d must be on each side once
st.zeros(2, -1)  # rejected: zeros: a size cannot be negative: -1
st.tensor([[1.0, 2.0], [3.0]])  # rejected: ragged
Tensor1D[L[3]]([1.0, 2.0])  # rejected: the data must be (3,), not (2,): axis 0 differs
flat: Tensor2D[Batch] = x  # rejected: Tensor2D takes 2 sizes

x.sum().backward()  # rejected everywhere: backward: the tensor has no tape
x.trace().trace()  # rejected everywhere: trace: the tensor already has a tape
x.trace().clone()  # rejected everywhere: clone: the copy would leave the tape
x.trace().mul_(2)  # rejected everywhere: mul_: a taped tensor cannot be edited
x.trace()[0] = 1  # rejected: a taped tensor cannot be edited
