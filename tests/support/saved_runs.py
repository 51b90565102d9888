"""A training run with every kind of layer and state, and the files that a release saves of it.

`python -m tests.support.saved_runs` adds the files of the installed version to `tests/io/fixtures`.
Those of earlier releases are never made again.
"""

import pickle
from pathlib import Path

import numpy as np

import shapetape as st
from shapetape import data, nn, optim
from shapetape.optim import lr_scheduler

FIXTURES = Path(__file__).parents[1] / "io" / "fixtures"

PLAIN_VALUES = {"epoch": 2, "best": float("inf"), "config": {"name": "é", "widths": [4, 2], "path": None}}


def tensors():
    """One of each dtype and rank, with names and notes."""
    kinds = ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")
    found = {kind: st.arange(2**rank).reshape(*[2] * rank).to(kind) for rank, kind in enumerate(kinds)}
    found["named"] = st.ones(data.Batch(2), 3).tag("input").describe("two rows")
    found["frozen"] = nn.Parameter(st.ones(2), requires_grad=False)
    return found


def layers():
    """Each kind of layer, with the shapes of its inputs."""
    row, sequence, signal, image = (2, 4), (3, 2, 4), (2, 4, 6), (2, 4, 6, 6)
    plain = "ReLU LeakyReLU ELU GELU SiLU Softplus Tanh Sigmoid Identity Flatten Dropout"
    pools = ("MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool")
    return [
        *[(getattr(nn, name)(), [row]) for name in plain.split()],
        *[(kind(-1), [row]) for kind in (nn.Softmax, nn.LogSoftmax)],
        *[(kind(4), [row]) for kind in (nn.LayerNorm, nn.RMSNorm, nn.BatchNorm1d)],
        *[(kind(4, 2), [row]) for kind in (nn.Linear, nn.GRUCell, nn.LSTMCell)],
        *[(kind(4, 2, 2, bidirectional=True), [sequence]) for kind in (nn.RNN, nn.GRU, nn.LSTM)],
        *[(kind(4, 2, 3, padding=1), [signal]) for kind in (nn.Conv1d, nn.ConvTranspose1d)],
        *[(kind(4, 2, 3, stride=2), [image]) for kind in (nn.Conv2d, nn.ConvTranspose2d)],
        *[(getattr(nn, f"{name}1d")(2), [signal]) for name in pools],
        *[(getattr(nn, f"{name}2d")(2), [image]) for name in pools],
        *[(layer, [image]) for layer in (nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.Dropout2d())],
        (nn.Upsample(scale_factor=2), [image]),
        (nn.Residual(nn.Linear(4, 4), nn.Tanh()), [row]),
        (nn.MultiheadAttention(4, 2), [sequence] * 3),
        (nn.TransformerEncoderLayer(4, 2, 4), [sequence]),
        (nn.TransformerDecoderLayer(4, 2, 4), [sequence] * 2),
    ]


def output_of(layer, shapes):
    """What a layer makes of fixed inputs."""
    rng = np.random.default_rng(0)
    output = layer(*[st.randn(rng, *shape) for shape in shapes])
    return (output[0] if isinstance(output, tuple) else output).numpy()


def new_run(seed):
    """The parts of a run, with tied weights, a frozen one, and an optimiser of each kind."""
    st.seed(seed)
    model = nn.Embedding(5, 4) >> nn.Linear(4, 4) >> nn.BatchNorm1d(4) >> nn.Dropout(0.25) >> nn.Linear(4, 5)
    model[4].weight = model[0].weight
    model[1].bias.requires_grad = False
    adam = optim.AdamW([{"params": [model[0].weight], "lr": 0.02}, {"params": model[1]}], lr=0.01)
    sgd = optim.SGD([model[2].weight], lr=0.1, momentum=0.5, dampening=0.1)
    phases = [lr_scheduler.LinearLR(adam, total_iters=2), lr_scheduler.CosineAnnealingLR(adam, 10)]
    tokens = st.arange(12) % 5
    return {
        "model": model,
        "adam": adam,
        "sgd": sgd,
        "rmsprop": optim.RMSprop([model[2].bias], momentum=0.5, centered=True),
        "amsgrad": optim.Adam([model[4].bias], amsgrad=True),
        "schedule": lr_scheduler.SequentialLR(adam, phases, [2]),
        "decay": lr_scheduler.StepLR(sgd, 2),
        "loader": data.DataLoader((tokens, (tokens + 1) % 5), batch_size=4, shuffle=True),
        "rng": np.random.default_rng(seed),
    }


def train(run, wrap=lambda step: step):
    """Train for one epoch, and return the model's state."""

    @wrap
    def step(tokens, labels):
        logits = run["model"](tokens.trace()) + st.randn(run["rng"], 4, 5)
        grads = nn.cross_entropy(logits, labels).backward(wrt=run["model"])
        for name in ("adam", "sgd", "rmsprop", "amsgrad"):
            run[name].step(grads)

    for batch in run["loader"]:
        step(*batch)
        run["schedule"].step()
        run["decay"].step()
    return {name: x.numpy() for name, x in run["model"].state_dict().items()}


def half_run():
    """A model in float16 with its optimiser, and a function that takes one step and returns the weight."""
    st.seed(0)
    model = nn.Linear(4, 2).to("float16")
    run = {"model": model, "adam": optim.Adam(model, lr=0.05)}

    def step():
        run["adam"].step(model(st.arange(4).to("float16").trace()).square().sum().backward(wrt=model))
        return model.weight.numpy()

    return run, step


def save_half_run(folder):
    """Write a checkpoint after three steps, with the weight that a fourth gives."""
    run, step = half_run()
    for _ in range(3):
        step()
    st.save_checkpoint(folder / "half.safetensors", **run)
    np.save(folder / "half.npy", step())


def save_all(folder):
    """Write the files, with what this version computes from them, as plain arrays."""
    folder.mkdir(exist_ok=True)
    save_half_run(folder)
    st.seed(0)
    zoo, run = layers(), new_run(1)
    train(run)
    st.save_checkpoint(folder / "checkpoint.safetensors", **run, **PLAIN_VALUES, lone=st.arange(3))
    run["model"].save(folder / "model.safetensors")
    st.save(tensors(), folder / "tensors.safetensors")
    saved = {"tensors": tensors(), "run": run, "layers": zoo, "compiled": st.compile(run["model"][1])}
    (folder / "objects.pickle").write_bytes(pickle.dumps(saved, 4))
    outputs = {f"layer {number}": output_of(*entry) for number, entry in enumerate(zoo)}
    resumed = {f"resumed {name}": x for name, x in train(run).items()}
    np.savez_compressed(folder / "expected.npz", **outputs, **resumed)


if __name__ == "__main__":
    save_all(FIXTURES / st.__version__)
