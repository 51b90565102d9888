"""Cases that other libraries get wrong. Each runs eagerly and compiled."""

import math
import threading

import numpy as np
import pytest

import shapetape as st
from shapetape import nn

INF, NAN = math.inf, math.nan


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    """Calls a function on tensors made from its arguments."""
    wrap = st.compile if request.param == "compiled" else lambda function: function
    return lambda function, *data: wrap(function)(
        *(x if isinstance(x, st.Tensor) else st.tensor(x) for x in data)
    )


def gradient(function):
    """The gradient of the sum by the first argument, on a tape."""
    return lambda x, *others: function(x.trace(), *others).sum().backward()[x]


def both_modes(function):
    """The derivative of an element-wise function, backward and forward."""
    return lambda x: st.stack(gradient(function)(x), st.jvp(function, (x,), (st.ones_like(x),))[1])


def assert_close(result, expected, rtol=1e-5):
    np.testing.assert_allclose(result.numpy(), np.broadcast_to(expected, result.shape), rtol)


@pytest.mark.filterwarnings("ignore:this edit was lost")
def test_an_edit_after_the_forward_pass_changes_no_gradient(run):
    source = np.array([1.0, 2.0], np.float32)
    x = st.tensor(source)

    def edited(x):
        view = x[:1]
        loss = x.trace().square().sum()
        source[:] = 9
        view.fill_(7)
        x[1] = 5
        x.mul_(3)
        return loss.backward()[x]

    assert run(edited, x).tolist() == [2, 4]
    assert x.tolist() == [3, 15]


@pytest.mark.parametrize(
    ("function", "at"),
    [
        (st.Tensor.sqrt, -1),
        (st.Tensor.sqrt, 0),
        (st.Tensor.rsqrt, 0),
        (st.Tensor.log, -1),
        (st.Tensor.log, 0),
        (st.Tensor.asin, -2),
        (st.Tensor.acosh, 0),
        (lambda x: 1 / x, 0),
        (lambda x: x / x, 0),
        (lambda x: x**0.5, -1),
        (lambda x: x**x, -0.5),
        (lambda x: (-x).exp() * x, -1000),
        (lambda x: x.sqrt().gelu().silu().softplus().tanh(), -1),
    ],
)
def test_a_branch_that_is_not_taken_has_no_gradient(run, function, at):
    def guarded(x):
        return st.where(x > 0, function(x), 0)

    assert_close(run(both_modes(guarded), [float(at)]), 0)
    assert_close(run(both_modes(st.grad(lambda x: guarded(x).sum())), [float(at)]), 0)


def test_a_row_that_is_not_taken_has_no_gradient(run):
    def first_row(x):
        reduced = [
            x.softmax(1),
            x.log_softmax(1),
            x.logsumexp(1),
            x.std(1),
            x.norm(axis=1),
            x.prod(1),
            x.max(1),
        ]
        return st.concat([part[0].flatten() for part in reduced])

    assert_close(run(gradient(first_row), [[1, 2], [NAN, INF]])[1], 0)


@pytest.mark.parametrize("by_hand", [False, True])
def test_attention_with_a_fully_masked_row(run, by_hand):
    def attend(x, mask):
        if by_hand:
            return (x @ x.transpose() + st.where(mask, 0, -INF)).softmax(-1) @ x
        return nn.attention(x, x, x, mask)

    x, mask = [[1.0, 2.0], [3.0, 4.0]], [[True, False], [False, False]]
    assert run(attend, x, mask).tolist() == [[1, 2], [0, 0]]
    np.testing.assert_allclose(run(gradient(attend), x, mask).numpy(), [[1, 1], [0, 0]], atol=1e-6)


def test_large_scores(run):
    assert_close(run(gradient(st.Tensor.logsumexp), [1e4, 1e4]), 0.5)
    assert_close(run(nn.cross_entropy, [[1e4, 1e4]], [0]), math.log(2))
    assert_close(run(gradient(nn.cross_entropy), [[1e4, 1e4]], [0]), [[-0.5, 0.5]])


