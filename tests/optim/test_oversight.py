"""Habits from PyTorch that would spoil training unnoticed warn once, and correct programs do not."""

import contextlib
import copy
import gc
import warnings
import weakref

import pytest

import shapetape as st
from shapetape import nn, optim

X = st.arange(12.0).reshape(3, 4) / 12

MODES = pytest.mark.parametrize("mode", [lambda function: function, st.compile], ids=["eager", "compiled"])
GIVEN = pytest.mark.parametrize(
    "given",
    [
        lambda model: model,
        lambda model: model.parameters(),
        lambda model: [{"params": [p for _, p in model.named_parameters()]}],
    ],
    ids=["module", "parameters", "groups"],
)
LAYERS = pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Dropout(0.5),
        lambda: nn.BatchNorm1d(4),
        lambda: nn.TransformerEncoderLayer(4, 2, 4),
        lambda: First(nn.LSTM(4, 4, 2, dropout=0.5), 1),
        lambda: First(nn.MultiheadAttention(4, 2, 0.5), 3),
    ],
    ids=["dropout", "batch norm", "transformer", "LSTM", "attention"],
)


class First(nn.Module):
    def __init__(self, layer, inputs):
        self.layer, self.inputs = layer, inputs

    def forward(self, x):
        return self.layer(*[x] * self.inputs)[0]


