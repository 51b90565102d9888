"""Every operation of an expression, against NumPy and the C library."""

import itertools
import math

import numpy as np
import pytest

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.expressions import evaluate
from shapetape._kernels.specs import expression
from tests.support.native import FOREIGN_TARGETS, TARGETS, compile_only, run_kernel

REALS = [np.float32, np.float64]
SPECIAL = [0.0, 1.0, 0.5, 1.5, 2.0, 2.5, 3.0, 0.1, 1e-40, 1e-45, 1e-310, 5e-324, 1e30, np.inf, np.nan]
# Where exp, sinh and cosh overflow and underflow.
EDGES = [88.7, 88.8, 89.4, 89.5, 87.4, 103.9, 104.1, 709.7, 709.8, 710.4, 710.5, 745.1, 745.2]
ROUNDED = {
    **{name: getattr(np, name) for name in "exp expm1 log log1p sin cos tan sinh cosh tanh".split()},  # noqa: SIM905
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "erf": lambda x: np.frompyfunc(math.erf, 1, 1)(x.astype(np.float64)).astype(x.dtype),
}
EXACT_UNARY = {"neg": np.negative, "abs": np.abs, "sign": np.sign, "round": np.round}
EXACT_UNARY |= {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}
EXACT_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, **COMPARISONS}
EXACT_BINARY |= {n: getattr(np, n) for n in ("floor_divide", "remainder", "fmod", "maximum", "minimum")}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def map_kernel(target, roots, arrays):
    size, lanes = (
        len(arrays[0]),
        target.lanes(arrays[0].dtype.name if arrays[0].dtype.kind == "f" else "int64"),
    )

    def emit(b, task, pointers):
        for i in b.loop(0, size, lanes):
            mask = b.first_lanes(size - i, lanes)
            values = evaluate(
                b, roots, lambda leaf, i=i, mask=mask: (pointers[leaf.value] + i).load(lanes, mask)
            )
            for pointer, value in zip(pointers[len(arrays) :], values):
                (pointer + i).store(value.splat(lanes), mask)

    dtypes = tuple(x.dtype.name for x in (*arrays, *roots))
    return Kernel(target, dtypes, (Stage(1, emit),))


def compute(target, roots, *arrays):
    outputs = [np.zeros(len(arrays[0]), root.dtype) for root in roots]
    return run_kernel(map_kernel(target, roots, arrays), *arrays, *outputs)[len(arrays) :]


def calls(names, *arrays):
    inputs = [expression.input_(slot, array.dtype) for slot, array in enumerate(arrays)]
    return [expression.call(name, *inputs) for name in names]


def specials(dtype, extra=()):
    return np.array([sign * x for x in (*SPECIAL, *extra) for sign in (1, -1)]).astype(dtype)


def pairs(values):
    return tuple(np.array(side, values.dtype) for side in zip(*itertools.product(values, values)))


def samples(dtype, count=6000):
    rng = np.random.default_rng(0)
    every_size = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    moderate = [rng.uniform(-limit, limit, count) for limit in (1, 6, 110, 760, 1e6)]
    near = [1 + rng.normal(0, 1e-3, count), np.arange(count) * np.pi / 2]
    return np.concatenate([specials(dtype, EDGES), every_size, *moderate, *near]).astype(dtype)


def assert_within_ulps(name, actual, exact, limit=4):
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite], err_msg=name)
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]), err_msg=name)
    error = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert error.max() <= limit, name


def assert_exact(target, functions, *arrays):
    for (name, function), actual in zip(
        functions.items(), compute(target, calls(functions, *arrays), *arrays)
    ):
        np.testing.assert_array_equal(actual, function(*arrays), err_msg=name, strict=True)


def wider(x):
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


@every_target
@pytest.mark.parametrize("dtype", REALS)
def test_functions_are_within_four_ulps(target, dtype):
    x = samples(dtype)
    for (name, function), actual in zip(ROUNDED.items(), compute(target, calls(ROUNDED, x), x)):
        assert_within_ulps(name, actual, function(wider(x)))
        if name in ("exp", "expm1", "tanh", "erf"):
            limits = np.isinf(x) | (x == 0)
            np.testing.assert_array_equal(actual[limits], function(x[limits]), err_msg=name)


