"""Loops, branches and checkpoints give the same results as Python, and as one primitive each."""

import copy
import itertools
import pickle
import signal
import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapetape as st
from shapetape import nn, optim


class Time(st.Dim): ...


def randn(*shape, seed=0):
    return st.randn(np.random.default_rng([seed, *shape]), *shape, dtype="float64")


def assert_close(actual, expected):
    st.tree_map(
        lambda a, b: assert_allclose(a.detach().data, b.detach().data, 1e-6, 1e-7, strict=True),
        actual,
        expected,
    )


def recurrence(w, xs):
    def step(carry, x):
        h = (w @ carry["h"] + x).tanh()
        return {"h": h, "count": carry["count"] + 1}, (h * carry["h"].detach().sign(), None)

    last, (ys, _) = st.scan(step, {"h": xs[0], "count": 0}, xs, reverse=True)
    return last["h"].sum() * last["count"] + ys.sin().sum()


def swapping(w, xs):
    """Carries that trade places, that no round reads, and that start as numbers."""
    (a, b, c), ys = st.scan(lambda s, x: ((s[1], (s[0] * x).sum().sin(), x @ w), x), (1.0, 0.5, w[0]), xs)
    return a + 2 * b + (c * ys).sum()


def nested(w, xs):
    def outer(h, x):
        h, _ = st.scan(lambda h, row: (st.checkpoint(st.Tensor.tanh)(h.clone() * row + x), None), h, w)
        return st.cond(x[0] > 0, lambda: h.exp() / 2, lambda: h * w[0]), h

    return st.scan(outer, xs[0], xs)[1].square().sum()


def bounded(w, xs):
    def body(state):
        return state[0] + 1, (w @ state[1] + xs[state[0]]).sin()

    rounds = (xs[0] > 0).sum() + 1
    return st.while_loop(lambda state: state[0] < rounds, body, (0, xs[1]), max_steps=5)[1].sum()


def guarded(w, xs):
    """The branch that is not taken would put NaN in the gradient of a product."""
    return st.cond(
        xs[0, 0] > 0, lambda x: (w @ (x * 0 + x[0]).log()).sum(), lambda x: x.sum() * w.sum(), xs[0]
    )


def filtering(w, xs):
    def step(p, x):
        s = p @ p.transpose() + st.eye(3, dtype="float64")
        root = st.linalg.cholesky(s)
        z = st.linalg.solve_triangular(root, x, upper=False)
        return st.solve(s + w / 4, w), z.square().sum() + root.diagonal().log().sum()

    return st.scan(step, w, xs)[1].sum()


def with_array_kernels(w, xs):
    def step(h, x):
        return st.cond(x[0] > 0, lambda: (w @ h).cumsum(0).tanh(), lambda: x), h.sort()[0]

    return st.scan(step, xs[0], xs)[1].sin().sum()


PROGRAMS = [recurrence, swapping, nested, bounded, guarded, filtering, with_array_kernels]
W, XS, BATCH = randn(3, 3), randn(4, 3), randn(5, 4, 3)


@pytest.mark.parametrize("program", PROGRAMS)
def test_derivatives_of_the_primitives(program):
    # Inside a checkpoint every loop is a primitive, without the cost of compiling it.
    assert_close(st.checkpoint(program)(W, XS), program(W, XS))
    assert st.gradcheck(st.checkpoint(program), (W, XS))


@pytest.mark.parametrize("program", PROGRAMS)
def test_vmap_of_the_gradient_and_the_gradient_of_vmap(program):
    each = [st.grad(program)(W, xs) for xs in BATCH]
    for function in (program, st.checkpoint(program)):
        assert_close(st.vmap(st.grad(function), (None, 0))(W, BATCH), st.stack(each))
        assert_close(st.grad(lambda w, f=function: st.vmap(f, (None, 0))(w, BATCH).sum())(W), sum(each))


@pytest.mark.parametrize("program", PROGRAMS)
def test_compiled_gradients(program):
    both = st.value_and_grad(program, (0, 1))
    compiled = st.compile(both)
    for xs in BATCH:
        assert_close(compiled(W, xs), both(W, xs))
    assert ("array kernel" in compiled.explain()) == (program is with_array_kernels)


def test_the_code_does_not_grow_with_the_length_and_goes_forward_once():
    compiled = st.compile(st.value_and_grad(recurrence))
    compiled(W, randn(3000, 3))
    lines = compiled.explain().splitlines()
    assert len(lines) < 30 and sum("scan of 3000 rounds" in line for line in lines) == 2


