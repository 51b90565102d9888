"""A compiled function follows the Python values that it reads, or says that it cannot."""

import argparse
import contextlib
import dis
import functools
import logging
import os
import random
import sys
import threading
import types
import warnings

import coverage
import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._compiler.jit import compiled, guards, replay
from shapetape._compiler.jit.watch import bytecode, outside, stepping
from shapetape._graph.interpreter import Interpreter
from shapetape._kernels.cpu.runtime.identity_check import IdentityCheck
from tests.support.python_changes import CHANGES, PRELUDE, UNFOLLOWABLE, UNRELATED
from tests.support.python_programs import random_program

# Enough for the first checks, which go through the guards one by one, and for the generated ones.
CALLS = 6


@pytest.fixture(autouse=True)
def captures(monkeypatch):
    """The captures so far. They are interpreted, as compiling hundreds would take long."""
    made, capture = [], compiled.CapturedCall
    monkeypatch.setattr(compiled, "CapturedCall", lambda *args: made.append(1) or capture(*args))
    monkeypatch.setattr(replay, "runner_for", lambda graph, *_: Interpreter(graph))
    yield made
    os.environ.pop("A_SETTING", None)
    sys.modules.pop("a_setting", None)


def program(setup, factor, stack=None):
    space = {"__name__": "program", "stack": stack}
    exec(f"{PRELUDE}\n{setup}\ndef function(x): return x * ({factor})", space)
    return space


