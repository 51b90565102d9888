"""Instance and spectral norms, the reshaping layers, initialisation, hooks and submodules."""

import copy
import pickle

import numpy as np
import pytest
import scipy.stats

import shapetape as st
from shapetape import nn, optim
from tests.support.pytorch import assert_close, ours, theirs, torch

RNG = np.random.default_rng(0)


def compare(layer, reference, shape, run=lambda f: f):
    """Training twice and then inference give PyTorch's results, gradients and state."""
    layer.to("float64").load_state_dict(reference.double().state_dict())

    @run
    def train(x):
        y = layer(x.trace())
        grads = y.sin().sum().backward()
        return y.detach(), grads[x], {name: grads[p] for name, p in layer.named_parameters()}

    for _ in range(2):
        x = RNG.normal(size=shape)
        y, by_input, by_name = train(ours(x))
        reference.zero_grad()
        (expected := reference(given := theirs(x))).sin().sum().backward()
        assert_close(y, expected)
        assert_close(by_input, given.grad)
        for name, parameter in reference.named_parameters():
            assert_close(by_name[name], parameter.grad)
    assert_close(layer(ours(x)), reference.eval()(theirs(x)))


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("InstanceNorm1d", (3,), (2, 3, 5)),
        ("InstanceNorm2d", (3, 1e-3, 0.2, True, True), (2, 3, 4, 5)),
        ("Unflatten", (1, (2, -1)), (4, 6, 5)),
        ("PixelShuffle", (2,), (2, 12, 3, 5)),
        ("PixelShuffle", (3,), (9, 1, 2)),
    ],
)
def test_layers_are_pytorchs(name, arguments, shape):
    compare(getattr(nn, name)(*arguments), getattr(torch.nn, name)(*arguments), shape, st.compile)


def test_spectral_norm_trains_as_pytorchs():
    layer = nn.spectral_norm(nn.ConvTranspose1d(3, 4, 2), n_power_iterations=2)
    reference = torch.nn.utils.spectral_norm(torch.nn.ConvTranspose1d(3, 4, 2), n_power_iterations=2)
    compare(layer, reference, (2, 3, 5), st.compile)


def test_a_spectrally_normalised_layer_is_still_a_layer():
    cell = nn.spectral_norm(nn.spectral_norm(nn.GRUCell(2, 3), "weight_ih"), "weight_hh")
    assert isinstance(cell, nn.GRUCell) and repr(cell) == "GRUCell(2, 3)"
    assert st.linalg.svd(cell.weight_hh).S[0].item() == pytest.approx(1, abs=0.05)
    x = st.ones(1, 2)
    for twin in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        assert twin(x).tolist() == cell(x).tolist() and twin.weight_ih_orig is not cell.weight_ih_orig
    optim.SGD(cell, lr=0.1).step(st.grad(lambda m: m(x).sum())(cell))
    with pytest.raises(TypeError, match="normalised already"):
        nn.spectral_norm(cell, "weight_ih")
    with pytest.raises(TypeError, match="computed from parameter 'weight_ih_orig', which would not change"):
        nn.init.normal_(cell.weight_ih)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 2}),
        ("trunc_normal_", {"std": 2, "a": -1, "b": 5}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 3}),
        ("constant_", {"val": 3}),
        ("zeros_", {}),
        ("ones_", {}),
    ],
)
def test_initial_weights_are_distributed_as_pytorchs(name, options):
    st.seed(0)
    torch.manual_seed(0)
    weight = nn.Conv1d(100, 30, 3).weight
    assert getattr(nn.init, name)(weight, **options) is weight
    expected = getattr(torch.nn.init, name)(torch.empty(30, 100, 3), **options)
    assert scipy.stats.ks_2samp(weight.numpy().ravel(), expected.numpy().ravel()).pvalue > 1e-3


def test_orthogonal_and_identity_weights():
    tall = nn.init.orthogonal_(st.zeros(5, 3), rng=RNG)
    assert st.allclose(tall.T @ tall, nn.init.eye_(st.ones(3, 3)), atol=1e-6)
    with pytest.raises(st.ShapeError, match="at least two axes"):
        nn.init.xavier_normal_(st.zeros(3))


