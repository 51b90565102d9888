"""Half-precision parameters train through float32 copies."""

import contextlib
import pickle

import pytest

import shapetape as st
from shapetape import nn, optim
from tests.support.eager import fresh_kernels

OPTIMIZERS = {
    "sgd": lambda x, **options: optim.SGD(x, 1e-4, **options),
    "momentum": lambda x, **options: optim.SGD(x, 1e-4, 0.5, 0.1, **options),
    "adamw": lambda x, **options: optim.AdamW(x, 1e-4, amsgrad=True, **options),
    "rmsprop": lambda x, **options: optim.RMSprop(x, 2e-5, centered=True, **options),
}


def ones(*dtypes):
    return [nn.Parameter(st.ones(3, dtype=dtype)) for dtype in dtypes]


def stepper(optimizer):
    def step():
        terms = [x.trace().to("float32").sum() for x in optimizer.parameters()]
        optimizer.step(sum(terms[1:], terms[0]).backward())

    return step


def train(step, count):
    for _ in range(count):
        step()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, "eager") for name in OPTIMIZERS),
        ("adamw", "kernels"),
        ("adamw", "compiled"),
        ("sgd", "compiled"),
    ],
)
def test_small_steps_add_up_as_in_float32(name, mode):
    wide, *halves = ones("float32", "float16", "bfloat16")
    step = stepper(OPTIMIZERS[name]([wide, *halves]))
    with fresh_kernels(1) if mode == "kernels" else contextlib.nullcontext():
        train(st.compile(step) if mode == "compiled" else step, 50)
    for x in halves:
        assert x.tolist() == wide.to(x.dtype).tolist() != [1, 1, 1]


def test_they_can_be_left_out():
    (x,) = ones("float16")
    optimizer = optim.Adam([x], 1e-4, master_weights=False)
    train(stepper(optimizer), 50)
    assert x.tolist() == [1, 1, 1] and not any("master" in name for name in optimizer.state_dict())


def test_an_edit_of_the_parameter_wins_over_its_master_weight():
    (x,) = ones("bfloat16")
    step = st.compile(stepper(optim.SGD([x], 2**-10)))
    train(step, 1)
    x[0] = 0.5
    train(step, 3)
    assert x.tolist() == [0.5 - 2**-8, 1 - 2**-8, 1 - 2**-8]


def test_a_schedule_of_momentum_reaches_them():
    wide, x = ones("float32", "bfloat16")
    optimizer = optim.SGD([wide, x], momentum=0.9)
    schedule, step = optim.lr_scheduler.OneCycleLR(optimizer, 5e-4, total_steps=21), stepper(optimizer)
    train(lambda: (step(), schedule.step()), 20)
    assert x.tolist() == wide.to("bfloat16").tolist() != [1, 1, 1]


@pytest.mark.parametrize("saved_with", [True, False])
def test_a_checkpoint_resumes_with_or_without_them(saved_with, tmp_path):
    path, first, second = tmp_path / "run.safetensors", ones("bfloat16"), ones("bfloat16")
    old, new = optim.Adam(first, 1e-4, master_weights=saved_with), optim.Adam(second, 1e-4)
    train(stepper(old), 15)
    train(stepper(new), 4)  # What it has gathered must not outlive the load.
    st.save_checkpoint(path, weights=first, optimizer=old)
    st.load_checkpoint(path, weights=second, optimizer=new)
    for optimizer in (pickle.loads(pickle.dumps(new)), new):
        train(stepper(optimizer), 10)
        master = optimizer.state_dict()["state.0.master_weight"]
        assert master.tolist() == pytest.approx([1 - (25 if saved_with else 10) * 1e-4] * 3, abs=1e-6)
    assert second[0][0].item() == (1 - 2**-8 if saved_with else 1)


def test_a_checkpoint_with_them_is_not_silently_stripped():
    saved = optim.SGD(ones("float16")).state_dict()
    with pytest.raises(st.ShapeError, match="master_weight: unexpected"):
        optim.SGD(ones("float16"), master_weights=False).load_state_dict(saved)


def test_an_average_of_half_precision_weights_moves():
    layer = nn.Linear(1, 1, dtype="bfloat16")
    average = optim.AveragedModel(layer, decay=0.999)
    for value in (1, 2, 2):
        layer.bias.fill_(value)
        average.update_parameters(layer)
    assert average.module.bias.item() == pytest.approx(1.001999)
