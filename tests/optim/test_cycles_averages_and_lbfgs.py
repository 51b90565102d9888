"""The one-cycle and plateau schedules, averaged weights and L-BFGS, against PyTorch."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau, SequentialLR
from tests.support.pytorch import assert_close, torch

START = np.array([-1.2, 1.0, 0.5])
EAGER_AND_COMPILED = pytest.mark.parametrize("run", [lambda f: f, st.compile], ids=["eager", "compiled"])


def both(start=START):
    with st.default_dtype("float64"):
        return nn.Parameter(start), torch.tensor(start, requires_grad=True)


def rosenbrock(w):
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


@pytest.mark.parametrize(
    ("name", "options", "run", "size"),
    [
        ("AdamW", {}, st.compile, 3),
        ("Adam", {"three_phase": True, "anneal_strategy": "linear"}, lambda f: f, 50_000),
        ("SGD", {"pct_start": 0.45}, st.compile, 3),
        ("RMSprop", {}, st.compile, 3),
        ("SGD", {"cycle_momentum": False}, lambda f: f, 3),
    ],
)
@pytest.mark.filterwarnings("error:.*keeps recompiling")
def test_one_cycle(name, options, run, size):
    ours, theirs = both(np.resize(START, size))
    optimizer, reference = getattr(optim, name)([ours]), getattr(torch.optim, name)([theirs])
    schedule = OneCycleLR(optimizer, 0.05, 12, **options)
    their_schedule = torch.optim.lr_scheduler.OneCycleLR(reference, 0.05, 12, **options)

    @run
    def step():
        optimizer.step(ours.trace().sin().sum().backward())
        schedule.step()

    for _ in range(12):
        for key in {"lr", "betas", "momentum"} & set(optimizer.param_groups[0]):
            assert optimizer.param_groups[0][key] == pytest.approx(reference.param_groups[0][key])
        step()
        reference.zero_grad()
        theirs.sin().sum().backward()
        reference.step()
        their_schedule.step()
    assert_close(ours, theirs)
    with pytest.raises(ValueError, match="past the end of its 12 steps"):
        step()


def test_one_cycle_resumes_and_refuses_what_it_cannot_do():
    first, second = (OneCycleLR(optim.Adam([st.zeros(1)]), 0.1, epochs=2, steps_per_epoch=5) for _ in "ab")
    first.step()
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    assert (second.optimizer.betas, second.optimizer.lr) == (first.optimizer.betas, first.optimizer.lr)
    with pytest.raises(ValueError, match="cycle_momentum=False"):
        SequentialLR(first.optimizer, [first], [])
    with pytest.raises(ValueError, match="give total_steps"):
        OneCycleLR(first.optimizer, 0.1)
    with pytest.raises(ValueError, match="2 values for 1 groups"):
        OneCycleLR(first.optimizer, [0.1, 0.2], 5)


@EAGER_AND_COMPILED
@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1, "cooldown": 2, "min_lr": 0.05},
        {"mode": "max", "threshold_mode": "abs", "threshold": 0.1},
    ],
)
def test_plateau(run, options):
    options = {"patience": 0, "factor": 0.5, **options}
    ours, theirs = both()
    schedule = ReduceLROnPlateau(optim.SGD([ours], lr=1.0), **options)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([theirs], lr=1.0), **options)
    step = run(schedule.step)
    for metric in [*np.random.default_rng(0).normal(size=30), np.nan]:
        step(st.tensor(metric, "float64"))
        reference.step(metric)
        assert (schedule.get_last_lr(), schedule.best) == (reference.get_last_lr(), reference.best)
    resumed = ReduceLROnPlateau(schedule.optimizer, **options)
    resumed.load_state_dict(schedule.state_dict())
    assert (resumed.best, resumed.last_epoch) == (schedule.best, 31)


@EAGER_AND_COMPILED
@pytest.mark.parametrize(("decay", "use_buffers"), [(None, False), (0.9, True)])
def test_averaged_model(run, decay, use_buffers):
    swa, model, twin = torch.optim.swa_utils, nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    average = optim.AveragedModel(model, decay=decay, use_buffers=use_buffers)
    reference = swa.AveragedModel(twin, None, None, decay and swa.get_ema_multi_avg_fn(decay), use_buffers)
    update = run(lambda: average.update_parameters(model))
    for seed in range(4):
        for x in twin.state_dict().values():
            x.copy_(torch.rand(x.shape, generator=torch.Generator().manual_seed(seed)))
        model.load_state_dict(twin.state_dict())
        update()
        reference.update_parameters(twin)
    assert average.state_dict().keys() == reference.state_dict().keys()
    for name, x in average.state_dict().items():
        assert_close(x, reference.state_dict()[name], 1e-6)
    (model(st.ones(2, 2).trace()) - average.eval()(st.ones(2, 2))).sum().backward()
    with pytest.raises(ValueError, match="only one of the two models has"):
        average.update_parameters(nn.Linear(2, 2))


def test_lbfgs_moves_as_pytorchs_and_resumes():
    ours, theirs = both()
    options = {"lr": 0.5, "max_iter": 4, "history_size": 3}
    optimizer, reference = optim.LBFGS([ours], **options), torch.optim.LBFGS([theirs], **options)

    def closure():
        reference.zero_grad()
        (loss := rosenbrock(theirs)).backward()
        return loss

    for _ in range(4):
        assert_close(optimizer.step(lambda: rosenbrock(ours.trace())), reference.step(closure))
        assert_close(ours, theirs, 1e-8)
        state, optimizer = optimizer.state_dict(), optim.LBFGS([ours], **options)
        optimizer.load_state_dict(state)


@pytest.mark.parametrize(
    ("function", "start", "end"),
    [
        (rosenbrock, START, 1),
        (lambda w: (w - 1e-2 * w.log()).sum(), [5.0, 9.0], 1e-2),
        (lambda w: (w / 1e3 - 1).square().sum(), [0.0], 1e3),
    ],
)
def test_lbfgs_with_a_line_search_and_a_compiled_closure(function, start, end):
    w, _ = both(np.array(start))

    @st.compile
    def closure():
        loss = function(w.trace())
        return loss, loss.backward()

    optim.LBFGS([w], max_iter=100, line_search_fn="strong_wolfe", tolerance_change=1e-14).step(closure)
    np.testing.assert_allclose(w.numpy(), end, 1e-4)


def test_lbfgs_names_a_misuse_and_keeps_its_last_point():
    w, _ = both()
    optimizer, calls = optim.LBFGS([w]), iter([rosenbrock])
    with pytest.raises(StopIteration):
        optimizer.step(lambda: next(calls)(w.trace()))
    assert w.tolist() == START.tolist()
    with pytest.raises(st.TapeError, match="no live tape"):
        optimizer.step(lambda: rosenbrock(w))
    with pytest.raises(FloatingPointError, match="not finite"):
        optimizer.step(lambda: w.trace().log().sum())
    with pytest.raises(st.CaptureError, match="compile its closure"):
        st.compile(lambda: optimizer.step(lambda: rosenbrock(w.trace())))()
