"""Applying a row of the table to the interpreter's values."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from mypy.nodes import ARG_POS, ARG_STAR, ARG_STAR2

from shapetape._shapes.algebra import UNKNOWN, as_atom, from_atom
from shapetape._shapes.dim import same_name
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import Many as ManyShapes
from shapetape._shapes.sizes import Shape, requirements
from shapetape._shapes.stars import ANY_AXES, Trial, folded, spread_in, star_position, try_ranks
from shapetape._shapes.table.kinds import check_kinds
from shapetape._shapes.table.outcomes import call, is_several, parameter_names
from shapetape._shapes.table.rows import Operand, Row, Rule
from shapetape.mypy_plugin._interpreter import objects, sequences
from shapetape.mypy_plugin._interpreter.control import each
from shapetape.mypy_plugin._interpreter.findings import fail, note_success
from shapetape.mypy_plugin._interpreter.library import Parameter, Signature
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.sizes import (
    as_tensor,
    learn_equal,
    new_size,
    new_star,
    new_tensor,
    resolved_shape,
    size_of,
    value_of,
)
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    Arguments,
    Either,
    External,
    Library,
    List,
    Many,
    Object,
    Sizes,
    Tensor,
    Unknown,
    Value,
    is_tuple,
    number_kind,
)

SELF = Parameter("self", ARG_POS, frozenset(["tensor"]))

BROADCASTING = frozenset(
    {
        "add",
        "sub",
        "mul",
        "div",
        "floordiv",
        "pow",
        "mod",
        "and",
        "or",
        "xor",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    }
)

_KINDS = ("boolean", "integer", "real")
_DTYPES = {
    "boolean": ("bool",),
    "integer": ("int", "uint", "long"),
    "real": ("float", "double", "half", "bfloat"),
}
# An argument that is taken to be a size may be a tuple or `None`, of which only these errors still hold.
_OF_SHAPES = re.compile(r"differ|must be \(|out of range|too many|reordered|axes, ")


def bind(m: Machine, signature: Signature, arguments: Arguments) -> dict[Parameter, Value] | None:
    """The argument of each parameter that has one, or `None` if that cannot be told."""
    bound: dict[Parameter, Value] = {}
    positional, keywords, rest = list(arguments.positional), dict(arguments.keywords), arguments.rest
    for parameter in signature.parameters:
        if parameter.kind == ARG_STAR:
            items: Value = (
                tuple(positional) if rest is None else sequences.concatenated(m, tuple(positional), rest)
            )
            # `zeros((3, 4))` means `zeros(3, 4)`.
            is_nested = is_tuple(items) and len(items) == 1 and not isinstance(items[0], int | Tensor | type)
            is_nested = is_nested and not number_kind(items[0])
            bound[parameter], positional, rest = items[0] if is_nested else items, [], None
        elif parameter.kind == ARG_STAR2:
            bound[parameter], keywords = keywords, {}
        elif positional and parameter.kind.is_positional():
            bound[parameter] = positional.pop(0)
        elif parameter.name in keywords:
            bound[parameter] = keywords.pop(parameter.name)
    return None if positional or keywords or rest is not None or arguments.open else bound


def kind_of_dtype(dtype: Value) -> str | None:
    """The kind of element that a `dtype` argument asks for, if that is known."""
    name = dtype.name.rpartition(".")[2] if isinstance(dtype, External) else dtype
    return next(
        (k for k, prefixes in _DTYPES.items() if isinstance(name, str) and name.startswith(prefixes)), None
    )


class Reader:
    """Turns arguments into what a rule takes, and notes the operands among them."""

    def __init__(self, m: Machine, is_setting: bool = False) -> None:
        self.m = m
        self.is_setting = is_setting  # Whether one integer will do where a tuple may stand, as for a kernel.
        self.tensors: list[Tensor] = []
        self.shapes: list[Shape] = []  # Those with a star, of tensors and of lists of sizes.
        self.numbers: list[str | None] = []  # The kinds of numbers in a tensor's place.
        self.settings: list[str | None] = []  # Those of other numbers that may be real.
        self.is_doubtful = False

    def read(self, parameter: Parameter, value: Value) -> Any:
        """An argument as a rule takes it. Raises `Undecided` if it cannot be told."""
        if parameter.kind == ARG_STAR2:
            return {key: self._item(parameter, item) for key, item in value.items()}
        is_whole = parameter.kind == ARG_STAR or parameter.name == "index"
        if isinstance(value, Unknown) and not value.kind:
            may_be_several = "sequence" in parameter.takes and not self.is_setting
            if (is_whole and not (parameter.name == "index" and value.plain)) or may_be_several:
                raise Undecided
        if isinstance(value, Sizes):
            shape = resolved_shape(self.m, value.shape)
            self.shapes += [shape] * (star_position(shape) is not None)
            return shape
        return self._item(parameter, value)

    def _item(self, parameter: Parameter, value: Value) -> Any:
        takes, name = parameter.takes, parameter.name
        if isinstance(value, Tensor):
            return self._tensor(parameter, value)
        if is_tuple(value) or isinstance(value, List | range):
            items = sequences.listed(self.m, value)
            if items is None or not ({"sequence", "any"} & takes or parameter.kind == ARG_STAR):
                raise Undecided
            return (tuple if is_tuple(value) else list)(self._item(parameter, item) for item in items)
        kind = number_kind(value)
        if "tensor" in takes and (kind or isinstance(value, Unknown)) and not (kind and "integer" in takes):
            if not kind and (not value.plain or "real" not in takes):
                return self._tensor(parameter, as_tensor(self.m, value))
            self.numbers.append(kind)
            return _operand((), kind)
        if "real" in takes:
            self.settings.append(kind)
        if isinstance(value, int | float | str | None) or value is ...:
            return value
        if isinstance(value, slice):
            bounds = (value.start, value.stop, value.step)
            return slice(*(None if bound is None else size_of(self.m, bound) for bound in bounds))
        if isinstance(value, type):
            return value if name == "new" else self._position(value)
        if name in ("old", "new") or "axis" in name or "axes" in name:
            size = size_of(self.m, value)
            if not isinstance(size, int):
                raise Undecided
            return size
        if isinstance(value, Object) and _is_record(value) and "integer" in takes:
            raise ShapeError(f"{name} must be an integer, not a {value.order[0].name}")
        if "tensor" in takes or (name == "index" and not sequences.is_plain(value)):
            raise Undecided
        self.is_doubtful |= kind is None
        is_size = kind == "integer" or ({"integer", "any"} & takes and "none" not in takes)
        return size_of(self.m, value) if is_size else UNKNOWN

    def _tensor(self, parameter: Parameter, tensor: Tensor) -> Any:
        shape = resolved_shape(self.m, tensor.shape)
        if "tensor" not in parameter.takes and parameter.name not in ("index", "indices"):
            has_many = any(isinstance(size, int) and size > 1 for size in shape)
            may_be_sizes = "any" in parameter.takes or (
                "sequence" in parameter.takes and tensor.kind != "real"
            )
            if has_many and tensor.library == "shapetape" and not may_be_sizes:
                raise ShapeError(f"{parameter.name} must be a number, not a tensor")
            if shape or "axis" in parameter.name:
                raise Undecided
            return UNKNOWN
        self.tensors.append(tensor)
        self.is_doubtful |= tensor.library != "shapetape"
        self.shapes += [shape] * (star_position(shape) is not None)
        return _operand(shape, tensor.kind)

    def _position(self, name: type) -> Any:
        """An axis that is given by its name, which the interpreter may have lost."""
        shape = resolved_shape(self.m, self.tensors[0].shape) if self.tensors else ()
        found = [
            position
            for position, size in enumerate(shape)
            if same_name(type(size), name) or getattr(as_atom(size), "label", "") == name.__name__
        ]
        if len(found) != 1 or star_position(shape) is not None:
            raise Undecided
        return found[0]


def apply_row(
    m: Machine,
    row: Row,
    rule: Rule | None,
    bound: Mapping[Parameter, Value],
    returns: frozenset[str],
    is_doubtful: bool = False,
) -> Value:
    """The result of an operation, whose shape `rule` gives. `is_doubtful` if the rule rests on a guess."""

    def with_option(parameter: Parameter, put: Callable[[Value], Value], option: Value) -> Value:
        return apply_row(m, row, rule, {**bound, parameter: put(option)}, returns, is_doubtful)

    for parameter, value in bound.items():
        if "tensor" in parameter.takes and (path := _path_to_choice(m, value)):
            return each(m, path[0], partial(with_option, parameter, path[1]))
    m.step(10)
    wanted = parameter_names(rule) if rule else ()
    reader = Reader(m, is_setting=row.name.startswith("nn."))
    result: Any = None
    try:
        check_kinds(row.op, {p.name: v.kind if _is_ours(v) else number_kind(v) for p, v in bound.items()})
        for _ in range(2):  # What the first attempt learns of ranks, the second can use.
            reader = Reader(m, reader.is_setting)
            values = {
                p.name: reader.read(p, value)
                for p, value in bound.items()
                if p.name in wanted or "tensor" in p.takes or (p.name == "fill_value")
            }
            trials = _trials(row, rule, reader, {name: values[name] for name in wanted if name in values})
            if m.muted or not _learn_ranks(m, trials):
                break
        result = trials[0].result if not trials[0].spread else folded(trials)
    except ShapeError as error:
        is_numpy = _library(row, reader, bound) == "numpy"
        if not is_numpy and (not (is_doubtful or reader.is_doubtful) or _OF_SHAPES.search(str(error))):
            message = str(error) if ": " in str(error) else f"{row.op}: {error}"
            fail(m, message, reader.tensors if row.is_layer else ())
        return m.unknown()
    except Undecided:
        if not returns <= {"tensor", "self"}:
            return m.unknown("integer" if returns == {"integer"} else None)
        return new_tensor(m, None, _kinds(row, reader, bound)[0], _library(row, reader, bound))
    note_success(m)
    for a, b in trials[0].required:
        if all(any(_same(a, x) and _same(b, y) for x, y in trial.required) for trial in trials[1:]):
            learn_equal(m, a, b)
    if isinstance(result, tuple | ManyShapes) and not {"tensor", "self", "any"} & returns:
        return m.unknown()
    value = _value(m, result, _kinds(row, reader, bound), _library(row, reader, bound))
    is_untaped = row.tape == "merge" and all(_is_untaped(m, given) for given in bound.values())
    return as_untaped(value) if is_untaped or row.tape == "none" else value


def as_untaped(value: Value) -> Value:
    """A tensor, or a tuple of them, that is known to have no tape."""
    if isinstance(value, Tensor):
        return value._replace(untaped=True)
    return tuple(map(as_untaped, value)) if is_tuple(value) else value


def _is_untaped(m: Machine, value: Value) -> bool:
    """Whether an argument is sure to bring no tape."""
    if isinstance(value, Tensor):
        return value.untaped or value.library == "numpy"
    if is_tuple(value) or isinstance(value, List):
        items = sequences.listed(m, value)
        return items is not None and all(_is_untaped(m, item) for item in items)
    return sequences.is_plain(value) or isinstance(value, slice | type | External | Sizes)


def _is_record(value: Object) -> bool:
    """Whether this is a layer or a dataclass's instance, which cannot pass for a number or a tuple."""
    is_layer = any(
        isinstance(base, External) and base.name.startswith("shapetape.nn.") for base in value.order
    )
    is_dataclass = getattr(value.order[0], "fields", None) is not None
    return (
        (is_layer or is_dataclass)
        and ITEMS not in value.slots
        and objects.own_member(value, "__index__") is MISSING
    )


