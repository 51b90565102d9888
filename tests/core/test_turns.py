"""Other threads see a tensor before a step or after it, never during it."""

import concurrent.futures
import contextlib
import copy
import os
import threading
import time

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._core.turns import in_turn, turns


class Counters(nn.Module):
    """Each step adds 1 to every element. One tensor is written in place, and one is replaced."""

    def __init__(self):
        self.large, self.small = nn.Parameter(st.zeros(512, 512)), nn.Parameter(st.zeros(2))
        self.optimizer = optim.SGD([self.large, self.small], lr=1)

    def step(self):
        self.optimizer.step((-self.large.trace().sum() - self.small.trace().sum()).backward())


@contextlib.contextmanager
def repeating(step):
    step()
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            step()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


@pytest.mark.parametrize("wrap", [lambda step: step, st.compile], ids=["eager", "compiled"])
def test_a_snapshot_is_of_one_step_and_never_changes(wrap, tmp_path):
    model, path = Counters(), tmp_path / "x.safetensors"

    reversed_rows = st.compile(lambda: model.large[::-1] + 0)

    def through(save):
        save(path)
        return [x for name, x in st.load(path).items() if name.endswith(("large", "small"))]

    ways = [
        lambda: model.state_dict().values(),
        lambda: through(model.save),
        lambda: through(lambda path: st.save_checkpoint(path, large=model.large, small=model.small)),
        lambda: [model.large.detach()],
        lambda: [model.large.data],
        lambda: [reversed_rows()],
        lambda: [model.large[1:]],
        lambda: [copy.deepcopy(model.large)],
    ]
    with repeating(wrap(model.step)):
        for take in ways * 6:
            time.sleep(0.002)
            snapshot = list(take())
            first = np.asarray(snapshot[0]).flat[0]
            time.sleep(0.002)
            assert {value for x in snapshot for value in np.unique(np.asarray(x))} == {first}
    assert first > 1


def test_steps_of_several_threads_lose_no_update():
    model = Counters()
    steps = [model.step, st.compile(model.step), st.compile(model.step)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda step: [step() for _ in range(60)], steps))
    assert {*np.unique(model.large.data), *model.small.data} == {180}


@contextlib.contextmanager
def another_thread_in_turn(x):
    entered, leave = threading.Event(), threading.Event()
    thread = threading.Thread(target=in_turn, args=([x.id], lambda: (entered.set(), leave.wait())))
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        leave.set()
        thread.join()


def test_only_the_tensors_of_a_turn_wait_for_it():
    busy, free = st.ones(2), st.ones(2)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with another_thread_in_turn(busy):
            waiting = pool.submit(busy.detach)
            assert pool.submit(lambda: (free + 1).tolist()).result(timeout=60) == [2, 2]
            assert not concurrent.futures.wait([waiting], timeout=0.02).done
        assert waiting.result(timeout=60).tolist() == [1, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_waits_for_no_thread_of_its_parent():
    with another_thread_in_turn(st.ones(2)):
        if not (child := os.fork()):
            os._exit(len(turns))
    assert os.waitpid(child, 0)[1] == 0