def test_a_long_python_loop_is_told_of_scan_before_it_compiles():
    def long(x):
        for _ in range(1000):
            x = x.sin() + 1
        return x

    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"1,000 times.*st\.scan"):
        st.compile(long)(st.ones(2))


def test_names_nesting_and_empty_loops():
    def totals(xs):
        return st.scan(lambda total, x: (total + x["a"], [total, 1]), st.zeros(3), {"a": xs})

    for function in (totals, st.compile(totals)):
        last, (ys, ones) = function(st.ones(Time(4), 3))
        assert type(ys.shape[0]) is Time and ys[:, 0].tolist() == [0, 1, 2, 3] and ones.tolist() == [1] * 4
        last, (ys, _) = function(st.ones(0, 3))
        assert last.tolist() == [0] * 3 and ys.shape == (0, 3)


def test_unbounded_loops_have_forward_mode_only():
    def root(a):
        return st.while_loop(lambda x: (x * x - a).abs() > 1e-12, lambda x: (x + a / x) / 2, a)

    def with_slopes(a):
        return st.jvp(st.vmap(root), a, a * 0 + 1)

    a = st.tensor([1.0, 4.0, 100.0], dtype="float64")
    for function in (with_slopes, st.compile(with_slopes)):
        assert_close(function(a), (a.sqrt(), 0.5 / a.sqrt() + (a == 1) * 0.5))
    for function in (st.grad(root), st.compile(st.grad(root))):
        with pytest.raises(st.TapeError, match="max_steps"):
            function(a[1])


def test_max_steps_stops_the_loop():
    def count(n):
        return st.while_loop(lambda i: i < n, lambda i: i + 1, 0, max_steps=3)

    for function in (count, st.compile(count)):
        assert [function(st.tensor(n)).item() for n in (0, 2, 9)] == [0, 2, 3]


def test_ctrl_c_ends_a_native_loop(request):
    # A process that a shell has started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    forever = st.compile(lambda x: st.while_loop(lambda x: x > 0, lambda x: x + 1, x))
    forever(st.tensor(0.0))
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        forever(st.tensor(1.0))
    assert forever(st.tensor(-1.0)).item() == -1


def test_explain_does_not_run_a_loop_that_would_never_end_on_zeros():
    doubled = st.compile(lambda x: st.while_loop(lambda x: x < 9, lambda x: x * 2, x))
    assert doubled(st.tensor(1.0)).item() == 16 and "not timed" in doubled.explain()


def test_a_bad_index_raises_only_in_the_branch_that_runs():
    def lookup(table, i):
        return st.cond(i < 5, lambda: table[i], lambda: table[0])

    compiled, table = st.compile(lookup), st.arange(3.0)
    assert compiled(table, st.tensor(9)).item() == 0
    assert st.vmap(lookup, (None, 0))(table, st.tensor([9, 2])).tolist() == [0, 2]
    with pytest.raises(IndexError, match="4 is out of range"):
        compiled(table, st.tensor(4))


class Noisy(nn.Module):
    def __init__(self):
        self.embedding = nn.Embedding(40, 4)
        self.layers = (
            nn.Linear(4, 16) >> nn.BatchNorm1d(16) >> nn.Dropout() >> nn.Linear(16, 4) >> nn.Dropout(0.2)
        )

    def forward(self, h, tokens):
        return self.layers(h + self.embedding(tokens)).tanh()


def test_modules_train_in_a_loop_as_they_do_unrolled():
    def unrolled(model, h, tokens):
        for row in tokens:
            h = model(h, row)
        return h

    def scanned(model, h, tokens):
        return st.scan(lambda h, row: (model(h, row), None), h, tokens)[0]

    def recomputed(model, h, tokens):
        return scanned(st.checkpoint(model), h, tokens)

    def outcome(loop, wrap):
        def gradients(h, tokens):
            return loop(model, h.trace(), tokens).square().sum().backward(wrt=model)

        model = copy.deepcopy(original)
        st.seed(1)
        grads = wrap(gradients)(randn(3, 4), st.arange(15).reshape(5, 3))
        return [grads[p] for p in model.parameters()], list(model.state_dict().values())

    original = Noisy().to("float64")
    expected = outcome(unrolled, lambda f: f)
    assert_close(outcome(recomputed, lambda f: f), expected)
    assert_close(outcome(scanned, st.compile), expected)
    assert_close(outcome(recomputed, st.compile), expected)


