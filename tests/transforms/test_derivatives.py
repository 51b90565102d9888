from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapetape as st
from shapetape import nn

RNG = np.random.default_rng(0)


class In(st.Dim): ...


class Out(st.Dim): ...


def forward(function):
    return lambda x: st.jvp(function, x, st.tensor(1.0))[1]


MODES = [st.grad, forward]


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_no_perturbation_confusion(outer, inner):
    def both(_):
        one = st.tensor(1.0)
        added = outer(lambda x: x * inner(lambda y: x + y)(one))(one)
        multiplied = outer(lambda x: x * inner(lambda y: x * y)(one))(one)
        return added.item(), multiplied.item()

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(both, range(30))) == {(1, 2)}


def test_five_levels():
    def function(x):
        return (2 * x).exp()

    for mode in (st.grad, forward, forward, st.grad, st.grad):
        function = mode(function)
    assert function(st.tensor(0.0)).item() == 32


def test_trees_argnums_and_aux():
    def function(scale, p, label):
        return (p["a"] * p["b"][0]).sum() * scale, {"label": label, "twice": scale * 2}

    point = {"a": st.tensor([1.0, 2.0]), "b": (st.tensor(3.0), st.ones(In(2)))}
    (value, aux), (by_scale, by_point) = st.value_and_grad(function, (0, 1), True)(st.tensor(2.0), point, "x")
    assert (value.item(), aux["label"], (aux["twice"] + 1).item(), by_scale.item()) == (18, "x", 5, 9)
    assert by_point["a"].tolist() == [6, 6]
    assert by_point["b"][1].tolist() == [0, 0]
    assert type(by_point["b"][1].shape[0]) is In


@pytest.mark.parametrize("by_columns", [False, True])
def test_jacobian_is_output_axes_then_input_axes(by_columns):
    w, x = st.randn(RNG, Out(2), In(3)), st.randn(RNG, In(3))
    (by_w, by_x), (sum_by_w, sum_by_x) = st.jacobian(
        lambda w, x: (w @ x, x.sum()), (0, 1), forward=by_columns
    )(w, x)
    assert list(map(type, by_x.shape)) == [Out, In]
    assert_allclose(by_x.data, w.data)
    assert_allclose(by_w.data, np.eye(2)[:, :, None] * x.data)
    assert (sum_by_w.tolist(), sum_by_x.tolist()) == ([[0] * 3] * 2, [1] * 3)


def test_hessian_of_a_quadratic_form():
    a = st.randn(RNG, 3, 3)
    assert_allclose(st.hessian(lambda x: x @ a @ x)(st.ones(3)).data, a.data + a.data.T, rtol=1e-6)


def test_a_gradient_penalty_trains():
    critic, x = nn.Linear(3, 1), st.randn(RNG, 4, 3)
    slope = st.grad(lambda x: critic(x).sum())(x.trace())
    grads = (slope * slope).sum().backward(wrt=critic)
    assert_allclose(grads[critic.weight].data, 8 * critic.weight.data, rtol=1e-6)


@pytest.mark.parametrize(
    "transformed",
    [
        st.grad(lambda x: x.sum()),
        st.jacobian(lambda x: st.ones(2)),
        st.hessian(lambda x: x.sum()),
        st.vmap(lambda x: st.ones(2)),
        lambda x: st.jvp(lambda x: x + 1, x, st.ones(2))[1],
    ],
)
def test_a_result_carries_the_tape_of_its_input(transformed):
    assert isinstance(transformed(st.ones(2).trace()).tape, st.OwnedTape)
    assert isinstance(transformed(st.ones(2)).tape, st.NoneTape)


def test_a_penalty_off_the_tape_is_not_lost_silently():
    critic = nn.Linear(3, 1)
    slope = st.grad(lambda x: critic(x).tanh().sum())(st.ones(4, 3))
    with pytest.raises(st.TapeError, match="off the tape"):
        st.ones(3).trace() + slope


def test_detach_stops_a_derivative_and_clone_does_not():
    assert st.grad(lambda x: x * x.detach())(st.tensor(3.0)).item() == 3
    assert st.grad(lambda x: x * x.clone())(st.tensor(3.0)).item() == 6


def test_a_pullback_outlives_edits_and_can_be_used_twice():
    x, w = st.ones(2), st.tensor([2.0, 3.0])
    _, pull = st.vjp(lambda x: x * w, x)
    w.copy_(0)
    assert pull(st.ones(2))[0].tolist() == pull(st.ones(2))[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: st.grad(lambda x: x)(st.ones(2)), st.ShapeError, "scalar"),
        (lambda: st.grad(lambda x: 1.0)(st.ones(2)), TypeError, "return tensors"),
        (lambda: st.grad(lambda x: x)(st.tensor(1)), TypeError, "real numbers"),
        (lambda: st.grad(lambda x: x, 1)(st.tensor(1.0)), TypeError, "argnums"),
        (lambda: st.grad(lambda m: m)(nn.ReLU()), TypeError, "no parameters"),
        (lambda: st.grad(lambda x: x.trace())(st.tensor(1.0)), st.TapeError, "inside grad"),
        (lambda: st.grad(np.asarray)(st.tensor(1.0)), st.TapeError, "detach"),
        (lambda: st.jvp(lambda x: x, st.ones(2), st.ones(1)), st.ShapeError, "jvp"),
        (lambda: st.vjp(lambda x: (x, x), st.ones(2))[1](st.ones(2)), TypeError, "nested"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_tensor_that_escapes_is_refused():
    escaped = []
    st.grad(lambda x: escaped.append(x) or x)(st.tensor(1.0))
    with pytest.raises(st.TapeError, match="not valid outside"):
        escaped[0] + 1


def test_a_third_derivative_passes_through_a_factor_that_is_zero():
    def product(x, y, z):
        return x * y * z

    by_z = st.grad(lambda z, x, y: product(x, y, z))
    by_zy = st.grad(lambda y, x, z: by_z(z, x, y))
    by_y = st.grad(lambda y, x, z: product(x, y, z))
    by_yx = st.grad(lambda x, y, z: by_y(y, x, z))
    zero = st.tensor(0.0)
    assert st.grad(lambda x: by_zy(zero, x, zero))(zero).item() == 1
    assert st.grad(lambda z: by_yx(zero, zero, z))(zero).item() == 1


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_high_derivatives_of_saturating_functions(name):
    y = np.polynomial.Polynomial([0, 1])
    slope, expected = (1 - y * y if name == "tanh" else y * (1 - y)), y
    function, x = (lambda x: getattr(x, name)().sum()), st.tensor([-0.7, 0.0, 1.3], "float64")
    for _ in range(4):
        derivative, expected = st.grad(function), expected.deriv() * slope
        np.testing.assert_allclose(derivative(x).numpy(), expected(getattr(x, name)().numpy()), atol=1e-12)
        function = lambda x, derivative=derivative: derivative(x).sum()  # noqa: E731