def test_a_confident_prediction_keeps_its_small_loss(run):
    assert_close(run(lambda x: x.log_softmax(0)[0], [0.0, -20.0]), -math.exp(-20))
    assert_close(run(nn.cross_entropy, [[0.0, -20.0]], [0]), math.exp(-20))
    assert_close(run(lambda x: x.log_softmax(0), [5.0, 5.0, -INF]), [-math.log(2), -math.log(2), -INF])


def test_infinite_scores(run):
    rows = [[-INF, -INF], [INF, 0], [-INF, 3], [NAN, 0]]
    assert_close(run(lambda x: x.logsumexp(1), rows), [-INF, INF, 3, NAN])
    assert_close(run(gradient(lambda x: x.logsumexp(1)), rows[::2]), [[0, 0], [0, 1]])


def test_a_long_sum_does_not_stall(run):
    ones = st.ones(20_000_000, 2)
    assert run(lambda x: x.sum(0), ones).tolist() == [2e7, 2e7]
    assert run(gradient(lambda bias, x: x + bias), [0.0, 0.0], ones).tolist() == [2e7, 2e7]


def test_half_precision_averages_do_not_overflow(run):
    x = st.tensor([0, 600] * 500, "float16")
    assert_close(
        run(lambda x: st.stack(x.mean(), x.std(correction=0), x.norm() / 1000**0.5), x), [300, 300, 424], 2e-3
    )


@pytest.mark.parametrize(
    ("function", "at"),
    [
        (st.Tensor.norm, 0),
        (lambda x: x.norm(3), 0),
        (st.Tensor.std, 0.1),
        (st.Tensor.std, 1e6 / 3),
        (lambda x: x**0.0, 0),
        (lambda x: x ** st.zeros(()), 0),
        (lambda x: st.zeros(()) ** x, 2),
        (lambda x: st.atan2(x, x), 0),
        (st.Tensor.relu, 0),
        (st.Tensor.abs, 0),
        (st.Tensor.normalize, 3),
    ],
)
def test_gradient_is_zero_at_a_corner(run, function, at):
    assert_close(run(gradient(function), [float(at)] * 7), 0)


def test_norms_beyond_the_range_of_their_squares(run):
    assert_close(run(lambda x: x.norm(axis=1), [[3e30, 4e30], [3e-30, 4e-30]]), [5e30, 5e-30])


def test_variance_beside_a_large_mean(run):
    assert_close(run(st.Tensor.var, [1e7, 1e7 + 1, 1e7 + 2]), 1)


@pytest.mark.parametrize(
    ("function", "index"),
    [
        *((lambda x, i: x[i], index) for index in (2, -3)),
        (lambda x, i: x[i * 0, i], 3),
        (lambda x, i: x.gather(i), 2),
        (lambda x, i: x.gather(i, padding_index=-1), 5),
        (lambda x, i: x.scatter(i, 4), 4),
        (lambda x, i: x.take_along_axis(i[:, None], 1), 3),
        (lambda x, i: x.with_change(i, 1.0), 2),
        (lambda x, i: x.__setitem__(i, 1.0), 2),
        *((lambda x, i: i.one_hot(3), index) for index in (3, -1)),
        *((nn.cross_entropy, index) for index in (3, -1)),
    ],
)
def test_an_index_out_of_range_is_an_error(run, function, index):
    x = st.zeros(2, 3)
    with pytest.raises(IndexError, match=f"{index} is out of range"):
        run(function, x, [0, index])
    assert not x.any()


def test_a_long_chain(run, request):
    # Each step is compiled too, so the compiled chain is only as long as it takes to overflow the stack.
    steps = 2_000 if "compiled" in request.node.name else 100_000

    def chain(x):
        for _ in range(steps):
            x = x + 1
        return x

    assert run(gradient(chain), [0.0]).tolist() == [1]


