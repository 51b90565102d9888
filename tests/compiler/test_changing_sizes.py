"""A new length reuses plans and machine code, and gives what a fresh compile would."""

import math
from unittest import mock

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._compiler.runtime import planning
from shapetape._kernels.cpu.runtime import engine
from shapetape._kernels.cpu.target import use_target
from tests.support.eager import fresh_kernels, numpy_only
from tests.support.native import TARGETS


@pytest.fixture
def costs():
    """What gives the numbers of plans made, and of libraries of code loaded, since it was last called."""
    with (
        mock.patch.object(planning, "plan_for", wraps=planning.plan_for) as plans,
        mock.patch.object(engine, "ObjectFile", wraps=engine.ObjectFile, _linker=None) as libraries,
        use_target(TARGETS["avx2"]),
    ):

        def since():
            counts = plans.call_count, libraries.call_count
            plans.reset_mock()
            libraries.reset_mock()
            return counts

        yield since


def randn(*shape):
    return st.randn(np.random.default_rng(shape), *shape)


def integers(limit, *shape):
    return st.tensor(np.random.default_rng(shape).integers(limit, size=shape))


def encoder():
    layer = nn.TransformerEncoderLayer(32, 2, 48, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), layer, nn.Linear(32, 50))
    return model, lambda x: nn.cross_entropy(model(x)[:, :-1], x[:, 1:]), lambda n: [integers(50, 24, n)]


def audio():
    convolutions = (
        nn.Conv1d(2, 16, 5, 2, 2),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.Conv1d(16, 16, 3, 2, dilation=2),
    )
    model = nn.Sequential(*convolutions, nn.MaxPool1d(3, 1, 1))
    return model, lambda x: model(x).square().mean(), lambda n: [randn(3, 2, 4000 + 37 * n)]


def pictures():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.Conv2d(8, 8, 3, groups=8),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(8, 2, 4, 2),
    )
    return model, lambda x: model(x).square().mean(), lambda n: [randn(2, 3, 60 + n, 150 - n)]


def graph():
    model = nn.Linear(24, 24)

    def loss(x, sources, targets):
        return (model(x[sources]).tanh().scatter(targets, len(x)) * x).mean()

    return model, loss, lambda n: [randn(9 * n, 24), *integers(9 * n, 2, 800 + n * n % 300)]


def recurrent():
    model = nn.LSTM(12, 16, batch_first=True)
    return model, lambda x: model(x)[0].square().mean(), lambda n: [randn(16, n, 12)]


def trainer(kind):
    st.seed(0)
    model, loss_of, batch = kind()
    optimizer = optim.SGD(model, lr=0.1, momentum=0.9)

    def step(x, *others):
        loss = loss_of(x.trace(), *others)
        optimizer.step(loss.backward(wrt=model))
        return loss.detach()

    return model, step, batch


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [encoder, audio, pictures, graph, recurrent])
def test_a_new_length_costs_no_plan_and_no_code(kind, costs):
    (model, step, batch), (twin, reference, _) = trainer(kind), trainer(kind)
    compiled = st.compile(step)
    for number, length in enumerate([41, 60, 35, 58, 47, 50, 33, 48, 52, 45, 63, 36]):
        with numpy_only():
            expected = reference(*batch(length))
        costs()
        assert compiled(*batch(length)).item() == pytest.approx(expected.item(), 1e-4)
        assert number < 5 or costs() == (0, 0), length
    for ours, theirs in zip(model.parameters(), twin.parameters()):
        np.testing.assert_allclose(ours.data, theirs.data, atol=1e-4)


def uses_its_length(x):
    """Python that branches, loops and computes on a length."""
    n = len(x)
    table = st.tensor(np.sin(np.arange(n) * 0.1), dtype="float32")[:, None]
    y = x / math.sqrt(n) + table + (st.arange(n).to("float32") / n).exp()[:, None]
    y = y.relu() if n % 5 else -y
    for _ in range(n // 30):
        y = y * 0.5 + 1
    front, back = y[: n // 3], y[n // 3 :]
    mixed = st.concat([back, front]) * (n - 20)
    return mixed.softmax(axis=0), mixed.sum(axis=0), (y @ y.transpose()).max(axis=1), y[n - 9] ** (n % 4)


@pytest.mark.filterwarnings("ignore:.*keeps recompiling")
def test_python_may_do_anything_with_a_length():
    compiled = st.compile(uses_its_length)
    for length in [23, 27, 21, 20, 16, 24, 25, 33, 32, 48, 64, 9, 23, 22, 19]:
        x = randn(length, 16)
        with numpy_only():
            for ours, theirs in zip(compiled(x), uses_its_length(x), strict=True):
                np.testing.assert_allclose(ours.data, theirs.data, 2e-5, 1e-5, strict=True)


def test_constants_of_one_shape_are_told_apart():
    compiled = st.compile(lambda x, name: x + st.tensor([float(ord(letter)) for letter in name]))
    for name in ("ab", "cd", "ab", "ef"):
        assert compiled(st.zeros(2), name).tolist() == list(map(ord, name))


def test_errors_and_explanations_have_the_sizes_of_their_own_call():
    compiled = st.compile(lambda table, rows: table[rows] * 2)
    for size in (20, 30, 40):
        compiled(randn(size, 3), st.tensor(range(size)))
    with pytest.raises(IndexError, match=r"\b55\b.*\b50\b"):
        compiled(randn(50, 3), st.tensor([55] * 50))
    assert "[40, 3] gather" in compiled.explain() and "⟨" not in compiled.explain()


def test_a_rule_that_needs_true_integers_still_compiles():
    compiled = st.compile(lambda x: x.cumsum(0).sort(0)[0][::2] * 2)
    for length in (20, 31, 42):
        x = randn(length, 3)
        np.testing.assert_allclose(compiled(x).data, np.sort(x.data.cumsum(0), 0)[::2] * 2, 1e-4, 1e-5)


def eager_gradients(length):
    st.seed(0)
    model, loss_of, batch = encoder()
    gradients = loss_of(batch(length)[0].trace()).backward(wrt=model)
    return b"".join(gradients[x].data.tobytes() for x in model.parameters())


def test_eager_results_do_not_depend_on_what_ran_before_and_new_lengths_cost_no_code(costs):
    with fresh_kernels(least_work=1 << 12):
        first = eager_gradients(48)
    with fresh_kernels(least_work=1 << 12):
        for length in (41, 60, 35, 58, 48):
            after_others = eager_gradients(length)
        costs()
        for length in (47, 50, 37, 53):
            eager_gradients(length)
        assert costs() == (0, 0)
    assert after_others == first


def test_lengths_that_share_a_plan_count_as_one_in_the_cache():
    seen = []
    compiled = st.compile(lambda x: seen.append(None) or x * 2, cache_size=1)
    for length in [*range(20, 36), *range(20, 36), 36, 20]:
        assert compiled(st.ones(length)).tolist() == [2] * length
    assert len(seen) == 16 + 2
