"""The moments of rows that get no gradient reach zero, and never stay subnormal."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim


@pytest.mark.parametrize(
    "make",
    [
        lambda x: optim.Adam(x, betas=(0.6, 0.7)),
        lambda x: optim.SGD(x, 0.01, momentum=0.6),
        lambda x: optim.RMSprop(x, alpha=0.7, momentum=0.6),
    ],
    ids=["Adam", "SGD", "RMSprop"],
)
def test_moments_of_an_unused_row_end_at_zero(make):
    table = nn.Embedding(512, 32)
    optimizer = make(table)
    step = st.compile(lambda row: optimizer.step(table(row.trace()).sum().backward()))
    for row in [0] + [1] * 300:
        step(st.tensor([row]))
    moments = [x.numpy() for name, x in optimizer.state_dict().items() if name.startswith("state.")]
    assert moments and all(not x[0].any() and x[1].all() for x in moments)
    assert np.isfinite(table.weight.numpy()).all()
