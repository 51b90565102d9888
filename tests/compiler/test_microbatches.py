"""A batch of images that goes through its layers in microbatches gives the results of the whole batch."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._compiler.passes import microbatches
from tests.support.eager import numpy_only


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(microbatches, "_BYTES_PER_THREAD", 1)
    monkeypatch.setattr(microbatches, "_MOST", 3)
    monkeypatch.setattr(microbatches, "_MOST_COPIED", 100)
    with numpy_only():
        yield


def conv(inputs, outputs, **options):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **options)


# Each ends with 6 channels, which is also one of the batch sizes: a weight must not pass for a batch.
NETWORKS = {
    "plain": lambda: [conv(2, 4), nn.ReLU(), nn.MaxPool2d(2), conv(4, 6), nn.ReLU(), nn.MaxPool2d(2)],
    "overlapping windows": lambda: [conv(2, 6), nn.ReLU(), nn.MaxPool2d(3, 2, 1)],
    "dilated windows": lambda: [conv(2, 6), nn.ReLU(), nn.MaxPool2d(2, 1, 1, dilation=2)],
    "batch statistics": lambda: [conv(2, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), conv(4, 6)],
    "residual": lambda: [conv(2, 6), nn.Residual(conv(6, 6, groups=2) >> nn.GELU()), nn.GroupNorm(2, 6)],
    "down and up": lambda: [conv(2, 4, stride=2), nn.Dropout(0.2), nn.ConvTranspose2d(4, 6, 2, stride=2)],
}


def train(name, batch, prepare):
    st.seed(0)
    model = nn.Sequential(*NETWORKS[name]()).to("float64")
    optimizer = optim.SGD(model, lr=0.1, momentum=0.5)

    @prepare
    def step(x, labels):
        features = model(x.trace())
        loss = nn.cross_entropy(features.mean(axis=(2, 3)), labels)
        gradients = loss.backward()
        optimizer.step(gradients)
        return features.detach(), gradients[x]

    rng = np.random.default_rng(1)
    x, labels = st.randn(rng, batch, 2, 23, 25).to("float64"), st.tensor(rng.integers(0, 6, batch))
    results = [result.numpy() for _ in range(2) for result in step(x, labels)]
    return step, results + [np.asarray(value) for value in model.state_dict().values()]


@pytest.mark.parametrize("batch", [6, 7])
@pytest.mark.parametrize("name", NETWORKS)
def test_training_by_microbatches_equals_eager(name, batch):
    step, results = train(name, batch, st.compile)
    for got, want in zip(results, train(name, batch, lambda step: step)[1], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)
    convolutions = [line for line in step.explain().splitlines() if " convolve" in line]
    assert any("[2, " in line for line in convolutions)


@pytest.mark.parametrize("batch", [3, 4])
def test_views_of_signals_go_by_microbatches_even_of_one(batch):
    st.seed(0)
    layers = nn.Conv1d(4, 8, 2, dilation=3), nn.GroupNorm(2, 4), nn.Conv1d(4, 3, 1)
    model = nn.Sequential(*layers).to("float64")

    def gradients(x, shift, labels):
        signal, gate = model[0](x.trace().pad((3, 0))).chunk(2, 1)
        scores = model[2](model[1](signal.tanh() * gate.sigmoid() + shift))
        found = nn.cross_entropy(scores.transpose(1, 2), labels).backward()
        return [found[each] for each in (x, shift, *model.parameters())]

    rng, compiled = np.random.default_rng(0), st.compile(gradients)
    operands = [st.tensor(rng.normal(size=shape), "float64") for shape in ((batch, 4, 301), (4, 301))]
    operands.append(st.tensor(rng.integers(0, 3, (batch, 301))))
    for got, want in zip(compiled(*operands), gradients(*operands), strict=True):
        np.testing.assert_allclose(got.data, want.data, rtol=1e-9, atol=1e-14)
    assert compiled.explain().count("[8, 4, 1, 2] correlate") > 1


def test_a_bad_label_still_changes_no_weight():
    model = conv(2, 6) >> nn.ReLU() >> nn.MaxPool2d(2)
    optimizer, before = optim.SGD(model, lr=0.1), model[0].weight.numpy()

    @st.compile
    def step(x, labels):
        optimizer.step(nn.cross_entropy(model(x.trace()).mean(axis=(2, 3)), labels).backward())

    with pytest.raises(IndexError):
        step(st.ones(6, 2, 24, 24), st.tensor([0, 1, 2, 3, 4, 6]))
    assert (model[0].weight.numpy() == before).all()


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_pooled_relu_passes_the_same_gradients_at_ties_zeros_and_nan(dilation):
    def gradients(x, bias):
        pooled = nn.MaxPool2d(2, 1, 1, dilation=dilation)((x.trace() + bias).relu())
        found = pooled.sum().backward()
        return found[x], found[bias]

    values = np.random.default_rng(0).choice([-1, 0, 1, 1, np.inf, np.nan], (2, 3, 1, 9))
    operands = st.tensor(values), st.zeros(1, 3, 1, 1)
    for got, want in zip(st.compile(gradients)(*operands), gradients(*operands), strict=True):
        np.testing.assert_array_equal(got.data, want.data)