class Stack(nn.Module):
    def __init__(self, *layers):
        self.layers = list(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


@contextlib.contextmanager
def warns(*phrases):
    """The block gives one warning from this file, with these phrases; or none, if there are none."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        yield
    assert [w.filename for w in said] == [__file__] * bool(phrases), [str(w.message) for w in said]
    assert all(phrase in str(said[0].message) for phrase in phrases)


def stepper(model, *optimizers, whole=False):
    def step():
        grads = model(X.trace()).square().mean().backward(wrt=None if whole else model)
        for optimizer in optimizers:
            optimizer.step(grads)

    return step


@MODES
@GIVEN
@pytest.mark.parametrize("whole", [False, True])
def test_a_layer_added_after_the_optimiser_warns(mode, given, whole):
    model, made_earlier = Stack(nn.Linear(4, 4)), nn.Linear(4, 4)
    step = mode(stepper(model, optim.SGD(given(model), lr=0.1), whole=whole))
    with warns():
        step()
    model.layers.append(made_earlier)
    with warns("'layers.1.weight', 'layers.1.bias'", "add_param_group"):
        for _ in range(3):
            step()


def test_it_warns_if_wrt_is_as_old_as_the_optimiser():
    model = Stack(nn.Linear(4, 4))
    parameters = list(model.parameters())
    optimizer = optim.SGD(parameters, lr=0.1)
    model.teacher = copy.deepcopy(model.layers[0])  # On no tape, so there is nothing for it to learn.
    with warns():
        optimizer.step(nn.mse_loss(model(X.trace()), model.teacher(X).detach()).backward(wrt=parameters))
    model.layers.append(nn.Linear(4, 4))
    with warns("holds 'layers.1.weight', 'layers.1.bias', which"):
        optimizer.step(model(X.trace()).sum().backward(wrt=parameters))


@pytest.mark.parametrize("cure", ["group", "another optimiser", "frozen"])
def test_an_added_layer_that_is_provided_for_does_not_warn(cure):
    model = Stack(nn.Linear(4, 4))
    optimizers = [optim.SGD(model, lr=0.1)]
    model.layers.append(added := nn.Linear(4, 4))
    if cure == "group":
        optimizers[0].add_param_group({"params": added})
    elif cure == "frozen":
        added.requires_grad_(False)
    else:
        optimizers.append(optim.Adam(added))
    with warns():
        stepper(model, *optimizers, whole=True)()


def test_parameters_left_out_on_purpose_do_not_warn():
    model = nn.Linear(4, 4) >> nn.Linear(4, 4)
    optimizer = optim.SGD([p for name, p in model.named_parameters() if name.startswith("1")], lr=0.1)
    with warns():
        stepper(model >> nn.Linear(4, 1), optimizer, whole=True)()


@pytest.mark.parametrize(
    "given", [lambda model: model, lambda model: model.parameters(), lambda model: model[1]]
)
def test_the_error_for_a_replaced_layer_asks_for_a_new_optimiser(given):
    model = nn.Linear(4, 4) >> nn.Linear(4, 4)
    old, optimizer = model[1], optim.SGD(given(model), lr=0.1)
    with pytest.raises(st.TapeError, match="allow_unused"):
        stepper(model[0], optimizer)()
    model[1] = nn.Linear(4, 2)
    with pytest.raises(st.TapeError, match=r"'1\.weight'.*new optimiser") as error:
        stepper(model, optimizer)()
    assert "allow_unused" not in str(error.value) and old is not model[1]


def test_a_layer_that_is_only_unused_is_not_taken_for_replaced():
    model = nn.Linear(4, 4) >> nn.Linear(4, 4)
    optimizer = optim.SGD(model[:], lr=0.1)
    gc.collect()
    with pytest.raises(st.TapeError, match="allow_unused"):
        stepper(model[0], optimizer)()


def test_an_optimiser_keeps_no_module_alive_and_can_be_copied():
    model = nn.Linear(4, 4)
    optimizer, alive = optim.SGD(model, lr=0.1), weakref.ref(model)
    with warns():
        stepper(*copy.deepcopy((model, optimizer)))()
    del model
    gc.collect()
    assert alive() is None


@LAYERS
@GIVEN
def test_training_on_after_a_validation_warns(layer, given):
    model = nn.Linear(4, 4) >> layer()
    step = stepper(model, optim.SGD(given(model), lr=0.01))
    with warns():
        for _ in range(2):
            model.train()
            step()
            model.eval()(X)
    with warns("eval mode", "train()"):
        step()
        step()


def test_a_compiled_step_warns_of_eval_mode():
    model = nn.Linear(4, 4) >> nn.Dropout()
    step = st.compile(stepper(model, optim.SGD(model, lr=0.01)))
    with warns("Dropout"):
        for training in (True, False, False):
            model.train(training)
            step()


def test_training_by_a_transform_warns_of_eval_mode():
    model = nn.Linear(4, 4) >> nn.Dropout()
    optimizer, gradient = optim.SGD(model, lr=0.01), st.grad(lambda model: model(X).sum())
    with warns():
        optimizer.step(gradient(model))
    with warns("eval mode"):
        optimizer.step(gradient(model.eval()))


def test_eval_mode_on_purpose_or_without_effect_does_not_warn():
    model, plain = nn.BatchNorm1d(4) >> nn.Dropout(), nn.Linear(4, 4)
    optimizer = optim.SGD(model, lr=0.01)
    step, plain_step = stepper(model, optimizer), stepper(plain, optim.SGD(plain, lr=0.01))
    with warns():
        grads = model(X.trace()).sum().backward()
        optimizer.step(grads)
        model.eval()
        optimizer.step(grads)  # Which are from train mode.
        model(X.trace()).sum().backward()  # As an adversarial attack does.
        model.train()[0].eval()
        step()
        stepper(model.eval(), optim.Adam(model))()
        plain_step()
        plain.eval()
        plain_step()


USES = {
    "input": lambda critic, fake: critic(fake.detach().tag("fake").trace()).sum(),
    "target": lambda critic, fake: nn.mse_loss(critic(X.trace()), fake.detach()),
    "mixed": lambda critic, fake: critic(
        st.concat(X, 2 * fake.detach().to("float64").to("float32")).trace()
    ).sum(),
    "labels": lambda critic, fake: nn.cross_entropy(critic(X.trace()), fake.argmax(1)),
}


@LAYERS
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_result_without_dropout_or_batch_statistics_warns_if_it_feeds_training(layer, use):
    generator, critic = nn.Linear(4, 4) >> layer(), nn.Linear(4, 4)
    with warns("train mode", "trace()", "eval()"):
        for _ in range(2):
            use(critic, generator(X)).backward(wrt=critic)
    with warns():
        use(critic, generator(X.trace())).backward(wrt=critic)
        use(critic, generator.eval()(X)).backward(wrt=critic)


@pytest.mark.parametrize("compiled", ["generator", "step"])
def test_it_warns_under_compile(compiled):
    generator, critic = nn.Linear(4, 4) >> nn.BatchNorm1d(4), nn.Linear(4, 4)
    generate = st.compile(generator) if compiled == "generator" else generator

    def step():
        return USES["input"](critic, generate(X)).backward()

    with warns("BatchNorm1d"):
        (st.compile(step) if compiled == "step" else step)()


def test_a_compiled_helper_passes_on_only_what_each_call_gave_it():
    generator, critic, double = nn.Dropout(), nn.Linear(4, 4), st.compile(lambda x: 2 * x)
    with warns("Dropout"):
        critic(double(generator(X.detach())).trace()).sum().backward()
    with warns():
        critic(double(generator.eval()(X.detach())).trace()).sum().backward()


def test_inference_does_not_warn():
    model, head = nn.Linear(4, 4) >> nn.Dropout() >> nn.BatchNorm1d(4), nn.Linear(4, 1)
    step = stepper(model, optim.SGD(model, lr=0.01))
    with warns():
        features = model(X).detach()
        step()
        head(features.trace()).sum().backward(wrt=features)
        (X.trace() * nn.Parameter(features)).sum().backward()
        head(nn.Dropout(0)(X).trace()).sum().backward()
    assert nn.Dropout()(X.detach().tag("input")).tags == ("input",) and features.tags == ()