def _is_ours(value: Value) -> bool:
    return isinstance(value, Tensor) and value.library == "shapetape"


def _same(a: Any, b: Any) -> bool:
    return a is not UNKNOWN and b is not UNKNOWN and bool(a == b)


def _path_to_choice(m: Machine, value: Value) -> tuple[Either, Callable[[Value], Value]] | None:
    """An `Either` in an argument, and a function that puts something else in its place."""
    if isinstance(value, Either):
        return value, lambda option: option
    items = sequences.listed(m, value) if is_tuple(value) or isinstance(value, List) else None
    for position, item in enumerate(items or ()):
        if isinstance(item, Either):
            return item, partial(_replaced, items, position)
    return None


def _replaced(items: Any, position: int, item: Value) -> Value:
    return (*items[:position], item, *items[position + 1 :])


def _trials(row: Row, rule: Rule | None, reader: Reader, values: Mapping[str, Any]) -> list[Trial]:
    if rule is None:
        if not reader.tensors:
            raise Undecided
        return [Trial({}, resolved_shape(reader.m, reader.tensors[0].shape))]
    if reader.shapes and row.op in BROADCASTING and (shape := _plainly_broadcast(reader)) is not None:
        return [Trial({}, shape)]
    if reader.shapes:
        reader.m.step(30 * len(reader.shapes) ** 2)
        return try_ranks(reader.shapes, lambda spread: call(rule, row.op, spread_in(values, spread)))
    with requirements() as required:
        return [Trial({}, call(rule, row.op, values), required)]


