"""The kernels of convolution and pooling against the array kernels, on buffers between guard pages."""

import math

import numpy as np
import pytest

from shapetape._compiler.lower.rules import LOWERINGS
from shapetape._kernels.cpu.ops.catalogue import KERNELS, code_for
from shapetape._kernels.specs.access import Access, Epilogue, Store
from shapetape._kernels.specs.expression import input_
from shapetape._kernels.specs.view import Buffer, View, dense_strides
from shapetape._kernels.specs.windows import Slide, Windows
from shapetape._primitives import convolution, pooling
from tests.support.native import FOREIGN_TARGETS, TARGETS, compile_only, run_kernel


class Immediate:
    """A planner that runs each kernel at once, or only collects it."""

    def __init__(self, target, runs=True):
        self.target, self.runs, self.memory, self.kernels = target, runs, {}, []

    def allocate(self, shape, dtype, order=None):
        view = View(Buffer(math.prod(shape), dtype), shape, dense_strides(shape, order))
        self.memory[view.buffer] = np.full(view.size, 77, dtype)
        return view

    def array(self, view):
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        return np.lib.stride_tricks.as_strided(self.memory[view.buffer], view.shape, strides)

    def holding(self, array, order=None):
        view = self.allocate(array.shape, array.dtype, order)
        self.array(view)[...] = array
        return view

    def arranged(self, view, order=None):
        return self.holding(self.array(view), order)

    def padded(self, view, before, after, order=None):
        return self.holding(np.pad(self.array(view), list(zip(before, after))), order)

    def kernel(self, describe, reads, writes):
        views = [*reads, *writes]
        spec = describe(*(Access(slot, x.dtype, x.strides) for slot, x in enumerate(views)))
        self.kernels.append(KERNELS[type(spec)](spec, self.target))
        if self.runs:
            buffers = [view.buffer for view in views]
            self.memory |= zip(
                buffers, run_kernel(code_for(spec, self.target), *map(self.memory.get, buffers))
            )
        return writes

    def kernel_with_epilogue(self, describe, reads, result):
        def plain(*accesses):
            return describe(*accesses[:-1], Epilogue((), (Store(accesses[-1], input_(0, result.dtype)),)))

        self.kernel(plain, reads, [result])


def check(planner, primitive, *arrays, **params):
    result = LOWERINGS[primitive](planner, None, *map(planner.holding, arrays), **params)
    if planner.runs:
        # The operands are small integers, so every order of summation gives the same.
        np.testing.assert_array_equal(planner.array(result), primitive.kernel(np, *arrays, **params))


def slide(extent, taps, stride=1, dilation=1, padding=0, extra=0):
    windows = (extent + 2 * padding - dilation * (taps - 1) - 1) // stride + 1 + extra
    return Slide(extent, windows, taps, stride, dilation, padding)


def square(*settings, **more):
    return Windows(slide(*settings, **more), slide(*settings, **more))


# The batch, groups, inputs and outputs of a group, the windows, and how many gradients of a weight to make.
CONVOLUTIONS = {
    "one input": (9, 1, 1, 16, square(28, 3, padding=1)),
    "odd": (7, 1, 13, 27, square(13, 3, padding=1), 7),
    "stem": (1, 1, 3, 70, square(30, 7, stride=2, padding=3)),
    "deep": (1, 1, 256, 41, square(5, 3, padding=1)),
    "deeper than the cache": (1, 1, 1051, 67, Windows(slide(3, 2), slide(9, 2, 3))),
    "wide and pointwise": (2, 1, 3, 300, square(7, 1, stride=2), 1),
    "grouped": (3, 3, 2, 5, Windows(slide(9, 2, 3, 2, 4), slide(11, 4, 2, 3, 1)), 3),
    "many small groups": (4, 43, 2, 6, square(9, 3, padding=1)),
    "groups of several panels": (1, 5, 3, 70, square(6, 2)),
    "depthwise": (3, 37, 1, 1, Windows(slide(12, 3, 2, 1, 1), slide(15, 5, 1, 2, 3)), 3),
    "multiplier": (2, 4, 1, 2, square(6, 2, stride=4, dilation=2)),
    "signal": (1, 1, 2, 3, Windows(slide(1, 1), slide(3001, 9, 4, 1, 4))),
    "single": (1, 1, 1, 1, square(1, 1)),
}
PATCHES = {
    "even": (5, 1, 16, 32, square(14, 3, padding=1)),
    "odd, without padding": (3, 1, 37, 45, Windows(slide(21, 3), slide(17, 3))),
    "few, with wide padding": (1, 1, 130, 150, Windows(slide(12, 3, padding=3), slide(13, 3, padding=2))),
}
POOLS = {
    "halving": (9, 13, square(27, 2, stride=2)),
    "overlapping": (2, 32, square(12, 3, stride=2, padding=1)),
    "partial": (2, 3, Windows(slide(8, 3, 2, extra=1), slide(13, 4, 1, 2, 2))),
    "gaps": (1, 1, Windows(slide(1, 1), slide(50, 2, 5))),
    "global": (3, 19, square(7, 7, stride=7)),
}
SETTINGS = [("avx512", np.float32), ("avx2", np.float32), ("sse", np.float64)]


