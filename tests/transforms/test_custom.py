import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapetape as st
from shapetape import nn

RNG = np.random.default_rng(0)

hypot = st.Operation("hypot", np.hypot, lambda g, y, a, b: (g * a / y, g * b / y))


def rows_only(shape, power):
    if len(shape) != 2:
        raise st.ShapeError("row_power: needs a matrix")
    return shape[:1]


row_power = st.Operation(
    "row_power",
    lambda x, power: (x**power).sum(axis=1),
    lambda g, y, x, power: g.unsqueeze(1) * power * x ** (power - 1),
    rows_only,
)


def test_both_modes_and_higher_orders_come_from_one_rule():
    assert st.gradcheck(hypot, (st.randn(RNG, 2, 3), st.randn(RNG, 3)))
    assert st.gradcheck(lambda x: row_power(x, power=4), st.randn(RNG, 2, 3), order=3)


def test_tape_vmap_and_compile_agree():
    w, x = nn.Parameter(st.randn(RNG, 3)), st.randn(RNG, 4, 3)
    expected = (w.data / np.hypot(x.data, w.data)).sum(axis=0)

    def gradient(x):
        return st.vmap(lambda row: hypot(row, w))(x.trace()).sum().backward()[w]

    assert_allclose(gradient(x).data, expected, rtol=1e-5)
    assert_allclose(st.compile(gradient)(x).data, expected, rtol=1e-5)


polar = st.Operation(
    "polar",
    lambda x, y: (np.hypot(x, y), np.arctan2(y, x)),
    lambda g, out, x, y: (
        g[0] * x / out[0] - g[1] * y / out[0] ** 2,
        g[0] * y / out[0] + g[1] * x / out[0] ** 2,
    ),
    results=2,
)


def test_several_results():
    x, y = st.randn(RNG, 2, 3), st.randn(RNG, 3)
    assert st.gradcheck(polar, (x, y))

    def by_angle_alone(x):
        _, angle = st.vmap(lambda row: polar(row, y))(x.trace())
        return angle.sum().backward()[x]

    expected = -y.data / (x.data**2 + y.data**2)
    assert_allclose(by_angle_alone(x).data, expected, rtol=1e-5)
    assert_allclose(st.compile(by_angle_alone)(x).data, expected, rtol=1e-5)
    with pytest.raises(TypeError, match="forward must return a tuple of 3"):
        st.Operation("few", lambda x: (x, x), results=3)(x)


def test_mistakes_in_a_definition_are_named():
    x = st.ones(3)
    with pytest.raises(st.ShapeError, match="needs a matrix"):
        row_power(x, power=2)
    with pytest.raises(st.ShapeError, match="shape rule says"):
        st.Operation("short", lambda x: x[:2])(x)
    with pytest.raises(ValueError, match="read-only"):
        st.Operation("edits", lambda x: np.negative(x, out=x))(x)
    with pytest.raises(st.TapeError, match="no derivative"):
        st.Operation("bare", np.sin)(x.trace()).sum().backward()
    with pytest.raises(st.ShapeError, match="summed backward"):
        st.Operation("summed", np.sin, lambda g, y, x: g.sum())(x.trace()).sum().backward()


def test_gradcheck_fails_on_a_wrong_derivative_of_either_order():
    x = st.randn(RNG, 4)
    with pytest.raises(AssertionError, match="reverse mode"):
        st.gradcheck(st.Operation("square", np.square, lambda g, y, x: g * 2.01 * x), x)
    first_order_only = st.Operation("square", np.square, lambda g, y, x: g * 2 * x.detach())
    assert st.gradcheck(first_order_only, x, order=1)
    with pytest.raises(AssertionError, match="over reverse"):
        st.gradcheck(first_order_only, x)