def _plainly_broadcast(reader: Reader) -> Shape | None:
    """The result where no ranks need be tried: that of like operands, or of two of which nothing is known."""
    first, *others = (resolved_shape(reader.m, tensor.shape) for tensor in reader.tensors)
    if all(len(other) == len(first) and all(map(_same, first, other)) for other in others):
        return first
    return (from_atom(ANY_AXES),) if [len(shape) for shape in reader.shapes] == [1, 1] else None


def _learn_ranks(m: Machine, trials: Sequence[Trial]) -> bool:
    """Give a star the axes that every trial that worked has given it. Returns whether it has any."""
    if len(trials[0].spread) != 1:
        return False
    (star,) = trials[0].spread
    fewest = min(len(trial.spread[star]) for trial in trials)
    if len(trials) > 1 and not fewest:
        return False
    m.write(m.facts, star, (*[new_star(m)][: len(trials) - 1], *(new_size(m) for _ in range(fewest))))
    return True


def _operand(shape: Shape, kind: str | None) -> Operand:
    operand = Operand(shape)
    operand.kind = kind
    return operand


def _value(m: Machine, result: Any, kinds: Sequence[str | None], library: Library) -> Value:
    if isinstance(result, ManyShapes):
        mark = m.mark()
        item = new_tensor(m, result.shape, kinds[0], library)
        m.forget(mark)
        return m.new_list(Many(item))
    if not isinstance(result, tuple):
        return m.unknown() if result is None else value_of(m, result)
    if is_several(result):
        return tuple(
            _value(m, part, kinds[i : i + 1] or kinds[-1:], library) for i, part in enumerate(result)
        )
    return new_tensor(m, result, kinds[0], library)


