"""Running sums and selections at odd sizes, on guarded buffers, against NumPy."""

import numpy as np
import pytest

import shapetape as st
from shapetape._kernels.cpu.ops.catalogue import code_for
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.sequences import RunningSum, TopK
from tests.support.eager import fresh_kernels, numpy_only
from tests.support.native import FOREIGN_TARGETS, TARGETS, compile_only, run_kernel


def accesses(*arrays):
    return [Access(n, x.dtype, tuple(s // x.itemsize for s in x.strides)) for n, x in enumerate(arrays)]


def awkward(shape, dtype):
    """Many ties, and each extreme of the dtype."""
    rng = np.random.default_rng(0)
    extremes = [np.nan, -np.nan, np.inf, -np.inf, -0.0] if dtype == "float32" else [2**31 - 1, -(2**31)]
    x = rng.choice(np.array([*extremes, *range(-20, 20)], dtype), shape)
    x[0] = extremes[0]
    return x


def stable_order(x, descending):
    ranks = np.nan_to_num(x.astype(np.float64), nan=1e300, posinf=1e200, neginf=-1e200)
    return np.argsort(-ranks if descending else ranks, kind="stable")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((301, 67, 1), "float32"), ((2, 9, 1), "int64"), ((2, 41, 1027), "float32"), ((5, 7, 3), "float64")],
)
def test_running_sums(shape, dtype, target):
    x = (np.random.default_rng(0).normal(size=shape) * 1000).astype(dtype)
    result = run_kernel(code_for(RunningSum(shape, *accesses(x, x)), TARGETS[target]), x, np.zeros_like(x))[1]
    np.testing.assert_array_equal(result, x.cumsum(1, np.float64).astype(dtype))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "count", "dtype", "descending"),
    [((77, 333), 21, "float32", True), ((9, 13), 13, "float32", False), ((5, 70), 3, "int32", False)],
)
def test_selections(shape, count, dtype, descending, target):
    x, result = awkward(shape, dtype), np.zeros((shape[0], count), np.int64)
    spec = TopK(shape, count, descending, *accesses(x, result))
    result = run_kernel(code_for(spec, TARGETS[target]), x, result)[1]
    np.testing.assert_array_equal(result, stable_order(x, descending)[:, :count])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_sorting_along_any_axis_agrees_with_and_without_kernels(dtype):
    x = awkward((3, 301, 5), dtype)
    for setting in (numpy_only(), fresh_kernels(least_work=1)):
        with setting:
            for count, largest in ((7, True), (140, False), (301, True)):
                positions = st.tensor(x, dtype).topk(count, axis=1, largest=largest)[1].numpy()
                expected = stable_order(x.swapaxes(1, 2), largest)[..., :count].swapaxes(1, 2)
                np.testing.assert_array_equal(positions, expected)


def test_they_compile_for_another_processor():
    x, result = np.zeros((9, 40, 20), np.float32), np.zeros((40, 5), np.int64)
    for spec in (RunningSum(x.shape, *accesses(x, x)), TopK((40, 20), 5, True, *accesses(x[0], result))):
        assert compile_only(code_for(spec, FOREIGN_TARGETS["neon"]))
