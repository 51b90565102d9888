import copy

import numpy as np
import pytest
import torch

import shapetape as st
from shapetape import interop, nn


def leaf(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, dtype=torch.float64, generator=generator, requires_grad=True)


def test_a_function_passes_gradcheck():
    def function(x, pair, *, scale):
        y = (x @ pair[0]).tanh() * scale
        return y, y, x, y.sum() + (pair[0] * pair[0]).sum(), y.argmax(axis=1)

    wrapped = interop.wrap(function)
    assert torch.autograd.gradcheck(
        lambda x, w, unused: wrapped(x, [w, unused], scale=2.0), (leaf(2, 3), leaf(3, 4), leaf(1))
    )


def test_a_module_passes_gradcheck_by_its_input_and_its_parameters():
    wrapped = interop.wrap(nn.Linear(3, 2) >> nn.Tanh()).double()
    assert list(wrapped.state_dict()) == ["0.weight", "0.bias"]

    def function(x, weight):
        return torch.func.functional_call(wrapped, {"0.weight": weight}, x)

    assert torch.autograd.gradcheck(function, (leaf(4, 3), leaf(2, 3)))


def test_it_trains_inside_a_pytorch_model_as_pytorchs_own_layers_do():
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 3, bias=False), torch.nn.BatchNorm1d(3))
    ours = nn.Linear(3, 3, bias=False) >> nn.BatchNorm1d(3)
    wrapped, head = interop.wrap(ours), torch.nn.Linear(3, 1)
    ours.load_state_dict(theirs.state_dict())
    x, outputs = leaf(5, 3).detach().float(), []
    for body in (theirs, wrapped):
        model = torch.nn.Sequential(body, torch.nn.ReLU(inplace=True), copy.deepcopy(head))
        for _ in range(3):
            model.zero_grad()
            model(x).square().mean().backward()
            for parameter in model.parameters():
                parameter.data -= 0.1 * parameter.grad
        outputs.append(model.eval()(x))
    torch.testing.assert_close(*outputs)
    for name, value in wrapped.unwrap().state_dict().items():
        np.testing.assert_allclose(value.numpy(), theirs.state_dict()[name], atol=1e-5)


def test_tied_and_frozen_parameters_and_integer_input():
    model = nn.Embedding(4, 2) >> nn.Linear(2, 4)
    model[1].weight = model[0].weight
    model[1].bias.requires_grad = False
    wrapped = interop.wrap(model)
    wrapped(torch.tensor([1, 3])).sum().backward()
    weight, bias = wrapped.parameters()
    expected = model(st.tensor([1, 3]).trace()).sum().backward()[model[0].weight]
    assert bias.grad is None and weight.grad.tolist() == expected.tolist()


def test_a_copy_is_independent():
    wrapped = interop.wrap(nn.Linear(1, 1, bias=False))
    twin = copy.deepcopy(wrapped)
    twin.load_state_dict({"weight": torch.full((1, 1), 5.0)})
    assert twin(torch.ones(1, 1)).item() == 5 != wrapped(torch.ones(1, 1)).item()


def test_no_gradient_is_lost_silently():
    layer = nn.Linear(3, 1).to("float64")
    hidden = interop.wrap(lambda x: layer(x))
    for x in (leaf(2, 3), leaf(2, 3).detach()):
        with pytest.raises(st.TapeError, match="wrap the module"):
            hidden(x)
    layer.requires_grad_(False)
    x = leaf(2, 3)
    with pytest.raises(st.TapeError, match="create_graph"):
        torch.autograd.grad(hidden(x).sum(), x, create_graph=True)