def test_nested_derivatives_while_another_thread_differentiates(run):
    def nested(x):
        of_sum = st.grad(lambda x: x * st.grad(lambda y: x + y)(st.tensor(1.0)))(x)
        return st.stack(of_sum, st.grad(lambda x: x * st.grad(lambda y: x * y)(st.tensor(1.0)))(x))

    inside, finished = threading.Event(), threading.Event()

    def waiting(x):
        inside.set()
        finished.wait(60)
        return x * x

    results = []
    thread = threading.Thread(target=lambda: results.append(st.grad(waiting)(st.tensor(3.0)).item()))
    thread.start()
    inside.wait(60)
    try:
        assert run(nested, 1.0).tolist() == [1, 2]
    finally:
        finished.set()
        thread.join()
    assert results == [6]


def test_numbers_and_arrays_do_not_widen_a_tensor(run):
    def mixed(x):
        others = (2, 2.0, np.float64(2), np.int64(2), np.array(2.0), np.full(2, 2.0))
        return [result for other in others for result in (x * other, other * x, other + x, other**x)]

    assert {(type(y), y.dtype.name) for y in run(mixed, [1.0, 2.0])} == {(st.Tensor1D, "float32")}


def test_numpy_cannot_convert_a_taped_tensor(run):
    with pytest.raises(st.TapeError, match=r"detach\(\) or .numpy\(\)"):
        run(lambda x: np.asarray(x.trace()), [1.0])


def test_ties_share_the_gradient(run):
    assert_close(run(gradient(st.Tensor.max), [2.0, 1.0, 2.0]), [0.5, 0, 0.5])
    assert_close(run(gradient(st.Tensor.min), [1.0, 1.0, 1.0]), 1 / 3)
    for function in (st.maximum, st.minimum):
        assert_close(run(both_modes(lambda x, function=function: function(x, 1)), [1.0]), 0.5)
    assert_close(run(both_modes(lambda x: x.clamp(0, 1)), [-1, 0, 1, 2.0]), [0, 1, 1, 0])
    pooled = run(gradient(lambda x: nn.max_pool2d(x, 2)), st.ones(1, 1, 2, 2))
    assert pooled.flatten().tolist() == [1, 0, 0, 0]


def test_a_product_with_zeros(run):
    assert_close(run(gradient(lambda x: x.prod(1)), [[2, 0, 3.0], [0, 0, 3]]), [[0, 6, 0], [0, 0, 0]])


def test_empty_axes(run):
    empty = st.zeros(2, 0)
    assert run(lambda x: x.sum(1), empty).tolist() == [0, 0]
    assert run(lambda x: x @ x.transpose(), empty).tolist() == [[0, 0], [0, 0]]
    assert run(lambda x: x.logsumexp(1), empty).tolist() == [-INF, -INF]
    for name in ("max", "min", "argmax", "argmin"):
        with pytest.raises(st.ShapeError, match=f"{name}: there is no element"):
            run(getattr(st.Tensor, name), empty)


@pytest.mark.parametrize("weights", [(2, 0), (0, 2)])
def test_the_order_of_a_sum_does_not_matter(run, weights):
    def combined(x):
        h = x**2
        return weights[0] * h + weights[1] * h

    assert run(gradient(combined), 3.0).item() == 12


def test_one_element_of_a_softmax(run):
    assert_close(run(gradient(lambda x: x.softmax(0)[0]), [0.0, 0.0]), [0.25, -0.25])


def test_saturated_sigmoids(run):
    assert_close(run(both_modes(st.Tensor.sigmoid), [-90.0, 90.0]), 0)
    loss = nn.binary_cross_entropy_with_logits
    for logit, target, slope in ((100.0, 0.0, 1), (-100.0, 1.0, -1)):
        assert_close(run(loss, [logit], [target]), 100)
        assert_close(run(gradient(loss), [logit], [target]), slope)


@pytest.mark.parametrize(
    "function", [st.Tensor.gelu, lambda x: x.gelu("tanh"), st.Tensor.silu, st.Tensor.softplus]
)
def test_activations_far_from_zero(run, function):
    points = [-INF, -1e30, -200, 200, 1e30, INF]
    assert_close(run(function, points), [0, 0, 0, 200, 1e30, INF])
    assert_close(run(both_modes(function), points), [0, 0, 0, 1, 1, 1])


