"""A wrong argument gets an error that names the cause, and changes nothing."""

import pickle
import re

import numpy as np
import pytest

import shapetape as st
from shapetape import ShapeError, TapeError, nn


class Query(st.Dim): ...


class Key(st.Dim): ...


RNG = np.random.default_rng(0)
CALLS = [
    (lambda x, n: x[2], IndexError, "2 is out of range for axis 0 of (2, 3)"),
    (lambda x, n: x[0, 0, 0], IndexError, "3 indices are too many"),
    (lambda x, n: x[0.5], ShapeError, "0.5 is not an integer"),
    (lambda x, n: x["a"], ShapeError, "'a' is not an integer"),
    (lambda x, n: x[x], TypeError, "the indices must hold integers, not float32"),
    (lambda x, n: x[[True]], ShapeError, "(2, 3) and mask (1,)"),
    (lambda x, n: x.__setitem__(0, st.ones(2)), ShapeError, "(2,) to (3,)"),
    (lambda x, n: x.__setitem__(x > 0, st.ones(2)), ShapeError, "(2,) to (6,)"),
    (lambda x, n: n.__setitem__(0, 0.5), TypeError, "setitem"),
    (lambda x, n: n.to("uint8").fill_(256), ValueError, "256 does not fit in uint8"),
    (lambda x, n: x.__delitem__(0), TypeError, "cannot be deleted"),
    (lambda x, n: len(x.sum()), TypeError, "no length"),
    (lambda x, n: list(x.sum()), TypeError, "no length"),
    (lambda x, n: bool(x > 0), ShapeError, "any() or all()"),
    (lambda x, n: x > 0 & x, TypeError, "needs brackets"),
    (lambda x, n: ~x, TypeError, "needs a mask or integers"),
    (lambda x, n: st.where(x, 1, 0), TypeError, "the condition must hold booleans"),
    (lambda x, n: st.where(x[:, :1] > 0, x[0], 0), ShapeError, "equal ranks"),
    (lambda x, n: x[0].masked_fill(x > 0, 0), ShapeError, "too many axes"),
    (lambda x, n: st.maximum(1, 2), TypeError, "at least one operand must be a tensor"),
    (lambda x, n: n.exp(), TypeError, "exp: needs real numbers"),
    (lambda x, n: n.gelu("tanh"), TypeError, "needs real numbers"),
    (lambda x, n: n**-1, ValueError, "no negative powers"),
    (lambda x, n: n // 0, ZeroDivisionError, "divided by zero"),
    (lambda x, n: x.fmod("2"), TypeError, "fmod: expected a tensor or a number"),
    (lambda x, n: x.pow("2"), TypeError, "unsupported operand"),
    (lambda x, n: x.logn(1), ValueError, "positive and not 1"),
    (lambda x, n: x.gelu("fast"), ValueError, "'none', 'tanh', not 'fast'"),
    (lambda x, n: x.leaky_relu(x), TypeError, "the slope must be a number"),
    (lambda x, n: x.clamp(), TypeError, "give min, max or both"),
    (lambda x, n: n.div_(2), TypeError, "int64 cannot hold float32"),
    (lambda x, n: x[0].add_(x), ShapeError, "add_: too many axes"),
    (lambda x, n: x[0].add_(np.ones((2, 3))), ShapeError, "add_: too many axes"),
    (lambda x, n: x.trace().exp_(), TapeError, "exp_: a taped tensor cannot be edited"),
    (lambda x, n: x.add_(x.trace()), TapeError, "would lose its gradient"),
    (lambda x, n: x.fill_(x[0]), ShapeError, "fill_"),
    (lambda x, n: x.sum((0, -2)), ShapeError, "given twice"),
    (lambda x, n: x.softmax(Key), ShapeError, "no axis is named Key"),
    (lambda x, n: x.topk(4), ShapeError, "fewer than 4"),
    (lambda x, n: x.roll((1, 2), 0), ShapeError, "2 shifts for 1 axes"),
    (lambda x, n: x.transpose_groups(1, 2), ShapeError, "fewer than 1 + 2 axes"),
    (lambda x, n: st.concat([x, x], 1), TypeError, "axis by keyword"),
    (lambda x, n: st.concat([]), ShapeError, "no tensors"),
    (lambda x, n: st.stack(x, [1.0]), TypeError, "expected a tensor"),
    (lambda x, n: x.split([1, 1], 1), ShapeError, "do not add up"),
    (lambda x, n: x.split_shapes((2, 2)), ShapeError, "element counts differ (6 vs 4)"),
    (lambda x, n: x.split_shapes([(3,), (3,)]), ShapeError, "a tuple of its own"),
    (lambda x, n: x.pad(1), ShapeError, "pad: "),
    (lambda x, n: x.pad((1, 1), "edge"), ValueError, "'replicate'"),
    (lambda x, n: x[:, :0].pad((1, 1), "reflect"), ShapeError, "nothing to repeat"),
    (lambda x, n: x.scale(4), ShapeError, "a tuple of sizes"),
    (lambda x, n: x.gather(x), TypeError, "must hold integers"),
    (lambda x, n: x.scatter([0], 4), ShapeError, "(2, 3) and indices (1,)"),
    (lambda x, n: x.one_hot(3), TypeError, "the labels must hold integers"),
    (lambda x, n: st.einsum("ij,ij", x, x.transpose()), ShapeError, "sizes of i differ"),
    (lambda x, n: st.tensordot(x, x, 1), ShapeError, "sizes differ at axes 1 and 0 (3 vs 2)"),
    (lambda x, n: st.tensordot(st.ones(Query(2)), st.ones(Key(2)), 1), ShapeError, "Query vs Key"),
    (lambda x, n: x[0].tril(), ShapeError, "tril: needs a matrix"),
    (lambda x, n: x.inverse(), ShapeError, "must be square"),
    (lambda x, n: st.solve(st.eye(3), x), ShapeError, "solve: inner dimensions differ: (3, 3) and (2, 3)"),
    (lambda x, n: x.matdiv(st.ones(3, 3)), np.linalg.LinAlgError, "matdiv: the matrix is singular"),
    (lambda x, n: x.stft(8, center=False), ShapeError, "shorter than n_fft"),
    (lambda x, n: x.stft(2, window=st.ones(3)), ShapeError, "longer than n_fft"),
    (lambda x, n: st.arange(0, 1, 0), ValueError, "in steps of 0"),
    (lambda x, n: st.arange(float("inf")), ValueError, "cannot go"),
    (lambda x, n: st.arange(300, dtype="uint8"), ValueError, "299 does not fit in uint8"),
    (lambda x, n: st.linspace(0, 1, -1), ShapeError, "cannot be negative"),
    (lambda x, n: st.randint(RNG, 3, 3, 2), ValueError, "no integer from 3 up to 3"),
    (lambda x, n: st.randint(0, 3, 2), TypeError, "the first argument is a generator"),
    (lambda x, n: x.tag(3), TypeError, "expected a string"),
]


@pytest.mark.parametrize(("call", "error", "words"), CALLS, ids=[words for *_, words in CALLS])
def test_error(call, error, words):
    x, n = st.ones(2, 3), st.arange(3)
    with pytest.raises(error, match=re.escape(words)):
        call(x, n)
    assert (x.tolist(), n.tolist()) == ([[1, 1, 1]] * 2, [0, 1, 2])


def test_a_wrong_call_names_a_class_that_users_know():
    for call, name in [
        (lambda: st.ones(2).exp(1), "Tensor.exp"),
        (lambda: st.Tensor2D.zeros(size=1), "Tensor2D.zeros"),
        (nn.GRU, "GRU.__init__"),
        (nn.Conv2d, "Conv2d.__init__"),
    ]:
        with pytest.raises(TypeError, match=rf"^{name}\("):
            call()
    assert pickle.loads(pickle.dumps(st.Tensor.exp)) is st.Tensor.exp