def test_dropout_as_a_function_goes_by_its_flag():
    x = st.ones(4000)
    assert nn.dropout(x, 0.25, training=False).tolist() == x.tolist()
    dropped = nn.dropout(x, 0.25).numpy()
    assert set(dropped.round(3).astype(float).round(3)) == {0, 1.333} and abs(dropped.mean() - 1) < 0.06


@pytest.mark.parametrize("run", [lambda f: f, st.compile], ids=["eager", "compiled"])
def test_gumbel_softmax_draws_classes_and_passes_the_soft_gradient(run):
    logits = st.tensor([0.2, 0.0, 0.8]).log()[:, None].broadcast_to(3, 4000)

    def draw(x, hard):
        st.seed(0)
        y = nn.gumbel_softmax(x.trace(), 0.5, hard, axis=0)
        return y.detach(), y[0].sum().backward()[x]

    (hard, by_hard), (soft, by_soft) = (run(draw)(logits, flag) for flag in (True, False))
    assert hard.T.tolist() == soft.argmax(0).one_hot(3).tolist()
    np.testing.assert_allclose(hard.mean(1).numpy(), [0.2, 0, 0.8], atol=0.03)
    assert st.allclose(by_hard, by_soft) and st.allclose(by_soft[0], 2 * soft[0] * (1 - soft[0]), atol=1e-6)


def test_hooks_see_and_replace_values_until_they_are_removed():
    model, x, seen = nn.Sequential(nn.Identity(), nn.ReLU()), st.tensor([-1.0, 2.0]), []
    compiled = st.compile(model)
    assert compiled(x).tolist() == [0, 2]
    with (
        model[1].register_forward_pre_hook(lambda module, args: -args[0]),
        model[1].register_forward_hook(lambda module, args, output: output * 10) as handle,
    ):
        assert model(x).tolist() == compiled(x).tolist() == copy.deepcopy(model)(x).tolist() == [10, 0]
        handle.remove()
        assert compiled(x).tolist() == [1, 0]
    assert model(x).tolist() == compiled(x).tolist() == [0, 2]
    model.register_forward_pre_hook(
        lambda module, args, kwargs: ((), {"x": kwargs["x"] + 1}), with_kwargs=True
    )
    model.register_forward_hook(lambda *given: seen.append(given), with_kwargs=True)
    output = model(x=x)
    assert output.tolist() == [0, 3] and seen[0][0] is model and seen[0][3] is output and "x" in seen[0][2]


def test_submodules_by_path():
    class Model(nn.Module):
        def __init__(self):
            self.blocks = [{"mlp": nn.Sequential(nn.Linear(2, 2))}]

    model, new = Model(), nn.Linear(2, 3)
    assert all(model.get_submodule(name) is module for name, module in model.named_modules())
    for path in ("blocks.0.mlp.0", "blocks.0.mlp"):
        model.set_submodule(path, new)
        assert list(model.state_dict()) == [f"{path}.weight", f"{path}.bias"]
    with pytest.raises(AttributeError, match=r"no module 'block\.0\.mlp'; the nearest are 'blocks\.0\.mlp'"):
        model.get_submodule("block.0.mlp")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.PixelShuffle(2)(st.ones(1, 6, 2, 2)), "no multiple of 4"),
        (lambda: nn.Unflatten(1, (2, 2))(st.ones(3, 6)), r"Unflatten: at axis 1 of \(3, 6\)"),
        (lambda: nn.InstanceNorm1d(2)(st.ones(3, 2, 1)), "more than one value"),
        (lambda: nn.layer_norm(st.ones(3, 2), 2, st.ones(1)), "layer_norm: shapes differ"),
        (lambda: nn.cosine_similarity(st.ones(3, 1), st.ones(3)), "larger than each operand"),
        (lambda: nn.pad_sequence([st.ones(3, 2), st.ones(3, 4)]), "after the first axis"),
        (lambda: nn.pad_sequence([]), "at least one sequence"),
    ],
)
def test_bad_shapes(call, words):
    with pytest.raises(st.ShapeError, match=words):
        call()
