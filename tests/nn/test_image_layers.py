"""Convolution, pooling, resampling and channel norms against PyTorch, eager and compiled."""

import numpy as np
import pytest
import torch

import shapetape as st
from shapetape import nn, optim

IMAGES, SIGNALS = (3, 4, 9, 11), (3, 4, 13)
# The class, its arguments, and the shape of the input.
LAYERS = [
    ("Conv1d", (4, 6, 3), {"stride": 2, "padding": 2, "dilation": 2, "groups": 2}, SIGNALS),
    ("Conv1d", (4, 5, 4), {"padding": "same", "padding_mode": "circular"}, SIGNALS),
    ("Conv2d", (4, 5, 3), {"padding": 1}, IMAGES),
    (
        "Conv2d",
        (4, 6, (2, 3)),
        {"stride": (3, 2), "padding": (0, 3), "dilation": (2, 1), "groups": 2},
        IMAGES,
    ),
    ("Conv2d", (4, 4, (2, 4)), {"padding": "same", "groups": 4, "bias": False}, IMAGES),
    ("Conv2d", (4, 3, 3), {"padding": (1, 2), "padding_mode": "reflect"}, IMAGES),
    ("ConvTranspose1d", (4, 3, 4), {"stride": 2, "padding": 1}, SIGNALS),
    (
        "ConvTranspose2d",
        (4, 6, 3),
        {"stride": (2, 3), "padding": 1, "output_padding": 1, "groups": 2},
        IMAGES,
    ),
    ("ConvTranspose2d", (4, 2, 2), {"dilation": 3, "output_padding": 2, "padding": (0, 4)}, IMAGES),
    ("MaxPool1d", (3,), {"stride": 2, "dilation": 2}, SIGNALS),
    ("MaxPool2d", (2,), {}, IMAGES),
    ("MaxPool2d", (3,), {"stride": (2, 3), "padding": 1, "ceil_mode": True}, IMAGES),
    ("AvgPool1d", (4,), {"padding": 1}, SIGNALS),
    ("AvgPool2d", (2,), {}, IMAGES),
    ("AvgPool2d", ((3, 4),), {"stride": 2, "padding": 1, "ceil_mode": True}, IMAGES),
    ("AvgPool2d", (3,), {"stride": 1, "padding": 1, "count_include_pad": False}, IMAGES),
    ("AdaptiveMaxPool1d", (5,), {}, SIGNALS),
    ("AdaptiveMaxPool2d", (1,), {}, IMAGES),
    ("AdaptiveMaxPool2d", ((4, None),), {}, IMAGES),
    ("AdaptiveAvgPool1d", (20,), {}, SIGNALS),
    ("AdaptiveMaxPool2d", ((4, 13),), {}, IMAGES),
    ("AdaptiveAvgPool2d", (1,), {}, IMAGES),
    ("AdaptiveAvgPool2d", ((3, 7),), {}, IMAGES),
    ("Upsample", (), {"scale_factor": 2}, IMAGES),
    ("Upsample", (), {"scale_factor": (1.7, 0.6)}, IMAGES),
    ("Upsample", ((14, 5),), {"mode": "nearest-exact"}, IMAGES),
    ("Upsample", (), {"scale_factor": 2.5, "mode": "linear"}, SIGNALS),
    ("Upsample", (), {"scale_factor": 2, "mode": "bilinear"}, IMAGES),
    ("Upsample", ((1, 16),), {"mode": "bilinear", "align_corners": True}, IMAGES),
    ("Upsample", ((13, 6),), {"mode": "bicubic"}, IMAGES),
    ("BatchNorm1d", (4,), {}, (6, 4)),
    ("BatchNorm1d", (4,), {"momentum": None, "affine": False}, SIGNALS),
    ("BatchNorm2d", (4,), {"eps": 0.01, "momentum": 0.3}, IMAGES),
    ("BatchNorm2d", (4,), {"track_running_stats": False}, IMAGES),
    ("GroupNorm", (2, 4), {}, IMAGES),
    ("GroupNorm", (1, 4), {"affine": False}, (6, 4)),
]

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def twins(name, args, options):
    torch.manual_seed(0)
    ours, theirs = (getattr(library, name)(*args, **options) for library in (nn, torch.nn))
    for parameter in theirs.parameters():
        parameter.data += torch.randn_like(parameter) / 4
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(("name", "args", "options", "shape"), LAYERS)
def test_ten_training_steps_match(name, args, options, shape, compiled):
    ours, theirs = twins(name, args, options)
    rng = np.random.default_rng(0)
    learns = bool(list(ours.parameters()))
    optimizer = optim.SGD(ours, lr=0.01) if learns else None
    their_optimizer = torch.optim.SGD(theirs.parameters(), lr=0.01) if learns else None

    def step(x, factors):
        y = ours(x.trace())
        grads = (y * factors).sum().backward()
        if learns:
            optimizer.step(grads)
        return y.detach(), grads[x]

    step = st.compile(step) if compiled else step
    for _ in range(10):
        # Rounded, so that pooling meets ties.
        x = torch.tensor(rng.normal(1, 2, shape).round(), dtype=torch.float32, requires_grad=True)
        y = theirs(x)
        factors = torch.tensor(rng.normal(0, 0.3, y.shape), dtype=torch.float32)
        theirs.zero_grad()
        (y * factors).sum().backward()
        if learns:
            their_optimizer.step()
        result, gradient = step(st.tensor(x.detach().numpy()), st.tensor(factors.numpy()))
        assert_close(result, y)
        assert_close(gradient, x.grad)
    for key, value in ours.state_dict().items():
        assert_close(value, theirs.state_dict()[key])
    assert_close(ours(st.tensor(x.detach().numpy())), theirs.eval()(x))


@pytest.mark.parametrize(
    ("name", "args"), [("Conv2d", (8, 512, 3)), ("ConvTranspose2d", (512, 8, 3)), ("Conv1d", (6, 600, 5))]
)
def test_initial_weights_have_the_same_range(name, args):
    ours, theirs = (getattr(library, name)(*args, groups=2) for library in (nn, torch.nn))
    bound = theirs.weight.abs().max().item()
    assert np.abs(ours.weight.numpy()).max() == pytest.approx(bound, rel=0.01)
    assert np.abs(ours.bias.numpy()).max() <= bound * 1.01


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(4, 3), (20, 10)])
def test_antialiasing_matches(mode, size):
    x = np.random.default_rng(0).normal(size=IMAGES).astype(np.float32)
    expected = torch.nn.functional.interpolate(torch.tensor(x), size, mode=mode, antialias=True)
    assert_close(nn.interpolate(st.tensor(x), size, mode=mode, antialias=True), expected)


def test_a_network_large_enough_for_native_eager_kernels_matches():
    def build(library):
        return library.Sequential(
            library.Conv2d(3, 20, 3, padding=1),
            library.BatchNorm2d(20),
            library.Tanh(),
            library.MaxPool2d(3, 2, 1),
            library.ConvTranspose2d(20, 12, 2, 2),
            library.GroupNorm(3, 12),
            library.AvgPool2d(4),
            library.Flatten(),
        )

    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(8, 3, 32, 32)
    loss = (ours(st.tensor(x.numpy()).trace()) ** 2).mean()
    their_loss = theirs(x).square().mean()
    their_loss.backward()
    grads = loss.backward(wrt=ours)
    assert_close(loss.detach(), their_loss)
    for parameter, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(grads[parameter], twin.grad)
    assert_close(ours.state_dict()["1.running_var"], theirs[1].running_var)
