"""The methods and functions of tensors."""

import ast
from collections.abc import Sequence

from shapetape._shapes import rules
from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.broadcasting import outer_broadcast
from shapetape._shapes.dim import Dim
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import MAX_RANK, Shape, replaced
from shapetape._shapes.stars import star_position
from shapetape._shapes.table.kinds import check_kinds
from shapetape._shapes.table.rows import NO_TAPE, Row
from shapetape._shapes.wording import format_shape, format_size
from shapetape.mypy_plugin._interpreter import annotations, sequences
from shapetape.mypy_plugin._interpreter.control import each
from shapetape.mypy_plugin._interpreter.findings import fail
from shapetape.mypy_plugin._interpreter.library import Parameter
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import layers, model
from shapetape.mypy_plugin._interpreter.models.reordering import moved_axis
from shapetape.mypy_plugin._interpreter.models.rows import (
    BROADCASTING,
    SELF,
    Reader,
    apply_row,
    as_untaped,
    bind,
    kind_of_dtype,
)
from shapetape.mypy_plugin._interpreter.sizes import (
    as_tensor,
    new_tensor,
    resolved_shape,
    shape_value,
    size_of,
    with_rank,
)
from shapetape.mypy_plugin._interpreter.values import (
    MISSING,
    RETAPED,
    Applied,
    Arguments,
    Axis,
    Either,
    External,
    List,
    Many,
    Native,
    Object,
    Rank,
    Tensor,
    Unknown,
    Value,
    is_tuple,
    number_kind,
)
from shapetape.mypy_plugin._tensors import TENSOR

# The methods that mean something else for an array of NumPy or PyTorch, or for a string or a list.
_AMBIGUOUS = frozenset(
    {"repeat", "max", "min", "sort", "gather", "scatter", "split", "norm", "diag", "diagonal"}
    | {"scale", "normalize", "describe", "tag", "to", "log"}
)


def attribute(m: Machine, tensor: Tensor, name: str) -> Value:
    """`tensor.name`."""
    shape = resolved_shape(m, tensor.shape)
    if name == "shape":
        return shape_value(m, shape)
    if name == "ndim":
        return len(shape) if star_position(shape) is None else Rank(shape)
    if name == "T" and len(shape) == 2 and star_position(shape) is None:
        return tensor._replace(shape=shape[::-1])
    signature = m.library.method(TENSOR, name) if tensor.library == "shapetape" else None
    if signature and not signature.is_property:
        return Native(lambda arguments: method(m, tensor, name, arguments))
    if signature and signature.row:
        return method(m, tensor, name, Arguments())
    return tensor._replace(library="numpy") if signature and name == "data" else m.unknown(plain=name != "T")


def method_of_unknown(m: Machine, receiver: Unknown, name: str, arguments: Arguments) -> Value:
    """The result of a method of an unknown value, or `MISSING` unless the name shows that to be a tensor."""
    signature = m.library.method(TENSOR, name)
    if (
        signature is None
        or signature.is_property
        or name in _AMBIGUOUS
        or bind(m, signature, arguments) is None
    ):
        return MISSING
    given = (*arguments.positional, *arguments.keywords.values())
    if (signature.row is None or signature.row.rule is None) and not all(map(sequences.is_plain, given)):
        return MISSING
    return method(m, as_tensor(m, receiver), name, arguments)


def method(m: Machine, tensor: Tensor, name: str, arguments: Arguments) -> Value:
    """The result of a method."""
    if tensor.library == "numpy" and not name.startswith("__"):
        from shapetape.mypy_plugin._interpreter.models import arrays

        return arrays.method(m, tensor, name, arguments)
    is_bare = not (arguments.positional or arguments.keywords)
    if tensor.library == "unsure" and (name in _AMBIGUOUS or (is_bare and name in ("transpose", "squeeze"))):
        return m.unknown()
    return shared_method(m, tensor, name, arguments)


