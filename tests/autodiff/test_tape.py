import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapetape as st
from shapetape import nn


def test_ids():
    x = st.ones(2)
    assert x.id == x.trace().id == x.traced().id == x.duplicate().id == x.phantom().id
    assert len({x.id, x.clone().id, x.detach().id, (x + 0).id}) == 4
    assert isinstance(x.tape, st.NoneTape)
    assert isinstance(x.trace().tape, st.OwnedTape)


@pytest.mark.parametrize("swap", [False, True])
def test_tapes_merge_in_either_order(swap):
    x, y = st.tensor(3.0), st.tensor(5.0)
    long, short = x.trace() * x * 2 * 1, y.trace() * 4
    grads = (short + long if swap else long + short).backward()
    assert (grads[x].item(), grads[y].item()) == (12, 4)


def test_a_result_used_on_two_branches():
    x = st.tensor(3.0)
    for combine in (lambda h: 2 * h + 0 * h, lambda h: 0 * h + 2 * h):
        traced = x.trace()
        assert combine(traced * traced).backward()[x].item() == 12


def test_gradient_reaches_a_duplicate_on_a_tape_merged_later():
    x = st.tensor(2.0)
    h = x.trace() * 3
    other = st.tensor(5.0).trace() * h.duplicate() * 1 * 1
    assert (other + h).backward()[x].item() == 18


def test_split_and_put_tape():
    x = st.tensor([1.0, 2.0])
    bare, tape = (x.trace() * 2).split_tape()
    assert isinstance(bare.tape, st.NoneTape)
    grads = (bare.put_tape(tape) * 3).sum().backward()
    assert grads[x].tolist() == [6, 6]
    assert grads[bare.phantom()].tolist() == [3, 3]


def test_misuse_is_refused():
    x = st.ones(2)
    with pytest.raises(st.TapeError, match="already has a tape"):
        x.trace().trace()
    with pytest.raises(st.TapeError, match="duplicate"):
        x.trace().clone()
    with pytest.raises(st.TapeError, match="no tape"):
        x.sum().backward()
    with pytest.raises(st.ShapeError, match="scalar"):
        x.trace().backward()
    with pytest.raises(st.TapeError, match="int64"):
        x.trace().argmax().backward()
    with pytest.raises(st.TapeError, match="detach"):
        np.asarray(x.trace())
    with pytest.raises(st.TapeError):
        copy.deepcopy(x.trace().tape)


def test_a_spent_tape_is_refused_everywhere():
    x = st.ones(2)
    hidden = x.trace() * 2
    loss = hidden.sum()
    first = loss.backward(keep=True)
    assert loss.backward()[x].tolist() == first[x].tolist() == [2, 2]
    for use in (loss.backward, hidden.exp, lambda: x.trace() + hidden, lambda: x.put_tape(hidden.tape)):
        with pytest.raises(st.TapeError, match="spent"):
            use()
    assert (loss.detach() + 1).item() == 5


def test_backward_frees_what_was_recorded():
    hidden = st.ones(5).trace().exp()
    array = weakref.ref(hidden._data)
    loss = hidden.tanh().sum()
    del hidden
    assert array() is not None
    loss.backward()
    assert array() is None


def test_wrt_skips_the_rest():
    x, w, unused = st.ones(2), st.ones(2), st.ones(2)
    hidden = x.trace() * w
    grads = hidden.sum().backward(wrt=iter([w, hidden, unused]))
    assert [t in grads for t in (w, hidden, x, unused)] == [True, True, False, False]
    assert grads.get(x) is None
    with pytest.raises(st.TapeError, match="took no part"):
        grads[unused]


def test_a_bad_wrt_leaves_the_tape_usable():
    x = st.ones(2)
    loss = x.trace().sum()
    with pytest.raises(TypeError, match="wrt"):
        loss.backward(wrt="x")
    assert loss.backward()[x].tolist() == [1, 1]


def test_a_lost_gradient_is_not_hidden_by_an_edit():
    w, buffer = nn.Parameter(st.ones(2)), st.zeros(2)
    buffer.copy_(w)
    with pytest.raises(st.TapeError, match="off the tape"):
        st.ones(2).trace() * buffer
    with pytest.raises(st.TapeError, match="detach"):
        buffer.copy_(w.trace())


def test_a_value_computed_from_a_duplicate_off_the_tape():
    x = st.ones(2).trace()
    hidden = x * 2
    with pytest.raises(st.TapeError, match="duplicate"):
        hidden + hidden.duplicate().exp()
    assert (hidden + x.duplicate() * 5).tolist() == [7, 7]


def test_a_parameter_of_another_dtype_gets_its_gradient():
    w = nn.Parameter(st.ones(2))
    gradient = (st.ones(2, dtype="float64").trace() * w).sum().backward()[w]
    assert (gradient.tolist(), gradient.dtype) == ([1, 1], np.float32)


def test_no_edit_changes_a_recorded_gradient():
    source = np.array([1.0, 2.0], np.float32)
    x, w = st.tensor(source), st.tensor([3.0, 4.0])
    view = w.data
    loss = (x.trace() * w).sum()
    source[:] = 9
    w.copy_(0)
    with x.mut_data() as array:
        array[:] = 7
    grads = loss.backward()
    assert (grads[x].tolist(), grads[w].tolist(), view.tolist()) == ([3, 4], [1, 2], [3, 4])


def test_a_long_chain_needs_no_recursion():
    x = st.tensor(1.0)
    y = x.trace()
    for _ in range(100_000):
        y = y + 1
    assert y.backward(keep=True)[x].item() == 1
    del y
    gc.collect()


def test_many_tapes_merge():
    xs = [st.tensor(1.0) for _ in range(5000)]
    total = st.tensor(0.0)
    for x in xs:
        total = x.trace() * 2 + total
    assert total.backward()[xs[0]].item() == 2


def test_threads_share_nothing():
    w = nn.Parameter(st.ones(3))

    def work(k):
        return {(st.full((3,), float(k)).trace() * w).sum().backward()[w].sum().item() for _ in range(200)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{0}, {3}, {6}, {9}]


def test_gradients_accumulate():
    a, b = st.ones(2), st.ones(2)
    first, second = (a.trace() * 2).sum().backward(), (a.trace() * b).sum().backward()
    mean = sum([first, second]) / 2
    assert (mean[a].tolist(), mean[b].tolist(), first[a].tolist()) == ([1.5, 1.5], [0.5, 0.5], [2, 2])
    mean[a] = st.zeros(2)
    assert (mean * st.tensor(4.0))[a].tolist() == [0, 0]
    with pytest.raises(st.ShapeError):
        mean[a] = st.zeros(3)


def test_backward_from_a_cotangent():
    x, v = st.tensor([1.0, 2.0]), st.tensor([3.0, 5.0], dtype="float64")
    for run in (lambda f: f, st.compile):
        gradient = run(lambda x, v: x.trace().square().backward(gradient=v)[x])(x, v)
        assert (gradient.tolist(), gradient.dtype) == ([6, 20], np.float32)
    with pytest.raises(st.ShapeError, match=r"backward: shapes differ.*\(2,\) and \(1,\)"):
        x.trace().backward(gradient=v[:1])
    with pytest.raises(st.ShapeError, match="pass gradient="):
        x.trace().backward(v)
