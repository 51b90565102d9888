"""`grad`, `vmap` and their relatives.

A transformed function keeps the original in its type. Each call checks the original on the actual arguments,
so that generic functions, and transforms of transforms, need nothing more.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from mypy.nodes import ARG_POS
from mypy.types import CallableType, Instance, TupleType, Type, get_proper_type

from shapetape._shapes import rules
from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import replaced
from shapetape._shapes.wording import format_shape
from shapetape.mypy_plugin._arguments import Actual, Argument, Reader, call_with, is_fixed_tuple
from shapetape.mypy_plugin._settings import decode, encode
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._tensors import (
    Described,
    class_name,
    describe,
    is_any,
    merged_tape,
    tensor_type,
    tuple_type,
    unknown_tensor,
)
from shapetape.mypy_plugin._walking import is_tensor, parts, rewrite

TRANSFORMED = "shapetape._typing.calls.Transformed"
_MODULE = "shapetape.nn._module.Module"
_GRADIENTS = "shapetape._autodiff.gradients.Gradients"

# The options that bear on the result, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "grad": {"argnums": 0, "has_aux": False},
    "value_and_grad": {"argnums": 0, "has_aux": False},
    "jacobian": {"argnums": 0},
    "hessian": {"argnums": 0},
    "vmap": {"in_axes": 0, "out_axes": 0},
}
NAMES = frozenset((*_OPTIONS, "jvp", "vjp"))


def transform(site: Site, name: str, arguments: Sequence[Argument], default: Type) -> Type:
    """The result of calling one of `NAMES`."""
    given = {argument.name: argument for argument in arguments}
    if "function" not in given or any(a.kind.is_star() for item in arguments for a in item.actuals):
        return default
    function = given["function"].actuals[0].type
    if name in _OPTIONS:
        options = [
            Reader(site).read(given[key]) if key in given else [v] for key, v in _OPTIONS[name].items()
        ]
        settings = (name, *(values[0] if len(values) == 1 else UNKNOWN for values in options))
        return Instance(site.lookup(TRANSFORMED), [function, encode(site, settings)])
    points = [actual.type for actual in given["primals"].actuals] if "primals" in given else []
    if name == "jvp" and points and not describe(points[0]):
        if not isinstance(several := get_proper_type(points[0]), TupleType) or not is_fixed_tuple(several):
            return default
        points = several.items
    actuals = list(map(Actual, points))
    output = _on_tapes(site, output_of(site, function, actuals), actuals)
    if name == "jvp":
        return tuple_type([output, output], site.lookup)
    cotangent = each_tensor(site, output, lambda tensor: replace(tensor, tape=anything()))
    changes = each_tensor(
        site,
        _by_modules(site, tuple_type(points, site.lookup)),
        lambda tensor: replace(tensor, tape=anything()),
    )
    pull = CallableType([cotangent], [ARG_POS], [None], changes, site.instance("builtins.function"))
    return tuple_type([output, pull], site.lookup)


def call_transformed(site: Site, transformed: Instance, actuals: Sequence[Actual]) -> Type:
    """The result of calling a transformed function."""
    function, settings = transformed.args[0], decode(transformed.args[1])
    if not isinstance(settings, tuple) or any(actual.kind.is_star() for actual in actuals):
        return anything()
    name, *options = settings
    try:
        if any(option is UNKNOWN for option in options):
            raise Undecided
        result = (_mapped if name == "vmap" else _derived)(site, name, function, actuals, *options)
    except ShapeError as error:
        site.fail(str(error))
        return _unknown(site)
    except Undecided:
        return _unknown(site)
    return _on_tapes(site, result, actuals)


def _derived(
    site: Site, name: str, function: Type, actuals: Sequence[Actual], argnums: Any, has_aux: bool = False
) -> Type:
    positional = [actual.type for actual in actuals if actual.name is None]
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(
        isinstance(number, int) and -len(positional) <= number < len(positional) for number in numbers
    ):
        raise Undecided
    chosen = [_as_tensors(site, positional[number]) for number in numbers]
    point = tuple_type(chosen, site.lookup) if isinstance(argnums, tuple) else chosen[0]
    output = output_of(site, function, actuals)
    if name in ("jacobian", "hessian"):
        return reduce(
            lambda result, _: _by_point(site, result, point), range(1 + (name == "hessian")), output
        )
    pair = get_proper_type(output)
    value, aux = (
        pair.items if has_aux and isinstance(pair, TupleType) and pair.length() == 2 else (output, anything())
    )
    if (tensor := describe(value)) and tensor.shape:
        raise ShapeError(f"{name}: the function must return a scalar, not {format_shape(tensor.shape)}")
    if name == "grad":
        return tuple_type([point, aux], site.lookup) if has_aux else point
    if not has_aux:
        output = each_tensor(site, output, lambda tensor: replace(tensor, shape=()))
    return tuple_type([output, point], site.lookup)


def _by_point(site: Site, output: Type, point: Type) -> Type:
    """A derivative of each tensor in `output` by each in `point`."""

    def block(part: Type) -> Type | None:
        outer = describe(part) if is_tensor(part) else None
        if outer is None:
            return None
        shape = outer.shape
        return each_tensor(
            site,
            _with_more_axes(point),
            lambda inner: replace(
                outer, shape=None if shape is None or inner.shape is None else shape + inner.shape
            ),
        )

    return rewrite(output, block)


def _mapped(
    site: Site, name: str, function: Type, actuals: Sequence[Actual], in_axes: Any, out_axes: Any
) -> Type:
    count = sum(actual.name is None for actual in actuals)
    axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * count
    if len(axes) != count or any(isinstance(axis, tuple) for axis in axes) or not isinstance(out_axes, int):
        raise Undecided
    sizes: list[Extent] = []

    def slicer(axis: Any) -> Callable[[Described], Described]:
        def one_slice(tensor: Described) -> Described:
            if tensor.shape is None or axis is None:
                return tensor
            position = rules.axis_index(name, tensor.shape, axis)
            sizes.append(tensor.shape[position])
            return replace(tensor, shape=replaced(tensor.shape, position))

        return one_slice

    slices = [Actual(each_tensor(site, actual.type, slicer(axis))) for actual, axis in zip(actuals, axes)]
    (size,) = reduce(
        lambda known, other: rules.same(f"{name}: the mapped axes", known, (other,)), sizes, (UNKNOWN,)
    )

    def stacked(tensor: Described) -> Described:
        if tensor.shape is None:
            return tensor
        position = rules.new_axis_index(name, tensor.shape, out_axes)
        return replace(tensor, shape=(*tensor.shape[:position], size, *tensor.shape[position:]))

    return each_tensor(site, _with_more_axes(output_of(site, function, [*slices, *actuals[count:]])), stacked)


def output_of(site: Site, function: Type, actuals: Sequence[Actual]) -> Type:
    """What the function returns. A transform takes tensors on a tape whether or not the function does."""
    loose = [
        Actual(
            each_tensor(site, actual.type, lambda t: replace(t, tape=anything())),
            None,
            actual.kind,
            actual.name,
        )
        for actual in actuals
    ]
    output, error = call_with(site, function, loose)
    if error:
        site.fail(error)
    return _unknown(site) if is_any(output) else output


def _on_tapes(site: Site, result: Type, actuals: Sequence[Actual]) -> Type:
    """`result` on the tapes of the arguments."""
    tensors = [describe(part) for actual in actuals for part in parts(actual.type) if is_tensor(part)]
    tapes = [tensor.tape for tensor in tensors if tensor]
    tape = merged_tape(tapes, site.lookup) if tapes else anything()
    return each_tensor(site, result, lambda tensor: replace(tensor, tape=tape))


def _as_tensors(site: Site, point: Type) -> Type:
    """A point that is no tree of tensors, such as a number, still gets a tensor as its derivative."""
    point = _by_modules(site, point)
    return point if any(is_tensor(part) or _is_gradients(part) for part in parts(point)) else _unknown(site)


def _by_modules(site: Site, point: Type) -> Type:
    """The derivative by a module is a `Gradients`."""

    def leaf(part: Type) -> Type | None:
        proper = get_proper_type(part)
        is_module = isinstance(proper, Instance) and proper.type.has_base(_MODULE)
        return site.instance(_GRADIENTS) if is_module else None

    return rewrite(point, leaf)


def _is_gradients(part: Type) -> bool:
    return class_name(part) == _GRADIENTS


def _with_more_axes(tree: Type) -> Type:
    """`Gradients` has no type for entries that have more axes than their keys."""
    return rewrite(tree, lambda part: anything() if _is_gradients(part) else None)


def each_tensor(site: Site, tree: Type, change: Callable[[Described], Described]) -> Type:
    """`tree` with each tensor changed."""

    def leaf(part: Type) -> Type | None:
        tensor = describe(part) if is_tensor(part) else None
        return tensor_type(change(tensor), site.lookup) if tensor else None

    return rewrite(tree, leaf)


def _unknown(site: Site) -> Type:
    return tensor_type(unknown_tensor(), site.lookup)
