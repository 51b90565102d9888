"""Convolution, pooling and channel norms: transforms, names, awkward values and errors."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn


class Batch(st.Dim): ...


class Time(st.Dim): ...


IMAGE = (2, 4, 5, 6)
# A function, and the shapes of its operands.
FUNCTIONS = {
    "conv1d": (lambda x, w, b: nn.conv1d(x, w, b, 2, 1), [(2, 3, 7), (4, 3, 3), (4,)]),
    "conv2d": (lambda x, w, b: nn.conv2d(x, w, b, (2, 1), 1, (1, 2), 2), [IMAGE, (6, 2, 3, 2), (6,)]),
    "transposed": (lambda x, w, b: nn.conv_transpose2d(x, w, b, 2, 1, 1, 2), [IMAGE, (4, 3, 3, 2), (6,)]),
    "max_pool": (lambda x: nn.max_pool2d(x, 3, 2, 1), [IMAGE]),
    "avg_pool": (lambda x: nn.avg_pool2d(x, 3, 2, 1, count_include_pad=False), [IMAGE]),
    "adaptive_max": (lambda x: nn.adaptive_max_pool2d(x, (3, 2)), [IMAGE]),
    "adaptive_avg": (lambda x: nn.adaptive_avg_pool2d(x, (3, 2)), [IMAGE]),
    "nearest": (lambda x: nn.interpolate(x, (10, 4)), [IMAGE]),
    "bilinear": (lambda x: nn.interpolate(x, (7, 4), mode="bilinear"), [IMAGE]),
    "batch_norm": (lambda x, w, b: nn.batch_norm(x, None, None, w, b, True), [IMAGE, (4,), (4,)]),
    "fixed_norm": (lambda x, m, w: nn.batch_norm(x, m, w * w + 1, w, m), [IMAGE, (4,), (4,)]),
    "group_norm": (lambda x, w, b: nn.group_norm(x, 2, w, b), [IMAGE, (4,), (4,)]),
}


def operands(shapes, dtype="float64"):
    rng = np.random.default_rng(0)
    return tuple(st.tensor(rng.normal(size=shape), dtype=dtype) for shape in shapes)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_to_second_order(name):
    function, shapes = FUNCTIONS[name]
    assert st.gradcheck(lambda *xs: function(*xs).tanh(), operands(shapes))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_batching_each_operand_equals_a_loop(name):
    function, shapes = FUNCTIONS[name]
    fixed, batches = operands(shapes), operands([(3, *shape) for shape in shapes])
    for position, batch in enumerate(batches):

        def value_and_gradients(x, position=position):
            y, pull = st.vjp(function, *fixed[:position], x, *fixed[position + 1 :])
            return y, *pull(y)

        for index in range(3):
            for together, alone in zip(
                st.vmap(value_and_gradients)(batch), value_and_gradients(batch[index])
            ):
                np.testing.assert_allclose(together[index].numpy(), alone.numpy(), atol=1e-9)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_half_precision_and_the_batch_name_are_kept(name):
    function, shapes = FUNCTIONS[name]
    x, *rest = operands(shapes, "float16")
    result = function(st.zeros(Batch(2), *x.shape[1:], dtype="float16") + x, *rest)
    assert result.dtype == np.float16 and type(result.shape[0]) is Batch
    np.testing.assert_allclose(result.numpy(), function(*operands(shapes)).numpy(), atol=0.03)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_empty_batch_gives_zero_gradients(name):
    function, (first, *shapes) = FUNCTIONS[name]
    x, *rest = operands([(0, *first[1:]), *shapes])
    result = function(x.trace(), *(w.trace() for w in rest))
    assert result.shape[0] == 0
    grads = result.sum().backward()
    assert grads[x].shape == x.shape and not any(grads[w].numpy().any() for w in rest)


def test_padding_that_keeps_the_length_keeps_its_name():
    assert type(nn.Conv1d(2, 3, 3, padding=1)(st.ones(1, 2, Time(5))).shape[2]) is Time


@pytest.mark.parametrize("wrap", [lambda f: f, st.compile], ids=["eager", "compiled"])
def test_max_pooling_takes_the_first_tie_and_passes_on_nan(wrap):
    def pooled(x):
        y = nn.max_pool1d(x.trace(), 2, padding=1)
        return y.detach(), y.sum().backward()[x]

    y, gradient = wrap(pooled)(st.tensor([[[-np.inf, 3.0, 3.0, 9.0, np.nan, -2.0]]]))
    np.testing.assert_array_equal(y.numpy(), [[[-np.inf, 3, np.nan, -2]]])
    assert gradient.tolist() == [[[1, 1, 0, 0, 1, 1]]]


@pytest.mark.parametrize("wrap", [lambda f: f, st.compile], ids=["eager", "compiled"])
def test_batch_statistics_need_a_tape_and_train_mode(wrap):
    norm, x = nn.BatchNorm1d(1, eps=0, momentum=1), st.tensor([[1.0], [3.0], [5.0]])
    plain, taped = wrap(lambda x: norm(x)), wrap(lambda x: norm(x.trace()).detach())
    assert plain(x).tolist() == x.tolist()
    assert taped(x).numpy().ravel() == pytest.approx([-(1.5**0.5), 0, 1.5**0.5])
    assert plain(x).tolist() == [[-1], [0], [1]]
    norm.eval()
    assert taped(x + 2).tolist() == [[0], [1], [2]]
    assert norm.num_batches_tracked.item() == 1


def test_running_statistics_are_not_updated_inside_vmap():
    norm = nn.BatchNorm1d(2)
    with pytest.raises(st.TapeError, match="inside vmap"):
        st.vmap(norm)(st.ones(3, 4, 2).trace())
    assert norm.running_mean.tolist() == [0, 0] and norm.num_batches_tracked.item() == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 8, 3)(st.ones(2, 32, 32, 3)), st.ShapeError, "permute first"),
        (lambda: nn.Conv2d(3, 8, 3)(st.ones(3, 32, 32)), st.ShapeError, "batch, channels, height, width"),
        (lambda: nn.Conv2d(3, 8, 5)(st.ones(1, 3, 4, 9)), st.ShapeError, "larger than the padded input"),
        (lambda: nn.Conv2d(3, 8, 3)(st.ones(1, 3, 4, 4, dtype="uint8")), TypeError, "real numbers"),
        (lambda: nn.Conv2d(3, 8, 3)(np.ones((1, 3, 4, 4))), TypeError, "expected a tensor"),
        (lambda: nn.Conv2d(3, 8, 3, groups=2), st.ShapeError, "3 channels do not split into 2 groups"),
        (lambda: nn.Conv2d(3, 8, 3, stride=0), st.ShapeError, "stride must be at least 1"),
        (lambda: nn.Conv2d(3, 8, 3, 2, "same"), st.ShapeError, "needs a stride of 1"),
        (lambda: nn.Conv2d(3, 8, 3, padding_mode="edge"), ValueError, "padding_mode is one of"),
        (lambda: nn.max_pool2d(st.ones(1, 1, 4, 4), 2, padding=2), st.ShapeError, "more than half"),
        (lambda: nn.adaptive_avg_pool2d(st.ones(1, 1, 0, 4), 1), st.ShapeError, "no pixels"),
        (lambda: nn.Upsample(), st.ShapeError, "either size or scale_factor"),
        (lambda: nn.Upsample(4, mode="cubic"), st.ShapeError, "mode is one of"),
        (lambda: nn.Upsample(4, mode="bilinear")(st.ones(1, 1, 2)), st.ShapeError, "height, width"),
        (lambda: nn.Upsample(scale_factor=0.1)(st.ones(1, 1, 2)), st.ShapeError, "leaves nothing"),
        (lambda: nn.BatchNorm2d(8)(st.ones(2, 4, 3, 3)), st.ShapeError, "channels differ"),
        (lambda: nn.BatchNorm1d(4)(st.ones(1, 4).trace()), st.ShapeError, "more than one value"),
        (lambda: nn.batch_norm(st.ones(2, 4), None, None), ValueError, "both running statistics"),
        (lambda: nn.GroupNorm(3, 8), st.ShapeError, "8 channels do not split into 3 groups"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("prepare", [st.compile, lambda function: function], ids=["compiled", "eager"])
@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "adaptive_max_pool2d"])
def test_unequal_bins_agree_with_pytorch_at_ties_and_infinities(name, prepare):
    import torch

    def pooled(x, change):
        y, pull = st.vjp(lambda x: getattr(nn, name)(x, (7, 3)), x)
        return y, pull(change)[0]

    rng = np.random.default_rng(0)
    x, change = (rng.integers(4, size=(3, 19, *space)).astype(np.float32) for space in ((23, 31), (7, 3)))
    x[0, 0, 3, 10] = change[1, 1, 0, 0] = np.inf
    leaf = torch.tensor(x, requires_grad=True)
    expected = getattr(torch.nn.functional, name)(leaf, (7, 3))
    expected.backward(torch.tensor(change))
    for got, want in zip(prepare(pooled)(st.tensor(x), st.tensor(change)), (expected.detach(), leaf.grad)):
        np.testing.assert_allclose(got.numpy(), want, rtol=1e-5)


def test_per_example_gradients_of_a_weight_can_be_differentiated_and_batched_again():
    def loss(weight, images):
        return nn.conv2d(images, weight, stride=2, padding=1, groups=2).sin().sum()

    def by_vmap(weight, parts):
        return (
            st.vmap(st.vmap(st.grad(loss), in_axes=(None, 0)), in_axes=(None, 0))(weight, parts)
            .square()
            .sum()
        )

    def by_loop(weight, parts):
        return sum(st.grad(loss)(weight, images).square().sum() for row in parts for images in row)

    rng = np.random.default_rng(0)
    operands = [st.tensor(rng.normal(size=shape), "float64") for shape in ((6, 2, 3, 3), (2, 3, 2, 4, 5, 7))]
    expected = st.value_and_grad(by_loop)(*operands)
    for got, want in zip(st.value_and_grad(by_vmap)(*operands), expected):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-10)
    assert st.compile(by_vmap)(*operands).item() == pytest.approx(expected[0].item(), 1e-10)
