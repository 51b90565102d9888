"""Adding at indices into an array that is not zeros, which sorts the indices."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._kernels.cpu.ops.segment_sum import index_sort_kernel
from shapetape._kernels.cpu.target import use_target
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.segment_sum import IndexSort, SegmentSum
from shapetape._primitives.indexing import add_at
from tests.support.native import TARGETS, run_kernel


@pytest.mark.parametrize(("count", "size"), [(9, 1), (9, 2**31 - 1), (1001, 37), (1001, 70_000)])
def test_keys_come_in_order_of_index_and_then_position(count, size):
    indices = np.random.default_rng(0).integers(-1, size + 1, count)
    access = Access(0, indices.dtype, (1,))
    kernel = index_sort_kernel(IndexSort(access, access, count, size), TARGETS["avx2"])
    _, keys = run_kernel(kernel, indices, np.zeros_like(indices))
    assert keys.tolist() == sorted(indices.clip(0, size - 1) << 32 | np.arange(count))


@pytest.mark.parametrize(
    ("target", "shape", "axis", "picks", "dtype"),
    [
        ("avx512", (301, 77), 0, (41, 50), "float32"),
        ("avx2", (301, 77), 0, (2050,), "float32"),
        ("avx2", (3, 29, 2, 5), 1, (7, 33), "float64"),
        ("sse", (3, 29), 1, (100,), "float32"),
    ],
)
def test_each_slice_gets_the_sum_of_its_terms(target, shape, axis, picks, dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(dtype)
    # Half of them are equal, so that one segment spans several tasks' shares.
    indices, sources = rng.integers(shape[axis], size=(2, *picks))
    indices *= rng.integers(2, size=picks)
    sums = np.zeros_like(x)
    np.add.at(sums, (*[slice(None)] * axis, indices), x.take(sources, axis) * 3)
    pick = (*[slice(None)] * axis,)
    added = st.compile(lambda x, at, sources: add_at(x, x[(*pick, sources)] * 3, at, axis=axis))
    with use_target(TARGETS[target]):
        result = added(st.tensor(x, dtype), st.tensor(indices), st.tensor(sources))
    ((replay,),) = added._replays.values()
    assert type(replay._runner.plan.steps[-1].spec) is SegmentSum
    np.testing.assert_array_equal(result.numpy(), x + sums)


def test_a_row_that_is_read_often_moves_though_each_reading_alone_would_not_move_it():
    table = nn.Embedding(5000, 8)
    table.weight.copy_(st.ones(5000, 8))
    optimizer = optim.SGD(table, 1e-8)
    step = st.compile(lambda tokens: optimizer.step(table(tokens.trace()).sum().backward()))
    for count in (1000, 1500, 2000):
        step(st.tensor(np.full(count, 7)))
    np.testing.assert_allclose(table.weight.numpy()[7], 1 - 4.5e-5, atol=2e-7)
    assert (np.delete(table.weight.numpy(), 7, 0) == 1).all()
