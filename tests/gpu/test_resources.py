"""What a program asks of CUDA: memory, contexts, streams and cuBLAS."""

import ctypes
import threading

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from tests.support.cupy_double import cuda, memory

MODES = pytest.mark.parametrize("wrap", [lambda f: f, st.compile], ids=["eager", "compiled"])


def in_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results.pop()


def held_bytes():
    return sum(pool.total_bytes() for pool in memory.pools)


def with_a_large_arena(x):
    return (x @ x.transpose()).softmax(axis=0).sum(axis=1)


def test_arrays_made_between_steps_do_not_cost_a_second_arena(gpu, pretended, monkeypatch):
    monkeypatch.setattr(memory, "shared", memory.MemoryPool())
    step, kept, held = st.compile(with_a_large_arena), [], []
    for _ in range(3):
        kept.append(st.ones(256, 4, device=gpu))
        step(kept[-1])
        held.append(held_bytes())
    assert held[-1] - held[0] < 256 * 256 * 4 / 2


def test_a_larger_arena_takes_the_place_of_a_smaller_one(gpu, pretended):
    step = st.compile(with_a_large_arena)
    step(st.ones(400, 1, device=gpu))
    held = held_bytes()
    step(st.ones(416, 1, device=gpu))
    assert held < held_bytes() < 1.5 * held


@MODES
def test_a_rank_opens_a_context_on_its_own_gpu_only(gpu, pretended, wrap):
    pretended.clear()
    model = nn.Linear(3, 2).to(gpu)
    optimizer = optim.SGD(model, lr=0.1)

    @wrap
    def step(x):
        loss = model(x.trace()).sum()
        optimizer.step(loss.backward(wrt=model))
        return loss.detach()

    loss = step(st.ones(4, 3, device=gpu))
    for read in (loss.item, loss.tolist, loss.numpy, lambda: st.from_dlpack(loss.data)):
        in_a_thread(read)
    assert pretended.contexts == {1}


def test_the_gpu_that_the_user_selected_stays_selected(gpu, pretended):
    (st.ones(2, device=gpu) + 1).tolist()
    assert pretended.current.device == 0


def test_a_step_leaves_another_threads_capture_alone(gpu, pretended):
    step, x = st.compile(lambda x: (x * 2).cumsum(axis=0)), st.ones(2, device=gpu)
    step(x)
    with cuda.Stream() as stream:
        stream.begin_capture()
        try:
            assert in_a_thread(lambda: step(x).tolist()) == [2, 4]
            assert "array kernel" in in_a_thread(step.explain)
        finally:
            stream.end_capture()


def test_a_call_waits_for_the_one_before_on_another_stream(gpu, pretended):
    step, x = st.compile(lambda x: x * 2), st.ones(2, device=gpu)
    with cuda.Stream() as first:
        step(x)
    with cuda.Stream() as second:
        step(x)
    assert second.awaited == [first]


@MODES
@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
def test_half_precision_products_are_not_widened(gpu, pretended, wrap, shape):
    x = st.ones(*shape, dtype="float16", device=gpu)
    assert (wrap(lambda x: x @ x)(x).numpy() == 3).all()
    assert pretended.products == [np.float16]


@pytest.mark.parametrize(("size", "by_cublas"), [(8, False), (512, True)])
def test_large_products_go_to_cublas(gpu, size, by_cublas):
    layer = nn.Linear(size, size)
    step, x = st.compile(lambda x: layer(x).sum(axis=0)), st.eye(size)
    expected = layer(x).sum(axis=0).numpy()
    layer.to(gpu)
    np.testing.assert_allclose(step(x.to(gpu)).numpy(), expected, atol=1e-3)
    assert ("matmul (array kernel)" in step.explain()) == by_cublas


@MODES
def test_fmod_keeps_every_digit_of_an_int64(gpu, wrap):
    a = np.array([2**62 + 1, -(2**62) - 1, 2**62 + 1, -(2**63), 7, -7])
    b = np.array([10, 10, -(2**61), -1, 7, -2])
    got = wrap(lambda a, b: a.fmod(b))(st.tensor(a, device=gpu), st.tensor(b, device=gpu))
    assert got.tolist() == np.fmod(a, b).tolist()


@pytest.mark.parametrize("copy", [None, True, False])
def test_dlpack_orders_the_tensors_own_stream(gpu, pretended, copy):
    st.ones(2, device=gpu).__dlpack__(stream=1, copy=copy)
    assert pretended.exports == [1]


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("copy", [None, True, False])
def test_dlpack_says_whether_it_copied(gpu, on_gpu, copy):
    capsule = st.ones(2, device=gpu if on_gpu else "cpu").__dlpack__(max_version=(1, 0), copy=copy)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    assert bool(ctypes.c_uint64.from_address(address + 24).value & 2) == (copy is not False)
