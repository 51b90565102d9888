import json

import numpy as np
import pytest
from safetensors import numpy as safetensors
from safetensors import safe_open

import shapetape as st
from shapetape import data, nn, optim


class Run:
    """A training run that uses every kind of state."""

    def __init__(self, seed, compiled=False, width=8):
        st.seed(seed)
        samples = np.random.default_rng(0)
        self.rng = np.random.default_rng(seed)
        self.model = nn.Linear(4, width) >> nn.BatchNorm1d(width) >> nn.Dropout(0.3) >> nn.Linear(width, 1)
        self.optimizer = optim.AdamW(self.model, lr=0.01)
        self.schedule = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 20)
        dataset = st.randn(samples, 12, 4), st.randn(samples, 12, 1)
        self.loader = data.DataLoader(dataset, batch_size=4, shuffle=True)
        self.parts = dict(vars(self))
        self.step = st.compile(self.step) if compiled else self.step

    def step(self, x, y):
        noisy = x + st.randn(self.rng, *x.shape)
        self.optimizer.step(nn.mse_loss(self.model(noisy.trace()), y).backward())

    def epoch(self):
        for x, y in self.loader:
            self.step(x, y)
            self.schedule.step()

    def bits(self):
        tensors = self.model.state_dict() | self.optimizer.state_dict()
        return {name: x.data.tobytes() for name, x in tensors.items()}, self.rng.bit_generator.state


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize("compiled", [False, True])
def test_a_run_resumes_bit_for_bit(path, compiled):
    first = Run(1, compiled)
    first.epoch()
    st.save_checkpoint(path, epoch=1, **first.parts)
    first.epoch()
    second = Run(2, compiled)
    second.epoch()
    assert st.load_checkpoint(path, **second.parts) == {"epoch": 1}
    second.epoch()
    assert second.bits() == first.bits()


def test_it_is_an_ordinary_file_and_a_model_loads_from_it(path):
    first, second = Run(1), Run(2)
    st.save_checkpoint(path, **first.parts)
    second.model.load(path)
    expected = first.model[0].weight.tolist()
    assert (
        safetensors.load_file(path)["model.0.weight"].tolist() == second.model[0].weight.tolist() == expected
    )


def test_mismatches_of_all_parts_are_listed_and_nothing_changes(path):
    st.save_checkpoint(path, **Run(1).parts)
    run, other = Run(2, width=5), np.random.Generator(np.random.MT19937(0))
    before = run.bits()
    with pytest.raises(
        st.ShapeError, match=r"(?s)MT19937.*model\.0\.weight.*optimizer\.state.*extra: missing"
    ):
        st.load_checkpoint(path, **run.parts | {"rng": other, "extra": st.ones(1)})
    assert run.bits() == before


def test_a_part_that_refuses_its_state_undoes_the_others(path):
    class Fussy:
        def state_dict(self):
            return {"best": 0.5}

        def load_state_dict(self, state):
            raise ValueError(f"not {state}")

    st.save_checkpoint(path, **Run(1).parts, fussy=Fussy())
    run = Run(2)
    before = run.bits()
    with pytest.raises(ValueError, match=r"not \{'best': 0\.5\}"):
        st.load_checkpoint(path, **run.parts, fussy=Fussy())
    assert run.bits() == before


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_loose_tensors_generators_and_plain_values(path, bits):
    rng, other, weights = np.random.Generator(bits(1)), np.random.Generator(bits(2)), [st.zeros(2)]
    plain = {"losses": [np.float32(0.5), float("inf")], "path": None, "settings": {"lr": 0.1}}
    st.save_checkpoint(path, weights=[st.ones(2)], best=np.arange(2), rng=rng, **plain)
    values = st.load_checkpoint(path, weights=weights, rng=other)
    assert values.pop("best").tolist() == [0, 1] and values == plain
    assert weights[0].tolist() == [1, 1] and other.random() == rng.random()


def test_plain_values_come_back_with_their_keys_and_types(path):
    class History:
        def __init__(self, state):
            self.state = state

        def state_dict(self):
            return self.state

        def load_state_dict(self, state):
            self.state = state

    values = {
        "losses": {1: 0.5, "1": [(2, 3)], None: (), 2.5: {False: float("nan")}, (1, "a"): {4}},
        "betas": (0.9, 0.999),
        "like_our_own": {"type": "tuple", "items": [(1,)]},
        "huge": 2**80,
    }
    st.save_checkpoint(path, **values, history=History({"best": {3: (1, 2)}}), labels={np.int64(7): "cat"})
    history = History({"best": {}})
    assert repr(st.load_checkpoint(path, history=history)) == repr(values | {"labels": {7: "cat"}})
    assert history.state == {"best": {3: (1, 2)}}
    with safe_open(path, "numpy") as file:
        record = json.loads(file.metadata()["shapetape"])
    assert record["version"] == 1 and record["checkpoint"]["values"]["betas"] == [0.9, 0.999]


def test_what_is_refused(path):
    with pytest.raises(TypeError, match="state_dict"):
        st.save_checkpoint(path, thing=object())
    with pytest.raises(ValueError, match=r"\.safetensors"):
        st.save_checkpoint(path.with_suffix(".npz"), epoch=1)
    st.ones(1).save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        st.load_checkpoint(path)
    st.save_checkpoint(path, epoch=1)
    with pytest.raises(TypeError, match="returned"):
        st.load_checkpoint(path, epoch=0)
