"""Our layers, and the containers that chain them."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from shapetape._shapes import rules
from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.table.outcomes import call, parameter_names
from shapetape._shapes.table.rows import Row
from shapetape._shapes.wording import format_shape
from shapetape.mypy_plugin._interpreter import calls, loops, objects, sequences
from shapetape.mypy_plugin._interpreter.findings import fail, span_of
from shapetape.mypy_plugin._interpreter.library import Parameter, Signature
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import modules, run
from shapetape.mypy_plugin._interpreter.models.rows import SELF, Reader, apply_row, bind
from shapetape.mypy_plugin._interpreter.sizes import new_tensor, resolved_shape, size_of
from shapetape.mypy_plugin._interpreter.values import (
    EPOCH,
    ITEMS,
    MISSING,
    STALE,
    Arguments,
    Either,
    External,
    Many,
    Native,
    Object,
    Slots,
    Tensor,
    Unknown,
    Value,
    is_tuple,
    number_kind,
)

_SETTINGS = ("settings",)  # The arguments of a layer's constructor.
_PROBED = ("probed",)  # What a chain of layers makes of any input.
_SEQUENTIAL, _RESIDUAL = "shapetape.nn.Sequential", "shapetape.nn.Residual"
_RESIDUAL_ROW = Row("nn.Residual", lambda self, other: rules.same("Residual", self, other))
_OTHER = SELF._replace(name="other")


def construct(m: Machine, name: str, arguments: Arguments) -> Object:
    """A new instance of one of our classes."""
    layer = Object(m.next_serial(), [External(name)], m.frame.node)
    _initialise(m, name, layer, arguments)
    return layer


def member(m: Machine, base: str, layer: Object, name: str) -> Value:
    """What a module has from the class of ours that it derives from."""
    if name == "__call__":
        return Native(partial(modules.call, m, layer), layer)
    if name == "__init__":
        return Native(partial(_initialise, m, base, layer), layer)
    if name == "forward":
        return Native(partial(_forward, m, base, layer), layer)
    if name == "training":
        return True
    method = _METHODS.get(name) or modules.METHODS.get(name)
    if method and (name not in _OF_CONTAINERS or ITEMS in layer.slots):
        return Native(lambda arguments: _or_unknown(m, run(m, method, False, arguments.after(layer))), layer)
    settings: dict[Parameter, Value] = layer.slots.get(_SETTINGS) or {}
    if (axes := m.library.tensor_attribute(base, name)) is not None:
        # Whether there is a bias, and whether a norm has weights, is not followed.
        sizes = [size_of(m, value) for value in settings.values()]
        tensor = new_tensor(
            m, tuple(UNKNOWN if i is None or i >= len(sizes) else sizes[i] for i in axes), "real"
        )
        return tensor if name == "weight" and len(axes) > 1 else Either((None, tensor))
    sizes = [
        value
        for parameter, value in settings.items()
        if parameter.name == name and parameter.takes == {"integer"}
    ]
    if sizes:
        return sizes[0]
    if m.library.method(base, name):
        return Native(lambda arguments: m.unknown())
    return MISSING if base == "shapetape.nn.Module" else m.unknown()


def before_change(m: Machine, layer: Object, name: str, value: Value) -> None:
    """Forget the sizes of one of our layers when it is given a part of other sizes."""
    if name.isdigit() and ITEMS in layer.slots:
        _replace_layer(m, layer, int(name), value)
    if not layer.slots.get(_SETTINGS) or name in ("training", "requires_grad"):
        return
    base = next(base.name for base in layer.order if isinstance(base, External))
    old = member(m, base, layer, name)
    is_setting = any(parameter.name == name for parameter in layer.slots[_SETTINGS])
    if isinstance(old, Tensor) and isinstance(value, Tensor):
        shapes = [format_shape(resolved_shape(m, tensor.shape)) for tensor in (old, value)]
        if shapes[0] == shapes[1] and "?" not in shapes[0]:
            return
    if is_setting or name == "weight":
        m.write(layer.slots, _SETTINGS, None)
        m.write(m.clobbered, STALE, True)


def _or_unknown(m: Machine, value: Value) -> Value:
    return m.unknown() if value is MISSING else value


def _initialise(m: Machine, name: str, layer: Object, arguments: Arguments) -> None:
    if name in (_SEQUENTIAL, _RESIDUAL):
        rest = () if arguments.rest is None else arguments.rest
        m.write(
            layer.slots, ITEMS, sequences.items_of(m, sequences.concatenated(m, arguments.positional, rest))
        )
        # A container that is filled from a list may be no more than a list, whose layers are called singly.
        if not any(isinstance(node, ast.Starred) for node in getattr(m.frame.node, "args", ())):
            _probe(m, layer, new_tensor(m), 0)
        return
    signature = m.library.function(name)
    settings = bind(m, signature, arguments) if signature and signature.row else None
    if signature and signature.row and settings is not None:
        try:
            _forward_rule(m, signature, settings)
        except ShapeError as error:
            if not any(map(_may_be_anything, settings.values())):
                fail(m, str(error) if ": " in str(error) else f"{signature.row.op}: {error}")
            return
        except Undecided:
            pass
        m.write(layer.slots, _SETTINGS, settings)
        if m.frame.scope.source is m.findings.source:
            sizes = [
                size_of(m, value) for parameter, value in settings.items() if parameter.takes == {"integer"}
            ]
            span, is_known = span_of(m.frame.node), "?" not in format_shape(sizes)
            m.findings.layers[span] = is_known and m.findings.layers.get(span, True)


def _may_be_anything(setting: Value) -> bool:
    """Whether a setting is unknown, or is a `None` that may only hold the place of a size."""
    return setting is None or (isinstance(setting, Unknown | Either | External) and not number_kind(setting))


def _forward_rule(m: Machine, signature: Signature, settings: dict[Parameter, Value]) -> tuple[Any, bool]:
    """The rule of a layer's `forward`, and whether a setting may be other than it was taken to be."""
    assert signature.row and signature.row.rule
    rule, reader = signature.row.rule, Reader(m, is_setting=True)
    wanted, values = parameter_names(rule), {}
    for parameter, value in settings.items():
        if parameter.name in wanted:
            try:
                values[parameter.name] = reader.read(parameter, value)
            except Undecided:
                values[parameter.name], reader.is_doubtful = UNKNOWN, True
    return call(rule, signature.row.op, values), reader.is_doubtful


