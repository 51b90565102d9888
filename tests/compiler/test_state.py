"""A compiled function finds its state, updates it as eager code would, and changes no array that is held."""

import copy
import threading
import types

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim


def trainer(compiled, optimizer_class=optim.Adam, dropout=0.0):
    st.seed(0)
    model = nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Dropout(dropout), nn.Linear(9, 3))
    optimizer = optimizer_class(model, lr=0.05)

    def step(x, labels):
        loss = nn.cross_entropy(model(x.trace()), labels)
        optimizer.step(loss.backward(wrt=model))
        return loss.detach()

    return model, optimizer, st.compile(step) if compiled else step


def batch(size=7, seed=1):
    rng = np.random.default_rng(seed)
    return st.tensor(rng.standard_normal((size, 5))), st.tensor(rng.integers(0, 3, size))


def weights(model):
    return np.concatenate([x.numpy().ravel() for x in model.parameters()])


def assert_same_history(scenario, **options):
    """`scenario(model, optimizer, step)` yields losses. Compiled or not, they and the weights agree."""
    runs = []
    for compiled in (False, True):
        model, optimizer, step = trainer(compiled, **options)
        losses = list(scenario(model, optimizer, step))
        runs.append(([loss.item() for loss in losses], weights(model)))
    np.testing.assert_allclose(runs[1][0], runs[0][0], rtol=1e-4)
    np.testing.assert_allclose(runs[1][1], runs[0][1], atol=1e-4)


@pytest.mark.parametrize("optimizer_class", [optim.SGD, optim.Adam])
def test_training_follows_eager_through_batches_of_two_sizes(optimizer_class):
    def scenario(model, optimizer, step):
        return [step(*batch(size, seed)) for seed, size in enumerate([7, 7, 3, 7, 3])]

    assert_same_history(scenario, optimizer_class=optimizer_class)


def test_edits_between_calls_are_seen():
    def scenario(model, optimizer, step):
        saved = {name: value.numpy() for name, value in model.state_dict().items()}
        yield step(*batch())
        optimizer.lr = 0.5
        yield step(*batch())
        model.load_state_dict(saved)
        yield step(*batch())
        with model[0].weight.mut_data() as array:
            array[0] = 3
        yield step(*batch())

    assert_same_history(scenario)


@pytest.mark.filterwarnings("ignore:.*training goes on in eval mode")
def test_freezing_and_evaluation_mode_are_seen():
    def scenario(model, optimizer, step):
        yield step(*batch())
        model[0].weight.requires_grad = False
        yield step(*batch())
        model.eval()
        yield step(*batch())
        model.train()
        model[0].weight.requires_grad = True
        yield step(*batch())

    assert_same_history(scenario, dropout=0.5)


def test_a_model_converted_between_calls_is_captured_again():
    model = nn.Linear(3, 2)
    total = st.compile(lambda: model.weight.sum())
    assert total().dtype == np.float32
    model.to("float64")
    assert total().dtype == np.float64


def test_a_bad_label_raises_eagers_error_and_changes_nothing():
    model, optimizer, step = trainer(True)
    x, labels = batch()
    step(x, labels)
    before = weights(model), {name: value.numpy() for name, value in optimizer.state_dict().items()}
    for bad in (3, -1):
        wrong = st.tensor([0, 1, 2, bad, 0, 1, 2])
        with pytest.raises(IndexError) as eager:
            nn.cross_entropy(model(x), wrong)
        with pytest.raises(IndexError) as compiled:
            step(x, wrong)
        assert str(compiled.value) == str(eager.value)
    np.testing.assert_equal(
        (weights(model), {k: v.numpy() for k, v in optimizer.state_dict().items()}), before
    )


def test_a_check_that_depends_on_the_update_still_comes_first():
    position, table = st.tensor([0]), st.tensor([1.0, 2.0])

    @st.compile
    def advance():
        position.copy_(position + 1)
        return table.gather(position)

    assert advance().tolist() == [2.0]
    with pytest.raises(IndexError, match="2 is out of range"):
        advance()
    assert position.tolist() == [1]