def shared_method(m: Machine, tensor: Tensor, name: str, arguments: Arguments) -> Value:
    """The result of a method, as shapetape defines it."""
    signature = m.library.method(TENSOR, name)
    bound = bind(m, signature, arguments) if signature else None
    if signature is None or bound is None:
        return m.unknown()
    row = signature.row
    is_edit = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    if not all(sequences.is_plain(v) or getattr(v, "untaped", False) for v in bound.values()):
        written = [*bound.values()][-1]
        if is_edit and not (sequences.is_plain(written) or getattr(written, "untaped", False)):
            m.write(m.clobbered, RETAPED, True)
        tensor = tensor._replace(untaped=False) if row is None else tensor
    if row is None:
        return _without_row(m, tensor, name, signature.returns)
    if name == "size" and all(value is None for value in bound.values()):
        return attribute(m, tensor, "shape")
    if (
        name == "size"
        and type(axis := next(iter(bound.values()))) is int
        and star_position(tensor.shape) is not None
    ):
        return sequences.item(m, attribute(m, tensor, "shape"), axis)
    if name == "backward":
        if tensor.untaped and RETAPED not in m.clobbered:
            fail(m, f"backward: {NO_TAPE}")
            return m.unknown()
        apply_row(m, row, row.rule, {SELF: tensor, **bound}, signature.returns)
        return _gradients(m)
    if name == "rename":
        return _renamed(m, tensor, bound)
    rule = row.rule
    if tensor.library != "shapetape" and not any(
        getattr(v, "library", "") == "shapetape" for v in bound.values()
    ):
        if row.op in BROADCASTING:
            rule = _as_numpy_broadcasts
        elif name == "__getitem__" and _mixes_indices(next(iter(bound.values()))):
            return m.unknown()
    result = apply_row(m, row, rule, {SELF: tensor, **bound}, signature.returns)
    if not isinstance(result, Tensor):
        return result
    if name == "reshape":
        result = _reshaped(m, tensor, result, next(iter(bound.values())))
    return result._replace(
        padded=name == "pad" or (tensor.padded and name in ("reshape", "__getitem__", "flatten"))
    )


def function(m: Machine, callee: External | Applied, arguments: Arguments) -> Value:
    """The result of one of shapetape's functions or classes. `MISSING` if it has no row."""
    name = callee.name if isinstance(callee, External) else callee.origin
    if annotations.declared_tensor(callee):
        return typed(m, callee, "check", arguments)
    if m.library.is_layer(name):
        return layers.construct(m, name, arguments)
    owner, _, member = name.rpartition(".")
    if annotations.declared_tensor(External(owner)):
        first, *others = arguments.positional or (None,)
        if isinstance(first, Tensor) and member != "check":  # `Tensor.sin(x)`
            return method(m, first, member, arguments._replace(positional=tuple(others)))
        return typed(m, External(owner), member, arguments)
    signature = m.library.function(name)
    if signature is None or signature.row is None:
        return MISSING
    bound = bind(m, signature, arguments)
    if bound is None:
        return m.unknown()
    if name in ("shapetape.concat", "shapetape.stack"):
        return joined(m, signature.row, bound)
    if name == "shapetape.nn.pad_sequence":
        return _padded(m, signature.row, bound)
    return apply_row(
        m, signature.row, signature.row.rule, bound, signature.returns - {"any"} or frozenset(["tensor"])
    )


def joined(m: Machine, row: Row, bound: dict[Parameter, Value]) -> Value:
    """`concat` or `stack`, also of a list that cannot be listed."""
    (parameter, given), *rest = bound.items()
    items = sequences.items_of(m, given) if isinstance(given, List | Either) else ()
    if not isinstance(items, Many):
        result = apply_row(m, row, row.rule, bound, frozenset(["tensor"]))
        return result._replace(padded=row.op == "concat") if isinstance(result, Tensor) else result
    one = apply_row(
        m, row, row.rule, {parameter: (sequences.any_item(m, given),), **dict(rest)}, frozenset(["tensor"])
    )
    axis = rest[0][1] if rest else 0
    if not isinstance(one, Tensor) or type(axis) is not int or star_position(one.shape) is not None:
        return new_tensor(m)
    position, count = axis % len(one.shape), size_of(m, items.length)
    # An unknown size may be another in each of the tensors.
    each_size = (
        resolved_shape(m, items.item.shape)[position]
        if row.op == "concat" and isinstance(items.item, Tensor)
        else UNKNOWN
    )
    size = count if row.op == "stack" else count * each_size
    return new_tensor(m, replaced(one.shape, position, size), one.kind)


