"""Our functions that take functions or data sets: `compile`, `grad`, `vmap`, `scan`, the loader."""

from collections.abc import Callable
from functools import partial

from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape._shapes.dim import Dim
from shapetape._shapes.sizes import replaced
from shapetape._shapes.stars import star_position
from shapetape.mypy_plugin._interpreter import calls, classes, conditions, objects, sequences
from shapetape.mypy_plugin._interpreter.control import each
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model, tensors
from shapetape.mypy_plugin._interpreter.models.rows import as_untaped
from shapetape.mypy_plugin._interpreter.sizes import new_size, new_tensor, resolved_shape, size_of
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    REST,
    Arguments,
    Bound,
    Dict,
    Either,
    External,
    Function,
    List,
    Many,
    Native,
    Object,
    Tensor,
    Value,
    is_tuple,
    number_kind,
)


def unmodelled(m: Machine, name: str, arguments: Arguments) -> Value:
    """Any other function of ours. It changes no size, but may call a function or fill a dict."""
    if name.startswith("shapetape.nn.init.") and name.endswith("_") and arguments.positional:
        return arguments.positional[0]
    for value in (*arguments.positional, *arguments.keywords.values()):
        if isinstance(value, Function | Bound) or (isinstance(value, List | Dict) and ".load" in name):
            objects.escape(m, value.function if isinstance(value, Bound) else value, depth=2)
    return m.unknown()


@model("shapetape.compile", "shapetape.checked", "shapetape.checkpoint", "shapetape.reveal_shape")
def _itself(m: Machine, value: Value = MISSING, **options: Value) -> Value:
    return Native(lambda arguments: arguments.positional[0]) if value is MISSING else value


@model("shapetape.nn.spectral_norm")
def _normalised(m: Machine, module: Value, *settings: Value, **options: Value) -> Value:
    return module


@model("shapetape.optim.AveragedModel")
def _averaged(m: Machine, model: Value, **options: Value) -> Value:
    made = Object(m.next_serial(), [External("shapetape.optim.AveragedModel")], m.frame.node)
    copy = made.slots["module"] = calls.apply(m, External("copy.deepcopy"), model)
    made.slots["forward"] = Native(partial(calls.call, m, copy), copy)
    return made


def _derivative(
    m: Machine, with_value: bool, function: Value, argnums: Value = 0, has_aux: Value = False
) -> Value:
    def run(arguments: Arguments) -> Value:
        output, given = calls.call(m, function, arguments), arguments.positional

        def at(number: Value) -> Value:
            point = given[number] if type(number) is int and 0 <= number < len(given) else None
            return _each_tensor(m, point, lambda tensor: tensor._replace(untaped=False))

        gradient = tuple(map(at, argnums)) if is_tuple(argnums) else at(argnums)
        if with_value:
            return output, gradient
        if not isinstance(has_aux, bool):
            return m.unknown()
        return (gradient, sequences.item(m, output, 1)) if has_aux else gradient

    return Native(run, function)


@model("shapetape.grad")
def _grad(m: Machine, function: Value, argnums: Value = 0, has_aux: Value = False) -> Value:
    return _derivative(m, False, function, argnums, has_aux)


@model("shapetape.value_and_grad")
def _value_and_grad(m: Machine, function: Value, argnums: Value = 0, has_aux: Value = False) -> Value:
    return _derivative(m, True, function, argnums, has_aux)


@model("shapetape.jacobian")
def _jacobian(m: Machine, function: Value, argnums: Value = 0, forward: Value = False) -> Value:
    def run(arguments: Arguments) -> Value:
        output = calls.call(m, function, arguments)
        point = sequences.item(m, arguments.positional, argnums)
        if not (isinstance(output, Tensor) and isinstance(point, Tensor)):
            return m.unknown()
        shapes = [resolved_shape(m, tensor.shape) for tensor in (output, point)]
        return new_tensor(m, None if star_position(shapes[1]) is not None else shapes[0] + shapes[1], "real")

    return Native(run, function)


@model("shapetape.vmap")
def _vmap(m: Machine, function: Value, in_axes: Value = 0, out_axes: Value = 0) -> Value:
    def run(arguments: Arguments) -> Value:
        given, sizes = arguments.positional, [UNKNOWN]
        axes = in_axes if is_tuple(in_axes) else (in_axes,) * len(given)
        if len(axes) != len(given) or arguments.keywords or arguments.rest is not None:
            return calls.unknown_call(m, arguments)
        slices = [
            x if axis is None else _each_tensor(m, x, partial(_sliced, m, axis, sizes))
            for x, axis in zip(given, axes)
        ]
        return _each_tensor(m, calls.apply(m, function, *slices), partial(_stacked, m, out_axes, sizes[-1]))

    return Native(run, function)


@model("shapetape.scan")
def _scan(
    m: Machine, f: Value, init: Value, xs: Value = None, length: Value = None, reverse: Value = False
) -> Value:
    sizes = [size_of(m, length)]
    x = None if xs is None else _each_tensor(m, xs, partial(_sliced, m, 0, sizes))
    carry, y = sequences.unpack(m, calls.apply(m, f, init, x), 2, None)
    return carry, None if y is None else _each_tensor(m, y, partial(_stacked, m, 0, sizes[-1]))


