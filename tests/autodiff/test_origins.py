"""What is computed from parameters alone joins a tape by itself, and what involves data may not."""

import copy
import pickle
import sys
import weakref

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim


@pytest.fixture
def w():
    return nn.Parameter(st.tensor([1.0, 2.0]))


def gradient(value, w):
    return (st.tensor(1.0).trace() * value).sum().backward()[w].tolist()


def in_a_transform(w):
    return st.grad(lambda v: (v * v * w).sum())(w)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda w: w * w + w, [3, 5]),
        (lambda w: (2 * w).clone(), [2, 2]),
        (lambda w: w[[1, 1]] + w[st.arange(2)], [1, 3]),
        (lambda w: w[w > 1], [0, 1]),
        (lambda w: w.sum() * st.eye(3), [3, 3]),
        (lambda w: w + (w.round() - w).detach(), [1, 1]),
        (lambda w: w * nn.Parameter(st.tensor([3.0, 4.0]), requires_grad=False).square(), [9, 16]),
        (lambda w: st.where(w > 1, w, 0.5).to("float64"), [0, 1]),
        (lambda w: w * st.ones_like(w) + st.randn_like(np.random.default_rng(0), w), [1, 1]),
        (lambda w: st.zeros() + w.sum() / st.tensor(4.0).sqrt(), [0.5, 0.5]),
        (in_a_transform, [4, 8]),
        (lambda w: st.vmap(lambda x: x * x)(w), [2, 4]),
    ],
)
def test_parameters_and_numbers_join_eagerly_and_compiled(w, compute, expected):
    assert isinstance(compute(w).tape, st.NoneTape)
    assert gradient(compute(w), w) == expected
    if expected != [0, 1]:  # A mask's shape cannot be compiled.
        compiled = st.compile(lambda x: (x.trace() * compute(w)).sum().backward()[w])
        assert compiled(st.tensor(2.0)).tolist() == [2 * g for g in expected]


def test_a_value_counts_once_on_tapes_that_merge_and_again_on_later_ones(w):
    h = w.square()
    for _ in range(2):
        first, second = st.ones(2).trace() * h, st.ones(2).trace() * (h * 2) + h
        assert (first + second).sum().backward()[w].tolist() == [8, 16]


def test_it_joins_in_put_tape_in_longer_operations_and_in_transforms(w):
    x = st.ones(2).trace()
    assert (2 * w).put_tape(x.tape).sum().backward(keep=True)[w].tolist() == [2, 2]
    assert (x @ (2 * w)).backward(keep=True)[w].tolist() == [2, 2]
    slope = st.grad(lambda v: (v * v * w.square()).sum())(x)
    assert slope.sum().backward()[w].tolist() == [4, 8]


def test_trace_and_detach_start_afresh(w):
    h = w * 2
    assert w not in h.trace().sum().backward()
    assert w not in (st.ones(2).trace() * h.detach()).sum().backward()


def test_the_error_names_the_path_the_line_and_both_cures():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), st.ones(2)
    target, line = 1 + 0.9 * model(x), sys._getframe().f_lineno
    for meet in (lambda: x.trace() - target, lambda: target.put_tape(x.trace().tape)):
        with pytest.raises(st.TapeError, match=r"'0\.weight' and untraced data.*trace\(\).*detach") as caught:
            meet()
        assert f"{__file__}:{line}: target, line = 1 + 0.9 * model(x)" in str(caught.value)


def test_the_error_leads_from_a_models_forward_to_its_caller():
    class Network(nn.Module):
        def __init__(self):
            self.layers = []
            self.layers.append(nn.Linear(2, 2))

        def forward(self, x):
            return self.layers[0](x)

    network = Network()
    target = network(st.ones(2))
    with pytest.raises(
        st.TapeError, match=r"'layers\.0\.weight'.*\n.*self\.layers\[0\].*\n.*target = network"
    ):
        st.ones(2).trace() - target


@pytest.mark.parametrize(
    "data",
    [st.zeros(2), st.arange(2.0), st.arange(2).to("float32"), st.tensor(np.array(2.0)), st.ones(2) > 0],
)
def test_data_does_not_count_as_numbers(w, data):
    with pytest.raises(st.TapeError, match="untraced data"):
        gradient(w.exp() * data + w, w)