def values(function, calls=CALLS):
    return [function(st.ones(dtype="float32")).item() for _ in range(calls)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_followed(name, captures):
    setup, factor, change = CHANGES[name]
    for calls in (1, CALLS):
        with contextlib.ExitStack() as stack:
            space = program(setup, factor, stack)
            step = st.compile(space["function"])
            values(step, min(calls, 2))
            captures.clear()
            before = values(step, calls)
            assert len(captures) <= (calls == 1) and before == values(space["function"], calls)
            exec(change, space)
            after = values(step, 2)
            assert after == pytest.approx(values(space["function"], 2)) and after[0] != before[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", UNRELATED)
def test_an_unrelated_change_causes_no_capture(name, captures):
    setup, factor, change = UNRELATED[name]
    space = program(setup, factor)
    step = st.compile(space["function"])
    values(step)
    exec(change, space)
    assert values(step) == values(space["function"]) and len(captures) == 1


@pytest.mark.parametrize("name", UNFOLLOWABLE)
def test_what_cannot_be_followed_is_right_and_warns_once(name):
    setup, factor, cause = UNFOLLOWABLE[name]
    expected = values(program(setup, factor)["function"], 10)
    with pytest.warns(UserWarning) as caught:
        assert values(st.compile(program(setup, factor)["function"]), 10) == expected
    assert len(caught) == 1 and cause in str(caught[0].message) and caught[0].filename == __file__
    assert "tensor" in str(caught[0].message).partition(";")[2]


@pytest.mark.parametrize(
    "factor",
    [
        "time.time()",
        "np.random.default_rng().random()",
        "random.Random().random()",
        "len(open(os.devnull).name)",
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_asking_the_world_warns(factor, captures):
    with pytest.warns(UserWarning, match="captured again at every call"):
        values(st.compile(program("", factor)["function"]), 3)
    assert len(captures) == 3


@pytest.mark.filterwarnings("error")
def test_assignments_are_repeated_without_new_captures(captures):
    model, state = nn.Sequential(nn.Linear(1, 1), nn.Dropout(1.0)), {}

    def step(training):
        def run(x):
            model.train(training).requires_grad_(training)
            state["phase"] = training
            return model[1](x.trace()).detach()

        return st.compile(run)

    steps = {training: step(training) for training in (True, False)}
    for training in [True, False] * CALLS:
        assert steps[training](st.ones(1)).item() == (not training)
        assert model[1].training == model[0].weight.requires_grad == state["phase"] == training
    assert len(captures) == 2


def test_most_guards_of_a_training_step_are_checked_natively():
    model = nn.Linear(1, 1)
    optimizer = optim.SGD(model, lr=0.1)
    step = st.compile(lambda x: optimizer.step(model(x.trace()).sum().backward(wrt=model)))
    step(st.ones(1))
    ((captured,),) = step._replays.values()
    check = IdentityCheck()
    others = [guard.place.name for guard in captured.guards if not guards._locate(guard, check)]
    native = check.finish()
    assert len(others) <= 2 < len(captured.guards) / 5 and native(), others
    model.bias = None
    assert not native()


@pytest.mark.filterwarnings("error")
def test_a_rate_that_is_set_by_group_and_a_factor_of_gradients_become_inputs(captures):
    def train(wrap):
        st.seed(0)
        layer = nn.Linear(3, 1)
        optimizer = optim.SGD(layer, lr=0.1)

        @wrap
        def step(x, rate, count):
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step(layer(x.trace()).square().sum().backward(wrt=layer) / count)
            return layer.weight * optimizer.lr

        return [step(st.ones(3), 0.1 / n, n).tolist() for n in range(1, 12)]

    np.testing.assert_allclose(train(st.compile), train(lambda f: f), rtol=1e-5)
    assert len(captures) <= 3


@pytest.mark.parametrize("kind", [argparse.Namespace, types.SimpleNamespace])
def test_a_namespace_as_an_argument_is_followed(kind):
    scaled, options = st.compile(lambda x, options: x * options.scale), kind(scale=2)
    assert [scaled(st.ones(), options).item() for options.scale in (2, 2, 2, 3)] == [2, 2, 2, 3]
    assert scaled(st.ones(), kind(scale=5)).item() == 5


def test_gradients_that_are_kept_outside_get_their_values():
    layer, kept = nn.Linear(3, 1), {"total": 0}

    @st.compile
    def accumulate(x):
        kept["total"] = kept["total"] + layer(x.trace()).sum().backward(wrt=layer)

    for value in (1, 2, 4):
        accumulate(st.ones(3) * value)
    assert kept["total"][layer.weight].tolist() == [[7, 7, 7]]


def test_a_mutable_argument_is_followed():
    config = program("", "1")["Plain"](a=1.0)
    step = st.compile(lambda x, config: x * config.a)
    for config.a in (1.0, 3.0):
        assert [step(st.ones(), config).item() for _ in range(CALLS)] == [config.a] * CALLS


VARYING = [
    "a",
    "-(1 - a) ** 2 / 3 + math.exp(-a)",
    "min(1.0, n / 9) * max(a, 0.7)",
    "(n + 1) * 0.5",
    "a if a > 1 else -a",
    "np.float64(2) * np.sqrt(a)",
    "x.lerp(x * 3, a) + x.clamp(max=a) + st.maximum(x, a) + st.where(x > a, a, x) + (x * 2) ** a",
    "st.grad(lambda v: (v * a / (a + 1) - a).square())(x)",
    "sum(x * weight for weight in d.values())",
    "(lambda *args, **kwargs: args[0] * kwargs['b'])(c.a, b=w[0])",
    "m(x) + m(x)",
    "st.tensor(a) + st.zeros().copy_(a) + (x > 0) * a + st.ones(dtype='int64') / a",
    "st.while_loop(lambda v: v < 9, lambda v: v + a, x) + st.scan(lambda v, _: (v * a, v), x, length=2)[0]",
    "x * C.a * half",
]
# Their values decide more than arithmetic, so each is a capture.
PINNED = [
    "st.ones(n + 1).sum() + st.ones(30)[:n].sum()",
    "sum(range(n))",
    "len(str(a))",
    "sum(d.values())",
    "int(a * 4) + round(a, 1)",
    "np.array([a])[0]",
    "st.full((2,), a).sum()",
    "st.Operation('op', (lambda b: lambda v: v * b)(a))(x)",
    "(st.ones(dtype='int64') * n).to('float32')",
    "a.real",
    "{a: 1.0}.get(0.5, 2.0)",
]
_NUMBERS = """
class C: pass
class M(nn.Module):
    def forward(self, x): return x * self.a
c, m, d, w = C(), M(), {}, [0]
def put(step):
    global a, n, half
    n = step
    a = c.a = m.a = C.a = d['a'] = d['b'] = w[0] = 0.125 + step / 8
    half = np.float32(a)
"""


@pytest.mark.parametrize("factor", VARYING + PINNED)
def test_a_number_that_changes_often_becomes_an_input(factor, captures):
    space = program(_NUMBERS, factor)
    step = st.compile(space["function"])
    with warnings.catch_warnings(action="error" if factor in VARYING else "ignore"):
        for number in [*range(20), *range(5)]:
            space["put"](number)
            assert values(step, 1) == pytest.approx(values(space["function"], 1), rel=1e-5)
            assert type(space["n"]) is int
    assert factor in PINNED or len(captures) <= 6


@pytest.mark.filterwarnings("error")
def test_annealed_training_follows_eager_with_few_captures(monkeypatch, captures):
    monkeypatch.undo()
    runs = []
    for wrap in (lambda f: f, st.compile):
        st.seed(0)
        model = nn.Linear(3, 1)
        optimizer = optim.SGD(model, lr=0.1)

        @wrap
        def step(x, beta, *, count, model=model, optimizer=optimizer):
            optimizer.lr = beta / 4
            y = model(x.trace())
            loss = (y - 1).square().mean() * (count / 20) + beta * y.abs().mean() * model.scale
            optimizer.step(loss.backward(wrt=model))
            return loss.detach()

        runs.append([])
        for count in range(20):
            model.scale = 0.9**count
            runs[-1].append(step(st.ones(2, 3), count / 40, count=count).item())
    np.testing.assert_allclose(*runs, rtol=1e-5)
    assert step.explain().count("step(") <= 5
    with pytest.raises(ValueError, match="lr must be"):
        step(st.ones(2, 3), -1.0, count=1)


@pytest.mark.parametrize("seed", range(25))
def test_generated_programs_agree_with_a_capture_at_every_call(seed):
    source, changes = random_program(random.Random(seed))
    eager, space = program(source, "step(x)"), program(source, "step(x)")
    step = st.compile(space["function"], verify=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error")
        warnings.filterwarnings("ignore", ".*keeps recompiling")
        for change in changes:
            exec(change, eager), exec(change, space)
            assert values(step, 1) == pytest.approx(values(eager["function"], 1), rel=1e-4), source


_SIZED = """
c = Plain(short=1.0, long=1.0, limit=99, by_length={n: 1.0 for n in range(99)}, each=[1.0] * 99)
attention = nn.MultiheadAttention(2, 1)
def checked(x):
    (n,) = x.shape
    assert n <= c.limit
    if n > c.limit:
        raise ValueError(f"{n} is too long")
    y = x.reshape(1, n, 1)[:, : n - 1] * st.ones(1, 1, 2) * c.long / math.sqrt(x.shape[-1] * 2)
    return attention(y, y, y)[0].sum() + st.arange(len(x)).sum()
def caught(x):
    try:
        assert len(x) < 8
    except AssertionError:
        return c.long
    return c.short
"""


@pytest.mark.parametrize(
    "factor",
    [
        "checked(x)",
        "caught(x)",
        "c.long if len(x) > 7 else c.short",
        "c.long if x.shape[0] // 8 else c.short",
        "(c.short, c.long)[len(x) > 7] if len(x) % 99 else 0",
        "c.by_length[len(x)]",
        "c.each[x.shape[0]]",
        "getattr(c, ['short', 'long'][min(len(x) // 8, 1)])",
        "sum(part.sum() * c.each[n + 8] for n, part in enumerate(x.split(8)))",
    ],
)
def test_a_new_length_is_followed_again_unless_lengths_decide_nothing(factor, monkeypatch):
    runs, run = [], stepping.Stepper.run
    monkeypatch.setattr(stepping.Stepper, "run", lambda *args: runs.append(1) or run(*args))
    space = program(_SIZED, factor)
    step, inputs = st.compile(space["function"]), [st.ones(n) for n in (3, 4, 5, 6, 9, 9)]
    with warnings.catch_warnings(action="ignore"):
        for x in inputs:
            step(x)
        assert (len(runs) == 2) == (factor == "checked(x)")
        space["c"].long = space["c"].by_length[9] = space["c"].each[9] = 3.0
        for x in reversed(inputs):
            np.testing.assert_allclose(step(x).data, space["function"](x).data, rtol=1e-5)


def test_verifying_finds_what_escapes_the_guards(monkeypatch):
    monkeypatch.setattr(outside.Outside, "read_attribute", lambda *args: None)
    monkeypatch.setenv("SHAPETAPE_VERIFY_CAPTURES", "1")
    space = program("c = Plain(a=1.5)", "c.a")
    step = st.compile(space["function"])
    assert values(step) == [1.5] * CALLS
    space["c"].a = 2.5
    with pytest.raises(st.CaptureError, match=r"had v1 = mul\(v0, 1.5\).* now has v1 = mul\(v0, 2.5\)"):
        values(step)


def test_verifying_refuses_a_draw():
    step = st.compile(program("", "random.random()")["function"], verify=True)
    with pytest.warns(UserWarning), pytest.raises(st.CaptureError, match=r"st\.rand"):
        values(step)


def follows(calls=2):
    space = program("c = Plain(a=1.0)\ndef get():\n  b = c.a\n  return b", "get()")
    step = st.compile(space["function"])
    before = values(step, calls)
    space["c"].a = 3.0
    return before + values(step, calls) == [1.0] * calls + [3.0] * calls


@pytest.mark.filterwarnings("error")
def test_a_debugger_goes_on_seeing_every_line(captures):
    events = []

    def debugger(frame, event, argument):
        if frame.f_code.co_name == "get" and frame.f_globals["__name__"] == "program":
            events.append((event, frame.f_locals.get("b")))
            return debugger

    earlier = sys.gettrace()
    sys.settrace(debugger)
    try:
        assert follows() and sys.gettrace() is debugger
    finally:
        sys.settrace(earlier)
    assert (
        events[:4] == [("call", None), ("line", None), ("line", 1.0), ("return", 1.0)] and len(captures) == 2
    )


@pytest.mark.filterwarnings("error")
def test_coverage_goes_on_measuring(tmp_path, captures):
    file = tmp_path / "measured.py"
    file.write_text(
        "def step(x):\n    y = x * w[0]\n    return y\n\ndef later():\n    return 1\n", encoding="utf-8"
    )
    space = {"w": [1.0], "__name__": "measured", "__file__": str(file)}
    exec(compile(file.read_text(encoding="utf-8"), str(file), "exec"), space)
    step, measure = st.compile(space["step"]), coverage.Coverage(data_file=None, include=str(file))
    with measure.collect():
        before = values(step)
        space["w"][0] = 3.0
        assert (before[-1], values(step)[0], space["later"]()) == (1, 3, 1)
    assert sorted(measure.get_data().lines(str(file))) == [2, 3, 6] and len(captures) == 2


def test_a_capture_that_a_debugger_interrupts_is_not_reused(captures):
    earlier = sys.gettrace()
    space = program("a = 1.0", "sys.settrace(None) or a")
    with pytest.warns(UserWarning, match="a debugger"):
        values(st.compile(space["function"]), 3)
    sys.settrace(earlier)
    assert len(captures) == 3


def test_a_call_from_a_debuggers_prompt_is_right():
    earlier, results = sys.gettrace(), []
    with pytest.warns(UserWarning, match="a debugger"):
        sys.settrace(lambda *event: results or results.append(follows()))
        (lambda: None)()
        sys.settrace(earlier)
    assert results == [True]


def test_a_thread_that_runs_the_same_code_meanwhile_hides_nothing():
    space = program("a = 1.0\ndef get(pause): return pause() or a", "get(pause)")
    go, done = threading.Semaphore(0), threading.Semaphore(0)

    def other():
        go.acquire()
        space["get"](int)
        done.release()

    # Only the first capture is paused, by a logger, whose work is not followed.
    def pause(record):
        if thread.is_alive():
            go.release()
            done.acquire()
            thread.join()

    log = logging.Logger("pausing")
    log.addFilter(pause)
    space["pause"] = functools.partial(log.error, "")
    (thread := threading.Thread(target=other)).start()
    step = st.compile(space["function"])
    assert values(step, 1) == [1]
    space["a"] = 3.0
    assert values(step, 1) == [3]


def test_two_threads_may_capture_at_once():
    """Python 3.12 crashes if a frame asks for instructions in a thread that has no trace function yet."""
    results = []
    other = threading.Thread(target=lambda: results.append(st.compile(lambda x: x + 1)(st.ones()).item()))

    def double(x):
        other.start()
        other.join()
        return x * 2

    with warnings.catch_warnings(action="ignore"):  # That a thread's state cannot be followed.
        assert st.compile(double)(st.ones() * 3).item() == 6 and results == [2]


def test_a_forked_child_does_not_wait_for_its_parents_capture():
    step = st.compile(lambda x: x * 2)
    holder = threading.Thread(target=step._lock.acquire)
    holder.start()
    holder.join()
    assert not step._lock.acquire(blocking=False)
    compiled._unlock_all()  # As in the child.
    assert values(step, 1) == [2]


def test_an_unknown_interpreter_is_right_and_warns(monkeypatch):
    monkeypatch.setattr(stepping, "can_read_frames", lambda: False)
    with pytest.warns(UserWarning, match="version of Python"):
        assert follows()


def test_the_depth_of_the_stack_agrees_with_pythons_compiler():
    """A depth that is too great would read a slot that holds no object."""
    import asyncio.base_events
    import dataclasses

    pending = [
        compile(open(module.__file__, encoding="utf-8").read(), "", "exec")  # noqa: SIM115
        for module in (asyncio.base_events, dataclasses, contextlib)
    ]
    for code in pending:
        pending += [x for x in code.co_consts if isinstance(x, type(code))]
        steps = list(dis.get_instructions(code))
        depths = bytecode._depths(code, steps)
        assert min(depths.values()) >= 0 and max(depths.values()) <= code.co_stacksize, code
        assert all(depths.get(x.offset, 1) == 1 for x in steps if x.opname == "RETURN_VALUE"), code
