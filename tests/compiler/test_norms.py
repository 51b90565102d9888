"""Compiled batch and group norms between convolutions give the results of NumPy, at every vector width."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from shapetape._kernels.cpu.target import use_target
from tests.support.eager import numpy_only
from tests.support.native import TARGETS

# The convolution before and after the norm, the norm, and the batch and channels of the images.
CASES = {
    "minimal filtering": (lambda: nn.Conv2d(37, 37, 3, padding=1), lambda: nn.BatchNorm2d(37), 3, 37),
    "strided": (lambda: nn.Conv2d(21, 21, 3, 2, 9), lambda: nn.GroupNorm(3, 21), 3, 21),
    "depthwise": (lambda: nn.Conv2d(70, 70, 3, groups=70), lambda: nn.GroupNorm(7, 70), 2, 70),
    "grouped": (lambda: nn.ConvTranspose2d(15, 15, 2, 2, groups=3), lambda: nn.GroupNorm(5, 15), 2, 15),
}


@pytest.mark.parametrize(("case", "target"), list(zip(CASES, ["avx2", "avx512", "sse", "avx2"])))
def test_gradients_through_a_norm(case, target):
    convolution, norm, batch, channels = CASES[case]
    st.seed(0)
    model, rng = nn.Sequential(convolution(), norm(), nn.Tanh(), convolution()), np.random.default_rng(0)
    model[1].weight.copy_(st.randn(rng, channels))
    x = st.randn(rng, batch, channels, 23, 21) + 2

    def gradients(x):
        found = model(x.trace()).sin().mean().backward()
        return [found[each] for each in (x, model[0].weight, *model[1].parameters())]

    with use_target(TARGETS[target]):
        results = st.compile(gradients)(x)
    model.to("float64")
    with numpy_only():
        for got, want in zip(results, gradients(x.to("float64")), strict=True):
            np.testing.assert_allclose(got.data, want.data, rtol=0, atol=2e-5 * np.abs(want.data).max())
