"""Edits of a small part of a large array: they give eager mode's results, and touch nothing else."""

import re

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim


def largest_kernel(function):
    """The most positions that one kernel of the last call visits."""
    shapes = re.findall(r"  \[([\d, ]*)\]", function.explain())
    assert shapes
    return max(np.prod([int(size) for size in re.findall(r"\d+", shape)]) for shape in shapes)


def write_span(cache, p, new):
    cache[1, :, p : p + 2] = new
    return cache[1, :, p - 1 : p + 3].sum()


def write_twice_and_read_between(cache, p, new):
    cache[0, :, p] = new[:, 0]
    seen = cache[0, :, p - 1] * 2
    cache[0, :, p - 1] = new[:, 1]
    cache[1, 2, 7:9] = new[0]
    return seen


def write_each_row_elsewhere(cache, p, new):
    cache[0, st.arange(3), st.stack([p, p + 4, p])] = new[:, 0]
    cache[st.tensor([0, 1, 0]), :, st.stack([p, p + 4, p])] = new[:, :1]
    return p


def write_a_rectangle(cache, p, new):
    cache[..., 2 * p : 2 * p + 2, p : p + 6 : 2] = new[..., :3]
    return cache[..., p : p + 2, p + 1 : p + 3]


def shift(cache, p, new):
    cache[:, :, p : p + 4] = cache[:, :, p - 1 : p + 3]
    return p


@pytest.mark.parametrize(
    "edit", [write_span, write_twice_and_read_between, write_each_row_elsewhere, write_a_rectangle, shift]
)
def test_an_edit_of_a_cache_visits_only_its_part(edit):
    rng = np.random.default_rng(0)
    eager = st.randn(rng, 2, 3, 100, 16)
    cache, compiled = eager.clone(), st.compile(edit)
    for position in (3, 8):
        operands, before = (st.tensor(position), st.randn(rng, 3, 2, 16)), cache.detach()
        kept = before.numpy().copy()
        np.testing.assert_allclose(compiled(cache, *operands).numpy(), edit(eager, *operands).numpy(), 1e-5)
        np.testing.assert_array_equal(cache.numpy(), eager.numpy())
        np.testing.assert_array_equal(before.numpy(), kept)
    assert largest_kernel(compiled) <= 2 * 3 * 4 * 16


@pytest.mark.parametrize("position", [-1, 99])
def test_a_span_past_an_end_raises_and_changes_nothing(position):
    cache = st.zeros(2, 3, 100, 16)
    with pytest.raises(IndexError, match="a slice with a tensor for its start"):
        st.compile(write_span)(cache, st.tensor(position), st.ones(3, 2, 16))
    assert not cache.numpy().any()


def test_a_span_whose_length_depends_on_data_is_refused():
    with pytest.raises(st.CaptureError):
        st.compile(lambda x, p: x[p : 2 * p])(st.ones(9), st.tensor(2))


def test_spans_in_transforms_and_loops():
    x, starts = st.arange(6.0), st.tensor([0, 3, 3])

    def windows(x, starts):
        return st.vmap(lambda p: x[p : p + 2])(starts)

    def scanned(x, starts):
        return st.scan(lambda carry, p: (carry, x[p : p + 2]), 0, starts)[1]

    for function in (windows, st.compile(windows), st.compile(scanned)):
        assert function(x, starts).tolist() == [[0, 1], [3, 4], [3, 4]]
    gradient = st.compile(st.grad(lambda x, p: x.with_change(slice(p, p + 2), 3 * x[:2]).sum()))
    assert gradient(x, st.tensor(3)).tolist() == [4, 4, 1, 0, 0, 1]


def test_eager_mode_writes_a_layers_output_in_place():
    cache, layer = st.zeros(50, 4), nn.Linear(4, 4)
    address = cache.data.ctypes.data
    for position in map(st.tensor, range(2)):
        cache[position : position + 1] = layer(st.ones(1, 4))
    assert cache.data.ctypes.data == address
    with pytest.raises(st.TapeError):
        cache * st.ones(4).trace()


@pytest.mark.parametrize("threads", [1, 2])
def test_plain_sgd_moves_only_the_rows_that_were_read(threads):
    rng, results = np.random.default_rng(0), []
    first, second = st.tensor(rng.integers(900, size=(2, 700)))
    previous = st.get_num_threads()
    st.set_num_threads(threads)
    try:
        for wrap in (lambda f: f, st.compile):
            st.seed(0)
            table = nn.Embedding(5000, 72)
            optimizer = optim.SGD(table, lr=0.1)

            @wrap
            def step(first, second, table=table, optimizer=optimizer):
                first = first.trace()
                optimizer.step((table(first) * table(second + 0 * first)).sum().backward(wrt=table))

            step(first, second)
            step(second, second)
            results.append(table.weight.numpy())
        assert largest_kernel(step) == 700 * 72
    finally:
        st.set_num_threads(previous)
    np.testing.assert_allclose(*results, atol=1e-5)