def test_a_buffer_of_positions_stays_numbers_when_its_model_is_loaded_or_pickled():
    model = nn.Embedding(3, 1)
    model.register_buffer("positions", st.arange(2))
    model.load_state_dict({name: x.numpy() for name, x in model.state_dict().items()})
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert gradient(twin(twin.positions), twin.weight) == [[1], [1], [0]]


def test_weights_under_functional_dropout_join():
    w = nn.Parameter(st.ones(50))
    dropped = nn.dropout(w)
    assert gradient(dropped, w) == dropped.tolist() != w.tolist()


def eager_step(w):
    optim.SGD([w], lr=0.1).step((st.ones(2).trace() * w).sum().backward())


def compiled_step(w):
    st.compile(lambda: w.copy_(w + 1))()


@pytest.mark.parametrize("change", [eager_step, compiled_step, lambda w: w.fill_(0)])
def test_a_change_of_the_parameter_ends_the_history(w, change):
    kept = w.exp().sum() * 2
    change(w)
    with pytest.raises(st.TapeError, match="has changed since"):
        gradient(kept + 1, w)
    assert gradient(w * 3, w) == [3, 3]


def test_an_item_written_into_the_parameter_ends_it_too(w):
    kept = w * w
    w[0] = 5.0
    with pytest.raises(st.TapeError, match="has changed since"):
        gradient(kept, w)


def test_a_change_inside_a_compiled_function_is_seen_as_in_eager(w):
    def step(x):
        early = w * w
        w.copy_(w + 1)
        return (x.trace() * early).sum().backward()[w]

    with pytest.raises(st.TapeError, match="has changed since"):
        st.compile(step)(st.ones(2))


def test_a_change_after_joining_leaves_the_gradient_alone(w):
    loss = (st.ones(2).trace() * w.square()).sum()
    w.fill_(0)
    assert loss.backward()[w].tolist() == [2, 4]


@pytest.mark.parametrize(
    "edit", [lambda h: h.mul_(2), lambda h: h.fill_(0), copy.deepcopy, lambda h: h.__setitem__(0, 1.0) or h]
)
def test_an_edited_value_does_not_pass_on_a_stale_gradient(w, edit):
    with pytest.raises(st.TapeError, match="copied or edited"):
        gradient(edit(w * w), w)


def test_values_kept_from_earlier_steps_hold_no_old_arrays(w):
    log, average, arrays = [], w * 1, []
    for _ in range(5):
        squares = w.square()
        arrays += [weakref.ref(squares._data), weakref.ref(average._data)]
        log.append(squares.sum())
        average = 0.9 * average + 0.1 * w
        del squares
        eager_step(w)
    assert not any(array() is not None for array in arrays[:-2])


def test_a_long_loop_drops_its_history():
    w = nn.Parameter(st.ones(1 << 18))
    x = w * 1
    first = weakref.ref(x._data)
    for _ in range(100):
        x = x * 1
    assert first() is None
    with pytest.raises(st.TapeError, match=r"too many steps.*put_tape"):
        gradient(x, w)


def test_a_penalty_over_thousands_of_parameters_joins():
    weights = [nn.Parameter(st.ones(2)) for _ in range(3000)]
    assert gradient(sum(w.square().sum() for w in weights), weights[0]) == [2, 2]


def test_a_history_from_outside_makes_a_compiled_function_run_eagerly(w):
    compiled = st.compile(lambda x, h: (x.trace() * h).sum().backward()[w])
    with pytest.warns(UserWarning, match="computed from parameters outside"):
        assert [compiled(st.ones(2), w * n).tolist() for n in (2, 3)] == [[2, 2], [3, 3]]


def test_positions_and_data_share_a_capture():
    calls = []
    compiled = st.compile(lambda x: calls.append(1) or x + 1)
    assert compiled(st.arange(2)).tolist() == compiled(st.tensor([0, 1])).tolist() and len(calls) == 1


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(2)])
def test_training_is_not_skipped_unnoticed(layer):
    table = nn.Parameter(st.ones(4, 2))
    for given in (table, table[:3]):
        with pytest.raises(st.TapeError, match=r"trains only on taped input.*put_tape"):
            gradient(layer.train()(given), table)
    assert gradient(nn.Dropout(0.5).eval()(table[:3]), table)[0] == [1, 1]
