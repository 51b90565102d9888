"""Bytes and half precision, where a careless conversion or sum changes the answer."""

import math
import operator
import tracemalloc

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from tests.support.eager import fresh_kernels, numpy_only

MODES = pytest.mark.parametrize("mode", [lambda function: function, st.compile], ids=["eager", "compiled"])

COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
ARITHMETIC = (
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.or_),
    *(st.maximum, st.minimum, lambda x, n: x.clamp(max=n), lambda x, n: st.where(x > 0, x, n)),
)


@MODES
@pytest.mark.parametrize(("dtype", "numbers"), [("uint8", (256, -1, 255)), ("int32", (2**32, -(2**40), 1))])
def test_comparing_with_a_single_integer_is_exact(mode, dtype, numbers):
    x = st.tensor([1, 255, 0], dtype)
    compare = mode(lambda x, n: [[f(x, n), f(n, x)] for f in COMPARISONS])
    for n in numbers:
        expected = [[[f(a, n) for a in x.tolist()], [f(n, a) for a in x.tolist()]] for f in COMPARISONS]
        assert st.tensor(compare(x, st.tensor(n))).tolist() == expected


@pytest.mark.parametrize("number", [3, 256, -1])
def test_a_single_integer_computes_as_a_python_number_does(number):
    x = st.tensor([1, 255, 0], "uint8")
    compiled = st.compile(lambda x: [f(x, st.tensor(number)) for f in ARITHMETIC])(x)
    for f, from_constant in zip(ARITHMETIC, compiled):
        results = (f(x, number), f(x, st.tensor(number)), from_constant)
        assert len({(y.dtype, *y.tolist()) for y in results}) == 1


def test_it_raises_where_the_dtype_cannot_widen():
    x = st.tensor([1, 255, 0], "uint8")
    for add in (st.compile(operator.add), lambda x, n: st.vmap(lambda each: x + each)(n.unsqueeze(0))[0]):
        assert add(x, st.tensor(1)).tolist() == [2, 0, 1]
        with pytest.raises(ValueError, match="add: 256 does not fit in uint8"):
            add(x, st.tensor(256))
    for edit in (x.fill_, lambda n: x.__setitem__(0, n), lambda n: x.masked_fill(x > 0, n)):
        with pytest.raises(ValueError, match="-1 does not fit in uint8"):
            edit(st.tensor(-1))


USES = 4096
ZEROS = st.zeros(USES, dtype="int64")


@MODES
@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x.gather(ZEROS),
        lambda x: x[ZEROS, ZEROS],
        lambda x: x.take_along_axis(ZEROS.unsqueeze(1), 0),
        lambda x: x.repeat(USES, 0),
        lambda x: x.tile(USES, 1),
        lambda x: x * st.ones(USES, 1, dtype="float16"),
        lambda x: nn.interpolate(x.reshape(1, 1, 1, 1), size=(64, 64)),
        lambda x: nn.interpolate(x.reshape(1, 1, 1), size=USES, mode="linear"),
        lambda x: nn.conv1d(st.ones(1, 1, USES, dtype="float16"), x.reshape(1, 1, 1)),
        lambda x: x.broadcast_to((USES, 1)).scatter(ZEROS, 1),
        lambda x: st.ones(USES, 1, dtype="float16") @ x,
    ],
)
def test_a_half_precision_gradient_does_not_stall(mode, spread):
    def total_and_gradient(x):
        total = spread(x.trace()).to("float32").sum()
        return total.detach(), total.backward()[x]

    total, gradient = mode(total_and_gradient)(st.ones(1, 1, dtype="float16"))
    assert total.item() == gradient.item() == USES and gradient.dtype == "float16"


@pytest.mark.parametrize("use", [lambda x: x, lambda x: x[:1]], ids=["whole", "slice"])
@pytest.mark.parametrize("on_tape", [True, False])
def test_small_shares_of_a_half_precision_gradient_add_up(use, on_tape):
    def loss(x):
        hidden = x * 1
        # Backwards, the large share comes first. Alone, each of the others would be rounded away.
        return sum(use(y).to("float32").sum() * n for y in (x, hidden) for n in [1] * 8 + [2048])

    x = st.ones(1, dtype="float16")
    gradient = loss(x.trace()).backward()[x] if on_tape else st.compile(st.grad(loss))(x)
    assert gradient.item() == 2 * 2056 and gradient.dtype == "float16"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_power_of_one_half_is_alike_everywhere(dtype):
    x = st.tensor([-math.inf, -0.0, -1, 4, math.inf], dtype)

    def powers(x, half):
        return st.stack(x**0.5, x**half, x ** half.broadcast_to(x.shape), x ** (x.sign().abs() * 0 + 0.5))

    half = st.tensor(0.5, dtype)
    with numpy_only():
        results = [powers(x, half), st.compile(powers)(x, half)]
    with fresh_kernels(0):
        results.append((x**0.5).unsqueeze(0))
    for row in st.concat(*results):
        assert repr(row.tolist()) == "[inf, 0.0, nan, 2.0, inf]"


@pytest.mark.parametrize("native", [False, True])
def test_reducing_bytes_makes_no_wider_copy(native):
    pixels = np.random.default_rng(0).integers(0, 256, (2000, 1000), np.uint8)
    x = st.tensor(pixels)
    reductions = (x.sum, lambda: x.sum(0), x.mean, (x > 9).sum, (x > 9).all)
    with fresh_kernels() if native else numpy_only():
        st.ones(1000, 1000, dtype="uint8").sum()  # Loads the compiler.
        tracemalloc.start()
        results = [reduce() for reduce in reductions]
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < pixels.nbytes
    for result, expected in zip(results, (pixels.sum(), pixels.sum(0), pixels.mean(), (pixels > 9).sum(), 0)):
        np.testing.assert_allclose(result.numpy(), expected, 1e-7)
