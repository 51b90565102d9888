"""No gradient is lost through a compiled function."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn


def cube(x):
    return (x * x * x).sum()


def test_a_taped_argument_runs_eagerly_with_one_warning():
    compiled, x = st.compile(cube), st.tensor([1.0, 2.0])
    assert compiled(x).item() == 9
    with pytest.warns(UserWarning, match="runs eagerly, because an argument is taped") as caught:
        gradients = [compiled(x.trace()).backward()[x].tolist() for _ in range(2)]
    assert gradients == [[3, 12], [3, 12]] and len(caught) == 1
    assert "an argument is taped" in compiled.explain()


def test_a_taped_result_can_be_differentiated_outside():
    w, calls = nn.Parameter(st.tensor([2.0])), st.zeros()

    @st.compile
    def forward(x):
        calls.copy_(calls + 1)
        return (x.trace() * w).sum()

    with pytest.warns(UserWarning, match="returns a taped tensor"):
        assert [forward(st.tensor([n])).backward()[w].item() for n in (3.0, 4.0)] == [3, 4]
    assert calls.item() == 2


def test_a_taped_tensor_in_a_closure_keeps_its_gradient():
    w = st.tensor([2.0])
    taped = w.trace()
    with pytest.warns(UserWarning, match="taped tensor from outside"):
        y = st.compile(lambda x: (x * taped).sum())(st.tensor([5.0]))
    assert y.backward()[w].item() == 5


def test_a_loss_whose_tape_is_spent_is_an_ordinary_result():
    @st.compile
    def step(x):
        loss = cube(x.trace())
        return loss, loss.backward()[x]

    loss, gradient = step(st.tensor([2.0]))
    assert (loss.item(), gradient.item()) == (8, 12) and "kernel" in step.explain()
    with pytest.raises(st.TapeError, match="spent"):
        loss.backward()


def test_a_result_computed_from_a_parameter_may_not_meet_a_tape():
    w = nn.Parameter(st.ones(2))
    for result in (st.compile(lambda: w * 2)(), st.compile(lambda x: x * 2)(w)):
        with pytest.raises(st.TapeError, match="off the tape"):
            st.ones(2).trace() * result


def test_an_argument_computed_off_the_tape_is_refused_as_in_eager():
    w = nn.Parameter(st.ones(2))
    gradient = st.compile(lambda x, h: (x.trace() * h).sum().backward()[x])
    assert gradient(st.ones(2), st.ones(2)).tolist() == [1, 1]
    with pytest.raises(st.TapeError, match="off the tape"):
        gradient(st.ones(2), w * st.ones(2))


def test_returned_gradients_are_keyed_by_each_calls_arguments():
    w = nn.Parameter(st.tensor([2.0]))
    gradients_of = st.compile(lambda x: (x.trace() * w).sum().backward())
    first, second = st.tensor([3.0]), st.tensor([4.0])
    one, other = gradients_of(first), gradients_of(second)
    assert (one[first].item(), one[w].item(), other[second].item(), other[w].item()) == (2, 3, 2, 4)
    assert first not in other


def test_gradients_from_outside_go_to_the_right_argument():
    a, b = st.tensor([1.0]), st.tensor([5.0])
    gradients = (a.trace() * b).sum().backward()
    passed, enclosed = st.compile(lambda g, x: g[x] * 1), st.compile(lambda x: gradients[x] * 1)
    assert [passed(gradients, x).item() for x in (a, b)] == [enclosed(x).item() for x in (a, b)] == [5, 1]


def test_results_have_new_ids_unless_they_are_duplicates():
    compiled = st.compile(lambda x: (x * 2, x.duplicate()))
    x, y = st.ones(1), st.ones(1)
    (first, _), (second, twin) = compiled(x), compiled(y)
    assert first.id != second.id and twin.id == y.id


def test_compiled_functions_nest():
    inner = st.compile(cube)
    outer = st.compile(lambda x: inner(x.trace()).backward()[x])
    assert [outer(st.tensor([n])).item() for n in (1.0, 2.0)] == [3, 12]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "transform",
    [st.grad, st.hessian, st.vmap, lambda f: lambda x: st.jvp(f, (x,), (x,))[1]],
    ids=["grad", "hessian", "vmap", "jvp"],
)
def test_transforms_work_inside_and_around(transform):
    inside, around = st.compile(transform(cube)), transform(st.compile(cube))
    for x in (st.tensor([1.0, 2.0]), st.tensor([3.0, -1.0])):
        expected = transform(cube)(x).data
        np.testing.assert_allclose(inside(x).data, expected)
        np.testing.assert_allclose(around(x).data, expected)


def test_a_closure_over_a_differentiated_value():
    def outer(w):
        return st.compile(lambda x: (x * w * w).sum())(st.tensor([3.0]))

    assert st.grad(outer)(st.tensor([2.0])).item() == 12