def _padded(m: Machine, row: Row, bound: dict[Parameter, Value]) -> Value:
    """`pad_sequence`, also of a list that cannot be listed."""
    (parameter, given), *rest = bound.items()
    items = sequences.items_of(m, given) if isinstance(given, List) else ()
    if not isinstance(items, Many):
        return apply_row(m, row, row.rule, bound, frozenset(["tensor"]))
    one = apply_row(
        m, row, row.rule, {**bound, parameter: (sequences.any_item(m, given),)}, frozenset(["tensor"])
    )
    if not isinstance(one, Tensor) or star_position(one.shape) is not None:
        return new_tensor(m)
    position = 0 if any(other.name == "batch_first" and value is True for other, value in rest) else 1
    return new_tensor(m, replaced(one.shape, position, size_of(m, items.length)), one.kind)


def typed(m: Machine, form: Value, name: str, arguments: Arguments) -> Value:
    """The result of `Tensor2D[Batch, L[4]].zeros(...)`, `.check(...)` and their kin."""
    declared = annotations.declared_tensor(form)
    if declared is None:
        return m.unknown()
    given = arguments.positional[name in ("rand", "randn") :]
    shape: Shape | None = None
    kind = declared.kind
    if name == "check" and given:
        shape, found = read_data(m, given[0])
        kind = kind or found
    elif name != "load" and given and all(map(number_kind, given)):
        shape = tuple(size_of(m, size) for size in given)
    if any(size is ... for size in declared.sizes):
        return new_tensor(m, shape, kind)
    rank = len(declared.sizes)
    shape = with_rank(m, shape, rank) if shape else shape
    if shape is None or len(shape) != rank or star_position(shape) is not None:
        shape = (UNKNOWN,) * rank
    return new_tensor(m, tuple(map(_named, declared.sizes, shape)), kind)


@model("shapetape.tensor")
def from_data(m: Machine, data: Value, dtype: Value = None, device: Value = None) -> Value:
    """`st.tensor`."""
    if isinstance(data, Either):
        return each(m, data, lambda option: from_data(m, option, dtype))
    shape, kind = read_data(m, data)
    made = new_tensor(m, shape, kind if dtype is None else kind_of_dtype(dtype))
    return made._replace(untaped=getattr(data, "library", "") == "numpy" or getattr(data, "untaped", False))


@model("shapetape.nn.Parameter")
def _parameter(m: Machine, data: Value, requires_grad: Value = True) -> Value:
    return as_untaped(from_data(m, data, "float32"))


