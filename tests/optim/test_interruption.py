"""An eager step happens whole or not at all."""

import inspect
import itertools
import sys
import tracemalloc

import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._core.turns import turns
from shapetape._tensor import updates


def gradients_of(parameters):
    grads = st.Gradients()
    for parameter in parameters:
        grads[parameter] = st.ones_like(parameter)
    return grads


def failing_at(moment, error):
    """A trace function that raises before the line or the return with this number."""
    events = itertools.count()

    def trace(frame, event, argument):
        # Python would ignore an error in a generator that it is closing.
        if (
            "shapetape" not in frame.f_globals.get("__name__", "")
            or frame.f_code.co_flags & inspect.CO_GENERATOR
        ):
            return None
        if next(events) == moment:
            raise error
        return trace

    return trace


@pytest.mark.parametrize(
    ("make", "error"),
    [(optim.Adam, KeyboardInterrupt), (lambda groups: optim.SGD(groups, 0.1, momentum=0.5), MemoryError)],
    ids=["Adam", "SGD"],
)
def test_an_error_at_any_line_leaves_the_state_before_or_after_the_step(make, error):
    kinds = [((200, 200), "float32"), ((3,), "float32"), ((200, 200), "float16"), ((), "float32")]
    parameters = [nn.Parameter(st.zeros(*shape, dtype=dtype)) for shape, dtype in kinds]
    optimizer = make([{"params": parameters[:2]}, {"params": parameters[2:]}])
    grads, tracing = gradients_of(parameters), sys.gettrace()
    optimizer.step(grads)
    live = [*parameters, *optimizer._state().values()]
    start = [x.clone() for x in live]

    def state():
        return tuple(x.data.flat[-1] for x in live)

    before = state()
    optimizer.step(grads)
    outcomes = {before: 0, state(): 0}
    for moment in itertools.count():
        for x, old in zip(live, start):
            x.copy_(old)
        sys.settrace(failing_at(moment, error))
        try:
            optimizer.step(grads)
            break
        except error:
            pass
        finally:
            sys.settrace(tracing)
        outcomes[state()] += 1
        assert not turns
    assert len(outcomes) == 2 and all(outcomes.values())


@pytest.mark.parametrize(
    ("size", "dtype"), [(100_000, "float32"), (100_000, "float16"), (8000, "float32")], ids=str
)
def test_a_step_keeps_no_second_copy_of_the_state(monkeypatch, size, dtype):
    monkeypatch.setattr(updates, "_STAGED_BYTES", 100_000)
    parameters = [nn.Parameter(st.zeros(size, dtype=dtype)) for _ in range(40)]
    optimizer, grads = optim.Adam(parameters), gradients_of(parameters)
    optimizer.step(grads)
    tracemalloc.start()
    try:
        optimizer.step(grads)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(x.data.nbytes for x in optimizer.state_dict().values()) / 4
