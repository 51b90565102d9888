"""Large eager operations run as native kernels, and give what NumPy gives."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._compiler.runtime import eager
from tests.support.eager import fresh_kernels, numpy_only
from tests.support.random_graphs import RandomStep


@pytest.fixture
def cache():
    with fresh_kernels(least_work=1) as kernels:
        yield kernels


def compiled_in(cache):
    return sum(call is not None for call in cache.entries.values())


def randn(*shape, seed=0, dtype="float32"):
    return st.tensor(np.random.default_rng(seed).standard_normal(shape), dtype=dtype)


def assert_as_numpy(function, cache, tolerance=2e-5):
    with numpy_only():
        expected = function()
    for ours, theirs in zip(function(), expected, strict=True):
        assert ours.dtype == theirs.dtype and ours.shape == theirs.shape
        np.testing.assert_allclose(ours.data, theirs.data, rtol=tolerance, atol=tolerance)
    assert compiled_in(cache)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_step(seed, cache):
    def run():
        step = RandomStep(seed, length=10)
        return [*step(*step.inputs()), *step.state]

    assert_as_numpy(run, cache, 1e-9)


VIEWS = {
    "transposed": lambda x: x[:9, :9].transpose(),
    "with gaps": lambda x: x[1::2, ::2],
    "backwards": lambda x: x[:9, :9].flip((0, 1)),
    "repeated": lambda x: x[3, :9].broadcast_to(9, 9),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(view, cache):
    def run():
        source = randn(18, 18)
        x = VIEWS[view](source.trace())
        y = (x @ x).tanh() * x
        return y.detach(), y.sum().backward()[source]

    assert_as_numpy(run, cache)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "uint8", "bool"])
def test_any_dtype(dtype, cache):
    x = st.tensor(np.arange(70).reshape(7, 10) % 11, dtype="float32").to(dtype)
    assert_as_numpy(lambda: [x * x, x.sum(axis=0), x > 0.7, x @ x.transpose()], cache, 1e-3)


def test_numbers_keep_their_meaning(cache):
    x = st.tensor([0.0, -1.0, 2.5, np.inf])
    assert_as_numpy(lambda: [1 / (x * 0.0), 1 / (x * -0.0), x * np.nan, x * 1e300, x**5, x > 0.1], cache)


def test_a_changing_number_needs_no_new_kernel(cache):
    x = st.ones(8)
    assert [(x * (step + 0.25)).tolist()[0] for step in range(30)] == [step + 0.25 for step in range(30)]
    assert len(cache.entries) == 1


def test_a_branch_not_taken_spoils_no_gradient(cache):
    x = st.tensor([-1.0, 0.0, 4.0])
    taped = x.trace()
    assert st.where(taped > 0, taped.sqrt(), 0.0).sum().backward()[x].tolist() == [0, 0, 0.25]


def test_images_and_attention(cache):
    st.seed(0)
    model = nn.Conv2d(3, 4, 3) >> nn.MaxPool2d(2) >> nn.LayerNorm(5) >> nn.Linear(5, 6)

    def run():
        h = model(randn(2, 3, 9, 12).trace())
        grads = nn.attention(h, h, h, causal=True).sum().backward()
        return [h.detach(), *(grads[weight] for weight in model.parameters())]

    assert_as_numpy(run, cache, 1e-4)


@pytest.mark.parametrize("algorithm", [optim.AdamW, optim.RMSprop, optim.SGD])
def test_updates_reach_no_array_that_another_holds(algorithm, cache):
    def run():
        weight = nn.Parameter(randn(5, 7).transpose())
        optimizer, held = algorithm([weight], lr=0.1), []
        for step in range(4):
            if step == 2:
                held = [weight.detach(), *optimizer.state_dict().values()]
            optimizer.step((weight.trace() * weight).sum().backward())
        return [weight, *held]

    assert_as_numpy(run, cache)


def test_results_that_are_held_never_change():
    with fresh_kernels() as cache:
        x = st.ones(1 << 16)
        views = [(x * (step + 0.25)).data[-1:] for step in range(5)]
        for _ in range(10):
            x * 100.25
    assert [view.item() for view in views] == [step + 0.25 for step in range(5)] and compiled_in(cache)


def test_a_second_run_repeats_the_first_bit_for_bit():
    def train():
        st.seed(0)
        model = nn.Linear(200, 200)
        optimizer = optim.Adam(model)
        for _ in range(3):
            optimizer.step(model(randn(100, 200).trace()).tanh().sum().backward(wrt=model))
        return model.weight.data.tobytes()

    with fresh_kernels() as cache:
        assert train() == train() and compiled_in(cache)


def test_the_cache_forgets_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setattr(eager, "CACHE_SIZE", 4)
    for size in (10, 11, 10, 12, 10, 13, 14):
        _ = -st.ones(size)
    kept = {part for key in (*cache.entries, *cache._older) for part in key}
    assert kept & {(size,) for size in range(10, 15)} >= {(13,), (14,)} and (11,) not in kept


def test_threads_get_results_of_their_own():
    def work(number):
        x = st.full((1 << 16,), float(number))
        return all((x + x).data[::4096].tolist() == [2 * number] * 16 for _ in range(200))

    with fresh_kernels(), ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


def test_a_small_program_loads_no_compiler():
    program = (
        "import sys, shapetape as st\n"
        "(st.ones(32, 32).trace() @ st.ones(32, 32)).tanh().sum().backward()\n"
        "assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_is_one_scan_at_any_length(kind, cache):
    st.seed(0)
    layer = kind(5, 19, batch_first=True, bidirectional=kind is nn.GRU)

    def run():
        results = []
        for length in (11, 14, 23):
            x = randn(3, length, 5)
            output = layer(x.trace())[0]
            grads = output.square().sum().backward()
            results += output.detach(), grads[x], grads[layer.weight_hh_l0], grads[layer.bias_hh_l0]
        return results

    assert_as_numpy(run, cache)
    calls = len(cache.entries)
    run()
    assert len(cache.entries) == calls
    assert len(layer(randn(3, 200, 5).trace())[0].tape.gradient_tape) < 100


def test_a_second_derivative_passes_through_a_recurrent_layer(cache):
    st.seed(0)
    layer, x = nn.GRU(3, 4, dtype="float64"), randn(9, 2, 3, dtype="float64")
    slope = st.grad(lambda x: layer(x)[0].square().sum())

    def run():
        grads = slope(x.trace()).square().sum().backward()
        return grads[x], grads[layer.weight_hh_l0]

    assert_as_numpy(run, cache, 1e-9)
