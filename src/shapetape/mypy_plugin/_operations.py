"""Typing a call by its row in the table."""

from collections.abc import Mapping, Sequence
from typing import Any

from mypy.types import FunctionLike, Instance, LiteralType, NoneType, Type, TypeType, get_proper_type

from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.stars import folded, spread_in, try_ranks
from shapetape._shapes.table.kinds import check_kinds
from shapetape._shapes.table.outcomes import outcome, parameter_names
from shapetape._shapes.table.rows import NO_TAPE, KindRule, Row, Rule
from shapetape._shapes.wording import format_shape
from shapetape.mypy_plugin._arguments import Argument, Reader
from shapetape.mypy_plugin._expressions import starts_a_loop
from shapetape.mypy_plugin._results import Results
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._tensors import (
    KINDS,
    NONE_TAPE,
    OWNED_TAPE,
    class_name,
    describe,
    is_any,
    kind_name,
    merged_tape,
    number_kind,
)
from shapetape.mypy_plugin._walking import parts

_DTYPE_PREFIXES = {
    "boolean": ("bool",),
    "integer": ("int", "uint"),
    "real": ("float", "bfloat", "double", "half"),
}
_WHY_UNTAPED = {
    "trace": "the tensor already has a tape; use it as it is, or detach() it first",
    "traced": "the tensor already has a tape; use it as it is, or detach() it first",
    "clone": "the copy would leave the tape; use duplicate() to keep its gradient, or detach() to stop it",
}
_DEVICE_PREFIXES = ("cpu", "cuda")


def apply_row(
    site: Site, row: Row, arguments: Sequence[Argument], declared: Type, rules: Sequence[Rule] | None = None
) -> Type:
    """The type of an operation's result. A layer passes the `rules` that its `forward` may have."""
    reader = Reader(site)
    values = {argument.name: reader.read(argument) for argument in arguments}
    results = Results(site, _tape(site, row, reader), _kinds(site, row, reader, arguments))
    try:
        _check_tape(row, reader)
        _check_kinds(row, reader, arguments)
        result = _evaluate(row, rules or [row.rule], reader, values)
    except ShapeError as error:
        if not reader.guessed:
            site.fail(str(error))
        return results.unknown(declared)
    except Undecided:
        typ = results.unknown(declared)
    else:
        typ = results.type_of(result, declared)
    if all(is_known(tensor.starred or tensor.shape) for tensor in reader.tensors):
        report_unknown(site, row.op, typ)
    return typ


def is_known(shape: Any) -> bool:
    """Whether every size of a shape is known."""
    return shape is not None and not any(size is UNKNOWN for size in shape)


def report_unknown(site: Site, op: str, result: Type) -> None:
    """Report the first tensor in `result` that has an unknown size, if the user asked for that."""
    for tensor in filter(None, map(describe, parts(result))):
        if not is_known(tensor.starred or tensor.shape):
            what = "rank" if tensor.shape is None else f"size: {format_shape(tensor.shape)}"
            site.note_unknown(f"{op}: the result has an unknown {what}")
            return


def report_loss(site: Site, op: str, given: Type, result: Type) -> None:
    """`report_unknown`, if the operation was given a known shape."""
    if (tensor := describe(given)) and is_known(tensor.shape):
        report_unknown(site, op, result)


def _evaluate(row: Row, rules: Sequence[Rule | None], reader: Reader, values: Mapping[str, list[Any]]) -> Any:
    if rules[0] is None:
        shape = reader.tensors[0].starred or reader.tensors[0].shape if reader.tensors else None
        if shape is None:
            raise Undecided
        return shape
    known = [rule for rule in rules if rule]
    candidates = {name: values[name] for name in parameter_names(known[0]) if name in values}
    if starred := [tensor.starred for tensor in reader.tensors if tensor.starred]:
        return folded(try_ranks(starred, lambda axes: outcome(known, row.op, spread_in(candidates, axes))))
    return outcome(known, row.op, candidates)


def kinds_of(arguments: Sequence[Argument]) -> dict[str, str | None]:
    """The kind of each argument that is a tensor or a number."""
    types = {argument.name: argument.actuals[0].type for argument in arguments if argument.actuals}
    return {
        name: kind_name(t.kind) if (t := describe(typ)) else number_kind(typ) for name, typ in types.items()
    }