def _forward(m: Machine, base: str, layer: Object, arguments: Arguments) -> Value:
    if EPOCH in m.clobbered:
        return m.unknown()
    if ITEMS in layer.slots and len(arguments.positional) == 1:
        (given,) = arguments.positional
        result = _through(m, layer.slots[ITEMS], given)
        if base != _RESIDUAL or not (isinstance(given, Tensor) and isinstance(result, Tensor)):
            return given if base == _RESIDUAL else result
        return apply_row(
            m, _RESIDUAL_ROW, _RESIDUAL_ROW.rule, {SELF: given, _OTHER: result}, frozenset(["tensor"])
        )
    if base == "shapetape.nn.Identity" and arguments.positional:
        return arguments.positional[0]
    made, forward = m.library.function(base), m.library.method(base, "forward")
    settings = layer.slots.get(_SETTINGS)
    bound = bind(m, forward, arguments) if forward else None
    if (
        not (made and made.row and made.row.rule and forward)
        or bound is None
        or not isinstance(settings, dict)
        or EPOCH in layer.slots
        or any(key in m.clobbered for key in ("weight", *parameter_names(made.row.rule)))
    ):
        return m.unknown()
    try:
        rule, is_doubtful = _forward_rule(m, made, settings)
    except (ShapeError, Undecided):
        return m.unknown()
    # Some inputs are annotated as `Any`, and the state of an LSTM is a pair.
    takes = frozenset(("tensor", "sequence", "none"))
    bound = {p._replace(takes=takes) if p.name == "hx" else p: value for p, value in bound.items()}
    return apply_row(
        m, made.row, rule, bound, forward.returns - {"any"} or frozenset(["tensor"]), is_doubtful
    )


def _through(m: Machine, layers: Sequence[Value] | Many, value: Value, start: int = 0) -> Value:
    """What layers make of a value in turn."""
    if isinstance(layers, Many):
        state = Slots(m.next_serial())
        state["value"] = value
        loops.for_each(
            m, m.new_list(layers), lambda one: m.write(state, "value", calls.apply(m, one, state["value"]))
        )
        return state["value"]
    node, errors = m.frame.node, m.findings.errors
    for position, layer in enumerate(layers[start:], start):
        count, m.frame.node = len(errors), node
        value = calls.apply(m, layer, value)
        for i in range(count, len(errors)):
            if errors[i].origin is node and isinstance(layer, Object):
                name = layer.order[0].name.rpartition(".")[2]
                errors[i] = errors[i]._replace(message=f"layer {position} ({name}): {errors[i].message}")
    return value


def _probe(m: Machine, container: Object, value: Value, start: int) -> None:
    """Report layers of ours that no input could pass through, from `start` on, where they are joined."""
    layers, node = container.slots[ITEMS], m.frame.node
    if not is_tuple(layers) or m.muted or m.probes.get(node, 0) > 1:
        return
    m.probes[node] = m.probes.get(node, 0) + 1
    mark, count = m.mark(), len(m.findings.errors)
    for position in range(start, len(layers)):
        is_ours = isinstance(layers[position], Object) and isinstance(layers[position].order[0], External)
        value = (
            _through(m, layers[: position + 1], value, position)
            if is_ours and ITEMS not in layers[position].slots
            else None
        )
        value = (
            value._replace(shape=resolved_shape(m, value.shape))
            if isinstance(value, Tensor)
            else new_tensor(m)
        )
    m.undo(mark)
    m.write(container.slots, _PROBED, value)
    if len(m.findings.errors) > count:
        objects.escape(m, container, depth=1)


def _chain(m: Machine, first: Object, second: Value) -> Value:
    """`first >> second`, in which the layers of a `Sequential` stand for themselves."""
    sides = [
        side if isinstance(side, Object) and side.order == [External(_SEQUENTIAL)] else (side,)
        for side in (first, second)
    ]
    chain = Object(m.next_serial(), [External(_SEQUENTIAL)], m.frame.node)
    chain.slots[ITEMS] = sequences.items_of(m, sequences.concatenated(m, *sides))
    probed = first.slots.get(_PROBED) if sides[0] is first and is_tuple(first.slots[ITEMS]) else None
    _probe(m, chain, probed or new_tensor(m), len(first.slots[ITEMS]) if probed else 0)
    return chain


def _layer_at(m: Machine, container: Object, index: Value) -> Value:
    found = sequences.item(m, m.new_list(container.slots[ITEMS]), index)
    if not isinstance(index, slice):
        return found
    part = Object(m.next_serial(), [External(_SEQUENTIAL)], m.frame.node)
    part.slots[ITEMS] = sequences.items_of(m, found)
    return part


def _replace_layer(m: Machine, container: Object, index: Value, layer: Value) -> None:
    sequences.replace(m, container, index, layer)
    m.write(container.slots, _PROBED, MISSING)


_OF_CONTAINERS: dict[str, Callable[..., Value]] = {"__getitem__": _layer_at, "__setitem__": _replace_layer}
_METHODS: dict[str, Callable[..., Value]] = {**_OF_CONTAINERS, "__rshift__": _chain}
