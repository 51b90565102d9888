"""What people bring from NumPy, PyTorch and einops either works or names our spelling."""

import einops
import numpy as np
import pytest
import scipy.special

import shapetape as st
from shapetape import nn
from shapetape._tensor import spellings

ARRAY = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)
X = st.tensor(ARRAY)


REDUCTIONS = "sum prod mean std var max min amax any all size median cumprod argmax"


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_numpy_reduces_a_tensor_as_it_would_the_array(name):
    function = getattr(np, name)
    for options in ({}, {"axis": 1}):
        np.testing.assert_array_equal(function(X, **options), function(ARRAY, **options), strict=True)
    if name != "size":
        with pytest.raises(st.TapeError, match="detach"):
            function(X.trace())


def test_numpys_other_functions_work_as_before():
    assert (np.shape(X.trace()), np.ndim(X.trace()), np.size(X.trace())) == (ARRAY.shape, 3, 48)
    assert isinstance(np.repeat(X.trace(), 2, axis=0).tape, st.OwnedTape)
    np.testing.assert_array_equal(np.concatenate([X, ARRAY]), np.concatenate([ARRAY, ARRAY]))
    np.testing.assert_array_equal(np.sum(a=X, where=X > 0), ARRAY.sum(where=ARRAY > 0))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: einops.rearrange(x, "b s (h d) -> b h (s d)", h=2),
        lambda x: einops.rearrange([x, 2 * x], "n b s d -> (n b) d s"),
        lambda x: einops.reduce(x, "b (s 2) d -> d b s", "max"),
        lambda x: einops.reduce(x, "... d -> ...", "mean"),
        lambda x: einops.repeat(x, "b s d -> n b (s m) d", n=3, m=2),
        lambda x: einops.einsum(x, x, "b query d, b key d -> b query key"),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * d"), "b * d")[1],
    ],
)
def test_einops_takes_tensors(change):
    named = X.rename(0, type("Batch", (st.Dim,), {}))
    for got in (change(X), change(named), st.compile(change)(X)):
        np.testing.assert_allclose(got.numpy(), change(ARRAY), 1e-5, 1e-6)
    assert X in change(X.trace()).sum().backward()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: X.view(-1), AttributeError, "no attribute 'view'; use reshape"),
        (lambda: X.astype("int32"), AttributeError, r"use to\(dtype\)"),
        (lambda: nn.Parameter(X).grad, AttributeError, r"grads\[x\]"),
        (lambda: X.clip(0, 1), AttributeError, "use clamp"),
        (lambda: st.cat([X, X]), AttributeError, r"use st\.concat"),
        (lambda: st.clip(X, 0, 1), AttributeError, "use clamp"),
        (lambda: st.exp(X), AttributeError, r"it is a method: x\.exp"),
        (lambda: nn.relu(X), AttributeError, r"it is a method: x\.relu"),
        (lambda: st.diag(X), AttributeError, r"x\.diagonal\(\) for a matrix"),
        (lambda: st.linalg.inv(X), AttributeError, r"use x\.inverse"),
        (lambda: nn.MSELoss(), AttributeError, r"nn\.mse_loss"),
        (
            lambda: X.sum(dim=1, keepdim=True),
            TypeError,
            "sum: write axis= for dim= and keepdims= for keepdim=",
        ),
        (lambda: X.softmax(dim=-1), TypeError, "axis= for dim="),
        (lambda: X.flatten(start_dim=1), TypeError, "start_axis= for start_dim="),
        (lambda: X.triu(diagonal=1), TypeError, "offset= for diagonal="),
        (lambda: st.concat([X, X], dim=1), TypeError, "concat: write axis="),
        (lambda: nn.Softmax(dim=1), TypeError, "Softmax: write axis="),
        (lambda: nn.normalize(X, dim=1), TypeError, "axis= for dim="),
        (lambda: X.sum(axis=5), st.ShapeError, "out of range"),
        (lambda: X.T, st.ShapeError, r"needs a matrix.*use transpose\(\)"),
    ],
)
def test_another_librarys_spelling_gets_ours(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.filterwarnings("error")
def test_an_extreme_that_is_taken_for_pytorchs_pair_warns():
    with pytest.warns(
        UserWarning, match=r"max\(axis\) gives only the values.* leave the \[0\] out"
    ) as caught:
        X.max(1)[0]
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="use argmin"):
        X.min(axis=-1, keepdims=True)[1]
    with pytest.warns(UserWarning, match="median"):
        X.median(0)[0]
    largest = X.max(1)
    assert largest[0].tolist() == X.max(1)[0, :].tolist() == ARRAY.max(1)[0].tolist()
    assert X.max(2)[:1].shape == (1, 4) and X.max(0)[2].shape == (6,)


def test_pytorchs_other_meanings_are_refused():
    with pytest.raises(TypeError, match=r"st\.maximum"):
        X.max(X)
    with pytest.raises(AttributeError, match="copy_"):
        X.data = X
    with pytest.raises(TypeError, match="not 'relu'"):
        nn.RNN(4, 8, 1, "relu")


def test_no_foreign_name_hides_one_of_ours():
    assert not any(name in vars(family) for family in st.Tensor.__mro__[1:] for name in spellings.ATTRIBUTES)
    assert set(spellings.FUNCTIONS).isdisjoint(st.__all__) and set(spellings.LAYERS).isdisjoint(nn.__all__)


def test_the_transpose_of_a_matrix():
    assert X[0].T.tolist() == ARRAY[0].T.tolist()
    assert st.compile(st.grad(lambda x: x.T[0].sum()))(st.ones(2, 2)).tolist() == [[1, 0], [1, 0]]


SPECIAL = np.array(
    [-np.inf, -7.5, -3, -1e-9, 0, 1e-30, 1e-3, 1, 1.4616, 2, 9.99, 10, 171.5, 1e30, np.inf, np.nan]
)


@pytest.mark.parametrize("run", [lambda f: f, st.compile], ids=["eager", "compiled"])
def test_gamma_functions_are_scipys_everywhere(run):
    def derivatives(x):
        trigamma = st.grad(lambda y: y.digamma().sum())
        return x.lgamma(), x.digamma(), trigamma(x), st.grad(lambda y: trigamma(y).sum())(x)

    lgamma, digamma, *higher = (y.numpy() for y in run(derivatives)(st.tensor(SPECIAL, "float64")))
    np.testing.assert_allclose(lgamma[1:], scipy.special.gammaln(SPECIAL[1:]), 1e-13, 1e-14)
    np.testing.assert_allclose(digamma[1:], scipy.special.digamma(SPECIAL[1:]), 1e-13, 1e-14)
    for order, got in enumerate(higher, 1):
        np.testing.assert_allclose(got[5:-1], scipy.special.polygamma(order, SPECIAL[5:-1]), 1e-12)


def test_awkward_elements():
    odd = st.tensor([-np.inf, 1, 1, np.inf, np.nan])
    for run in (lambda f: f, st.compile):
        for side in ("left", "right"):
            got = run(lambda x, side=side: st.searchsorted(x, x, side=side))(odd)
            assert got.tolist() == np.searchsorted(odd.numpy(), odd.numpy(), side).tolist()
    assert odd.median().isnan() and odd[:4].median().item() == 1
    assert st.allclose(odd, odd, equal_nan=True) is True and st.allclose(odd, odd) is False
    assert not st.allclose(odd[1:2], odd[3:4])
    assert st.grad(lambda x: x.cumprod(0).sum())(st.tensor([2.0, 0.0, 3.0])).tolist() == [1, 8, 0]
