"""What annotations declare: values for a root to start from, and shapes for a call to be held against.

An annotation is evaluated like any expression, into a "form": `Applied`, `TypeVariable`, a class and so on.
"""

import ast
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from shapetape._shapes import binding
from shapetape._shapes.algebra import UNKNOWN, Extent, Symbol, from_atom, maximum, minimum, substitute
from shapetape._shapes.dim import Dim
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import Shape, equal, is_one
from shapetape._shapes.stars import star_of, star_position
from shapetape._shapes.wording import format_shape
from shapetape.mypy_plugin._interpreter import calls, expressions
from shapetape.mypy_plugin._interpreter.findings import fail
from shapetape.mypy_plugin._interpreter.machine import Frame, Machine
from shapetape.mypy_plugin._interpreter.sizes import (
    as_tensor,
    new_size,
    new_star,
    new_tensor,
    resolved,
    resolved_shape,
    size_of,
    with_rank,
)
from shapetape.mypy_plugin._interpreter.values import (
    REBUILT,
    Applied,
    External,
    Function,
    Object,
    Scope,
    Tensor,
    TypeVariable,
    Unknown,
    Value,
    is_tuple,
)

_TENSOR = re.compile(r"shapetape\.(Tensor|Index|Mask)(?:([0-4N])D)?")
_KINDS = {"Index": "integer", "Mask": "boolean"}
_ARITHMETIC: dict[str, Callable[[Extent, Extent], Extent]] = {
    "shapetape.Add": operator.add,
    "shapetape.Sub": operator.sub,
    "shapetape.Mul": operator.mul,
    "shapetape.Div": lambda a, b: UNKNOWN if isinstance(b, int) and b == 0 else a // b,
    "shapetape.Min": minimum,
    "shapetape.Max": maximum,
}
_TRANSPARENT = ("typing.Annotated", "typing.Final", "shapetape.Size")


class Declared(NamedTuple):
    """A tensor type: the form of each size, with `...` for any number of axes, and the kind if given."""

    sizes: tuple[Value, ...]
    kind: str | None
    star: Value = None  # The `Lead` of `*Lead`.


def form_of(m: Machine, node: ast.expr | None, scope: Scope) -> Value:
    """The form of an annotation that stands in `scope`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            node = ast.parse(node.value.strip(), mode="eval").body
        except SyntaxError:
            node = None
    if node is None:
        return External("typing.Any")
    m.frames.append(Frame(scope, m.mark()))
    try:
        with m.silence():
            return bare(expressions.evaluate(m, node))
    finally:
        m.frames.pop()


def forms_of(m: Machine, function: Function) -> dict[str, Value]:
    """The forms of a function's annotated parameters, and of its result under "return"."""
    if function.forms is None:
        nodes = {parameter.arg: parameter.annotation for parameter in calls.parameters_of(function.node)}
        nodes["return"] = getattr(function.node, "returns", None)
        function.forms = {name: form_of(m, node, function.scope) for name, node in nodes.items() if node}
    return function.forms


def bare(form: Value) -> Value:
    """A form without what only wraps it, such as `Final`."""
    while isinstance(form, Applied) and form.origin in _TRANSPARENT:
        form = form.arguments[0]
    return form


def declared_tensor(form: Value) -> Declared | None:
    """What a form says of a tensor, if it is a tensor type."""
    name = form.origin if isinstance(form, Applied) else form.name if isinstance(form, External) else ""
    found = _TENSOR.fullmatch(name)
    if not found:
        return None
    given = form.arguments if isinstance(form, Applied) else ()
    if found[2] in (None, "N"):
        listed = given[0].arguments if given and isinstance(given[0], Applied) else (...,)
        stars = [isinstance(size, Applied) and size.origin == "typing.Unpack" for size in listed]
        sizes = tuple(... if is_star else size for size, is_star in zip(listed, stars))
        star = listed[stars.index(True)].arguments[0] if any(stars) else None
        return Declared((...,) if any(size is ... for size in listed) else sizes, None, star)
    rank = int(found[2])
    kind = _KINDS.get(found[1]) or ("real" if given and len(given) < rank + 2 else None)
    return Declared((*given, *[None] * rank)[:rank], kind)


