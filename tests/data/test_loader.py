"""Batches from arrays, tensors and datasets of a user's own."""

from typing import Literal as L
from typing import NamedTuple

import numpy as np
import pandas
import pytest

import shapetape as st
from shapetape.data import Batch, DataLoader

X, Y = np.arange(20.0).reshape(10, 2), np.arange(10)


class Row(st.Dim): ...


class Sample(NamedTuple):
    x: np.ndarray
    y: int


class Samples:
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 10

    def __getitem__(self, index):
        assert type(index) is int
        return self.make(X[index], index)


SOURCES = {
    "arrays": lambda: (X, Y),
    "tensors": lambda: (st.tensor(X).rename(0, Row), st.tensor(Y)),
    "lists": lambda: (X.tolist(), range(10)),
    "pairs": lambda: list(zip(X, Y)),
    "numbered pairs": lambda: dict(enumerate(zip(X, Y))),
    "named pairs": lambda: Samples(Sample),
    "pairs of tensors": lambda: Samples(lambda x, y: [st.tensor(x), st.tensor(y)]),
    "table": lambda: (
        (table := pandas.DataFrame(X, Y[::-1])),
        (table[0] // 2).astype(int),
    ),
}


@pytest.mark.parametrize(
    "types", [None, (st.Tensor2D[Batch, L[2]], st.Index1D[Batch])], ids=["plain", "typed"]
)
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_each_sample_comes_once_with_its_label(source, types):
    loader = DataLoader(source(), 4, shuffle=True, types=types, rng=np.random.default_rng(0))
    batches = list(loader)
    assert len(loader) == 3
    assert [repr(x.shape) for x, _ in batches] == ["(Batch(4), 2)", "(Batch(4), 2)", "(Batch(2), 2)"]
    assert all(x.dtype == np.float32 and type(y.shape[0]) is Batch for x, y in batches)
    xs, ys = (np.concatenate([part.numpy() for part in parts]) for parts in zip(*batches))
    assert sorted(ys) == list(Y) != list(ys) and (xs == X[ys]).all()


def test_order_changes_with_the_epoch_and_repeats_with_the_seed():
    def epochs():
        st.seed(3)
        loader = DataLoader(Y, 10, shuffle=True)
        return [next(iter(loader)).tolist() for _ in range(2)]

    first, second = epochs()
    assert first != second and epochs() == [first, second]


def test_a_loop_left_early_does_not_shorten_the_next():
    loader = DataLoader(Y, 3, drop_last=True, axis=Row)
    assert repr(next(iter(loader)).shape) == "(Row(3),)"
    assert [y.tolist() for y in loader] == [[0, 1, 2], [3, 4, 5], [6, 7, 8]] and len(loader) == 3


def test_dicts_keep_their_keys_and_text_stays_text():
    names = [f"{number}.png" for number in Y]
    for dataset in ({"x": X, "name": names}, Samples(lambda x, y: {"x": x, "name": names[y]})):
        batch = next(iter(DataLoader(dataset, 2)))
        assert batch["name"] == ["0.png", "1.png"] and batch["x"].tolist() == [[0, 1], [2, 3]]


def test_collate_fn_pads():
    def pad(samples):
        longest = max(len(tokens) for tokens, _ in samples)
        return np.array([t + [0] * (longest - len(t)) for t, _ in samples]), np.array([y for _, y in samples])

    ((tokens, labels),) = DataLoader(([[1], [2, 3]], [5, 6]), 2, collate_fn=pad)
    assert (tokens.tolist(), labels.tolist()) == ([[1, 0], [2, 3]], [5, 6]) and type(tokens.shape[0]) is Batch


def test_an_empty_dataset_has_no_batches():
    assert list(DataLoader(X[:0], 4)) == []


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: DataLoader((X, Y[1:])), st.ShapeError, r"differ in length: \[10, 9\]"),
        (lambda: DataLoader(X, 0), ValueError, "batch_size must be at least 1"),
        (lambda: DataLoader(iter(X)), TypeError, "has a length"),
        (lambda: DataLoader(X, axis=Row(2)), TypeError, "subclass of Dim"),
        (lambda: DataLoader(X, types=float), TypeError, "types holds"),
        (lambda: list(DataLoader(X, types=st.Tensor2D[Batch, L[3]])), st.ShapeError, r"\(Batch, 3\)"),
        (lambda: list(DataLoader(X, types=st.Index2D[Batch, L[2]])), TypeError, "Integer"),
        (lambda: list(DataLoader(X, types=(st.Tensor1D, st.Tensor1D))), TypeError, "2 types"),
        (lambda: list(DataLoader([[1], [2, 3]], 2)), st.ShapeError, r"sample 1 has \(2,\)"),
        (lambda: list(DataLoader([{"a": 1}, {"b": 1}], 2)), TypeError, "same fields"),
        (
            lambda: DataLoader(X).load_state_dict({"seed": 0, "epoch": 0, "position": 11}),
            ValueError,
            "sample 11",
        ),
    ],
)
def test_bad_input(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
