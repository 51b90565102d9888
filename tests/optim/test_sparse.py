"""In eager mode a large table's gradient stays rows, until something needs the whole of it."""

import tracemalloc

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim

ROWS, WIDTH = 20_000, 16


def table_and_tokens(count=40):
    st.seed(0)
    rng = np.random.default_rng(count)
    return nn.Embedding(ROWS, WIDTH), rng.integers(50, size=(2, count)) * 7


def counts(tokens):
    return np.bincount(tokens.ravel(), minlength=ROWS)[:, None] * np.ones(WIDTH, np.float32)


def read_twice(table, tokens):
    first = st.tensor(tokens[0]).trace()
    return table(first).sum() + table(st.tensor(tokens[1]).put_tape(first.tape)).sum()


def test_sgd_moves_only_the_rows_that_were_read_at_any_length():
    table, _ = table_and_tokens()
    optimizer, expected = optim.SGD(table, 0.5), table.weight.numpy().copy()
    for count in (40, 51, 67, 83):
        tokens = table_and_tokens(count)[1]
        expected -= 0.5 * counts(tokens)
        tracemalloc.start()
        optimizer.step(read_twice(table, tokens).backward(wrt=table))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < expected.nbytes / 4
    np.testing.assert_allclose(table.weight.numpy(), expected, atol=1e-5)


def test_a_snapshot_of_the_table_keeps_its_values():
    table, tokens = table_and_tokens()
    snapshot, before = table.weight.detach(), table.weight.numpy().copy()
    optim.SGD(table, 0.5).step(read_twice(table, tokens).backward())
    np.testing.assert_array_equal(snapshot.numpy(), before)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_optimiser_that_moves_every_row_gets_the_whole_gradient(compiled):
    table, tokens = table_and_tokens()
    before, optimizer = table.weight.numpy().copy(), optim.SGD(table, 0.5, weight_decay=0.1)
    grads = read_twice(table, tokens).backward()
    (st.compile(lambda: optimizer.step(grads)) if compiled else lambda: optimizer.step(grads))()
    np.testing.assert_allclose(table.weight.numpy(), before * 0.95 - 0.5 * counts(tokens), atol=1e-5)


def test_rows_add_up_with_every_other_use_of_the_table():
    table, tokens = table_and_tokens()
    weight, picks = table.weight, st.tensor(tokens)
    uses = {
        "rows": (lambda w: w[picks].sum(), counts(tokens)),
        "computed": (lambda w: (w * 2)[picks].sum(), 2 * counts(tokens)),
        "whole": (lambda w: w.sum(), 1),
        "slice": (lambda w: w[:3].sum(), counts(np.arange(3))),
    }
    for names in (["rows"] * 11, ["computed"], *(["rows", x, "rows"] for x in uses), ["slice", "rows"]):
        traced = weight.trace()
        grads = sum(uses[name][0](traced) for name in names).backward()
        expected = sum(uses[name][1] for name in names)
        np.testing.assert_array_equal((grads * 1)[weight].numpy(), expected)
        np.testing.assert_array_equal(grads[weight].numpy(), expected)