def extent(form: Value, lookup: Callable[[Value], Extent]) -> Extent:
    """The size that a form stands for. `lookup` gives that of a type variable or a named axis."""
    form = bare(form)
    if isinstance(form, TypeVariable | type):
        return lookup(form)
    if isinstance(form, Applied) and form.origin in _ARITHMETIC and len(form.arguments) == 2:
        return _ARITHMETIC[form.origin](*(extent(side, lookup) for side in form.arguments))
    is_literal = isinstance(form, Applied) and form.origin == "typing.Literal" and len(form.arguments) == 1
    return form.arguments[0] if is_literal and type(form.arguments[0]) is int else UNKNOWN


def tensor_of(
    m: Machine, declared: Declared, lookup: Callable[[Value], Extent], star: Extent = None
) -> Tensor:
    """Any tensor of a declared type."""
    shape = tuple(
        (new_star(m) if star is None else star) if size is ... else extent(size, lookup)
        for size in declared.sizes
    )
    return new_tensor(m, shape, declared.kind)


def check_arguments(m: Machine, function: Function, values: dict[str, Value]) -> dict[Value, Extent] | None:
    """The sizes that a call gives to type variables, or `None` if an argument is not as declared.

    An argument of unknown rank is replaced by what its annotation says.
    """
    forms = forms_of(m, function)
    if not forms or (function.owner and REBUILT in m.clobbered):
        return {}
    owner, receiver = function.owner, next(iter(values.values()), None)
    instance = receiver if owner and isinstance(receiver, Object) and owner in receiver.order else None
    types = dict(instance.slots.get((owner,), {}) if instance else {})
    demands = [
        d for name, form in forms.items() if name in values for d in _demands(m, name, form, values[name])
    ]
    op = owner.name if owner and function.name in ("__init__", "forward") else function.name
    if not _holds(m, op, demands, types):
        return None
    for name in (name for name in forms if name in values):
        if _is_any_tensor(forms[name]) and isinstance(values[name], Tensor):
            types.setdefault(forms[name], values[name])
        values[name] = _refined(m, forms[name], values[name], types)
    if owner and instance and function.name == "__init__":
        m.write(instance.slots, (owner,), {v: size for v, size in types.items() if v in owner.variables})
    return types


def returned(m: Machine, value: Value) -> Value:
    """What the present function returns, once it has been held against its annotation."""
    frame = m.frame
    form = forms_of(m, frame.function).get("return") if frame.function and not frame.yielded else None
    if form is None or frame.function is None or REBUILT in m.clobbered:
        return value
    types = dict(frame.types)
    if _is_any_tensor(form) and isinstance(value, Tensor) and form in types:
        shapes = [resolved_shape(m, tensor.shape) for tensor in (types[form], value)]
        if _clash(*shapes):
            wanted, found = map(format_shape, shapes)
            fail(m, f"{frame.function.name}: the result must be {wanted}, as {form.name} is, not {found}")
        return value
    if not _holds(m, frame.function.name, list(_demands(m, "the result", form, value)), types):
        return m.unknown()
    return _refined(m, form, value, types)


def as_declared(m: Machine, annotation: ast.expr, value: Value) -> Value:
    """The value of an annotated variable, with what the annotation adds to it."""
    if not isinstance(value, Unknown | External | Tensor):
        return value
    return _refined(m, form_of(m, annotation, m.frame.scope), value, m.frame.types)


def _is_any_tensor(form: Value) -> bool:
    return isinstance(form, TypeVariable) and declared_tensor(form.bound) is not None


def _clash(a: Shape, b: Shape) -> bool:
    """Whether two shapes differ, whatever their stars stand for."""
    stars = [[size for size in shape if star_of(size)] for shape in (a, b)]
    if stars[0] == stars[1] and len(a) != len(b):
        return True
    ends = itertools.takewhile(lambda pair: not any(map(star_of, pair)), zip(reversed(a), reversed(b)))
    return any(
        equal(*(int(size) if isinstance(size, int) else size for size in pair)) is False for pair in ends
    )


class _Demand(NamedTuple):
    name: str
    sizes: tuple[Value, ...]
    actual: Shape
    is_size: bool = False


def _demands(m: Machine, name: str, form: Value, value: Value) -> Iterator[_Demand]:
    form = bare(form)
    if isinstance(form, TypeVariable) and isinstance(value, int | Unknown) and not isinstance(value, bool):
        if isinstance(value, int) or value.kind == "integer":
            yield _Demand(name, (form,), (size_of(m, value),), is_size=True)
    elif isinstance(value, Tensor) and (declared := declared_tensor(form)):
        yield _Demand(name, declared.sizes, resolved_shape(m, value.shape))
    elif isinstance(form, Applied) and form.origin == "builtins.tuple" and is_tuple(value):
        if len(form.arguments) == len(value) and form.arguments[-1] is not ...:
            for position, (part, item) in enumerate(zip(form.arguments, value)):
                yield from _demands(m, f"{name}[{position}]", part, item)
    elif isinstance(form, Applied) and form.origin in ("typing.Union", "typing.Optional"):
        options = [option for option in form.arguments if option is not None]
        yield from _demands(m, name, options[0], value) if len(options) == 1 else ()


