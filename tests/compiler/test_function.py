"""Signatures, the cache, errors and explain()."""

import dataclasses
import gc
import pickle
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim


class Batch(st.Dim): ...


class Seq(st.Dim): ...


@st.compile(cache_size=4)
def doubled(x):
    return x * 2


def counted(function, **options):
    captures = []
    return st.compile(lambda *a, **k: (captures.append(1), function(*a, **k))[1], **options), captures


def test_a_signature_is_shapes_names_dtypes_and_static_values():
    compiled, captures = counted(lambda x, factor=1: x * factor)
    calls = [
        (st.ones(2),),
        (st.ones(3),),
        (st.ones(Batch(3)),),
        (st.ones(Seq(3)),),
        (st.ones(3, dtype="float64"),),
        (st.ones(3), 2),
        (st.ones(3), float("nan")),
    ]
    for _ in range(2):
        for args in calls:
            result = compiled(*args)
            assert (repr(result.shape), result.dtype) == (repr(args[0].shape), args[0].dtype)
    assert len(captures) == len(calls)


def test_equal_numbers_of_different_types_are_different_signatures():
    compiled = st.compile(lambda x, factor: x * factor)
    x = st.tensor([1])
    assert [compiled(x, factor).dtype.kind for factor in (1, 1.0)] == ["i", "f"]
    assert [np.signbit(compiled(x, zero).item()) for zero in (0.0, -0.0)] == [False, True]


def test_containers_and_keywords_go_in_and_out():
    class Pair(NamedTuple):
        total: object
        note: str

    compiled = st.compile(
        lambda items, *, extra: {"pair": Pair(items[0] + items[1] + extra["x"], "ok"), "n": None}
    )
    for n in (1.0, 2.0, 3.0):
        result = compiled([st.tensor(n), st.tensor(n)], extra={"x": st.tensor(1.0)})
        assert (result["pair"].total.item(), result["pair"].note, result["n"]) == (2 * n + 1, "ok", None)


def test_arguments_of_any_layout():
    x = st.tensor(np.arange(24.0).reshape(4, 6))
    compiled = st.compile(lambda x: x + 1)
    for view in (x.transpose(), x[:, ::2], x.flip(0), x[:1].broadcast_to(4, 6)):
        np.testing.assert_array_equal(compiled(view).data, view.data + 1)


def test_a_module_is_a_function():
    model, x = nn.Linear(3, 2), st.ones(4, 3)
    np.testing.assert_allclose(st.compile(model)(x).data, model(x).data, atol=1e-6)


@pytest.mark.parametrize("read", [lambda x: x.item(), lambda x: x.numpy(), lambda x: bool(x > 0), float])
def test_reading_a_value_is_a_clear_error_that_changes_nothing(read):
    count = st.zeros()

    def peeks(x):
        count.copy_(count + 1)
        return read(x)

    with pytest.raises(st.CaptureError, match="cannot read a tensor's value"):
        st.compile(peeks)(st.ones())
    assert count.item() == 0


def test_a_value_that_depends_on_no_input_may_be_read():
    assert st.compile(lambda x: x * st.tensor([1.0, 2.0]).sum().item())(st.ones()).item() == 3


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"ndarray .* st\.tensor"):
        st.compile(lambda x: x)(np.ones(2))
    with pytest.raises(TypeError, match="expected a function"):
        st.compile(3)
    with pytest.raises(ValueError, match="cache_size"):
        st.compile(abs, cache_size=0)
    with pytest.raises(st.ShapeError, match="inner dimensions differ"):
        st.compile(lambda a, b: a @ b)(st.ones(2, 3), st.ones(4, 2))


def test_the_cache_evicts_the_least_recently_used_and_frees_it():
    compiled, captures = counted(lambda x: x.exp(), cache_size=2)
    compiled(st.ones(1001))
    ((replay,),) = compiled._replays.values()
    program = replay._runner._segments.parts[0][0]
    held = [weakref.ref(x) for x in (replay, *program._routines)]
    del replay, program
    for size in (2, 3, 2, 4, 2):
        compiled(st.ones(size))
    gc.collect()
    assert len(captures) == 4 and not any(reference() for reference in held)


def test_a_function_that_keeps_recompiling_warns_once():
    compiled = st.compile(lambda x, label: x)
    with pytest.warns(UserWarning, match=r"keeps recompiling \(8 times") as caught:
        for label in range(20):
            compiled(st.ones(1), label)
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_function_that_switches_the_mode_itself_settles():
    model = nn.Dropout(0.5)

    def evaluate(x):
        model.eval()
        y = model(x.trace()).detach()
        model.train()
        return y

    compiled, captures = counted(evaluate)
    assert all(compiled(st.ones(4)).tolist() == [1, 1, 1, 1] for _ in range(5)) and len(captures) <= 2


