"""Moving tensors to a GPU and back, and what is refused."""

import copy
import pickle
import sys

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from shapetape.data import DataLoader


class Batch(st.Dim): ...


def test_there_and_back_keeps_values_names_and_gradients(gpu):
    x = st.arange(6, dtype="float32").reshape(Batch(2), 3)
    there = x.trace().to(gpu)
    assert (there.device, type(there.shape[0])) == (gpu, Batch)
    gradient = (there * there).cpu().sum().backward()[x]
    assert (gradient.device, gradient.tolist()) == ("cpu", (2 * x).tolist())
    assert x.cuda().device == "cuda:0" and gpu in st.devices()
    assert f"device={gpu!r}" in repr(x.to(gpu)).replace('"', "'")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("mix", [lambda a, b: a + b, lambda a, b: a @ b, lambda a, b: st.concat(a, b)])
def test_mixing_devices_names_the_cure(gpu, mix, compiled):
    with pytest.raises(st.DeviceError, match=rf"{gpu}.*\.to\("):
        (st.compile(mix) if compiled else mix)(st.ones(2, 2, device=gpu), st.ones(2, 2))


def test_an_absent_gpu(gpu, monkeypatch):
    with pytest.raises(st.DeviceError, match=r"cuda:99 is not available"):
        st.ones(1).to("cuda:99")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert st.devices() == ["cpu"]
    with pytest.raises(st.DeviceError, match="cuda13"):
        st.ones(1).cuda()


@pytest.mark.parametrize("compiled", [False, True])
def test_an_index_out_of_range_does_not_wrap_and_changes_no_state(gpu, compiled):
    total = st.zeros(2, device=gpu)

    def step(x, indices):
        total.add_(x.gather(indices))

    step = st.compile(step) if compiled else step
    x = st.tensor([1.0, 2.0, 3.0], device=gpu)
    step(x, st.tensor([0, -1], device=gpu))
    for bad in (3, -4):
        with pytest.raises(IndexError, match=str(bad)):
            step(x, st.tensor([0, bad], device=gpu))
    step(x, st.tensor([1, 1], device=gpu))
    assert total.tolist() == [3, 5]


def test_a_seed_draws_the_same_numbers_on_every_device(gpu):
    def draws(device):
        st.seed(3)
        rng = np.random.default_rng(1)
        dropped = nn.Dropout(0.5)(st.ones(40, device=device).trace())
        return [
            st.randn(rng, 5, device=device),
            st.rand(rng, 5, device=device),
            st.randperm(rng, 5, device=device),
            dropped.detach(),
        ]

    assert [(gpu, x.tolist()) for x in draws("cpu")] == [(x.device, x.tolist()) for x in draws(gpu)]


def test_data_is_a_copy_and_mut_data_writes_back(gpu):
    x = st.zeros(3, device=gpu)
    with x.data.device:
        x.data[0] = 5
    with x.mut_data() as array, array.device:
        array[1] = 2
    x[2] = 3
    assert (x.device, x.tolist()) == (gpu, [0, 2, 3])


def test_dlpack_pickle_and_copies_stay_on_the_device(gpu):
    x = st.tensor([1.0, 2.0], device=gpu)
    for twin in (st.from_dlpack(x), st.from_dlpack(x.data), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (twin.device, twin.tolist()) == (gpu, [1, 2])


@pytest.mark.parametrize("extension", ["npz", "safetensors"])
def test_saving_and_loading(gpu, tmp_path, extension):
    path, model, other = tmp_path / f"model.{extension}", nn.Linear(3, 2).to(gpu), nn.Linear(3, 2).to(gpu)
    model.save(path)
    other.load(path)
    assert (other.weight.device, other.weight.tolist()) == (gpu, model.weight.tolist())
    assert (st.load(path, "bias").device, st.load(path, "bias", device=gpu).device) == ("cpu", gpu)


def test_batches_arrive_on_the_device(gpu):
    batches = list(DataLoader(np.arange(5), batch_size=3, device=gpu))
    assert [(x.device, x.tolist()) for x in batches] == [(gpu, [0, 1, 2]), (gpu, [3, 4])]
