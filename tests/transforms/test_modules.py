"""Transforms by a module give what a tape gives, and leave the module alone."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim

X = st.randn(np.random.default_rng(0), 5, 3)


@dataclass(frozen=True)
class Extras:
    gain: object


class Tangled(nn.Module):
    """Reaches its parameters by every route that a module may."""

    def __init__(self):
        self.layers = [nn.Linear(3, 3), st.compile(nn.Linear(3, 3))]
        self.tied = {"weight": self.layers[0].weight}
        self.extras = Extras(nn.Parameter(st.ones(3)))
        self.frozen = nn.Parameter(st.ones(3), requires_grad=False)
        self.steps = (lambda x: x * self.extras.gain, self.project, functools.partial(self.layers[1]))

    def project(self, x):
        return (x @ self.tied["weight"].transpose()).tanh()

    def forward(self, x):
        return functools.reduce(lambda h, step: step(h), self.steps, self.layers[0](x)) * self.frozen


def loss(model, x):
    return model(x).square().mean() + sum(p.square().sum() for p in model.parameters())


def assert_same(got, expected):
    assert [p.id for p, _ in got.items()] == [p.id for p, _ in expected.items()] != []
    for parameter, gradient in expected.items():
        np.testing.assert_allclose(got[parameter].numpy(), gradient.numpy(), 1e-4, 1e-6)


@pytest.mark.filterwarnings("ignore:Linear runs eagerly")
def test_the_gradient_by_a_module_is_that_of_a_tape():
    model = Tangled()
    expected = loss(model, X.trace()).backward(wrt=model)
    assert_same(st.grad(loss)(model, X), expected)
    assert_same(st.value_and_grad(loss, (0, 1))(model, X)[1][0], expected)
    assert_same(st.vjp(lambda parts: loss(*parts), [model, X])[1](st.tensor(1.0))[0][0], expected)
    with ThreadPoolExecutor(2) as pool:
        for got in pool.map(lambda _: st.grad(loss)(model, X), range(6)):
            assert_same(got, expected)


def test_the_same_module_outside_the_argument_is_a_constant():
    model = nn.Linear(3, 1)
    assert st.grad(lambda m: (m.bias * model.bias).sum())(model)[model.bias].item() == model.bias.item()
    assert st.grad(lambda m: (m.bias.sum(), m.bias), has_aux=True)(model)[1].tolist() == model.bias.tolist()


def test_a_compiled_step_trains_as_a_taped_one_with_dropout_and_batch_statistics():
    def train(gradients):
        st.seed(0)
        model, captures = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(3), nn.Linear(3, 1)), []
        optimizer = optim.SGD(model, lr=0.1)
        step = st.compile(lambda x: captures.append(0) or optimizer.step(gradients(model, x)))
        for training in (True, True, True, False):
            model.train(training)
            step(X)
        assert len(captures) == 2
        return st.concat([x.flatten() for x in model.state_dict().values()]).numpy()

    with pytest.warns(UserWarning, match="eval mode"):
        by_tape, by_transform = train(lambda m, x: loss(m, x.trace()).backward(wrt=m)), train(st.grad(loss))
    np.testing.assert_allclose(by_transform, by_tape, 1e-5)


def test_a_gradient_for_each_example():
    model = nn.Linear(3, 2)
    each = st.vmap(st.grad(loss), in_axes=(None, 0))(model, X)
    assert each[model.weight].shape == (5, 2, 3)
    assert_same(st.tree_map(lambda g: g.mean(0), each), st.grad(loss)(model, X))
    with pytest.raises(st.ShapeError, match=r"\(2, 3\) and \(5, 2, 3\)"):
        optim.SGD(model, lr=0.1).step(each)


def test_forward_mode_and_higher_orders():
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    weight, bias = model.parameters()
    direction = loss(model, X.trace()).backward()
    squares = sum(g.square().sum() for _, g in direction.items())
    assert st.jvp(lambda m: loss(m, X), model, direction)[1].item() == pytest.approx(squares.item())
    rows, columns = (st.jacobian(lambda m: m(X), forward=mode)(model)[weight] for mode in (False, True))
    assert rows.shape == (5, 2, 2, 3)
    np.testing.assert_allclose(rows.numpy(), columns.numpy(), atol=1e-6)
    assert st.hessian(loss)(model, X)[weight][bias].shape == (2, 3, 2)
    assert st.gradcheck(loss, (model, X))
    with pytest.raises(TypeError, match="tangent of a module is a Gradients"):
        st.jvp(lambda m: m(X), model, X)


def test_a_gradient_by_a_module_can_be_part_of_a_loss():
    model = nn.Linear(3, 1)

    def penalty(m, x):
        return sum((2 * st.grad(loss)(m, x)).get(p).square().sum() for p in m.parameters())

    assert_same(penalty(model, X.trace()).backward(wrt=model), st.grad(penalty)(model, X))
    with pytest.raises(st.TapeError, match="untraced data"):
        X.trace() + penalty(model, X)


def test_tree_map_matches_keys_and_refuses_other_nesting():
    got = st.tree_map(max, {"a": (1, None), "b": [5]}, {"b": [2], "a": (3, None)})
    assert got == {"a": (3, None), "b": [5]}
    with pytest.raises(ValueError, match="tree 2 is not nested like the first"):
        st.tree_map(max, {"a": 1}, {"b": 1})
