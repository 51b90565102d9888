"""These tests run on a stand-in for CuPy, or with REAL_GPU=1 on a GPU, as `make test-gpu` does."""

import os
import sys

import pytest

import shapetape as st
from tests.support.cupy_double import state
from tests.support.cupy_double.module import cupy
from tests.support.eager import numpy_only
from tests.support.nvrtc import load, machine_code

REAL = os.environ.get("REAL_GPU") == "1"


def pytest_configure():
    if REAL and len(st.devices()) < 2:
        pytest.exit("REAL_GPU=1, but CuPy is missing or finds no GPU", 1)


@pytest.fixture(autouse=True)
def independent_reference():
    """What the CPU computes here comes from NumPy, so llvmlite need not be installed."""
    with numpy_only():
        yield


@pytest.fixture
def gpu(monkeypatch):
    """The name of a GPU. Of the pretended ones it is the second, which is not the current one."""
    if REAL:
        return "cuda:0"
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    state.clear()
    state.select(0)
    return "cuda:1"


@pytest.fixture
def pretended(gpu):
    """The stand-in's record of what it was asked to do."""
    return pytest.skip("only the stand-in keeps a record") if REAL else state


@pytest.fixture(scope="session")
def compiler():
    return load()


@pytest.fixture
def nvrtc(compiler, gpu):
    """Call it to have NVRTC compile what the test has generated. On a real GPU that has already happened."""

    def compile_modules():
        assert REAL or state.modules
        for module in () if REAL else dict.fromkeys(state.modules):
            assert machine_code(compiler, *module).startswith(b"\x7fELF")

    return compile_modules
