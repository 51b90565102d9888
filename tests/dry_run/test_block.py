"""What holds inside `with st.dry_run()`, and after it."""

import json
import math
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from tqdm import tqdm

import shapetape as st
from shapetape import distributions, nn, optim
from shapetape.data import DataLoader

rng = np.random.default_rng(0)


@pytest.fixture
def dry():
    with st.dry_run() as cost:
        yield cost


def step(model, optimizer, x):
    optimizer.step(model(x.trace()).square().mean().backward(wrt=model))


def test_a_model_larger_than_memory_trains_on_a_gpu_that_is_not_there():
    tracemalloc.start()
    with st.dry_run() as cost:
        model = nn.Linear(200_000, 200_000, bias=False).to("cuda")
        step(model, optim.Adam(model), st.eye(200_000, device="cuda").tril()[:64])
        assert model.weight.numpy().shape == (200_000, 200_000)
        assert len(model.weight.tolist()) == 200_000 and st.linspace(0, 1, 10**11).shape == (10**11,)
        assert len(next(iter(DataLoader(st.arange(0.0, 1e10), 8, shuffle=True)))) == 8
        with pytest.raises(st.DeviceError, match="cpu and cuda:0"):
            model(st.ones(200_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 and cost.parameters == 200_000**2 and cost.span == "a training step"


def test_the_cost_is_that_of_the_products_and_of_what_is_alive():
    with st.dry_run() as cost:
        model = nn.Linear(1000, 1000, bias=False) >> nn.Linear(1000, 1000, bias=False)
        optimizer = optim.SGD(model, lr=0.1)
        for _ in range(3):
            model(st.ones(50_000, 1000)[:10])  # Inference between steps is no part of one.
            step(model, optimizer, st.ones(2000, 1000))
    # Two products forward, and three back: the input needs no gradient.
    assert cost.operations == pytest.approx(5 * 2 * 2000 * 1000 * 1000, rel=0.01)
    assert "20.0 GFLOP in a training step" in str(cost) and cost.parameters == 2_000_000


def test_the_peak_is_near_the_real_one_and_checkpoints_lower_it():
    def train(wrap):
        model = nn.Sequential(*(wrap(nn.Linear(32, 64) >> nn.Tanh() >> nn.Linear(64, 32)) for _ in range(8)))
        step(model, optim.SGD(model, lr=0.1), st.ones(100, 32))

    with st.dry_run() as plain:
        train(lambda block: block)
    with st.dry_run() as saving:
        train(st.checkpoint)
    train(lambda block: block)  # Whatever loads on first use.
    tracemalloc.start()
    train(lambda block: block)
    real = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.7 * real < plain.peak_memory < 1.1 * real
    assert saving.peak_memory < 0.7 * plain.peak_memory and saving.operations > 1.1 * plain.operations


def test_shape_tape_kind_and_index_errors_are_raised(dry):
    layer = nn.Linear(3, 2)
    with pytest.raises(st.ShapeError, match="input features differ"):
        layer(st.ones(4))
    with pytest.raises(st.TapeError):
        layer(st.ones(3)) + st.ones(2).trace()
    with pytest.raises(TypeError, match="real numbers"):
        st.arange(3).exp()
    with pytest.raises(IndexError, match="index 8"):
        nn.Embedding(8, 2)(st.arange(9))
    with pytest.raises(IndexError, match="label 2"):
        nn.cross_entropy(layer(st.ones(3, 3)), st.tensor(np.arange(3)))


def test_things_from_before_are_as_they_were_and_those_from_inside_refuse_to_work():
    model = nn.Linear(3, 3) >> nn.BatchNorm1d(3)
    optimizer, loader = optim.Adam(model), DataLoader(np.ones((11, 3)), 3)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def state():
        return [
            x.tolist() for part in (model, optimizer, schedule, loader) for x in part.state_dict().values()
        ]

    before = state()
    with st.dry_run() as cost:
        model.to("cuda")
        for x in loader:
            step(model, optimizer, x.cuda())
            schedule.step()
        assert optimizer.lr == 1e-3 / 4
        inside, pickled = st.ones(3), pickle.dumps(st.ones(3))
        assert pickle.loads(pickled).shape == (3,)
    assert state() == before and cost.parameters == 18
    step(model, optimizer, st.rand(rng, 4, 3))
    double = st.compile(lambda x: x * 2)
    assert [double(st.ones(3)).tolist() for _ in range(3)] == [[2, 2, 2]] * 3
    for use in (inside.sum, inside.numpy, lambda: double(inside), lambda: pickle.loads(pickled)):
        with pytest.raises(RuntimeError, match="made in a dry run"):
            use()


def test_another_thread_computes_as_usual(dry):
    found = []
    thread = threading.Thread(target=lambda: found.append(st.ones(3).sum().item()))
    thread.start()
    thread.join()
    assert found == [3]


def test_nothing_is_saved_but_it_loads_again(tmp_path):
    old, new = tmp_path / "old.safetensors", tmp_path / "new.safetensors"
    nn.Linear(3, 2).save(old)
    before = old.read_bytes()
    with st.dry_run():
        model = nn.Linear(5, 2)
        optimizer = optim.Adam(model)
        with pytest.raises(st.ShapeError, match="mismatch"):
            model.load(old)
        model.save(old)
        model.load(old)
        st.save_checkpoint(new, model=model, optimizer=optimizer, epoch=3)
        assert st.load_checkpoint(new, model=model, optimizer=optimizer) == {"epoch": 3}
        st.export(model, st.ones(1, 5), tmp_path / "model.onnx")
        with pytest.raises(FileNotFoundError):
            model.save(tmp_path / "absent" / "model.safetensors")
        with pytest.warns(UserWarning, match="no such file"):
            model.load(tmp_path / "absent.safetensors")
    assert list(tmp_path.iterdir()) == [old] and old.read_bytes() == before


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.bin", "x.safetensors"])
def test_a_file_gives_only_its_header(tmp_path, name):
    st.zeros(1000, 1000).save(tmp_path / name)
    st.load(tmp_path / name)
    with st.dry_run():
        tracemalloc.start()
        x = st.load(tmp_path / name, device="cuda")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (x.shape, x.dtype, x.device) == ((1000, 1000), np.float32, "cuda:0") and peak < 1e6


def test_placeholders_pass_for_numbers(dry):
    logits = st.randn(rng, 4, 5)
    loss, label = logits.sum().item(), logits[0].argmax().item()
    assert f"{loss:.2f} {logits.sum():.1e} {label:d} {label}" == "0.50 5.0e-01 1 1"
    assert json.loads(json.dumps([round(loss, 2), label, math.log(loss), 1 / (label - label)]))
    assert {0: "cat", 1: "dog"}[label] == ["cat", "dog"][logits[0].argmax()] == "dog"
    assert np.mean([loss, loss]) > 0 and rng.choice(5, p=logits.softmax(-1)[0].numpy()) < 5
    assert np.bincount(logits.argmax(-1).numpy()).sum() == len(logits.tolist()) == 4
    logits.numpy()[0] += 1
    tqdm(disable=True).set_postfix(loss=loss)


def test_a_branch_on_data_never_raises_and_a_loop_on_data_ends(dry):
    x, rounds, sides = st.randn(rng, 3), 0, set()
    assert st.allclose(x, -x) and not x.isnan().any()
    if x.isnan().any() or x.sum().item() < 1 or not x.sum().item() > 10:
        raise AssertionError
    while x.norm() > 0:
        rounds += 1
    while True:
        rounds += 1
        if x.sum().item() < 0:
            break
    done = False
    while not done:
        done = x.argmax().item() == 2
    for _ in range(2):
        if x.sum().item() > 0.9:
            sides.add("high")
        else:
            sides.add("low")
    assert rounds > 4 and sides == {"high", "low"}


def test_a_model_never_skips_an_expert(dry):
    class Mixture(nn.Module):
        def __init__(self):
            self.experts = [nn.Linear(4, 4) for _ in range(3)]

        def forward(self, x):
            total = x * 0
            for number, expert in enumerate(self.experts):
                chosen = x.argmax(-1) == number
                if chosen.sum() == 0:
                    print("no tokens")
                    continue
                total = total.with_change(chosen, expert(x[chosen]))
            return total

    model = Mixture()
    for _ in range(4):
        step(model, optim.SGD(model, lr=0.1), st.ones(6, 4))


def test_a_size_that_depends_on_data_is_unknown(dry):
    x = st.randn(rng, 10, 4)
    mask = x[:, 0] > 0
    rows, count = x[mask], mask.sum().item()
    assert repr(rows.shape) == repr(x[:count].shape) == "(?, 4)"
    assert (rows + st.ones(3, 4)).shape == (3, 4) and rows.reshape(-1, 7).shape[1] == 7
    assert (st.zeros(len(rows), 4) + st.ones(2, 4)).shape == (2, 4)
    assert rows[20].shape == rows[[15, 30]].mean(axis=0).shape == (4,)
    (st.concat(rows.trace(), x[~mask]) * x).sum().backward()
    with pytest.raises(st.ShapeError, match=r"\(\?, 4\) @ \(5, 2\)"):
        rows @ st.ones(5, 2)


def test_an_excuse_for_a_guessed_size_does_not_outlast_the_run():
    with st.dry_run():
        x = st.randn(rng, 11)
        st.zeros(len(x[x > 0])) + st.ones(13)
    with pytest.raises(st.ShapeError):
        st.zeros(11) + st.ones(13)


def test_a_loader_gives_one_full_batch_and_its_last(dry):
    loader = DataLoader((np.ones((1000, 3)), np.arange(1000)), 64, shuffle=True)
    batches = [x for x, _ in loader]
    assert [len(x) for x in batches] == [64, 40] and len(loader) == 16
    assert (st.concat(batches) + st.ones(1000, 3)).shape == (1000, 3)


def test_loops_transforms_and_the_rest_of_the_library(dry):
    cell, x = nn.Linear(4, 4), st.randn(rng, 4)
    _, ys = st.scan(lambda h, x: (nn.dropout(cell(h + x), 0.5), h), x.trace(), st.ones(10**6, 4))
    assert ys.sum().backward(wrt=cell)[cell.weight].shape == (4, 4) and dry.operations > 10**6 * 2 * 32
    assert st.while_loop(lambda v: v.sum() > 0, lambda v: v - st.rand(rng, 4), x).shape == (4,)
    with pytest.raises(st.ShapeError):
        st.cond(x.sum() > 0, lambda: x, lambda: x + st.ones(3))
    assert st.vmap(st.hessian(lambda v: cell(v).tanh().sum()))(st.ones(5, 4)).shape == (5, 4, 4)
    assert st.gradcheck(lambda v: v.tanh(), x)
    scale = st.linalg.cholesky(st.outer(x, x))
    assert distributions.MultivariateNormal(x, scale_tril=scale).rsample(rng, (7,)).shape == (7, 4)
    assert st.Operation("never", lambda x: 1 / 0)(st.arange(3)).shape == (3,)
    optim.LBFGS(cell).step(lambda: cell(x.trace()).sum())


def test_a_compiled_function_may_read_only_its_constants(dry):
    x = st.ones(3)
    assert st.compile(lambda x: x * st.ones(3).sum().item())(x).shape == (3,)
    for refused in (lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x if x.sum() > 0 else -x):
        with pytest.raises(st.CaptureError):
            st.compile(refused)(x)
