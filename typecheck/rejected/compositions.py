"""Mistakes between layers, in calls of users' own functions, and in transforms."""

from typing import Generic, TypeVar
from typing import Literal as L

import shapetape as st
from shapetape import Add, Index1D, Mul, Size, Tape, Tensor1D, Tensor2D, nn

M = TypeVar("M", bound=L[0] | int)
N = TypeVar("N", bound=L[0] | int)
T = TypeVar("T", bound=Tape)

x = Tensor2D[L[2], L[4]].zeros()
declared: nn.Linear[L[5], L[2]] = nn.Linear(5, 2)

declared(x)  # rejected everywhere: linear: input features differ (4 vs 5): input (2, 4), weight (2, 5)
nn.Conv2d(4, 6, 3, groups=4)  # rejected: 6 channels do not split into 4 groups
# rejected: layer 1 (Linear): linear: input features differ (4 vs 5)
(nn.ReLU() >> nn.Linear(5, 2) >> nn.Tanh())(x)
# rejected: layer 3 (Linear): linear: input features differ (32 vs 30)
nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(30, 2))(st.zeros(1, 1, 6, 6))
# rejected: layer 2 (Linear): linear: input features differ (4 vs 3)
(nn.ReLU() >> nn.Sequential(nn.ReLU(), nn.Linear(3, 2)))(x)
# rejected: layer 0 (Sequential): layer 1 (Linear): linear: input features differ (4 vs 3)
nn.Sequential(nn.ReLU() >> nn.Linear(3, 2), nn.ReLU())(x)
nn.Residual(nn.Linear(4, 3))(x)  # rejected: Residual: shapes differ at axis 1 (4 vs 3)

# No input could pass through these layers, so the error comes where they are joined.
# rejected statically: layer 2 (Linear): linear: input features differ (8 vs 9)
nn.Linear(4, 8) >> nn.ReLU() >> nn.Linear(9, 2) >> nn.ReLU()


class Square(nn.Module, Generic[N]):
    def __init__(self, width: Size[N]) -> None:
        self.up = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor2D[M, N, T]) -> Tensor2D[M, N, T]:
        x + self.up(x)  # rejected statically: add: sizes differ at axis -1 (N vs 2 * N)
        x.trace()  # rejected statically: for some calls of this function, the tensor already has a tape
        return x


def dot(a: Tensor1D[N], b: Tensor1D[N]) -> float:
    return float(a @ b)


def pairs(flat: Tensor1D[Mul[L[2], N]]) -> Tensor2D[N, L[2]]:
    return flat.reshape(-1, 2)


def count(labels: Index1D[N]) -> int:
    return len(labels)


def join(a: Tensor1D[M], b: Tensor1D[N]) -> Tensor1D[Add[M, N]]:
    wrong: Tensor1D[Add[M, N]] = st.concat(a, a)  # rejected statically: wrong must be (M + N,)
    return wrong


def halve(v: Tensor1D[N]) -> Tensor1D[N]:
    return v / 2


Square(3)(x)  # rejected statically: Square: x must be (M, 3), not (2, 4): axis 1 differs
# rejected statically: layer 1 (Square): Square: x must be (M, 3), not (2, 4)
nn.Sequential(nn.Tanh(), Square(3))(x)
dot(x[0], x[:, 0])  # rejected statically: dot: b must be (N,), not (2,): axis 0 differs, with N = 4
[dot][0](x[0], x[:, 0])  # rejected statically: dot: b must be (N,), not (2,)
dot(x[0], x)  # rejected statically: dot: b must be (N,), not (2, 4)
dot(x[0].trace(), x[0])  # rejected statically: dot: a must have no tape, but has a tape
pairs(st.zeros(7))  # rejected statically: pairs: flat must be (2 * N,), not (7,)
count(x[0])  # rejected statically: count: labels must have Integer elements, but has Real elements

st.grad(halve)(x[0])  # rejected: grad: the function must return a scalar
st.jacobian(halve)(x)  # rejected statically: halve: v must be (N,), not (2, 4)
st.vmap(st.maximum)(x, x.transpose())  # rejected: vmap
