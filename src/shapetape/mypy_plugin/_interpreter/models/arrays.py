"""NumPy, as far as programs make their data with it. Its own errors are not ours to report."""

import ast
import math
from functools import partial, reduce

from shapetape._shapes.stars import star_position
from shapetape.mypy_plugin._interpreter import calls, operators, sequences
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model, tensors
from shapetape.mypy_plugin._interpreter.models.configuration import computed
from shapetape.mypy_plugin._interpreter.models.rows import kind_of_dtype
from shapetape.mypy_plugin._interpreter.sizes import new_tensor, resolved_shape, size_of
from shapetape.mypy_plugin._interpreter.values import (
    MISSING,
    Arguments,
    External,
    List,
    Sizes,
    Tensor,
    Value,
    is_tuple,
    number_kind,
)

_GENERATOR = "numpy.random.Generator"
# The methods that are as ours, and the functions that call them.
_SHARED = (
    "reshape",
    "sum",
    "mean",
    "std",
    "var",
    "max",
    "min",
    "argmax",
    "argmin",
    "any",
    "all",
    "tolist",
    "item",
)
_REAL_FUNCTIONS = [
    "sin",
    "cos",
    "tan",
    "tanh",
    "exp",
    "log",
    "log1p",
    "log2",
    "log10",
    "sqrt",
    "floor",
    "ceil",
]


def method(m: Machine, array: Tensor, name: str, arguments: Arguments) -> Value:
    """The result of an array's method."""
    given, shape = arguments.positional, resolved_shape(m, array.shape)
    if name == "astype" and given:
        return array._replace(kind=kind_of_dtype(given[0]))
    if name == "dot" and len(given) == 1 and len(shape) <= 2:
        return _dot(m, array, given[0])
    if name == "squeeze" and not (given or arguments.keywords):
        is_known = all(isinstance(size, int) for size in shape)
        return array._replace(shape=tuple(size for size in shape if size != 1)) if is_known else m.unknown()
    if name in ("copy", "round"):
        return array
    if name == "clip":
        return array._replace(kind="real" if array.kind == "real" else None)
    if name == "transpose" and not given and star_position(shape) is None:
        return array._replace(shape=shape[::-1])
    if name == "cumsum" and (given or "axis" in arguments.keywords):
        return array
    ours = {"transpose": "permute", "swapaxes": "transpose", "ravel": "flatten", "flatten": "flatten"}.get(
        name
    )
    ours = name if name in ("squeeze", "repeat") else "unsqueeze" if name == "expand_dims" else ours
    if not (ours or name in _SHARED) or (name in _SHARED[1:] and len(given) > 1):
        return m.unknown()
    with m.silence():
        return tensors.shared_method(m, array, ours or name, arguments)


def _array(m: Machine, size: Value, kind: str | None) -> Value:
    """An array of a shape as NumPy takes it: one size or several."""
    if isinstance(size, Sizes):
        return new_tensor(m, resolved_shape(m, size.shape), kind, "numpy")
    sizes = (size,) if number_kind(size) else sequences.listed(m, size)
    shape = None if sizes is None else tuple(size_of(m, size) for size in sizes)
    return new_tensor(m, shape and tuple(int(s) if isinstance(s, int) else s for s in shape), kind, "numpy")


def _as_numpy(m: Machine, value: Value) -> Value:
    return _from_data(m, value) if isinstance(value, Tensor) else m.unknown()


def _draw(m: Machine, size: Value, kind: str | None, *parameters: Value) -> Value:
    if size is not None:
        return _array(m, size, kind)
    return m.unknown(kind, free=True) if all(p is None or number_kind(p) for p in parameters) else m.unknown()


@model("numpy.array", "numpy.asarray", "numpy.ascontiguousarray")
def _from_data(m: Machine, data: Value, dtype: Value = None) -> Value:
    shape, kind = tensors.read_data(m, data)
    shape = shape and tuple(int(size) if isinstance(size, int) else size for size in shape)
    return new_tensor(m, shape, kind if dtype is None else kind_of_dtype(dtype), "numpy")


@model("numpy.zeros", "numpy.ones", "numpy.empty")
def _filled(m: Machine, shape: Value, dtype: Value = "float64") -> Value:
    return _array(m, shape, kind_of_dtype(dtype))


@model("numpy.full")
def _full(m: Machine, shape: Value, fill_value: Value, dtype: Value = None) -> Value:
    return _array(m, shape, number_kind(fill_value) if dtype is None else kind_of_dtype(dtype))


@model("numpy.zeros_like", "numpy.ones_like", "numpy.abs", "numpy.sign")
def _like(m: Machine, x: Value, dtype: Value = None) -> Value:
    return _from_data(m, x, dtype) if isinstance(x, Tensor) else m.unknown()


@model("numpy.tril", "numpy.triu")
def _triangle(m: Machine, x: Value, k: Value = 0) -> Value:
    return _as_numpy(m, x) if isinstance(x, Tensor) and len(x.shape) > 1 else MISSING