def _holds(m: Machine, op: str, demands: list[_Demand], types: dict[Value, Extent]) -> bool:
    """Whether values are as declared. Adds what follows for the type variables to `types`.

    Names are left to the types and the run time, and a size of 1 may stand for any, since it stretches.
    """
    symbols: dict[Value, Symbol] = {}

    def lookup(form: Value) -> Extent:
        if isinstance(form, type):
            return UNKNOWN
        return from_atom(symbols.setdefault(form, Symbol(f"{form.name} {id(form)}", form.name, generic=True)))

    checks = []
    for demand in demands:
        shown = [_shown(size, lookup) for size in demand.sizes]
        wanted, actual = _aligned(
            [... if size is ... else extent(size, lookup) for size in demand.sizes], demand.actual
        )
        if not demand.is_size and len(wanted) == len(actual):
            wanted = tuple(
                UNKNOWN if is_one(a) and not isinstance(w, int) else w for w, a in zip(wanted, actual)
            )
        actual = tuple(int(size) if isinstance(size, Dim) else size for size in actual)
        written = "" if demand.is_size else format_shape(shown)
        checks.append(binding.DeclaredShape(demand.name, wanted, actual, demand.is_size, written))
    known = {symbol: resolved(m, types[form]) for form, symbol in symbols.items() if form in types}
    rest = [
        binding.DeclaredShape("", tuple(substitute(size, known) for size in c.declared), c.actual)
        for c in checks
    ]
    values = (
        dict.fromkeys(symbols.values(), UNKNOWN) | binding.solve({*symbols.values()} - {*known}, rest) | known
    )
    try:
        for check in checks:
            binding.check(op, check, values)
    except ShapeError as error:
        fail(m, str(error))
        return False
    types.update({form: values[symbol] for form, symbol in symbols.items() if values[symbol] is not UNKNOWN})
    return True


def _shown(form: Value, lookup: Callable[[Value], Extent]) -> str:
    return "..." if form is ... else form.__name__ if isinstance(form, type) else str(extent(form, lookup))


def _aligned(wanted: list[Extent], actual: Shape) -> tuple[Shape, Shape]:
    """Two shapes with unknown sizes in place of their stars, as far as that gives them one rank."""
    stars = next((i for i, size in enumerate(wanted) if size is ...), None), star_position(actual)
    rank = max(len(shape) - (star is not None) for shape, star in zip((wanted, actual), stars))
    if None not in stars:  # Then the known axes at one end need not meet those at the other.
        rank = len(wanted) + len(actual)

    def spread(shape: Shape, star: int | None) -> Shape:
        return (
            shape
            if star is None
            else (*shape[:star], *[UNKNOWN] * (rank - len(shape) + 1), *shape[star + 1 :])
        )

    return spread(tuple(wanted), stars[0]), spread(actual, stars[1])


def _refined(m: Machine, form: Value, value: Value, types: Mapping[Value, Extent]) -> Value:
    """A value that is as declared, with the rank and the literal sizes that follow if it had none."""
    form = bare(form)
    if isinstance(form, Applied) and form.origin == "builtins.tuple" and is_tuple(value):
        is_fixed = len(form.arguments) == len(value) and form.arguments[-1] is not ...
        return tuple(_refined(m, *pair, types) for pair in zip(form.arguments, value)) if is_fixed else value
    declared = declared_tensor(form) if isinstance(value, Unknown | External | Tensor) else None
    if declared is None:
        return value
    if isinstance(value, Tensor):
        if star_position(value.shape) is None or any(size is ... for size in declared.sizes):
            return value
        shape = with_rank(m, value.shape, len(declared.sizes))
        return new_tensor(m, shape, value.kind)

    def lookup(name: Value) -> Extent:
        if isinstance(name, type):
            return new_size(m, name.__name__)
        return resolved(m, types[name]) if name in types else UNKNOWN

    if isinstance(value, Unknown) and declared.sizes == (...,):
        return new_tensor(m, as_tensor(m, value).shape)
    return tensor_of(m, declared._replace(kind=None if declared.kind == "real" else declared.kind), lookup)
