"""Arithmetic and comparisons."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape._shapes.sizes import divides, equal, less
from shapetape._shapes.stars import star_position
from shapetape.mypy_plugin._interpreter import calls, conditions, objects, sequences
from shapetape.mypy_plugin._interpreter.control import each
from shapetape.mypy_plugin._interpreter.joins import join
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import containers, tensors
from shapetape.mypy_plugin._interpreter.sizes import as_tensor, size_of, value_of
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    REST,
    Applied,
    Arguments,
    Dict,
    Either,
    External,
    List,
    Many,
    Object,
    Sizes,
    Tensor,
    Unknown,
    Value,
    is_constant,
    is_tuple,
    number_kind,
    options_of,
)

_NAMES: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}
_LARGEST = 2**64  # Nothing larger is a size, and a power of it might take for ever to compute.
_LONGEST = 4096  # Of a repeated sequence.


def binary(m: Machine, op: type, a: Value, b: Value) -> Value:
    """`a + b` and its kin."""
    name = _NAMES[op]
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _computed(m, name, a, b)
    if isinstance(a, Either):
        return each(m, a, lambda option: binary(m, op, option, b))
    if isinstance(b, Either):
        return each(m, b, lambda option: binary(m, op, a, option))
    for own, other, method in ((a, b, f"__{name}__"), (b, a, f"__r{name}__")):
        if isinstance(own, Object):
            return calls.call_method(m, own, method, Arguments((other,)))
    if op in (ast.Mult, ast.Div) and (_may_scale(a, b) or _may_scale(b, a)):
        return m.unknown()
    if isinstance(a, Tensor) or isinstance(b, Tensor) or op is ast.MatMult:
        return _on_tensors(m, name, a, b)
    if op is ast.BitOr and isinstance(a, Dict):
        merged = m.new_dict({})
        for part in (a, b):
            sequences.update(m, merged, part)
        return merged
    if op is ast.BitOr and not (number_kind(a) or isinstance(a, Unknown)):
        return Applied("typing.Union", (a, b))
    if isinstance(a, str) and op is ast.Mod:
        return (
            _computed(m, name, a, b) if is_constant(b) and containers.is_narrow(a) else m.unknown(plain=True)
        )
    if _is_sequence(a) or _is_sequence(b):
        return _on_sequences(m, op, a, b)
    if isinstance(a, str) and isinstance(b, str) and op is ast.Add:
        return a + b if len(a) < _LONGEST else m.unknown(plain=True)
    return _on_numbers(m, name, a, b)


def _may_scale(scaled: Value, factor: Value) -> bool:
    """Whether this may be `Gradients` and a tensor without axes, whose product is no tensor."""
    is_vague = isinstance(scaled, Unknown) and not scaled.plain and scaled.tensor is None
    if not (is_vague and isinstance(factor, Tensor)):
        return False
    return not factor.shape or (len(factor.shape) == 1 and star_position(factor.shape) == 0)


def in_place(m: Machine, op: type, old: Value, other: Value) -> Value:
    """`old += other` and its kin."""
    if isinstance(old, List) and op is ast.Add:
        with objects.editing(m, old):
            sequences.extend(m, old, other)
        return old
    if isinstance(old, List) and op is ast.Mult and isinstance(new := binary(m, op, old, other), List):
        with objects.editing(m, old):
            m.write(old.slots, ITEMS, new.slots[ITEMS])
        return old
    if isinstance(old, Dict) and op is ast.BitOr:
        calls.call_method(m, old, "update", Arguments((other,)))
        return old
    if isinstance(old, Object) and objects.own_member(old, method := f"__i{_NAMES[op]}__") is not MISSING:
        return calls.call_method(m, old, method, Arguments((other,)))
    return binary(m, op, old, other)


def unary(m: Machine, op: type, value: Value) -> Value:
    """`-value` and its kin."""
    if op is ast.Not:
        return conditions.negated(m, value)
    if isinstance(value, int | float):
        return _computed(m, _NAMES[op], value)
    if isinstance(value, Tensor):
        return value
    return m.unknown() if op is ast.Invert else binary(m, ast.Mult, -1 if op is ast.USub else 1, value)


def compare(m: Machine, op: type, a: Value, b: Value) -> Value:
    """`a < b`, `a is b`, `a in b` and their kin."""
    if op in (ast.IsNot, ast.NotIn):
        return conditions.negated(m, compare(m, ast.Is if op is ast.IsNot else ast.In, a, b))
    if op is ast.Is:
        return _settled(m, [_is(x, y) for x in options_of(a) for y in options_of(b)])
    if op is ast.In:
        return _contains(m, b, a)
    if isinstance(a, Either) or isinstance(b, Either):
        with m.silence():
            return join(m, [compare(m, op, x, y) for x in options_of(a) for y in options_of(b)])
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        other = b if isinstance(a, Tensor) else a
        return tensors.method(m, a if isinstance(a, Tensor) else b, f"__{_NAMES[op]}__", Arguments((other,)))
    if is_constant(a) and is_constant(b):
        return _computed(m, _NAMES[op], a, b)
    if op in (ast.Eq, ast.NotEq):
        same = _equality(m, a, b)
        return same if op is ast.Eq or not _is_truth(same) else conditions.negated(m, same)
    if number_kind(a) == number_kind(b) == "integer":
        low, high = (size_of(m, value) for value in ((a, b) if op in (ast.Lt, ast.GtE) else (b, a)))
        if (answer := less(low, high)) is not None:
            return answer == (op in (ast.Lt, ast.Gt))
    return _open_test(m, a, b)


def _computed(m: Machine, name: str, *operands: Any) -> Value:
    if name in ("pow", "lshift") and isinstance(operands[1], int) and abs(operands[1]) > 64:
        return m.unknown(plain=True)
    try:
        result = getattr(operator, f"__{name}__")(*operands)
    except (ArithmeticError, TypeError, ValueError):
        return m.unknown()
    is_wild = isinstance(result, complex) or (isinstance(result, int) and abs(result) > _LARGEST)
    return m.unknown(plain=True) if is_wild else result


def _on_tensors(m: Machine, name: str, a: Value, b: Value) -> Value:
    if isinstance(a, Tensor):
        return tensors.method(m, a, f"__{name}__", Arguments((b,)))
    if isinstance(b, Tensor):
        return tensors.method(m, b, f"__r{name}__", Arguments((a,)))
    return _on_tensors(m, name, as_tensor(m, a), b) if isinstance(a, Unknown) else m.unknown()


def _on_sequences(m: Machine, op: type, a: Value, b: Value) -> Value:
    if op is ast.Add and all(_is_sequence(side) for side in (a, b)):
        whole = sequences.concatenated(m, a, b)
        return m.new_list(sequences.items_of(m, whole)) if isinstance(a, List) else whole
    sequence, count = (a, b) if _is_sequence(a) else (b, a)
    if op is not ast.Mult or not (number_kind(count) or sequences.is_plain(count)):
        return m.unknown()
    items = sequences.listed(m, sequence)
    if items is not None and isinstance(count, int) and len(items) * count <= _LONGEST:
        return m.new_list(items * count) if isinstance(sequence, List) else items * count
    length = binary(m, ast.Mult, sequences.length(m, sequence), count)
    return m.new_list(Many(sequences.any_item(m, sequence), length))


def _on_numbers(m: Machine, name: str, a: Value, b: Value) -> Value:
    """Arithmetic of which an operand is unknown. It keeps a size, in case both turn out to be integers."""
    kinds = {number_kind(a), number_kind(b)}
    is_plain = all(sequences.is_plain(side) for side in (a, b))
    kind = "real" if "real" in kinds or name == "truediv" else "integer" if None not in kinds else None
    if name in ("and", "or", "xor") or (name == "pow" and kind == "integer" and not isinstance(b, int)):
        kind = None
    size = UNKNOWN if kind == "real" else _size(name, size_of(m, a), size_of(m, b))
    if isinstance(size, int) and is_plain:
        return size
    result = m.unknown(kind if is_plain else None, plain=is_plain)
    result.size = None if size is UNKNOWN or isinstance(size, int) else value_of(m, size).size
    result.free = all(conditions.is_free(side) or is_constant(side) for side in (a, b))
    return result


def _size(name: str, a: Extent, b: Extent) -> Extent:
    if a is UNKNOWN or b is UNKNOWN or (name in ("floordiv", "mod") and b == 0):
        return UNKNOWN
    if name == "mod":
        return a % b if isinstance(a, int) and isinstance(b, int) else 0 if divides(b, a) else UNKNOWN
    if name == "pow":
        return a * _size(name, a, b - 1) if isinstance(b, int) and 0 < b <= 4 else 1 if b == 0 else UNKNOWN
    compute: Callable[[Extent, Extent], Extent] = getattr(operator, f"__{name}__")
    return compute(a, b) if name in ("add", "sub", "mul", "floordiv") else UNKNOWN


def _equality(m: Machine, a: Value, b: Value) -> Value:
    left, right = (sequences.listed(m, side) if _is_sequence(side) else None for side in (a, b))
    if left is not None and right is not None:
        if len(left) != len(right) or isinstance(a, List) != isinstance(b, List):
            return False
        answers = [conditions.truth(m, compare(m, ast.Eq, x, y)) for x, y in zip(left, right)]
        if False in answers or all(answers):
            return all(answers)
        pairs = list(zip(left, right))
    else:
        if (answer := _is(a, b)) is not None and not (number_kind(a) or number_kind(b)):
            return (
                answer if answer or a is None or b is None or isinstance(a, Object) else m.unknown("boolean")
            )
        sizes = size_of(m, a), size_of(m, b)
        are_ints = all(isinstance(size, int) for size in sizes)
        if number_kind(a) == number_kind(b) == "integer" or are_ints:
            # One is added, since `equal` leaves out the values at which both sizes are 0.
            answer = sizes[0] == sizes[1] if are_ints else equal(sizes[0] + 1, sizes[1] + 1)
            if answer is not None:
                return answer
        pairs = [(a, b)]
    result = _open_test(m, a, b)
    result.implies = True, pairs
    return result


def _open_test(m: Machine, a: Value, b: Value) -> Unknown:
    """A comparison whose answer is not known. That of a value that may be a tensor may be a mask."""
    is_truth = all(sequences.is_plain(side) or _is_sequence(side) for side in (a, b))
    is_truth |= any(isinstance(side, str) or _is_sequence(side) for side in (a, b))
    return m.unknown("boolean" if is_truth else None, free=conditions.is_free(a) or conditions.is_free(b))


def _is_truth(value: Value) -> bool:
    return number_kind(value) == "boolean"


def _is(a: Value, b: Value) -> bool | None:
    if isinstance(a, External) and isinstance(b, External):
        return True if a == b else None
    vague = [side for side in (a, b) if isinstance(side, Unknown | External)]
    if vague:
        is_number = all(isinstance(side, Unknown) and side.kind for side in vague)
        return False if is_number and (a is None or b is None) else None
    if a is None or b is None or isinstance(a, bool) or isinstance(b, bool):
        return a is b
    if isinstance(a, Object) and isinstance(b, Object):
        return a is b if objects.is_enum(a) else a is b or None
    return None


def _settled(m: Machine, answers: list[bool | None]) -> Value:
    return answers[0] if len(set(answers)) == 1 and answers[0] is not None else m.unknown("boolean")


def _contains(m: Machine, container: Value, item: Value) -> Value:
    if is_constant(item) and isinstance(container, Dict):
        entry = container.slots[ITEMS].get(item, MISSING)
        answers = [option is not MISSING for option in options_of(entry)]
        return (
            m.unknown("boolean") if REST in container.slots and not all(answers) else _settled(m, [*answers])
        )
    if is_constant(item) and isinstance(container, str | frozenset | range):
        return _computed(m, "contains", container, item)
    items = sequences.listed(m, container) if _is_sequence(container) else None
    if items is None or isinstance(item, Tensor):
        return m.unknown("boolean")
    found = [conditions.truth(m, compare(m, ast.Eq, item, other)) for other in items]
    return True if any(found) else m.unknown("boolean") if None in found else False


def _is_sequence(value: Value) -> bool:
    return is_tuple(value) or isinstance(value, List | Sizes)