def read_data(m: Machine, data: Value, depth: int = 0) -> tuple[Shape | None, str | None]:
    """The shape and kind of a number, an array, or nested lists of them, as far as they are known."""
    if isinstance(data, Tensor):
        return resolved_shape(m, data.shape), data.kind
    if kind := number_kind(data):
        return (), kind
    if depth > MAX_RANK or not (is_tuple(data) or isinstance(data, List | range)):
        return None, None
    items = sequences.items_of(m, data)
    m.step(len(items) // 4)
    rows = [read_data(m, item, depth + 1) for item in ([items.item] if isinstance(items, Many) else items)]
    kinds = {kind for _, kind in rows}
    kind = "real" if "real" in kinds or not rows else kinds.pop() if len(kinds) == 1 else None
    count = size_of(m, items.length) if isinstance(items, Many) else len(items)
    shapes = [shape for shape, _ in rows if shape is not None and star_position(shape) is None]
    if rows and not shapes:
        return None, kind
    try:
        return (count, *(rules.stack(shapes)[1:] if shapes else ())), kind
    except ShapeError:
        return None, kind


def _as_numpy_broadcasts(op: str, self: Shape, other: Shape) -> Shape:
    return outer_broadcast(op, (self, other), f"{format_shape(self)} and {format_shape(other)}")


def _named(form: Value, size: Value) -> Value:
    if isinstance(form, type) and issubclass(form, Dim) and isinstance(size, int):
        return form(size)
    literal = annotations.extent(form, lambda name: UNKNOWN)
    return literal if isinstance(literal, int) else size


def _without_row(m: Machine, tensor: Tensor, name: str, returns: frozenset[str]) -> Value:
    if name == "put_tape":
        return tensor._replace(library="shapetape", untaped=False)
    if "self" in returns:
        try:
            check_kinds(name, {"self": tensor.kind if tensor.library == "shapetape" else None})
        except ShapeError as error:
            fail(m, str(error))
        return tensor if tensor.kind == "real" else tensor._replace(kind=None)
    if name == "split_tape":
        return tensor, m.unknown(plain=True)
    if name == "numpy":
        return tensor._replace(library="numpy")
    if name in ("item", "tolist"):
        return _as_lists(m, resolved_shape(m, tensor.shape) if name == "tolist" else (), tensor.kind)
    return m.unknown()


def _gradients(m: Machine) -> Value:
    """The result of `backward`, in which each gradient has the shape of its tensor."""
    made = Object(m.next_serial(), [External("shapetape.Gradients")], m.frame.node)
    made.slots["__getitem__"] = Native(lambda arguments: arguments.positional[0])
    return made


def _as_lists(m: Machine, shape: Shape, kind: str | None) -> Value:
    if not shape:
        return m.unknown(kind, plain=True, free=True)
    if star_position(shape) is not None:
        return m.unknown(plain=True, free=True)
    mark = m.mark()
    item = _as_lists(m, shape[1:], kind)
    m.forget(mark)
    return m.new_list(Many(item, shape_value(m, shape[:1])[0]))


def _mixes_indices(index: Value) -> bool:
    """Whether an index has both an array and a number, which NumPy and PyTorch order differently."""
    items = index if is_tuple(index) else (index,)
    return any(isinstance(item, Tensor | List) for item in items) and any(map(number_kind, items))


def _renamed(m: Machine, tensor: Tensor, bound: dict[Parameter, Value]) -> Value:
    shape, reader = resolved_shape(m, tensor.shape), Reader(m)
    reader.tensors.append(tensor)
    try:
        old, new = (reader.read(parameter, value) for parameter, value in bound.items())
        is_known = star_position(shape) is None and isinstance(
            shape[rules.axis_index("rename", shape, old)], int
        )
        return new_tensor(m, rules.rename(shape, old, new) if is_known else shape, tensor.kind)
    except (Undecided, ValueError):  # Whichever axis it is, it no longer has its old name.
        return new_tensor(
            m, tuple(int(size) if isinstance(size, Dim) else size for size in shape), tensor.kind
        )


def _reshaped(m: Machine, tensor: Tensor, result: Tensor, sizes: Value) -> Value:
    """The result of `reshape`, in which an axis that was given by its length is still that axis."""
    given: Sequence[Value] = sequences.listed(m, sizes) or ()
    if len(given) == len(result.shape):
        result = result._replace(
            shape=tuple(a if isinstance(a, Axis) else b for a, b in zip(given, result.shape))
        )
    # Reading a padded matrix with rows of another length is a well-known way to shift each row.
    if tensor.padded or tensor.library == "numpy":
        return result
    call = m.frame.node
    written = [part for item in getattr(call, "args", ()) for part in getattr(item, "elts", [item])]
    is_spelled_out = any(isinstance(size, ast.Constant) for size in written[1:])
    old, new = resolved_shape(m, tensor.shape), resolved_shape(m, result.shape)
    if (axis := moved_axis(old, new, is_spelled_out, bool(m.frame.arguments))) is None:
        return result
    both = f"{format_shape(old)} to {format_shape(new)}"
    name = format_size(old[axis]) if format_size(old[axis]).isidentifier() else axis
    fail(m, f"reshape: axis {name} would be reordered: {both}; use permute first")
    return result
