"""Modules: finding parts, state, freezing, composition, and what a compiled function must notice."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim


class Holder(nn.Module):
    def __init__(self, **parts):
        for name, part in parts.items():
            setattr(self, name, part)


@dataclasses.dataclass
class Pair:
    layer: nn.Module
    note: str = ""


def scaler(factor):
    layer = nn.Linear(1, 1, bias=False)
    layer.weight.copy_(factor)
    return layer


def test_parts_are_found_in_every_container():
    model = Holder(
        rows=[scaler(1), (scaler(2),)],
        heads={"a": {"b": scaler(3)}},
        pair=Pair(scaler(4)),
        fast=st.compile(scaler(5)),
        _scale=nn.Parameter(st.ones()),
    )
    model.rows.append(scaler(6))
    model.rows[0].owner = model
    assert [name.removesuffix(".weight") for name, _ in model.named_parameters()] == [
        *("_scale", "rows.0", "rows.1.0", "rows.2", "heads.a.b", "pair.layer", "fast")
    ]
    assert len(list(model.modules())) == 7 and "(owner): ..." in repr(model)
    with pytest.raises(TypeError, match="is a set"):
        model.more = {scaler(1)}


def test_buffers_move_and_are_saved_unless_private():
    model = Holder(mean=st.zeros(2), count=st.tensor(3), _table=st.ones(2), last=st.ones(2).trace())
    model.register_buffer("mask", st.ones(2), persistent=False)
    model.to("float64")
    assert list(model.state_dict()) == ["mean", "count"] and not list(model.parameters())
    assert [x.dtype.name for x in (model.mean, model.count, model._table)] == ["float64", "int64", "float64"]
    with pytest.raises(TypeError, match="real numbers"):
        model.to("int64")


def test_a_tied_weight_is_one_parameter_with_both_gradients():
    model = Holder(first=scaler(3), second=scaler(0))
    model.second.weight = model.first.weight
    assert list(model.state_dict()) == ["first.weight", "second.weight"]
    optim.SGD(model, lr=0.5).step(model.second(model.first(st.ones(1).trace())).sum().backward(wrt=model))
    assert [x.item() for x in model.parameters()] == [0.0]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.first.weight is twin.second.weight and twin.first.weight.id != model.first.weight.id


def test_state_dict_is_a_snapshot_and_loading_keeps_ids():
    model = scaler(2)
    saved, identity = model.state_dict(), model.weight.id
    model.weight.copy_(5)
    model.load_state_dict(saved)
    assert model.weight.item() == 2 and model.weight.id == identity


def test_loading_lists_every_mismatch_and_changes_nothing():
    model = Holder(a=scaler(1), b=scaler(2), c=scaler(3))
    with pytest.raises(ValueError) as caught:
        model.load_state_dict({"a.weight": np.zeros((1, 1)), "b.weight": np.zeros(2), "d": np.zeros(1)})
    assert all(name in str(caught.value) for name in ("b.weight", "c.weight", "d:"))
    assert [x.item() for x in model.parameters()] == [1, 2, 3]


def test_a_parameter_cannot_be_replaced_by_a_plain_tensor():
    model = scaler(1)
    with pytest.raises(TypeError, match="would stop being trained"):
        model.weight = model.weight * 2


def test_apply_visits_parts_before_their_owner():
    model, seen = nn.Sequential(nn.ReLU(), nn.Residual(nn.Tanh())), []
    model.apply(lambda module: seen.append(type(module).__name__))
    assert seen == ["ReLU", "Tanh", "Residual", "Sequential"]


def test_untaped_input_beside_taped_input_is_refused_by_name():
    model = Holder(body=Holder(positions=nn.Embedding(3, 2), start=nn.Parameter(st.zeros(1, 1, 2))))
    x, cell = st.ones(3, 2).trace(), nn.GRU(2, 2)
    with pytest.raises(st.TapeError, match=r"'body.positions.weight'.*put_tape"):
        x + model.body.positions(st.tensor([0, 1, 2]))
    with pytest.raises(st.TapeError, match=r"'body\.start'"):
        cell(x.unsqueeze(0), model.body.start + st.zeros(1, 3, 2))
    y = x + model.body.positions(st.arange(3))
    grads = cell(y.unsqueeze(1), model.body.start)[0].sum().backward(wrt=model)
    assert all(grads[parameter].numpy().any() for parameter in model.parameters())


def test_a_frozen_layer_needs_no_tape():
    frozen, head = scaler(2).requires_grad_(False), scaler(3)
    x = st.ones(1)
    grads = (head(x.trace()) + frozen(x)).sum().backward(wrt=[frozen, head])
    assert head.weight in grads and frozen.weight not in grads


def test_chains_flatten_and_errors_name_the_layer():
    inner = nn.Sequential(nn.Linear(3, 4), lambda x: x * 2)
    model = nn.Linear(2, 3) >> (nn.ReLU() >> inner) >> nn.Linear(4, 1)
    assert len(model) == 5 and model[2] is inner[0] and "0.weight" in model[2:].state_dict()
    model[-1] = nn.Linear(4, 7)
    assert model(st.ones(5, 2)).shape == (5, 7)
    with pytest.raises(st.ShapeError, match=r"^layer 1 \(Sequential\): layer 0 \(Linear\): linear: input"):
        nn.Sequential(nn.ReLU(), inner)(st.ones(2))
    with pytest.raises(TypeError, match="unpack"):
        nn.Sequential([nn.ReLU()])


def test_residual_adds_and_never_broadcasts():
    assert nn.Residual(scaler(2), scaler(3))(st.ones(1)).item() == 7
    with pytest.raises(st.ShapeError, match="Residual: shapes differ"):
        nn.Residual(nn.Linear(3, 1))(st.ones(2, 3))


class Stack(nn.Module):
    def __init__(self):
        self.layers, self.head, self.gain = [scaler(2)], scaler(1), 1.0

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x) * (self.gain if self.training else -1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda model: model.eval(), -2),
        (lambda model: setattr(model, "gain", 4.0), 8),
        (lambda model: setattr(model, "head", scaler(3)), 6),
        (lambda model: setattr(model.head, "weight", scaler(7).weight), 14),
        (lambda model: model.layers.append(scaler(5)), 10),
        (lambda model: model.layers.__setitem__(0, scaler(9)), 9),
        (lambda model: model.load_state_dict({"head.weight": [[6.0]]}, strict=False), 12),
        (lambda model: model.to("float64"), 2),
    ],
)
@pytest.mark.parametrize("target", [lambda model: model, lambda model: model.forward], ids=["call", "method"])
def test_a_compiled_model_notices_changes(change, expected, target):
    model = Stack()
    compiled = st.compile(target(model))
    assert compiled(st.ones(1)).item() == compiled(st.ones(1)).item() == 2
    change(model)
    assert compiled(st.ones(1)).item() == expected


def test_switching_between_training_and_evaluation_captures_each_once():
    model, captures = Stack(), []
    compiled = st.compile(lambda x: captures.append(1) or model(x))
    for mode in (True, False) * 3:
        model.gain = 1.0
        assert compiled(st.ones(1)).item() == (2 if model.training else -2)
        model.train(mode)
    assert len(captures) == 2