def test_arrays_that_others_hold_never_change():
    w = st.ones(40_000)
    double = st.compile(lambda: w.copy_(w * 2).sum())
    double()
    view, snapshot = w.data[:3], w.detach()
    double()
    assert view.tolist() == [2, 2, 2] and snapshot.data[0] == 2
    del view, snapshot
    x = st.ones(40_000)
    loss = (x.trace() * w).sum()
    double()
    assert loss.backward()[x].data[0] == 4 and w.data[0] == 8


def test_state_that_nobody_holds_is_updated_in_place():
    w = st.ones(100)
    double = st.compile(lambda: w.copy_(w * 2).sum())
    double()
    address = w.data.ctypes.data
    double()
    assert w.data.ctypes.data == address and w.data[0] == 4


def test_results_stay_valid_after_later_calls():
    triple = st.compile(lambda x: x * 3)
    results = [triple(st.ones(50_000) * n) for n in range(6)]
    assert [result.data[-1] for result in results] == [0, 3, 6, 9, 12, 15]


def test_updates_that_cannot_be_made_in_place():
    a, b, m = st.tensor([1.0, 2.0]), st.tensor([3.0, 4.0]), st.tensor(np.arange(4.0).reshape(2, 2))

    @st.compile
    def shuffle():
        old = a.detach()
        a.copy_(b)
        b.copy_(old)
        m.copy_(m @ m.transpose())
        return old

    assert shuffle().tolist() == [1, 2]
    assert (a.tolist(), b.tolist(), m.tolist()) == ([3, 4], [1, 2], [[1, 3], [3, 13]])


def test_an_edited_argument_changes_and_its_copies_do_not():
    bump = st.compile(lambda x: x.copy_(x + 1))
    x = st.zeros(3)
    twin = x.detach()
    assert bump(bump(x)) is x
    assert (x.tolist(), twin.tolist()) == ([2, 2, 2], [0, 0, 0])


def test_arguments_that_alias_each_other_or_the_state():
    w = st.ones(2)

    def edit_then_read(a, b):
        a.copy_(a + 1)
        return b + w

    compiled = st.compile(edit_then_read)
    x = st.zeros(2)
    assert compiled(st.zeros(2), st.zeros(2)).tolist() == [1, 1]
    assert compiled(x, x).tolist() == [2, 2]
    assert compiled(w, st.zeros(2)).tolist() == [2, 2]
    assert compiled(st.zeros(2), st.zeros(2)).tolist() == [2, 2]
    assert compiled(st.zeros(2), w).tolist() == [4, 4]


def test_random_numbers_are_drawn_afresh_and_in_eagers_order():
    def noisy(rng):
        return lambda x: x + st.randn(rng, 4) * st.rand(rng, 4)

    eager, compiled = noisy(np.random.default_rng(5)), st.compile(noisy(np.random.default_rng(5)))
    for _ in range(3):
        np.testing.assert_allclose(compiled(st.ones(4)).data, eager(st.ones(4)).data, rtol=1e-6)


def test_state_made_on_first_use_is_not_baked_in():
    cache = {}

    @st.compile
    def accumulate(x):
        if not cache:
            cache["total"] = st.zeros(2)
        return cache["total"].copy_(cache["total"] + x).sum()

    assert [accumulate(st.ones(2)).item() for _ in range(4)] == [2, 4, 6, 8]
    assert cache["total"].tolist() == [4, 4]


def test_a_function_that_keeps_rebinding_is_right_but_warns():
    total = st.zeros(1)

    @st.compile
    def accumulate(x):
        nonlocal total
        total = total + x

    with pytest.warns(UserWarning, match="keeps a tensor that it made"):
        for _ in range(9):
            accumulate(st.ones(1))
    assert total.tolist() == [9]


