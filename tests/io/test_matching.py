import json

import numpy as np
import pytest
from safetensors import numpy as safetensors

import shapetape as st
from shapetape import nn


class Word(st.Dim): ...


class Width(st.Dim): ...


class Tied(nn.Module):
    def __init__(self):
        self.embed = nn.Linear(3, 4, bias=False)
        self.head = nn.Linear(3, 4)
        self.head.weight = self.embed.weight


def values(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", ["model.safetensors", "model.npz"])
def test_a_model_comes_back_with_its_ids_and_ties(tmp_path, name):
    source, model = Tied(), Tied()
    ids = [x.id for x in model.parameters()]
    source.save(tmp_path / name)
    assert model.load(tmp_path / name) == ([], [], [])
    assert values(model) == values(source) and [x.id for x in model.parameters()] == ids
    assert model.head.weight is model.embed.weight


def test_a_tied_weight_is_stored_once(path):
    source, untied = Tied(), Tied()
    source.save(path)
    untied.head = nn.Linear(3, 4)
    untied.load(path)
    assert set(safetensors.load_file(path)) == {"embed.weight", "head.bias"}
    assert values(untied) == values(source) == {name: x.tolist() for name, x in st.load(path).items()}


def test_every_mismatch_is_listed_and_nothing_changes(path):
    model = nn.Linear(3, 4) >> nn.Linear(4, 2)
    before = values(model)
    st.save({"0.weight": st.ones(3, 4), "0.bias": st.ones(4), "1.bias": st.ones(1), "x": st.ones(1)}, path)
    with pytest.raises(st.ShapeError) as failure:
        model.load(path)
    assert str(failure.value).split("\n  ")[1:] == [
        "0.weight: (4, 3) here, but (3, 4) in the source (transposed?)",
        "1.bias: (2,) here, but (1,) in the source",
        "1.weight: missing from the source",
        "x: unexpected in the source",
    ]
    assert values(model) == before
    with pytest.warns(UserWarning, match=r"skipped 0\.weight"):
        assert model.load(path, strict=False) == (["1.weight"], ["x"], ["0.weight", "1.bias"])
    assert values(model) == before | {"0.bias": [1] * 4}


def test_loading_nothing_at_all_warns():
    with pytest.warns(UserWarning, match="no name matches"):
        nn.Linear(1, 1).load_state_dict({"module.bias": np.ones(1)}, strict=False)


def test_values_that_do_not_fit_change_nothing():
    model = Tied().to("float16")
    model.count = st.tensor(0)
    before = values(model)
    state = {"embed.weight": np.ones((4, 3)), "head.weight": np.zeros((4, 3)), "head.bias": np.full(4, 1e6)}
    with pytest.raises(st.ShapeError, match=r"(?s)3 mismatches.*float64.*tied to embed.weight.*too narrow"):
        model.load_state_dict(state | {"count": 0.5})
    assert values(model) == before


def test_swapped_axis_names_are_caught_in_a_square_weight(path):
    model = nn.Linear(Word(2), Width(2))
    nn.Linear(Width(2), Word(2)).save(path)
    with pytest.raises(st.ShapeError, match=r"\(Width, Word\) here, but \(Word, Width\)"):
        model.load(path)


def test_arrays_are_copied_and_keep_their_precision():
    model, array = nn.Linear(1, 1, bias=False).to("float64"), np.full((1, 1), 0.1)
    model.load_state_dict({"weight": array})
    array[:] = 0
    assert model.weight.item() == 0.1


@pytest.mark.parametrize(
    "rename",
    [
        {"net.": "", "net.emb": "embed", "net.embers": None},
        lambda name: {"net.emb.weight": "embed.weight", "net.head.bias": "head.bias"}.get(name),
    ],
)
def test_names_are_mapped(path, rename):
    st.save({"net.emb.weight": st.ones(4, 3), "net.head.bias": st.zeros(4), "net.embers": st.ones(1)}, path)
    model = Tied()
    model.load(path, rename=rename)
    assert model.head.weight.tolist() == [[1] * 3] * 4
    with pytest.raises(ValueError, match="both"):
        model.load(path, rename=lambda name: "head.bias")


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_exchange_with_pytorch(path, precision):
    import torch
    from safetensors.torch import load_model, save_model

    theirs = torch.nn.ModuleDict({"embed": torch.nn.Linear(3, 4, bias=False), "head": torch.nn.Linear(3, 4)})
    theirs.head.weight = theirs.embed.weight
    save_model(theirs.to(getattr(torch, precision)), path)
    from_file, from_memory, ours = Tied(), Tied(), Tied()
    from_file.load(path)
    from_memory.load_state_dict(dict(theirs.named_parameters()))
    assert values(from_file) == values(from_memory) == values(theirs)
    assert from_file.head.weight.dtype == "float32"
    ours.save(path)
    load_model(theirs.float(), path)
    assert values(theirs) == values(ours)


def test_a_model_in_shards(tmp_path):
    source, model, index = nn.Linear(2, 2), nn.Linear(2, 2), tmp_path / "model.safetensors.index.json"
    shards = {name: f"{name}.safetensors" for name in source.state_dict()}
    for name, x in source.state_dict().items():
        safetensors.save_file({name: x.numpy()}, tmp_path / shards[name])
    index.write_text(json.dumps({"weight_map": shards}))
    model.load(index)
    assert values(model) == values(source)
    index.write_text(json.dumps({"weight_map": {"bias": "../bias.safetensors"}}))
    with pytest.raises(ValueError, match="beside the index"):
        model.load(index)
