"""Matrix products of every layout and schedule, on guarded buffers."""

from dataclasses import replace

import numpy as np
import pytest

from shapetape._kernels.cpu.ops.catalogue import code_for
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.access import Access, Epilogue, Store
from shapetape._kernels.specs.product import MatrixProduct
from tests.support.native import FOREIGN_TARGETS, TARGETS, compile_only, run_kernel

LAYOUTS = {
    "dense": lambda shape: (shape, lambda x: x),
    "transposed": lambda shape: ((*shape[:-2], shape[-1], shape[-2]), lambda x: x.swapaxes(-1, -2)),
    "stepped": lambda shape: ((*shape[:-1], 2 * shape[-1] - 1), lambda x: x[..., ::2]),
    "reversed": lambda shape: (shape, lambda x: x[..., ::-1, ::-1]),
    "shared": lambda shape: (shape[-2:], lambda x: np.broadcast_to(x, shape)),
    "repeated": lambda shape: ((*shape[:-1], 1), lambda x: np.broadcast_to(x, shape)),
}


def access(slot, view, base):
    offset = (view.ctypes.data - base.ctypes.data) // view.itemsize
    return Access(slot, view.dtype, tuple(stride // view.itemsize for stride in view.strides), offset)


def case(batch, rows, columns, depth, left="dense", right="dense", dtype=np.float32):
    """Small whole numbers keep results exact. The epilogue adds to its target, so it must run only once."""
    rng, shape = np.random.default_rng(0), (*batch, rows, columns)
    plans = [LAYOUTS[left]((*batch, rows, depth)), LAYOUTS[right]((*batch, depth, columns))]
    plans += [((columns,), lambda x: np.broadcast_to(x, shape)), LAYOUTS["dense"](shape)]
    bases = [rng.integers(-4, 5, stored).astype(dtype) for stored, _ in plans] + [np.zeros(shape, bool)]
    views = [view(base) for (_, view), base in zip(plans, bases)] + bases[-1:]
    a, b, bias, total, signs = (access(slot, *pair) for slot, pair in enumerate(zip(views, bases)))
    result, shift, old = (expression.input_(slot, np.dtype(dtype)) for slot in range(3))
    stores = Store(total, result + shift + old), Store(signs, expression.call("gt", result, 0))
    product = MatrixProduct(batch, rows, columns, depth, a, b, Epilogue((bias, total), stores))
    exact = views[0].copy() @ views[1].copy()
    return product, bases, (exact + views[2] + views[3], exact > 0)


def check(target, *arguments, **options):
    product, bases, expected = case(*arguments, **options)
    for actual, wanted in zip(run_kernel(code_for(product, target), *bases)[3:], expected):
        np.testing.assert_array_equal(actual, wanted, err_msg=str((arguments, options)))


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize(
    ("batch", "sizes", "left", "right"),
    [
        ((), (1, 1, 1), "dense", "dense"),
        ((), (16, 32, 4), "dense", "transposed"),
        ((), (90, 333, 701), "dense", "transposed"),
        ((), (133, 270, 530), "transposed", "dense"),
        ((), (1100, 27, 65), "dense", "dense"),
        ((), (40, 1130, 300), "transposed", "transposed"),
        ((), (1, 1003, 301), "dense", "dense"),
        ((), (27, 13, 5003), "transposed", "dense"),
        ((), (1, 1003, 301), "dense", "transposed"),
        ((), (7, 67, 500), "dense", "transposed"),
        ((), (2, 5, 40003), "dense", "transposed"),
        ((), (301, 1, 203), "transposed", "dense"),
        ((2, 3), (5, 19, 7), "stepped", "reversed"),
        ((4, 5), (9, 40, 33), "dense", "shared"),
    ],
)
def test_each_schedule(target, batch, sizes, left, right):
    check(target, batch, *sizes, left, right)


@pytest.mark.parametrize("seed", range(40))
def test_random_products(seed):
    rng = np.random.default_rng(seed)
    # Small caches bring every level of blocking into play.
    target = replace(
        rng.choice(list(TARGETS.values())), l1_bytes=2048, l2_bytes=1 << 15, threads=int(rng.integers(1, 8))
    )
    sizes = [int(rng.integers(1, rng.choice([3, 20, 150, 700]))) for _ in range(3)]
    batch = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    left, right = rng.choice(list(LAYOUTS), 2, p=[0.3, 0.3, 0.1, 0.1, 0.1, 0.1])
    check(target, batch, *sizes, left, right, dtype=[np.float32, np.float64][seed % 2])


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("sizes", [(13, 333, 5), (8, 100, 9), (5, 64, 3)])
def test_a_costly_epilogue_takes_several_vectors_at_once(target, sizes):
    product, bases, _ = case((), *sizes)
    store = Store(
        product.epilogue.stores[0].target, expression.call("tanh", expression.input_(0, bases[0].dtype))
    )
    kernel = code_for(replace(product, epilogue=Epilogue((), (store,))), target)
    np.testing.assert_allclose(run_kernel(kernel, *bases[:4])[3], np.tanh(bases[0] @ bases[1]), 1e-6)


@pytest.mark.parametrize("target", FOREIGN_TARGETS.values(), ids=FOREIGN_TARGETS)
def test_compiles_for_other_processors(target):
    for sizes in (90, 333, 70), (2, 333, 700):
        assert compile_only(code_for(case((), *sizes, "dense", "transposed")[0], target))