@model("shapetape.cond")
def _cond(m: Machine, predicate: Value, if_true: Value, if_false: Value, *operands: Value) -> Value:
    return conditions.branch(
        m, predicate, *(partial(calls.apply, m, way, *operands) for way in (if_true, if_false))
    )


@model("shapetape.data.DataLoader")
def _loader(
    m: Machine, dataset: Value, batch_size: Value = 1, shuffle: Value = False, **options: Value
) -> Value:
    """The batches, each of which is taken to be the first. See `batches` for the last."""
    name = options.get("axis", classes.named_axis("Batch", "shapetape.data"))
    size = size_of(m, batch_size)
    count = size_of(m, sequences.length(m, dataset[0] if is_tuple(dataset) and dataset else dataset))
    if isinstance(size, int) and size > 0 and isinstance(name, type) and issubclass(name, Dim):
        size = name(min(size, count) if isinstance(count, int) and not isinstance(dataset, Dict) else size)
        is_even = isinstance(count, int) and count % size == 0 if size else True
        if not is_even and size > 1 and options.get("drop_last") is not True:
            m.full_batches.add(size)
    else:
        size = new_size(m, "Batch")
    mark = m.mark()
    if options.get("collate_fn") is not None:
        samples = m.new_list(Many(_sample(m, dataset), int(size) if isinstance(size, int) else None))
        m.forget(mark)
        batch = calls.apply(m, options["collate_fn"], samples)
    else:
        batch = _batch(m, dataset, size)
    if (types := options.get("types")) is not None:
        pairs = (
            zip(types, sequences.unpack(m, batch, len(types), None)) if is_tuple(types) else [(types, batch)]
        )
        parts = tuple(tensors.typed(m, form, "check", Arguments((part,))) for form, part in pairs)
        batch = parts if is_tuple(types) else parts[0]
    m.forget(mark)
    is_data = options.get("collate_fn") is None and _is_data(dataset)
    return m.new_list(Many(as_untaped(batch) if is_data else batch))


def _is_data(dataset: Value) -> bool:
    """Whether a data set consists of arrays, and of tensors without a tape."""
    if is_tuple(dataset):
        return all(map(_is_data, dataset))
    return isinstance(dataset, Tensor) and (dataset.untaped or dataset.library == "numpy")


def _sample(m: Machine, dataset: Value) -> Value:
    if is_tuple(dataset):
        return tuple(_sample(m, column) for column in dataset)
    if isinstance(dataset, Object):
        return sequences.item(m, dataset, m.unknown("integer", free=True))
    return m.unknown() if isinstance(dataset, Dict) else sequences.any_item(m, dataset)


def _batch(m: Machine, dataset: Value, size: Extent) -> Value:
    if isinstance(dataset, Dict):
        return m.new_dict({key: _batch(m, column, size) for key, column in dataset.slots[ITEMS].items()})

    def stacked(sample: Value) -> Value:
        if isinstance(sample, Either):
            return each(m, sample, stacked)
        if is_tuple(sample) and not all(map(number_kind, sample)):
            return tuple(map(stacked, sample))
        if isinstance(sample, Dict) and REST not in sample.slots:
            return m.new_dict({key: stacked(part) for key, part in sample.slots[ITEMS].items()})
        shape, kind = (
            tensors.read_data(m, sample)
            if isinstance(sample, Tensor) or number_kind(sample)
            else (None, None)
        )
        return m.unknown() if shape is None else new_tensor(m, (size, *shape), kind)

    return (
        tuple(_batch(m, column, size) for column in dataset)
        if is_tuple(dataset)
        else stacked(_sample(m, dataset))
    )


def _each_tensor(m: Machine, tree: Value, change: Callable[[Tensor], Value]) -> Value:
    """A tree of tensors with each one changed. Any other leaf becomes unknown."""
    if isinstance(tree, Tensor):
        return change(tree)
    if is_tuple(tree):
        return tuple(_each_tensor(m, part, change) for part in tree)
    if isinstance(tree, List) and is_tuple(tree.slots[ITEMS]):
        return m.new_list(_each_tensor(m, tree.slots[ITEMS], change))
    if isinstance(tree, Dict) and (keys := sequences.listed(m, tree)) is not None:
        return m.new_dict({key: _each_tensor(m, tree.slots[ITEMS][key], change) for key in keys})
    return m.unknown()


def _sliced(m: Machine, axis: Value, sizes: list[Extent], tensor: Tensor) -> Value:
    """One slice of a tensor. The length of the axis is added to `sizes`."""
    shape = resolved_shape(m, tensor.shape)
    if type(axis) is not int or star_position(shape) is not None or not -len(shape) <= axis < len(shape):
        return m.unknown()
    sizes.append(shape[axis])
    return new_tensor(m, replaced(shape, axis % len(shape)), tensor.kind)


def _stacked(m: Machine, axis: Value, size: Extent, tensor: Tensor) -> Value:
    shape = resolved_shape(m, tensor.shape)
    if (
        type(axis) is not int
        or (star_position(shape) is not None and axis)
        or not -len(shape) - 1 <= axis <= len(shape)
    ):
        return m.unknown()
    position = axis % (len(shape) + 1)
    return new_tensor(m, (*shape[:position], size, *shape[position:]), tensor.kind)