def _real_function(name: str, m: Machine, x: Value) -> Value:
    if isinstance(x, int | float):
        value = computed(m, getattr(math, name), x)
        return float(value) if isinstance(value, int) else value
    return (
        _from_data(m, x, "float") if isinstance(x, Tensor) else m.unknown("real" if number_kind(x) else None)
    )


for _name in _REAL_FUNCTIONS:
    model(f"numpy.{_name}")(partial(_real_function, _name))


@model("numpy.dot", "numpy.matmul")
def _dot(m: Machine, a: Value, b: Value) -> Value:
    are_matrices = all(isinstance(x, Tensor) and 0 < len(x.shape) <= 2 for x in (a, b))
    return operators.binary(m, ast.MatMult, _as_numpy(m, a), _as_numpy(m, b)) if are_matrices else m.unknown()


@model("numpy.roll", "numpy.flip")
def _rearranged(m: Machine, x: Value, *settings: Value, **options: Value) -> Value:
    return _as_numpy(m, x)


@model("numpy.isscalar")
def _is_scalar(m: Machine, value: Value) -> Value:
    if is_tuple(value) or value is None or isinstance(value, List | Tensor):
        return False
    return bool(number_kind(value)) or m.unknown("boolean")


def _stacked(axis: int, m: Machine, arrays: Value) -> Value:
    """`vstack` for axis 0 and `hstack` for 1, of arrays that need no further axis."""
    items = sequences.listed(m, arrays) or [None]
    if not all(isinstance(x, Tensor) and len(x.shape) > 1 and star_position(x.shape) is None for x in items):
        return m.unknown()
    return _like_ours("concat", m, Arguments((arrays, axis)))


model("numpy.vstack")(partial(_stacked, 0))
model("numpy.hstack")(partial(_stacked, 1))


@model("numpy.prod")
def _product(m: Machine, sizes: Value) -> Value:
    items = sequences.listed(m, sizes) if is_tuple(sizes) or isinstance(sizes, List) else None
    return (
        reduce(partial(operators.binary, m, ast.Mult), items)
        if items and all(map(number_kind, items))
        else MISSING
    )


def _like_ours(name: str, m: Machine, arguments: Arguments) -> Value:
    if name in ("concat", "stack") and len(arguments.positional) == 2:
        arguments = Arguments(arguments.positional[:1], {"axis": arguments.positional[1]})
    with m.silence():
        result = tensors.function(m, External(f"shapetape.{name}"), arguments)
    return _as_numpy(m, result)


def _by_method(name: str, m: Machine, arguments: Arguments) -> Value:
    if not arguments.positional or not isinstance(array := _as_numpy(m, arguments.positional[0]), Tensor):
        return MISSING
    return method(m, array, name, arguments._replace(positional=arguments.positional[1:]))


for _name in ("arange", "linspace", "eye", "stack", "where", "maximum", "minimum", "concatenate"):
    model(f"numpy.{_name}", whole=True)(partial(_like_ours, _name.replace("concatenate", "concat")))
for _name in (*_SHARED[:-2], "transpose", "swapaxes", "clip", "cumsum", "squeeze", "repeat", "expand_dims"):
    model(f"numpy.{_name}", whole=True)(partial(_by_method, _name))


@model("numpy.random.default_rng", "numpy.random.RandomState")
def _generator(m: Machine, seed: Value = None) -> Value:
    return External(_GENERATOR)


def _of_generators(*names: str) -> list[str]:
    return [f"{owner}.{name}" for owner in (_GENERATOR, "numpy.random") for name in names]


@model(*_of_generators("standard_normal", "random"))
def _standard(m: Machine, size: Value = None, dtype: Value = None) -> Value:
    return _draw(m, size, "real")


@model(*_of_generators("normal", "uniform"))
def _scaled(m: Machine, a: Value = 0, b: Value = 1, size: Value = None, **named: Value) -> Value:
    return _draw(m, size, "real", a, b, *named.values())


@model(*_of_generators("integers", "randint"))
def _integers(m: Machine, low: Value, high: Value = None, size: Value = None, **options: Value) -> Value:
    return _draw(m, size, "integer", low, high)


@model(*_of_generators("randn", "rand"))
def _by_sizes(m: Machine, *sizes: Value) -> Value:
    return _draw(m, sizes or None, "real")


@model(*_of_generators("permutation"))
def _permutation(m: Machine, x: Value) -> Value:
    return _array(m, x, "integer") if number_kind(x) else _as_numpy(m, x)


@model(*_of_generators("choice"))
def _choice(m: Machine, a: Value, size: Value = None, replace: Value = True, p: Value = None) -> Value:
    return _draw(m, size, "integer") if number_kind(a) else MISSING


@model(*_of_generators("shuffle"))
def _shuffle(m: Machine, x: Value) -> Value:
    return calls.apply(m, External("random.shuffle"), x)
