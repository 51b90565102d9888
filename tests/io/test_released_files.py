"""What a release saved opens whole, and goes on as it would have there."""

import pickle

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from tests.support import saved_runs

pytestmark = pytest.mark.parametrize("folder", [saved_runs.FIXTURES / "0.1.0"], ids=lambda path: path.name)


@pytest.fixture
def objects(folder):
    return pickle.loads((folder / "objects.pickle").read_bytes())


@pytest.fixture
def expected(folder):
    with np.load(folder / "expected.npz") as arrays:
        return dict(arrays)


def assert_resumes(run, expected, wrap=lambda step: step):
    for name, value in saved_runs.train(run, wrap).items():
        np.testing.assert_allclose(value, expected[f"resumed {name}"], 1e-4, 1e-5, err_msg=name)


def facts(x):
    return x.tolist(), x.dtype, repr(x.shape), x.tags, x.description


def test_tensors(folder, objects):
    loaded = st.load(folder / "tensors.safetensors")
    for name, x in saved_runs.tensors().items():
        assert facts(objects["tensors"][name]) == facts(loaded[name]) == facts(x)
    frozen = objects["tensors"]["frozen"]
    assert isinstance(frozen, nn.Parameter) and not frozen.requires_grad


def test_pickled_layers_compute_and_learn(objects, expected):
    for number, (layer, shapes) in enumerate(objects["layers"]):
        output = saved_runs.output_of(layer, shapes)
        np.testing.assert_allclose(output, expected[f"layer {number}"], 1e-4, 1e-5, err_msg=repr(layer))
        result = layer(*[st.ones(*shape).trace() for shape in shapes])
        grads = (result[0] if isinstance(result, tuple) else result).sum().backward(wrt=layer)
        assert all(parameter in grads for parameter in layer.parameters())


def test_a_pickled_compiled_module(objects):
    x = st.ones(2, 4)
    np.testing.assert_allclose(objects["compiled"](x), objects["run"]["model"][1](x), 1e-5)


@pytest.mark.parametrize("wrap", [lambda step: step, st.compile], ids=["eager", "compiled"])
def test_a_pickled_run_resumes(folder, objects, expected, wrap):
    st.load_checkpoint(folder / "checkpoint.safetensors")  # For the generator behind dropout.
    assert_resumes(objects["run"], expected, wrap)


def test_a_checkpoint_resumes(folder, expected):
    run = saved_runs.new_run(2)
    values = st.load_checkpoint(folder / "checkpoint.safetensors", **run)
    assert values.pop("lone").tolist() == [0, 1, 2] and values == saved_runs.PLAIN_VALUES
    assert_resumes(run, expected)


def test_a_checkpoint_in_half_precision_resumes(folder):
    """Those of 0.1.0 have no master weights."""
    run, step = saved_runs.half_run()
    st.load_checkpoint(folder / "half.safetensors", **run)
    np.testing.assert_array_equal(step(), np.load(folder / "half.npy"), strict=True)


def test_a_model_loads(folder, objects):
    model = saved_runs.new_run(2)["model"]
    model.load(folder / "model.safetensors")
    for name, value in objects["run"]["model"].state_dict().items():
        assert model.state_dict()[name].tolist() == value.tolist()