def test_explain_lists_kernels_and_changes_nothing():
    w, rng = st.ones(8, 8), np.random.default_rng(0)

    @st.compile
    def step(x):
        w.copy_(w + st.rand(rng, 8, 8))
        return (x @ w + 1).relu().to("float64").argsort(0)

    step(st.ones(Batch(4), 8))
    before = w.tolist(), rng.bit_generator.state
    text = step.explain()
    assert "step(float32[Batch(4), 8]): 4 kernels" in text and "memory" in text and "µs" in text
    assert "matmul, add, relu" in text and "argsort (array kernel)" in text
    assert (w.tolist(), rng.bit_generator.state) == before


def test_a_python_count_is_captured_again_only_if_it_is_used():
    calls, tally, steps = 0, {"calls": 0}, 0

    @st.compile
    def counting(x):
        nonlocal calls
        calls += 1
        tally["calls"] += 1
        return x + 1

    @st.compile
    def decaying(x):
        nonlocal steps
        steps += 1
        return x / steps

    with pytest.warns(UserWarning) as caught:
        assert [decaying(counting(st.tensor(5.0))).item() for _ in range(3)] == [6, 3, 2]
    assert [str(x.message).partition(",")[0] for x in caught] == [
        "counting advances calls only when captured",
        "counting advances tally['calls'] only when captured",
        "decaying is captured again at every call",
    ]
    assert calls == tally["calls"] == 1


def test_changing_a_container_argument_is_an_error():
    for change in (
        lambda cache: cache.append(cache[0] * 2),
        lambda cache: cache.__setitem__(0, cache[0] * 2),
    ):
        with pytest.raises(st.CaptureError, match="cannot change a list"):
            st.compile(change)([st.ones(2)])


def test_a_failed_capture_leaves_a_lazily_made_constant_usable():
    cache = {}

    def broken(x):
        cache.setdefault("mask", st.ones(2, 2).tril())
        return x.item()

    with pytest.raises(st.CaptureError):
        st.compile(broken)(st.ones())
    assert cache["mask"].tolist() == [[1, 0], [1, 1]]


def test_a_repeated_call_still_notices_what_differs():
    w = st.ones(2)
    compiled = st.compile(lambda a, b: a.copy_(a + w) * b)
    for odd in (st.ones(Batch(2)), st.ones(2, dtype="float64"), st.ones(2, 2)[:, 0]):
        for _ in range(3):
            compiled(st.ones(2), st.ones(2))
        result = compiled(odd, odd)
        assert (result.tolist(), repr(result.shape), result.dtype) == ([4, 4], repr(odd.shape), odd.dtype)


def test_a_repeated_call_still_notices_other_containers_and_values():
    @dataclasses.dataclass
    class Batch:
        x: object
        factor: float

    compiled = st.compile(lambda batch, **extra: batch.x * batch.factor + sum(extra.values()))
    x = st.ones()
    for other, expected in [({"a": 2}, 4), ({"a": 1, "b": 1}, 4), ({}, 2), ({"a": st.ones() * 5}, 7)]:
        assert [compiled(Batch(x, 2), a=1).item() for _ in range(3)] == [3, 3, 3]
        assert compiled(Batch(x, 2), **other).item() == expected
    assert compiled(Batch(x, 3), a=1).item() == 4


def test_a_compiled_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(st.compile(abs)))(st.tensor(-2.0)).item() == 2


def test_a_dataclass_keeps_what_post_init_adds():
    @dataclasses.dataclass
    class Batch:
        x: object
        width: int

        def __post_init__(self):
            self.scale, self.doubled, self.table = 1 / self.width, self.x * 2, table

    table = np.ones(1)
    compiled = st.compile(lambda batch: Batch(batch.doubled * batch.scale * batch.table[0], 1))
    for value, table[0] in [(1.0, 1), (2.0, 1), (3.0, 1), (3.0, 1), (3.0, 5)]:
        assert compiled(Batch(st.tensor(value), 4)).doubled.item() == value * table[0]
    batch = Batch(st.ones(), 4)
    batch.scale = 1.0
    assert compiled(batch).x.item() == 10
    with pytest.raises(st.CaptureError, match="cannot change"):
        st.compile(lambda batch: setattr(batch, "scale", 2.0))(batch)


def test_gradients_that_are_passed_in_can_be_clipped():
    w = nn.Parameter(st.ones(1))
    clip, captures = counted(lambda grads: optim.clip_grad_norm_(grads, [w], 2.0))
    for slope in (1.0, 5.0, 7.0):
        grads = (w.trace() * slope).sum().backward(wrt=[w])
        assert (clip(grads).item(), grads[w].item()) == pytest.approx((slope, min(slope, 2)))
    assert len(captures) == 1


def test_load_state_dict_copies_afresh_at_each_call():
    def tied():
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        model[1].weight = model[0].weight
        return model

    online, target = tied(), tied().to("float64")
    sync, captures = counted(lambda: target.load_state_dict(online.state_dict()))
    for value in (1.0, 2.0, 3.0):
        online[0].weight.fill_(value)
        assert sync() == ([], [], [])
        online[0].weight.fill_(0)
        assert target[1].weight.tolist() == [[value] * 2] * 2
    assert len(captures) == 1
    with pytest.raises(st.ShapeError, match="missing from the source"):
        st.compile(lambda: target.load_state_dict({}))()