@every_target
@pytest.mark.parametrize("dtype", REALS)
def test_functions_of_two_operands_are_within_four_ulps(target, dtype):
    x = samples(dtype, 1500)
    y = np.random.default_rng(1).permutation(x)
    x, y = (np.concatenate(parts) for parts in zip(pairs(specials(dtype)), (x, y), (x, np.round(y))))
    power, angle = compute(target, calls(["pow", "atan2"], x, y), x, y)
    assert_within_ulps("pow", power, wider(x) ** wider(y))
    assert_within_ulps("atan2", angle, np.arctan2(wider(x), wider(y)))


@pytest.mark.parametrize("dtype", REALS)
def test_constant_exponents_and_sigmoid(dtype):
    x, leaf = samples(dtype, 500), expression.input_(0, np.dtype(dtype))
    exponents = [-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 5]
    roots = [expression.call("sigmoid", leaf), *(expression.call("pow", leaf, n) for n in exponents)]
    sigmoid, *powers = compute(TARGETS["avx2"], roots, x)
    np.testing.assert_allclose(
        sigmoid, 1 / (1 + np.exp(-wider(x))), 4 * np.finfo(dtype).eps, np.finfo(dtype).tiny
    )
    for n, actual in zip(exponents, powers):
        assert_within_ulps(f"pow {n}", actual, np.power(wider(x), np.full(len(x), n, dtype)))


@every_target
@pytest.mark.parametrize("dtype", [np.float16, *REALS])
def test_exact_operations_on_reals(target, dtype):
    assert_exact(target, EXACT_UNARY | {"sqrt": np.sqrt}, samples(dtype, 200))
    assert_exact(target, EXACT_BINARY | {"div": np.divide}, *pairs(specials(dtype)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integers_wrap_and_never_trap(dtype):
    info, target = np.iinfo(dtype), TARGETS["avx2"]
    values = np.array([0, 1, 2, 3, 7, 31, 32, 64, -1, -2, -7, info.min, info.max]).astype(dtype)
    x, y = pairs(values)
    unsigned = np.dtype(f"u{x.itemsize}")
    shifts = {"shift_left": np.left_shift}
    shifts["shift_right"] = lambda x, y: (x.view(unsigned) >> y.view(unsigned)).view(dtype)
    assert_exact(target, EXACT_UNARY | {"not": np.invert}, values)
    assert_exact(target, EXACT_BINARY | BITWISE | shifts, x, y)
    assert_exact(target, {"pow": np.power}, x[y >= 0], y[y >= 0])


def test_masks():
    x, y = pairs(np.array([False, True]))
    others = {name: EXACT_BINARY[name] for name in ("add", "mul", "maximum", "minimum")}
    assert_exact(TARGETS["avx2"], COMPARISONS | BITWISE | others, x, y)
    assert_exact(TARGETS["avx2"], {"not": np.invert}, x)


@pytest.mark.parametrize("source", ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"])
def test_casts(source):
    x = np.array([0, 1, 2.75, 100.5, 127]).astype(source)
    dtypes = [np.dtype(code) for code in "?Bilefd"]
    roots = [expression.cast(expression.input_(0, x.dtype), dtype) for dtype in dtypes]
    for dtype, actual in zip(dtypes, compute(TARGETS["sse"], roots, x)):
        np.testing.assert_array_equal(actual, x.astype(dtype), strict=True)


@every_target
def test_float16_conversions_round_as_numpy_does(target):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    for x, dtype in (
        (halves, wide.dtype),
        (np.append((wide[:-1] + wide[1:]) / 2, wide * 1.0002), halves.dtype),
    ):
        (actual,) = compute(target, [expression.cast(expression.input_(0, x.dtype), dtype)], x)
        np.testing.assert_array_equal(actual, x.astype(dtype))


@pytest.mark.parametrize("target", FOREIGN_TARGETS.values(), ids=FOREIGN_TARGETS)
def test_every_function_compiles_for_other_processors(target):
    x = np.zeros(50, np.float32)
    roots = calls(sorted(expression.UNARY - {"not"}), x) + calls([*EXACT_BINARY, "pow", "atan2"], x, x)
    assert compile_only(map_kernel(target, roots, [x, x]))
