"""Arithmetic on varying sizes follows them into the file, or else the export fails."""

import inspect
import math

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from tests.support.exporting import Exported


class Batch(st.Dim, varying=True): ...


class Seq(st.Dim, varying=True): ...


RNG = np.random.default_rng(0)
TABLE = st.randn(RNG, 700, 4)


def sequences(batch, length):
    return st.randn(RNG, Batch(batch), Seq(length), 4)


def length(x):
    return x.shape[1]


def masked(x):
    scores = x @ x.transpose()
    return (
        scores.masked_fill(st.ones(length(x), length(x)).triu(1) > 0, -math.inf) if length(x) > 1 else scores
    ).exp()


def padded_to_a_multiple(x):
    filler = st.zeros(x.shape[0], -length(x) % 8, 4)
    return st.concat(x.rename(Seq, None), filler, axis=1).reshape(x.shape[0], -1, 32)


FOLLOWED = {
    "reshape": lambda x: x.reshape(x.shape[0] * length(x), 2, 2),
    "hole": lambda x: x.reshape(-1, 2),
    "arange": lambda x: x * st.arange(length(x))[:, None],
    "arange from": lambda x: st.arange(3, 3 + 2 * length(x), 2, dtype="float32"),
    "linspace": lambda x: st.linspace(-1, 1, length(x) + 1),
    "numpy's arange": lambda x: st.tensor(np.arange(length(x)) * 0.5),
    "causal mask": masked,
    "table of positions": lambda x: x + TABLE[: length(x)],
    "last": lambda x: x[:, -1],
    "every third": lambda x: x[:, ::3],
    "reversed": lambda x: x[:, ::-1],
    "half": lambda x: x[:, : length(x) // 2],
    "hops": lambda x: st.ones(1 + (length(x) + 57) // 160),
    "window": lambda x: x[:, -20:],
    "small bound": lambda x: x.topk(min(3, length(x)), axis=1)[0],
    "padding": padded_to_a_multiple,
    "mean": lambda x: x.mean(axis=(0, 1)),
    "root": lambda x: x / math.sqrt(length(x)),
    "logarithm": lambda x: x * math.log(length(x)),
    "ratio": lambda x: x * (x.shape[0] / length(x)),
    "size as a result": lambda x: (length(x) * (length(x) + 1) // 2, st.tensor(x.shape[0] + length(x))),
    "gradient": lambda x: st.grad(lambda x: x[:, ::2].tanh().mean())(x),
    "scan": lambda x: st.scan(lambda h, row: (h.tanh() + row, h), x[:, 0], x.permute(1, 0, 2), reverse=True),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_one_file_serves_every_size(name, tmp_path):
    exported = Exported(FOLLOWED[name], sequences(1, 6), tmp_path)
    for sizes in ((1, 1), (5, 2), (2, 19), (3, 102), (3, 103), (1, 423)):
        exported.check(sequences(*sizes))


def test_the_dimensions_have_the_axes_names(tmp_path):
    def function(tokens, extra):
        return {"shifted": tokens[:, 1:], "total": extra["bias"].sum()}

    graph = Exported(function, (sequences(2, 6), {"bias": st.ones(3)}), tmp_path).model.graph
    shapes = {
        x.name: [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim]
        for x in (*graph.input, *graph.output)
    }
    assert shapes == {
        "tokens": ["Batch", "Seq", 4],
        "extra_bias": [3],
        "shifted": ["Batch", "Seq - 1", 4],
        "total": [],
    }


class Limited(nn.Module):
    def __init__(self):
        self.special = 37

    def forward(self, x):
        return x.exp() if length(x) == self.special else x.tanh()  # here


def edit_of_an_argument(x):
    x.add_(1)  # here
    return x


def with_state(x, total=st.zeros(4)):  # noqa: B008
    return total.add_(x.sum(axis=(0, 1)))  # here


def long_branch(x):
    return x.exp() if length(x) > 5000 else x.tanh()  # here


def branch_at_one(x):
    return x.exp() if length(x) == 1 else x.tanh()  # here


def branch_on_a_multiple(x):
    return x.exp() if length(x) % 11 == 0 else x.tanh()  # here


def number_by_branch(x):
    return x * (2 if length(x) > 100 else 3)  # here


def python_loop(x):
    return st.stack(*[x[:, t].tanh() for t in range(length(x))])  # here


def numpy_mask(x):
    return st.tensor(np.triu(np.ones((length(x), length(x)))))  # here


def odd_arithmetic(x):
    return x * math.sin(length(x))  # here


def noise(x):
    return x + st.randn(RNG, 4)  # here


def numpy_noise(x):
    return x + RNG.random()  # here


def read_value(x):
    return x * x.sum().item()  # here


def by_mask(x):
    return x[x > 0]  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (Limited(), "something else at Batch=.*, Seq=37 than"),
        (long_branch, "something else"),
        (branch_at_one, "something else at Batch=.*, Seq=1 than"),
        (branch_on_a_multiple, "something else"),
        (python_loop, "st.scan"),
        (number_by_branch, "change with Batch or Seq"),
        (numpy_mask, "st.arange"),
        (odd_arithmetic, "change with"),
        (noise, "randn at .* draws random numbers"),
        (numpy_noise, "differs between two equal calls"),
        (edit_of_an_argument, "edits an argument"),
        (with_state, "add_ at .* outlives the call"),
        (read_value, "item at .* reads"),
        (by_mask, "reads"),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_what_a_file_cannot_hold_is_refused_at_its_line(function, message, tmp_path):
    lines, first = inspect.getsourcelines(getattr(function, "forward", function))
    line = first + next(n for n, text in enumerate(lines) if "# here" in text)
    with pytest.raises(st.ExportError, match=message) as caught:
        st.export(function, sequences(2, 6), tmp_path / "model.onnx")
    assert f"test_sizes.py:{line} " in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [
        (lambda x, scale: x * scale, (st.ones(2), 0.5), "argument scale is not a tensor"),
        (lambda a, b: a, (st.ones(Seq(2)), st.ones(Seq(3))), "Seq is both 2 and 3"),
        (lambda x: x.reshape(6), st.ones(Seq(6)), "Seq is varying, but .* reshape"),
        (lambda x: "text", st.ones(2), "returns a str"),
    ],
)
def test_a_bad_example(function, example, message, tmp_path):
    with pytest.raises(st.ExportError, match=message):
        st.export(function, example, tmp_path / "model.onnx")
