"""The scoped default dtype, and `dtype=` on layers."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from shapetape.data import DataLoader

RNG = np.random.default_rng(0)
MAKERS = [
    lambda: st.tensor([0.1]),
    lambda: st.tensor(np.ones(2)),
    lambda: st.Tensor1D([0.1]),
    lambda: st.zeros(2),
    lambda: st.full((2,), 0.1),
    lambda: st.randn(RNG, 2),
    lambda: st.arange(0, 1, 0.1),
    lambda: st.linspace(0, 1, 3),
    lambda: st.eye(2),
    lambda: st.arange(3) / 3,
    lambda: st.arange(3) * 0.1,
    lambda: st.arange(3).mean(),
    lambda: st.arange(3).std(),
    lambda: (st.arange(3) > 0).mean(),
    lambda: st.arange(3).one_hot(3),
    lambda: st.where(st.arange(3) > 0, 0.1, 0.2),
    lambda: nn.Parameter([0.1]),
    lambda: next(iter(DataLoader((np.ones(4),), 2)))[0],
]


@pytest.mark.parametrize("make", MAKERS)
def test_what_makes_real_numbers_follows_the_scope(make):
    with st.default_dtype("float64"):
        assert make().dtype == np.float64
    assert make().dtype == np.float32


def test_nothing_passes_through_single_precision():
    with st.default_dtype(np.float64):
        thirds = [st.arange(2)[1] / 3, (st.arange(3) == 0).mean(), st.tensor(1 / 3), st.linspace(0, 1, 4)[1]]
        assert [x.item() for x in thirds] == [1 / 3] * 4
        assert (st.ones(1, dtype="float32") * 0.1).dtype == np.float32


def test_the_scope_ends_on_an_error_and_stays_in_its_thread():
    with pytest.raises(KeyError), st.default_dtype("float64"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(st.zeros).result().dtype == np.float32
        raise KeyError
    assert st.zeros().dtype == np.float32
    with pytest.raises(TypeError, match="real numbers"):
        nn.Linear(2, 2, dtype="int64")


def test_a_compiled_function_follows_its_callers_scope():
    def thirds(n):
        with st.default_dtype("float16"):
            inner = n / 3
        return inner, n / 3

    compiled, n = st.compile(thirds), st.arange(2)
    for dtype in ("float32", "float64", "float32", "float64"):
        with st.default_dtype(dtype):
            assert [x.dtype.name for x in compiled(n)] == ["float16", dtype]


LAYERS = [x for _, x in inspect.getmembers(nn, inspect.isclass) if issubclass(x, nn.Module)]


@pytest.mark.parametrize("layer", LAYERS)
def test_every_layer_with_weights_takes_a_dtype(layer):
    parameters = inspect.signature(layer).parameters
    required = [2 for x in parameters.values() if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD]
    if "dtype" in parameters:
        state = layer(*required, dtype="float64").state_dict().values()
        assert {x.dtype.name for x in state} <= {"float64", "int64"}
    elif layer not in (nn.Upsample, getattr(nn, "Unflatten", None)):
        assert not layer(*required).state_dict()
