"""The native solves and factorisations give LAPACK's results, and its errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapetape as st


def everything(a, b):
    lower, upper = (st.linalg.solve_triangular(a, b, upper=upper) for upper in (False, True))
    square = a @ a.transpose(-1, -2) + st.eye(a.shape[-1], dtype=a.dtype)
    return st.solve(a, b), lower, upper, st.linalg.cholesky(square), *st.linalg.slogdet(a)


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [((1, 1), (1, 1), "float32"), ((3, 1, 7, 7), (3, 2, 7, 3), "float64"), ((32, 32), (32, 2), "float64")],
)
def test_results(a, b, dtype):
    rng = np.random.default_rng(0)
    a, b = st.randn(rng, *a, dtype=dtype), st.randn(rng, *b, dtype=dtype)
    compiled = st.compile(everything)
    for ours, expected in zip(compiled(a, b), everything(a, b), strict=True):
        assert_allclose(ours.data, expected.data, rtol=1e-5, strict=True)
    assert "array kernel" not in compiled.explain()


def test_bad_matrices_are_refused_in_the_same_words_and_change_no_state():
    calls = st.zeros(())

    def factor(a):
        calls.copy_(calls + 1)
        return st.linalg.cholesky(a)

    compiled = st.compile(factor)
    for bad in ([[1, 2], [2, 1]], [[1, 1], [0, 1]], [[1, 0], [0, np.nan]]):
        a = st.tensor([np.eye(2), bad], dtype="float32")
        with pytest.raises(np.linalg.LinAlgError) as expected:
            st.linalg.cholesky(a)
        with pytest.raises(np.linalg.LinAlgError) as ours:
            compiled(a)
        assert str(ours.value) == str(expected.value)
    assert calls.item() == 0


def test_singular_matrices():
    a = st.tensor([[0.0, 1, 2], [0, 2, 1], [0, 3, 5]])
    assert [x.item() for x in st.compile(st.linalg.slogdet)(a)] == [0, -np.inf]
    with pytest.raises(np.linalg.LinAlgError, match="solve: the matrix is singular"):
        st.compile(st.solve)(a, a)
