"""Layers that hold layers: `Sequential`, `>>` and `Residual`. Their type argument lists what they hold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import ARG_STAR, TypeInfo
from mypy.types import Instance, TupleType, Type, get_proper_type

from shapetape._shapes import rules
from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.errors import ShapeError
from shapetape.mypy_plugin._arguments import Actual, call_with
from shapetape.mypy_plugin._layers import NN
from shapetape.mypy_plugin._operations import report_loss
from shapetape.mypy_plugin._results import settled_tensors
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything, size_of
from shapetape.mypy_plugin._tensors import (
    Described,
    class_name,
    describe,
    either,
    is_any,
    tensor_type,
    tuple_type,
    unknown_tensor,
)
from shapetape.mypy_plugin._widening import members_of

_PROBED_RANKS = (2, 4, 3, 1)

# The container that was probed last, with what it made of the sample and the number of its layers.
_latest_probe: list[Any] = []


def is_container(info: TypeInfo) -> bool:
    """Whether this is one of our classes that hold layers."""
    return info.fullname.startswith(NN) and info.name in ("Sequential", "Residual")


def construct_container(site: Site, actuals: Sequence[Actual], default: Instance) -> Type:
    """The type of a new container."""
    layers = [_run_of(site, actual.type) if actual.kind == ARG_STAR else actual.type for actual in actuals]
    return _probed(site, default.copy_modified(args=[tuple_type(layers, site.lookup)]))


def _probed(site: Site, container: Instance, front: Type | None = None) -> Type:
    """`container`, unless no input at all could pass through its layers. Those of `front` are its first."""
    failures = []
    attempts = [
        (tensor_type(replace(unknown_tensor(), shape=(UNKNOWN,) * r), site.lookup), 0) for r in _PROBED_RANKS
    ]
    if _latest_probe and _latest_probe[0] is front:  # So each `>>` of a long chain tries only its own layer.
        attempts.insert(0, _latest_probe[1])
    for sample, start in attempts:
        result, passed, error = _thread(site, container, sample, start)
        if error is None:
            _latest_probe[:] = container, (result, passed)
            return container
        failures.append((passed, error))
    passed, error = max(failures, key=lambda failure: failure[0])
    if passed == 0:  # The first layer may take what was not tried, such as a tuple.
        return container
    site.fail(error)
    return site.instance(container.type.fullname)


def chain(site: Site, left: Type, right: Type, default: Instance) -> Type:
    """The type of `left >> right`, in which the layers of a `Sequential` stand for themselves."""
    layers: list[Type] = []
    for side in map(get_proper_type, (left, right)):
        if not (isinstance(side, Instance) and side.type is default.type):
            layers.append(side)
        elif (held := _layers_in(side)) is None:
            layers.append(_run_of(site, anything()))
        else:
            layers += held
    return _probed(site, default.copy_modified(args=[tuple_type(layers, site.lookup)]), left)


def call_container(site: Site, container: Instance, base: TypeInfo, argument: Type) -> Type:
    """The result of calling a container."""
    result, _, error = _thread(site, map_instance_to_supertype(container, base), argument)
    if error:
        site.fail(error)
    else:
        report_loss(site, container.type.name, argument, result)
    return settled_tensors(site, result)


def layer_at(container: Instance, base: TypeInfo, index: Type) -> Type | None:
    """The type of `container[index]`, if both say enough."""
    layers, position = _layers_in(map_instance_to_supertype(container, base)), size_of(index)
    if not layers or not isinstance(position, int) or any(map(_is_run, layers)):
        return None
    return layers[position] if -len(layers) <= position < len(layers) else None


def _layers_in(container: Instance) -> list[Type] | None:
    held = get_proper_type(container.args[0]) if container.args else None
    return list(held.items) if isinstance(held, TupleType) else None


def _run_of(site: Site, unpacked: Type) -> Type:
    """Any number of layers of one type, as `*blocks` gives."""
    unpacked = get_proper_type(unpacked)
    item: Type = anything()
    if isinstance(unpacked, Instance) and unpacked.type.has_base("typing.Iterable"):
        (item,) = map_instance_to_supertype(unpacked, site.lookup("typing.Iterable")).args
    return Instance(site.lookup("builtins.tuple"), [item])


def _is_run(layer: Type) -> bool:
    return class_name(layer) == "builtins.tuple"


def _thread(site: Site, container: Instance, argument: Type, start: int = 0) -> tuple[Type, int, str | None]:
    """The result of a container, how many of its layers accepted their input, and the first error."""
    given = describe(argument)
    lost = tensor_type(Described(None, given.tape if given else anything(), anything()), site.lookup)
    layers = _layers_in(container)
    if layers is None:
        return lost, 0, None
    # A total that began as 0 may be `int | Any`.
    value = lost if not given and any(map(is_any, members_of(argument))) else argument
    for position, layer in enumerate(map(get_proper_type, layers[start:]), start):
        if isinstance(layer, Instance) and _is_run(layer):
            layer = get_proper_type(layer.args[0])
            value, error = _apply_repeatedly(site, layer, value)
        else:
            value, error = _apply(site, layer, value)
        if error:
            name = layer.type.name if isinstance(layer, Instance) else "function"
            return lost, position, f"layer {position} ({name}): {error}"
        if is_any(value):
            value = lost
    if container.type.name != "Residual":
        return value, len(layers), None
    result = describe(value)
    if not given or not result or given.shape is None or result.shape is None:
        return argument, len(layers), None
    try:
        shape = rules.same("Residual", given.shape, result.shape)
    except ShapeError as error:
        return lost, len(layers), str(error)
    return tensor_type(replace(result, shape=shape), site.lookup), len(layers), None


def _apply(site: Site, layer: Type, value: Type) -> tuple[Type, str | None]:
    return call_with(site, layer, [Actual(value)])


def _apply_repeatedly(site: Site, layer: Type, value: Type) -> tuple[Type, str | None]:
    once, error = _apply(site, layer, value)
    first, second = describe(once), describe(_apply(site, layer, once)[0])
    return tensor_type(either(first, second), site.lookup) if first and second else once, error