def _check_kinds(row: Row, reader: Reader, arguments: Sequence[Argument]) -> None:
    try:
        check_kinds(row.op, kinds_of(arguments))
    except ShapeError:
        reader.guessed = False  # A kind is certain even where a rank is not.
        raise


def _check_tape(row: Row, reader: Reader) -> None:
    if not (row.untaped or row.taped) or not reader.tensors or is_any(tape := reader.tensors[0].tape):
        return
    if row.untaped and class_name(tape) != NONE_TAPE:
        problem = _WHY_UNTAPED.get(
            row.op, "a taped tensor cannot be edited; compute a new one, or edit its detach()"
        )
    elif row.taped and class_name(tape) != OWNED_TAPE:
        problem = NO_TAPE
    else:
        return
    reader.guessed = False
    doubt = "" if class_name(tape) in (NONE_TAPE, OWNED_TAPE) else "for some calls of this function, "
    raise ShapeError(f"{row.op}: {doubt}{problem}")


def _tape(site: Site, row: Row, reader: Reader) -> Type:
    if (not reader.tensors or row.tape == "none") and _may_return_tape(site) and starts_a_loop(site):
        # A state of zeros has no tape only until the loop has run, and mypy must assume that it may not.
        return anything()
    if row.tape == "merge":
        return merged_tape((tensor.tape for tensor in reader.tensors), site.lookup)
    return site.instance(OWNED_TAPE if row.tape == "owned" else NONE_TAPE)


def _may_return_tape(site: Site) -> bool:
    tensors = (describe(part) for expected in site.expected_types() for part in parts(expected))
    return any(tensor and class_name(tensor.tape) != NONE_TAPE for tensor in tensors)


def _kinds(site: Site, row: Row, reader: Reader, arguments: Sequence[Argument]) -> tuple[Type, ...]:
    for argument in arguments:
        if argument.name == row.dtype and (kind := kind_of_dtype(site, argument.actuals[0].type)):
            return (kind,)
    return tuple(
        _kind(site, rule, reader) for rule in (row.kind if isinstance(row.kind, tuple) else [row.kind])
    )


def _kind(site: Site, rule: KindRule, reader: Reader) -> Type:
    if rule in KINDS:
        return site.instance(KINDS[rule])
    kinds = [tensor.kind for tensor in reader.tensors]
    if rule in ("promote", "arithmetic"):
        kinds += [
            site.instance(KINDS[name]) if name else anything()
            for name in reader.number_kinds or reader.setting_kinds * (not kinds)
        ]
    else:
        kinds = kinds[:1]
    known = [name for name in KINDS if name in map(kind_name, kinds)]
    generic = list(dict.fromkeys(kind for kind in kinds if kind_name(kind) is None))
    if "real" in known or (known and not generic):
        counts = known[-1] == "boolean" and rule in ("number", "arithmetic")
        return site.instance(KINDS["integer" if counts else known[-1]])
    return generic[0] if len(generic) == 1 else anything()


def kind_of_dtype(site: Site, dtype: Type) -> Type | None:
    """The kind of element that a `dtype` argument asks for. `None`, or a device, asks for none."""
    dtype = get_proper_type(dtype)
    if isinstance(dtype, Instance) and dtype.last_known_value:
        dtype = dtype.last_known_value
    if isinstance(dtype, LiteralType):
        text = str(dtype.value)
        if text.startswith(_DEVICE_PREFIXES):
            return None
        found = [kind for kind, prefixes in _DTYPE_PREFIXES.items() if text.startswith(prefixes)]
        return site.instance(KINDS[found[0]]) if found else anything()
    if isinstance(dtype, NoneType):
        return None
    if isinstance(dtype, FunctionLike) and dtype.is_type_obj():
        dtype = Instance(dtype.type_object(), [])
    elif isinstance(dtype, TypeType):
        dtype = dtype.item
    elif isinstance(dtype, Instance) and dtype.type.fullname == "numpy.dtype":
        dtype = get_proper_type(dtype.args[0])
    kind = number_kind(dtype)
    return site.instance(KINDS[kind]) if kind else anything()