def check_convolutions(planner, dtype, batch, groups, inputs, outputs, windows, each=0):
    rng = np.random.default_rng(0)
    x, weight, y, bias = (
        rng.integers(-3, 4, shape).astype(dtype)
        for shape in [
            (batch, groups * inputs, *windows.image),
            (groups * outputs, inputs, *windows.kernel),
            (batch, groups * outputs, *windows.grid),
            groups * outputs,
        ]
    )
    check(planner, convolution.convolve, x, weight, bias, windows=windows, groups=groups)
    check(planner, convolution.convolve_transposed, y, weight, windows=windows, groups=groups)
    check(planner, convolution.correlate, x, y, windows=windows, groups=groups)
    if each:
        check(planner, convolution.correlate_each, x, y, count=each, windows=windows, groups=groups)


def check_pooling(planner, dtype, batch, channels, windows):
    rng = np.random.default_rng(0)
    values = np.array([-np.inf, -1, 0, 2, np.inf, np.nan], dtype)
    x = rng.choice(values, (batch, channels, *windows.image), p=[0.5, 0.2, 0.2, 0.06, 0.02, 0.02])
    y = rng.integers(1, 9, (batch, channels, *windows.grid)).astype(dtype)
    check(planner, pooling.max_pool, x, windows=windows)
    check(planner, pooling.winners, x, windows=windows)
    check(planner, pooling.unpick, y, pooling.winners.kernel(np, x, windows), windows=windows)


@pytest.mark.parametrize(("target", "dtype"), SETTINGS)
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions(case, target, dtype):
    check_convolutions(Immediate(TARGETS[target]), dtype, *CONVOLUTIONS[case])


@pytest.mark.parametrize(("target", "dtype"), SETTINGS)
@pytest.mark.parametrize("case", POOLS)
def test_pooling(case, target, dtype):
    check_pooling(Immediate(TARGETS[target]), dtype, *POOLS[case])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", PATCHES)
def test_minimal_filtering(case, target):
    planner = Immediate(TARGETS[target])
    check_convolutions(planner, np.float32, *PATCHES[case])
    assert all("winograd" in kernel.stages[0].emit.__module__ for kernel in planner.kernels)


def test_minimal_filtering_rounds_well_and_keeps_nan_in_its_windows():
    rng, planner, windows = np.random.default_rng(0), Immediate(TARGETS["avx2"]), square(16, 3, padding=1)
    x, weight = rng.uniform(0, 1, (1, 64, 16, 16)), rng.normal(size=(64, 64, 3, 3)) / 24
    x[0, 5, 7, 8] = np.nan
    operands = (planner.holding(array.astype(np.float32)) for array in (x, weight))
    result = planner.array(
        LOWERINGS[convolution.convolve](planner, None, *operands, windows=windows, groups=1)
    )
    assert "winograd" in planner.kernels[0].stages[0].emit.__module__
    expected = convolution.convolve.kernel(np, x, weight, windows=windows, groups=1)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("seed", range(12))
def test_random_convolutions(seed):
    rng = np.random.default_rng(seed)
    slides = []
    for _ in range(2):
        taps, stride, dilation, padding, spare = map(int, rng.integers((1, 1, 1, 0, 0), (5, 5, 4, 5, 9)))
        extent = max(1, dilation * (taps - 1) + 1 - 2 * padding) + spare
        slides.append(slide(extent, taps, stride, dilation, padding))
    sizes = [int(rng.choice(options)) for options in ((1, 2, 5), (1, 1, 2, 9), (1, 1, 4, 7), (1, 1, 8, 21))]
    target, dtype = SETTINGS[seed % len(SETTINGS)]
    check_convolutions(Immediate(TARGETS[target]), dtype, *sizes, Windows(*slides))


@pytest.mark.parametrize("target", FOREIGN_TARGETS)
def test_foreign_targets_compile(target):
    planner = Immediate(FOREIGN_TARGETS[target], runs=False)
    check_convolutions(planner, np.float32, *CONVOLUTIONS["grouped"])
    check_pooling(planner, np.float32, *POOLS["halving"])
    check_convolutions(planner, np.float32, *PATCHES["even"])
    assert len(planner.kernels) == 10 and all(map(compile_only, planner.kernels))