def test_the_gradient_of_concat(run):
    def joined(a, b):
        gradients = st.concat(a.trace(), b, axis=0).sum().backward()
        return st.stack(gradients[a], gradients[b])

    assert run(joined, st.eye(2), st.zeros(2, 2)).tolist() == [[[1, 1], [1, 1]]] * 2


@pytest.mark.parametrize("suffix", [".safetensors", ".npy", ".bin"])
def test_a_transpose_is_saved_as_it_reads(run, suffix, tmp_path):
    run(lambda x: x.reshape(2, 3).transpose(), st.arange(6.0)).save(tmp_path / f"x{suffix}")
    assert st.load(tmp_path / f"x{suffix}").tolist() == [[0, 3], [1, 4], [2, 5]]


SPECIAL = [NAN, -INF, -1e30, -1e4, -2.5, -1, -0.5, -1e-20, 0, 1e-20, 0.49999997, 1, 1.5, 8, 1e3, 1e30, INF]
AS_IN_NUMPY = (
    "exp expm1 log log1p log2 log10 sqrt square reciprocal sign floor ceil trunc round sinh cosh tanh"
)
AS_IN_NUMPY += " sin cos tan asin acos atan asinh acosh atanh isnan isinf isfinite nan_to_num"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_special_values_as_in_numpy(run, dtype):
    x, names = st.tensor(SPECIAL, dtype), AS_IN_NUMPY.split()
    results = run(lambda x: [getattr(x, name)() for name in names], x)
    for name, result in zip(names, results):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x.numpy())
        np.testing.assert_allclose(
            result.numpy(), expected, 8 * np.finfo(dtype).eps, err_msg=name, strict=True
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_accurate(run, dtype):
    points = np.concatenate([np.linspace(-7, 7, 40_001), np.logspace(-30, 0, 99), SPECIAL]).astype(dtype)
    expected = np.array([math.erf(point) for point in points])
    for part in (slice(None), slice(None, None, 7)):
        assert_close(
            run(st.Tensor.erf, st.tensor(points[part], dtype)), expected[part], 5 * np.finfo(dtype).eps
        )


def test_rounding_and_remainders(run):
    assert run(lambda x: x.round(halves="away"), [0.49999997, 0.5, -2.5, 8388609]).tolist() == [
        0,
        1,
        -3,
        8388609,
    ]
    assert run(lambda x: x.log2().floor(), [2.0**n for n in range(-20, 40)]).tolist() == list(range(-20, 40))
    assert run(lambda x: st.stack(x % 3, x.fmod(3), x // 3), -1.0).tolist() == [2, -1, -1]
    assert run(lambda a, b: a**b, [2, -1, 1, 3], [-1, -3, -2, 2]).tolist() == [0, -1, 1, 9]


def test_sorting_is_stable_and_nan_is_largest(run):
    points = [1, NAN, 0, 1, INF]
    assert run(st.Tensor.argsort, points).tolist() == [2, 0, 3, 4, 1]
    assert run(lambda x: x.topk(4)[1], points).tolist() == [1, 4, 0, 3]
    many = [*np.linspace(0, 1, 96).tolist(), 2, NAN, 2]
    assert run(lambda x: x.topk(3)[1], many).tolist() == [97, 96, 98]
    assert run(lambda x: x.topk(2)[1], many).tolist() == [97, 96]
    assert run(lambda x: x.topk(2, largest=False)[1], [NAN] * 98 + [1]).tolist() == [98, 0]


def test_of_equal_indices_the_last_wins(run):
    def placed(values, indices):
        return st.zeros(3).with_change(indices, values)

    assert run(placed, [1.0, 2.0, 3.0], [2, 0, -1]).tolist() == [2, 0, 3]
    assert run(gradient(placed), [1.0, 2.0, 3.0], [2, 0, -1]).tolist() == [0, 1, 1]