def test_a_loop_of_whole_training_steps():
    def trained(wrap):
        def step(_, x):
            loss = model(x.trace()).square().mean()
            optimizer.step(loss.backward(wrt=model))
            return None, loss.detach()

        model = copy.deepcopy(original)
        optimizer = optim.Adam(model, lr=0.1)
        epoch = wrap(lambda batches: st.scan(step, None, batches)[1])
        return epoch(BATCH), epoch(BATCH), model.weight

    original = nn.Linear(3, 2).to("float64")
    assert_close(trained(st.compile), trained(lambda f: f))


def test_only_the_branch_that_runs_edits_state():
    hits = st.zeros(2)
    compiled = st.compile(lambda x: st.cond(x > 0, lambda: hits.copy_(hits + 1).sum(), lambda: x))
    assert [compiled(st.tensor(x)).item() for x in (1.0, -1.0, 1.0)] == [2, -1, 4]


def test_half_precision_gradients_add_up_in_single():
    def gradient(w):
        return st.grad(
            lambda w: st.scan(lambda _, x: (None, x * w), None, st.ones(4096, dtype="float16"))[1].sum()
        )(w)

    assert st.compile(gradient)(st.ones((), dtype="float16")).item() == 4096


def test_a_checkpoint_keeps_nothing_inside_and_may_read_values():
    layer, x = nn.Linear(3, 3), st.ones(2, 3).trace()
    tied = layer.weight.transpose()
    y = st.checkpoint(lambda x, times: layer(x @ tied).exp() * times if x.sum() > 0 else None)(x, times=2)
    assert [line.split("(")[0][5:] for line in repr(st.draw_tape(y)).splitlines()] == [
        "permute",
        "checkpoint",
    ]
    expected = (layer(st.ones(2, 3).trace() @ tied).exp() * 2).sum().backward()[layer.weight]
    assert_array_equal(y.sum().backward()[layer.weight].data, expected.data)


def test_a_checkpointed_layer_stays_part_of_its_model():
    model = nn.Sequential(st.checkpoint(nn.Linear(2, 2)))
    twin = copy.deepcopy(model)
    assert list(twin.state_dict()) == ["0.weight", "0.bias"]
    twin[0].weight.copy_(0)
    assert twin(st.ones(2)).tolist() == twin[0].bias.tolist() != model(st.ones(2)).tolist()


def test_a_checkpointed_module_is_that_module():
    inner, x = nn.Linear(2, 2) >> nn.Dropout(0.0), st.ones(2)
    outer = st.checkpoint(inner)
    outer.eval()
    assert isinstance(outer, nn.Sequential) and not inner.training
    assert_close(st.grad(lambda m: m(x).sum())(outer)[inner[0].bias], x)
    for model in (outer >> nn.Tanh(), pickle.loads(pickle.dumps(outer))):
        assert "checkpoint" in repr(st.draw_tape(model(x.trace())))


@pytest.mark.filterwarnings("ignore:.*captured again")
@pytest.mark.parametrize("wrap", [lambda f: f, st.compile])
def test_what_a_checkpoint_keeps_in_attributes_has_its_value_and_its_gradient(wrap):
    class Block(nn.Module):
        def __init__(self):
            self.layer, self.table = nn.Linear(2, 2), None

        @st.checkpoint
        def forward(self, x):
            self.table = st.arange(2.0) if self.table is None else self.table
            y = self.layer(x.trace())
            self.penalty = (y * self.table).sum()
            return y

    block = Block()
    gradient = wrap(lambda x: (block(x).sum() + vars(block).pop("penalty")).backward()[block.layer.bias])
    assert [gradient(st.ones(2)).tolist() for _ in range(2)] == [[1, 2]] * 2


def test_observers_see_inside_a_checkpoint():
    with st.on(st.NanFinder()), pytest.raises(FloatingPointError, match="log made a NaN"):
        st.checkpoint(lambda x: x.log() + 1)(-st.ones(2))


def test_checkpoints_shrink_a_compiled_step():
    def memory(wrap):
        def loss(x):
            for _ in range(8):
                x = wrap(lambda x: (x @ w).tanh() @ w.transpose())(x)
            return x.sum()

        compiled = st.compile(st.grad(loss))
        compiled(st.ones(256, 8))
        return float(compiled.explain().split("memory: ")[1].split(" KiB")[0].replace(",", ""))

    w = st.ones(8, 64) / 64
    assert memory(st.checkpoint) < memory(lambda f: f) / 2


