"""Broadcasting between equal ranks, factorisations, and modules as the arguments of transforms."""

from typing import Literal as L
from typing import assert_type

import shapetape as st
from shapetape import Dim, Index0D, Min, OwnedTape, Tensor0D, Tensor1D, Tensor2D, Tensor3D, linalg, nn, optim


class Point(Dim): ...


x = Tensor1D[Point].zeros(5)
data = Tensor2D[Point, L[3]].ones(5, 3)
kernel = (x[:, None] - x[None, :]).exp() + st.eye(Point(5))  # needs the plugin
assert_type(kernel, Tensor2D[Point, Point])

factor = linalg.cholesky(kernel.trace())
assert_type(factor, Tensor2D[Point, Point, OwnedTape])
assert_type(linalg.solve_triangular(factor, data, upper=False), Tensor2D[Point, L[3], OwnedTape])
assert_type(linalg.slogdet(kernel).logabsdet, Tensor0D)
assert_type(linalg.det(st.ones(4, 2, 2)), Tensor1D[L[4]])
values, vectors = linalg.eigh(kernel)
assert_type(values, Tensor1D[Point])
assert_type(linalg.eigh(kernel).eigenvectors, Tensor2D[Point, Point])
assert_type(linalg.svd(data).U, Tensor2D[Point, Point])
assert_type(linalg.svd(data, full_matrices=False).S, Tensor1D[Min[Point, L[3]]])
assert_type(linalg.qr(st.ones(2, 6, 3)).R, Tensor3D[L[2], L[3], L[3]])
assert_type(linalg.lstsq(data, x).solution, Tensor1D[L[3]])
assert_type(linalg.lstsq(data, x).rank, Index0D)

model = nn.Linear(3, 1)


def loss(m: nn.Linear[L[3], L[1]], rows: Tensor2D[Point, L[3]]) -> Tensor0D:
    return m(rows).square().mean()


grads = st.grad(loss)(model, data)
assert_type(grads[model.weight], Tensor2D[L[1], L[3]])
optim.SGD(model, lr=0.1).step(st.value_and_grad(loss)(model, data)[1])
x.trace().exp().backward(gradient=x)