def test_rebinding_a_variable_that_the_function_reads_is_seen():
    factor, offset = 2.0, st.zeros(1)
    affine = st.compile(lambda x: x * factor + offset)
    assert affine(st.ones(1)).item() == 2
    factor = 3.0
    assert affine(st.ones(1)).item() == 3
    offset = st.ones(1)
    assert affine(st.ones(1)).item() == 4


def test_a_copied_model_runs_on_its_own_weights():
    class Scaled(nn.Module):
        def __init__(self):
            self.factor = nn.Parameter(st.ones(1))

        @st.compile
        def forward(self, x):
            return x * self.factor

    first = Scaled()
    assert first(st.ones(1)).item() == 1
    second = copy.deepcopy(first)
    second.factor.copy_([5.0])
    assert (first(st.ones(1)).item(), second(st.ones(1)).item()) == (1, 5)


def test_threads_share_a_function_without_losing_an_update():
    count = st.zeros(3000)

    @st.compile
    def visit(x):
        count.copy_(count + 1)
        return x.log_softmax(axis=1) @ x.transpose()

    pure = st.compile(lambda x: (x @ x.transpose()).tanh() @ x)
    failures = []

    def work(seed):
        x = st.randn(np.random.default_rng(seed), 40 + seed % 2, 64)
        expected = x.log_softmax(axis=1) @ x.transpose(), (x @ x.transpose()).tanh() @ x
        for _ in range(50):
            if not all(np.allclose(a.data, b.data, atol=1e-2) for a, b in zip((visit(x), pure(x)), expected)):
                failures.append(seed)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures and set(count.tolist()) == {200}


def test_changed_attributes_and_entries_are_seen():
    settings = {"offset": 0.0}

    def shifted(x):
        return x + settings["offset"]

    class Trainer:
        def __init__(self):
            self.options = types.SimpleNamespace(factor=2.0)

        @st.compile
        def step(self, x):
            return shifted(x * self.options.factor)

    trainer, x = Trainer(), st.ones()
    assert trainer.step(x).item() == 2
    trainer.options.factor = 3.0
    assert trainer.step(x).item() == 3
    settings["offset"] = 1.0
    assert trainer.step(x).item() == 4


def test_an_array_kernel_that_raises_changes_nothing():
    count = st.zeros(5)

    @st.compile
    def step(matrix):
        count.copy_(count + 1)
        return st.solve(matrix, st.ones(2, 1))

    step(st.eye(2))
    assert "not timed" in step.explain()
    with pytest.raises(Exception, match="ingular"):
        step(st.zeros(2, 2))
    assert set(count.tolist()) == {1}


def test_an_optimiser_made_inside_starts_afresh_at_each_call():
    w = nn.Parameter(st.zeros(1))

    @st.compile
    def step():
        optim.SGD([w], lr=1.0, momentum=0.5).step(w.trace().sum().backward())

    for _ in range(3):
        step()
    assert w.tolist() == [-3]


def test_seeding_inside_is_repeated():
    dropout = nn.Dropout(0.5)

    def masked(x):
        st.seed(1)
        return dropout(x.trace()).detach()

    compiled, x = st.compile(masked), st.ones(16)
    assert compiled(x).tolist() == compiled(x).tolist() == masked(x).tolist()


def test_a_module_is_watched_even_if_only_another_method_is_used():
    class Stack(nn.Module):
        def __init__(self):
            self.layers, self.factor = [nn.ReLU()], 1.0

        def scaled(self, x):
            return x * self.factor

        def features(self, x):
            for layer in self.layers:
                x = layer(x)
            return self.scaled(x)

    model, x = Stack(), st.tensor([1.0])
    for compiled in (st.compile(model.features), st.compile(lambda x: model.features(x))):
        compiled(x)
        model.factor *= 2
        assert compiled(x).item() == pytest.approx(model.features(x).item())
        model.layers.append(nn.Tanh())
        assert compiled(x).item() == pytest.approx(model.features(x).item())
