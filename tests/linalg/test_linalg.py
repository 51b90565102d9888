"""What the operation table cannot hold: large, singular and degenerate matrices, and complete bases."""

import numpy as np
import pytest
import scipy.linalg

import shapetape as st
from shapetape import linalg
from tests.support.pytorch import torch

RNG = np.random.default_rng(0)


def doubles(*shape):
    return st.randn(RNG, *shape, dtype="float64")


def exactly(data):
    return st.tensor(data, dtype="float64")


@pytest.mark.parametrize("upper", [False, True])
def test_a_large_triangular_system_is_scipys(upper):
    a, b = doubles(101, 101) + 12 * st.eye(101), doubles(2, 101, 3)
    expected = [scipy.linalg.solve_triangular(a.numpy(), part, lower=not upper) for part in b.numpy()]
    np.testing.assert_allclose(linalg.solve_triangular(a, b, upper=upper).numpy(), expected, 1e-9)


def test_matrix_exp_is_scipys_at_every_scale():
    a, direction = doubles(4, 5, 5) * exactly([1e-9, 1, 10, 60]).reshape(4, 1, 1), doubles(4, 5, 5) * 1e12
    expected = zip(*map(scipy.linalg.expm_frechet, a.numpy(), direction.numpy()))
    for got, wanted in zip(st.jvp(linalg.matrix_exp, a, direction), map(np.array, expected)):
        assert (abs(got.numpy() - wanted).max((1, 2)) < 1e-11 * abs(wanted).max((1, 2))).all()


def test_gradients_of_symmetric_matrices_are_pytorchs():
    root, weights = doubles(4, 4), doubles(4, 4)
    a = root @ root.transpose() + st.eye(4)
    for use in (lambda ns, x: ns.cholesky(x), lambda ns, x: ns.eigh(x)[1] ** 2 * ns.eigh(x)[0]):
        theirs = torch.tensor(a.numpy(), requires_grad=True)
        (use(torch.linalg, theirs) * torch.tensor(weights.numpy())).sum().backward()
        np.testing.assert_allclose(
            (use(linalg, a.trace()) * weights).sum().backward()[a].numpy(), theirs.grad
        )


def test_third_derivatives():
    def curvature(function):
        return st.hessian(lambda x: function(x @ x.transpose() + 3 * st.eye(2)).sin().sum())

    for function in (linalg.cholesky, linalg.det, linalg.matrix_exp, lambda a: linalg.svd(a).U):
        assert st.gradcheck(curvature(function), (doubles(2, 2) / 2,), order=1)


@pytest.mark.parametrize("shape", [(5, 2), (2, 5), (3, 3), (3, 0)])
def test_complete_bases(shape):
    a = doubles(2, *shape)
    (u, s, vh), (q, r), count = linalg.svd(a), linalg.qr(a, "complete"), min(shape)
    for basis in (u, vh, q):
        identity = st.eye(basis.shape[-1]).broadcast_to(basis.shape)
        np.testing.assert_allclose((basis @ basis.transpose()).numpy(), identity.numpy(), atol=1e-12)
    np.testing.assert_allclose(((u[..., :count] * s[:, None]) @ vh[:, :count]).numpy(), a.numpy(), atol=1e-12)
    np.testing.assert_allclose((q @ r).numpy(), a.numpy(), atol=1e-12)


@pytest.mark.parametrize("basis", [lambda a: linalg.svd(a).U, lambda a: linalg.qr(a, "complete").Q])
def test_the_null_space_has_a_derivative(basis):
    assert st.gradcheck(lambda a: basis(a)[:, 2:] @ basis(a)[:, 2:].transpose(), (doubles(4, 2),))


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    a = exactly([[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[1, 2], [3, 4]]])
    expected = [[[4, -2], [-2, 1]], [[0, 0], [0, 0]], [[4, -3], [-2, 1]]]
    np.testing.assert_allclose(linalg.det(a.trace()).sum().backward()[a].numpy(), expected, atol=1e-12)


@pytest.mark.parametrize(
    "factors", [lambda a: linalg.eigh(a), lambda a: (linalg.svd(a).S.flip(), linalg.svd(a).U.flip(1))]
)
def test_repeated_values_spoil_only_the_gradient_of_their_own_vectors(factors):
    a = exactly(np.diag([1, 1, 3]))
    assert st.grad(lambda x: factors(x)[0].sum())(a).tolist() == np.eye(3).tolist()
    assert st.grad(lambda x: factors(x)[1][:, 2].sum())(a).isfinite().all()
    assert st.grad(lambda x: factors(x)[1][:, 0].sum())(a).isnan().any()


def test_least_squares_of_deficient_rank_is_the_shortest():
    a, b = doubles(5, 2) @ doubles(2, 3), doubles(5)
    result = linalg.lstsq(a, b)
    np.testing.assert_allclose(result.solution.numpy(), np.linalg.lstsq(a.numpy(), b.numpy())[0])
    assert result.rank.item() == 2
    assert st.gradcheck(lambda x: linalg.lstsq(x, b[:3]).solution, (st.eye(3, dtype="float64"),))


BAD = exactly([[[2, 0], [0, 2]], [[1, 2], [2, 1]]])


@pytest.mark.parametrize("run", [lambda f: f, st.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (linalg.cholesky, r"cholesky: the matrix at \[1\] of the batch is not positive definite"),
        (lambda a: linalg.cholesky(a[0] * 0), "the matrix is not positive definite"),
        (lambda a: linalg.cholesky(a[1].tril()), "is not symmetric"),
        (lambda a: linalg.eigh(a / 0), "NaN or infinite"),
        (lambda a: linalg.svd(a / 0), "NaN or infinite"),
        (lambda a: linalg.solve_triangular(a - 1, a, upper=True), r"at \[1\] of the batch is singular"),
        (st.grad(lambda a: linalg.slogdet(a * 0).logabsdet.sum()), "slogdet: the matrix.* is singular"),
    ],
)
def test_a_bad_matrix_gets_an_error_that_says_so(run, function, words):
    with pytest.raises(linalg.LinAlgError, match=words):
        run(function)(BAD)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: linalg.det(st.ones(2, 3)), st.ShapeError, r"det: the matrix must be square, not \(2, 3\)"),
        (lambda: linalg.svd(st.ones(3)), st.ShapeError, "needs a matrix"),
        (lambda: linalg.qr(st.eye(2), "r"), st.ShapeError, "'reduced' or 'complete'"),
        (lambda: linalg.lstsq(st.ones(4, 2), st.ones(3)), st.ShapeError, "numbers of rows differ"),
        (lambda: linalg.cholesky(st.eye(2, dtype="int64")), TypeError, "real numbers"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()
