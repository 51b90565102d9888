"""What fuses, and that the kernels are right at the edges of sizes, dtypes and buffers."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim
from shapetape._core.primitive import Primitive
from shapetape._kernels.cpu.ops import nest_schedule
from shapetape._kernels.cpu.ops.catalogue import KERNELS, code_for
from shapetape._kernels.cpu.runtime.program import program_of
from shapetape._kernels.cpu.target import use_target
from shapetape._primitives.builders import like_first
from shapetape._primitives.normalization import standardize
from tests.support.eager import numpy_only
from tests.support.native import FOREIGN_TARGETS, TARGETS, compile_only, guarded


@pytest.fixture(autouse=True)
def independent_reference():
    with numpy_only():
        yield


def randn(*shape, seed=0):
    return st.randn(np.random.default_rng(seed), *shape)


def plan_of(function, *args):
    compiled = st.compile(function)
    compiled(*args)
    ((replay,),) = compiled._replays.values()
    return replay._runner.plan


def assert_equals_eager(function, *args, tolerance=1e-5):
    results = [function(*args), st.compile(function)(*args)]
    for want, got in zip(*(x if isinstance(x, (tuple, list)) else [x] for x in results), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got.data, want.data, rtol=tolerance, atol=tolerance)


def chain_gradients(a, b):
    x = a.trace()
    grads = ((x * b + 1).tanh() * x.sigmoid()).sum().backward()
    return grads[a], grads[b]


def layer_norm_gradients(x, weight, change):
    grads = (standardize(x.trace(), axes=(1,), eps=1e-5) * weight * change).sum().backward()
    return grads[x], grads[weight]


ONE_KERNEL = {
    "chain": (chain_gradients, (37, 5), (37, 5)),
    "softmax": (lambda x: x.softmax(axis=1), (19, 27)),
    "softmax across memory": (lambda x: x.softmax(axis=0), (19, 27)),
    "layer norm": (layer_norm_gradients, (33, 21), (21,), (33, 21)),
    "epilogue": (lambda x, w, b: (x @ w + b).relu(), (9, 13), (13, 11), (11,)),
    "views": (lambda x: (x.transpose()[1:] * 2).reshape(2, 3, 5).exp(), (5, 7)),
    "narrow totals": (lambda x: (x.sum(axis=0), (x * x).sum(axis=0)), (3001, 13)),
    "transposition": (lambda x: x.permute(0, 2, 1), (3, 45, 67)),
    "narrow transposition": (lambda x: x.permute(0, 2, 1), (5, 3, 701)),
    "argmax": (lambda x: x.argmax(axis=1), (11, 35)),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_work_fuses_into_one_kernel_that_stays_inside_its_buffers(name, target):
    function, *shapes = ONE_KERNEL[name]
    args = [randn(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    expected = function(*args)
    expected = [x.data for x in (expected if isinstance(expected, tuple) else [expected])]
    with use_target(TARGETS[target]):
        (step,) = plan_of(function, *args).steps
    program = program_of(code_for(step.spec, TARGETS[target]))
    for at_start in (True, False):
        inputs = [guarded(x.data, at_start) for x in args]
        outputs = [guarded(np.zeros(x.shape, x.dtype), at_start) for x in expected]
        arrays = [x.reshape(-1) for x in (*inputs, *outputs)]
        program(tuple(arrays[array].view(np.uint8)[offset:] for array, offset in step.places))
        for want, got in zip(expected, outputs):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("target", FOREIGN_TARGETS)
def test_a_training_step_compiles_for_other_processors(target):
    model = nn.Sequential(nn.Embedding(11, 6), nn.LayerNorm(6), nn.Linear(6, 5))
    optimizer = optim.Adam(model)

    def step(tokens, labels):
        optimizer.step(nn.cross_entropy(model(tokens.trace()), labels).backward(wrt=model))

    steps = plan_of(step, st.tensor([1, 2, 3]), st.tensor([0, 4, 1])).steps
    assert all(compile_only(code_for(x.spec, FOREIGN_TARGETS[target])) for x in steps)


def test_dead_repeated_and_constant_work_is_dropped():
    def wasteful(x):
        (x @ x).exp()
        return x.tanh() + x.tanh() * (st.ones(4, 4) * 3).sqrt()

    (step,) = plan_of(wasteful, randn(4, 4)).steps
    assert step.label == "[16] tanh, mul, add"


def test_buffers_are_reused():
    def deep(x, w):
        for _ in range(30):
            x = (x @ w).tanh()
        return x

    assert plan_of(deep, randn(64, 32), randn(32, 32)).arena_bytes < 2.1 * 64 * 32 * 4


def test_cheap_steps_are_computed_again_instead_of_kept_for_the_gradient():
    def gradient(x, w):
        u = x.trace() @ w
        y = 0.5 * u * (1 + (u + 0.04 * u * u * u).tanh())
        return (y @ w).square().sum().backward()[x]

    x, w = randn(200, 128) * 0.1, randn(128, 128, seed=1) * 0.1
    assert len(plan_of(gradient, x, w).steps[0].spec.epilogue.stores) == 3
    assert_equals_eager(gradient, x, w, tolerance=1e-4)


def test_streamed_stores(monkeypatch):
    monkeypatch.setattr(nest_schedule, "_STREAMING_BYTES", 0)
    assert_equals_eager(chain_gradients, randn(600_003), randn(600_003, seed=1))


@pytest.mark.parametrize("target", FOREIGN_TARGETS.values(), ids=FOREIGN_TARGETS)
def test_streaming_and_prefetching_compile_for_other_processors(monkeypatch, target):
    (step,) = plan_of(lambda a, b: a * b, randn(600_003), randn(600_003, seed=1)).steps

    def code():
        return compile_only(KERNELS[type(step.spec)](step.spec, target))

    cached = code()
    monkeypatch.setattr(nest_schedule, "_STREAMING_BYTES", 0)
    assert code() != cached


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
def test_every_dtype(dtype):
    x = st.tensor(np.random.default_rng(0).integers(0, 5, (70, 67)).astype(dtype), dtype=dtype)

    def mixed(x):
        picked = x.gather(st.tensor([3, -1]), axis=1)
        return (
            x.sum(axis=0),
            x.max(axis=1),
            x.argmin(axis=0),
            x.transpose(),
            picked,
            st.where(x > 2, x, x.flip(1)),
        )

    assert_equals_eager(mixed, x, tolerance=0)


def test_nan_and_ties_in_extremes():
    x = st.tensor([[1, np.nan, 3, np.nan], [2, 7, 7, -np.inf], [-np.inf] * 4])
    assert_equals_eager(lambda x: (x.max(axis=1), x.min(axis=0), x.argmax(axis=1), x.argmin(axis=1)), x)


def test_empty_axes():
    def empty(x, w):
        return (
            x.sum(axis=0),
            x.exp(),
            x.transpose() @ x,
            st.concat(x, w),
            x @ w.transpose(),
            w.gather(st.arange(0)),
        )

    assert_equals_eager(empty, st.zeros(0, 3), randn(2, 3))


def test_a_long_sum_does_not_stall():
    total = st.compile(lambda x: (x.broadcast_to(20_000_000, 2) * 1.0).sum(axis=0))
    assert total(st.ones(1, 2)).tolist() == [2e7, 2e7]


def test_a_python_integer_beyond_the_dtype():
    assert_equals_eager(lambda x: x < 300, st.tensor([1, 255], dtype="uint8"))


def test_a_long_chain_needs_no_recursion():
    def long(x):
        for _ in range(1500):
            x = x + 1
        return x

    assert st.compile(long)(st.zeros(3)).tolist() == [1500] * 3


def test_effects_run_in_order_even_if_unused():
    seen = []

    def note(xp, x, name):
        seen.append((name, x.copy()))
        return x

    noted = Primitive("note", kernel=note, infer=like_first, has_effect=True)

    @st.compile
    def noisy(x):
        noted((x @ x).sum(), name="first")
        noted(x[0, 0], name="second")

    for n in (1, 2):
        noisy(st.ones(2, 2) * n)
    assert "not timed" in noisy.explain()
    assert [(name, x.item()) for name, x in seen] == [
        ("first", 8),
        ("second", 1),
        ("first", 32),
        ("second", 2),
    ]


@pytest.mark.parametrize("target", ["avx512", "avx2"])
def test_a_weight_that_every_round_uses_is_cut_into_panels_once(target):
    def gradients(w, xs):
        traced = w.trace()
        last = st.scan(lambda h, x: ((h @ traced.transpose() + x).tanh(), None), xs[0], xs)[0]
        grads = last.sum().backward()
        return last.detach(), grads[w]

    w, xs = randn(203, 203) / 14, randn(3, 13, 203, seed=1)
    with use_target(TARGETS[target]):
        assert_equals_eager(gradients, w, xs, tolerance=1e-4)
        (loop, *_) = (x for x in plan_of(gradients, w, xs).steps if "scan" in x.label)
    assert any(getattr(step.spec, "batch", ()) for step in loop.spec.bodies[0])