@pytest.mark.parametrize("wrap", [lambda f: f, st.compile])
@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (
            lambda x: st.scan(lambda c, x: (st.concat(c, x), None), x[0], x),
            st.ShapeError,
            r"from \(3,\) to \(6,\)",
        ),
        (lambda x: st.scan(lambda c, x: (c / 2, None), st.tensor(1), x), TypeError, "from int64 to float32"),
        (lambda x: st.scan(lambda c, x: ((c, c), None), x, x), TypeError, "nested like"),
        (lambda x: st.scan(lambda c, x: c, x, x), TypeError, "a pair"),
        (lambda x: st.scan(max, x), st.ShapeError, "or else length"),
        (lambda x: st.scan(max, x, (x, x[0])), st.ShapeError, "first axes must agree"),
        (lambda x: st.scan(max, x, range(3)), TypeError, "xs must be tensors"),
        (lambda x: st.while_loop(lambda x: x > 0, abs, x), st.ShapeError, "must be a scalar"),
        (lambda x: st.cond(x.sum(), abs, abs, x), TypeError, "must be a boolean"),
    ],
)
def test_mistakes(wrap, mistake, error, words):
    with pytest.raises(error, match=words):
        wrap(mistake)(st.ones(2, 3))


def test_mistakes_that_only_a_capture_makes():
    rng, x, count = np.random.default_rng(0), st.ones(3), st.zeros(())
    schedule = optim.lr_scheduler.StepLR(optim.SGD(nn.Linear(1, 1), lr=1), 1)
    for body, words in [
        (lambda c, _: (c * c.item(), None), "captured once"),
        (lambda c, _: (c, schedule.step()), "schedule cannot step"),
    ]:
        with pytest.raises(st.CaptureError, match=words):
            st.compile(lambda x, body=body: st.scan(body, x[0], x))(x)
    with pytest.raises(st.CaptureError, match="captured once"):
        st.checkpoint(st.scan)(lambda c, _: (c + count.item(), count.copy_(count + 1)), x[0], x)
    with pytest.raises(st.CaptureError, match="max_steps"):
        st.compile(lambda x: st.while_loop(lambda x: x[0] > 0, lambda x: st.randn(rng, 3), x))(x)
    with pytest.raises(st.ShapeError, match=r"one branch gives \(3,\) and the other \(\)"):
        st.compile(lambda x: st.cond(x[0] > 0, lambda: x, x.sum))(x)


@pytest.mark.parametrize("wrap", [st.compile, st.checkpoint])
@pytest.mark.parametrize("kind", ["counter", "noise", "layers"])
def test_a_body_whose_python_has_state_is_refused(wrap, kind):
    count, rng, layers = (
        itertools.count(),
        np.random.default_rng(0),
        iter([nn.Linear(3, 3) for _ in range(9)]),
    )
    body = {
        "counter": lambda x: x + next(count),
        "noise": lambda x: x + st.tensor(rng.random(3), "float32"),
        "layers": lambda x: next(layers)(x),
    }[kind]
    with pytest.raises(st.CaptureError, match="scan: the body does something else each time"):
        wrap(lambda x: st.scan(lambda x, _: (body(x), None), x, length=3))(st.ones(3))
    with pytest.raises(st.CaptureError, match="while_loop: the body does something else each time"):
        wrap(lambda x: st.while_loop(lambda x: x[0] < 9, body, x, max_steps=3))(st.ones(3))


@pytest.mark.filterwarnings("error")
def test_an_optimiser_that_would_skip_a_branch_says_that_it_cannot_when_compiled():
    layers = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))

    def train(optimizer):
        step = st.compile(lambda x: optimizer.step(st.cond(x[0] > 0, *layers, x.trace()).sum().backward()))
        step(st.ones(1))

    train(optim.SGD(layers, lr=0.1, allow_unused=True))
    train(optim.Adam(layers))
    with pytest.warns(UserWarning, match="momentum and weight decay move it despite allow_unused"):
        train(optim.Adam(layers, allow_unused=True))


def test_each_slice_can_have_its_own_draws():
    def walk(x):
        return st.scan(lambda x, _: (x + st.randn(rng, 2) * st.rand(rng, 2), None), x, length=3)[0]

    rng, x = np.random.default_rng(0), st.zeros(4, 2)
    for wrap in (lambda f: f, st.compile):
        assert len(set(wrap(st.vmap(walk))(x).flatten().tolist())) == 2
        different = wrap(st.vmap(walk, randomness="different"))
        assert len({*different(x).flatten().tolist(), *different(x).flatten().tolist()}) == 16
    masks = st.vmap(nn.Dropout(), randomness="different")(st.ones(4, 64).trace())
    assert len(set(map(tuple, masks.tolist()))) == 4
