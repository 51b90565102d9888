"""Plans are kept on disk, under a key that covers all that they depend on."""

from unittest import mock

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._compiler.runtime import planning, stored
from shapetape._compiler.runtime.stored import key_of
from shapetape._kernels.cpu.target import use_target
from shapetape._primitives.builders import pointwise
from tests.support.native import TARGETS


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """Counts the plans made."""
    monkeypatch.setenv("SHAPETAPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stored, "key_of", key_of)
    with mock.patch.object(planning, "plan_for", wraps=planning.plan_for) as counter:
        yield counter


def trained():
    st.seed(0)
    model = nn.Sequential(nn.Embedding(20, 4), nn.Dropout(0.5), nn.LSTM(4, 3))
    optimizer = optim.Adam(model, lr=0.1)

    @st.compile
    def step(tokens):
        loss = model(tokens.trace())[0].sort(0)[0].square().mean()
        optimizer.step(loss.backward(wrt=model))
        return loss.detach()

    tokens = st.tensor(np.arange(24).reshape(12, 2) % 20)
    return step, [step(tokens).item() for _ in range(3)]


def test_a_stored_step_trains_explains_itself_and_words_its_errors(plans):
    (first, losses), (second, again) = trained(), trained()
    assert plans.call_count == 1 and losses == again
    assert first.explain().count("\n") == second.explain().count("\n") > 10 and "scan" in second.explain()
    with pytest.raises(IndexError, match=r"\b77\b.*\b20\b"):
        second(st.full((12, 2), 77))
    assert second(st.zeros(12, 2, dtype="int64")).dtype is np.dtype("float32")
    assert second(st.zeros(30, 2, dtype="int64")).item() > 0


def test_the_key_covers_numbers_constants_dtypes_the_target_and_the_version(plans):
    def run(factor=3.0, table=(1.0, 2.0), dtype="float32"):
        before = plans.call_count
        result = st.compile(lambda x: x * factor + st.tensor(table, dtype))(st.ones(2, dtype=dtype))
        assert result.tolist() == [factor + x for x in table] and result.dtype == dtype
        return plans.call_count - before

    assert [run(), run(), run(factor=4.0), run(table=(1.0, 5.0)), run(dtype="float64")] == [1, 0, 1, 1, 1]
    with use_target(TARGETS["sse"]):
        assert run() == 1
    with mock.patch.object(stored, "_version", lambda: b"edited"):
        assert run() == 1
    assert run() == 0


def test_a_users_operation_is_never_taken_for_another_of_its_name(plans):
    for factor in (2.0, 3.0):
        scaled = pointwise("relu", None, kernel=lambda xp, x: x, fused=lambda x, factor=factor: x * factor)
        assert st.compile(lambda x, scaled=scaled: scaled(x))(st.ones(2)).tolist() == [factor] * 2


def test_a_damaged_plan_is_made_again(plans, tmp_path):
    for expected in (1, 2):
        assert st.compile(lambda x: x.exp().sum())(st.zeros(5)).item() == 5 and plans.call_count == expected
        for path in (tmp_path / "kernels").iterdir():
            path.write_bytes(path.read_bytes()[:-7])