def _library(row: Row, reader: Reader, bound: Mapping[Parameter, Value]) -> Library:
    libraries = {tensor.library for tensor in reader.tensors} | {
        v.library for p, v in bound.items() if p is SELF
    }
    if not row.name.startswith("Tensor.") or "shapetape" in libraries or row.op in ("trace", "traced"):
        return "shapetape"
    return "numpy" if libraries == {"numpy"} else "unsure"


def _kinds(row: Row, reader: Reader, bound: Mapping[Parameter, Value]) -> list[str | None]:
    dtype = next((value for parameter, value in bound.items() if parameter.name == row.dtype), None)
    if dtype is not None and not (isinstance(dtype, str) and dtype.startswith(("cpu", "cuda"))):
        return [kind_of_dtype(dtype)]
    return [_kind(rule, reader) for rule in (row.kind if isinstance(row.kind, tuple) else [row.kind])]


def _kind(rule: str, reader: Reader) -> str | None:
    if rule in _KINDS:
        return rule
    kinds = [tensor.kind for tensor in reader.tensors]
    if rule in ("promote", "arithmetic"):
        kinds += reader.numbers or reader.settings * (not kinds)
    else:
        kinds = kinds[:1]
    if "real" in kinds:
        return "real"
    if not kinds or None in kinds:
        return None
    return "integer" if "integer" in kinds or rule in ("number", "arithmetic") else "boolean"
