"""Loops and branches keep track of shapes, and a carry keeps its own."""

from typing import Any, NamedTuple, TypeVar, assert_type
from typing import Literal as L

import shapetape as st
from shapetape import Dim, Mask1D, OwnedTape, Tensor0D, Tensor1D, Tensor2D, Tensor3D, nn

N = TypeVar("N", bound=int)


class Time(Dim): ...


class Moments(NamedTuple):
    mean: Tensor1D[L[3]]
    seen: Tensor0D


def decay(h: Tensor1D[N], x: Tensor1D[N]) -> tuple[Tensor1D[N], Tensor0D]:
    return h / 2 + x, x.sum()


def append(seen: Tensor1D[L[3]], x: Tensor1D[L[3]]) -> tuple[Tensor1D[L[6]], None]:
    return st.concat(seen, x), None


def update(old: Moments, x: Tensor1D[L[3]]) -> tuple[Moments, Moments]:
    return Moments(old.mean + x, old.seen + 1), old


xs, h, cell = st.ones(Time(5), 3), st.zeros(3), nn.Linear(3, 3)
assert_type(st.scan(decay, h, xs), tuple[Tensor1D[L[3]], Tensor1D[Time]])
assert_type(st.scan(lambda h, x: (cell(h) + x, h), h, xs.trace())[1], Tensor2D[Time, L[3], OwnedTape])
assert_type(st.scan(lambda h, _: (h, (h > 0, xs)), h, length=7)[1][1], Tensor3D[L[7], Time, L[3]])
assert_type(st.scan(lambda h, x: (h, x[0].sum() > x[1]), h, (xs, xs[:, 0]))[1], Mask1D[Time])
assert_type(st.scan(update, Moments(h, h.sum()), xs)[0].mean, Tensor1D[L[3]])
assert_type(st.scan(update, Moments(h, h.sum()), xs)[1], Any)
total, _ = st.scan(lambda total, x: (total + x.sum(), None), 0.0, xs)
assert_type(st.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, cell(s[1])), (0, h))[1], Tensor1D[L[3]])
assert_type(st.cond(total > 0, lambda x: x[0], lambda x: h, xs), Tensor1D[L[3]])
assert_type(st.checkpoint(cell)(xs), Tensor2D[Time, L[3]])

st.scan(append, h, xs)  # rejected: the carry changes from (3,) to (6,)
st.scan(lambda s, x: ((s[0], s[1] + x), None), (h, 0.0), xs)  # rejected: the carry changes from () to (3,)
st.scan(lambda h, x: (h, x @ xs), h, xs)  # rejected: inner dimensions differ
st.scan(lambda h, x: (h, None), h, xs.sum())  # rejected: a scalar does not have
st.scan(lambda h, x: (h, None), h, (h, h[:2]))  # rejected: the first axes must agree
st.scan(lambda h, x: h + x, h, xs)  # rejected statically: must return a pair
st.scan(decay, st.zeros(4), xs)  # rejected statically: decay
st.while_loop(lambda h: h.sum() < 1, lambda h: h[1:], h)  # rejected: the carry changes from (3,) to (2,)
st.while_loop(lambda h: h < 1, lambda h: h + 1, h)  # rejected: must be a scalar
st.cond(total > 0, lambda: h, lambda: xs)  # rejected statically: one branch gives (3,) and the other
