"""What depends on the processor, the system or a library's version, from end to end."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import shapetape as st
from shapetape import nn, optim
from shapetape._kernels.cpu.target import family_of
from tests.support.eager import numpy_only

ROOT = Path(__file__).parents[2]

MODELS = {
    "cnn": (
        lambda: nn.Conv2d(3, 16, 3) >> nn.ReLU() >> nn.MaxPool2d(2) >> nn.Flatten() >> nn.Linear(400, 5),
        (32, 3, 12, 12),
    ),
    "transformer": (
        lambda: nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0) >> nn.Flatten() >> nn.Linear(176, 5),
        (32, 11, 16),
    ),
}


@pytest.fixture
def two_threads():
    before = st.get_num_threads()
    st.set_num_threads(2)
    yield
    st.set_num_threads(before)


def losses(name, wrap):
    make, shape = MODELS[name]
    st.seed(0)
    model, rng = make(), np.random.default_rng(0)
    optimizer = optim.SGD(model, lr=0.02, momentum=0.9)

    @wrap
    def step(x, labels):
        loss = nn.cross_entropy(model(x.trace()), labels)
        optimizer.step(loss.backward(wrt=model))
        return loss.detach()

    x, labels = st.randn(rng, *shape), st.tensor(rng.integers(0, 5, shape[0]))
    return [step(x, labels).item() for _ in range(4)]


@pytest.mark.parametrize("name", MODELS)
def test_native_code_trains_as_numpy_does(name, two_threads):
    with numpy_only():
        expected = losses(name, lambda step: step)
    np.testing.assert_allclose(losses(name, st.compile), expected, rtol=1e-4)
    assert expected[-1] < expected[0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_native_mathematics_is_numpys(dtype):
    def functions(x):
        return st.stack(x.exp(), x.tanh(), (x * 1e4).sin(), x.fmod(0.3), x.floor(), x.abs().sqrt())

    x = st.linspace(-4, 4, 101, dtype=dtype)
    tolerance = 8 * np.finfo(dtype).eps
    np.testing.assert_allclose(st.compile(functions)(x).numpy(), functions(x).numpy(), tolerance, tolerance)


def test_a_fault_in_native_code_is_an_exception():
    with pytest.raises(IndexError, match="7"):
        st.compile(lambda x, i: x.gather(i))(st.ones(3), st.tensor([0, 7]))


def test_compiling_needs_no_fork():
    program = """
import os, random, threading
for name in ("fork", "register_at_fork"):
    vars(os).pop(name, None)
import shapetape as st
assert st.compile(lambda x: x * 2)(st.ones(2)).tolist() == [2, 2]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_plugin_runs_in_this_mypy():
    command = [sys.executable, "-m", "shapetape", "check", "examples/shape_bug.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and done.stdout.count("[shape]") == 1, done.stdout + done.stderr


@pytest.mark.parametrize("avx2", [False, True])
@pytest.mark.parametrize("f16c", [False, True])
def test_half_precision_instructions_are_used_only_where_they_exist(avx2, f16c):
    assert family_of("x86_64", {"avx2": avx2, "f16c": f16c}).converts_half == f16c


@pytest.mark.parametrize(("machine", "allowed"), [("x86_64", ["0.45.1"]), ("arm64", ["0.45.1", "0.46.0"])])
def test_a_mac_gets_an_llvmlite_that_has_wheels_for_it(machine, allowed):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    mac, versions = {"sys_platform": "darwin", "platform_machine": machine}, ["0.45.1", "0.46.0", "1.0"]
    for requirement in map(Requirement, declared):
        if requirement.name == "llvmlite" and (not requirement.marker or requirement.marker.evaluate(mac)):
            versions = list(requirement.specifier.filter(versions))
    assert versions == allowed
