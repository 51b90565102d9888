"""Holding shapes against declared ones that have stars or varying names, beside generic sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from mypy.types import Instance, Type, TypeVarId, TypeVarTupleType, TypeVarType, UnpackType

from shapetape._shapes import binding
from shapetape._shapes.algebra import UNKNOWN, Symbol, as_atom, from_atom, substitute, symbols_in
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import Shape, differ, merge
from shapetape._shapes.stars import ANY_AXES, star_of, star_position
from shapetape._shapes.wording import format_shape
from shapetape.mypy_plugin._sizes import Lookup, anything, is_varying, size_type
from shapetape.mypy_plugin._tensors import Described, describe, tensor_type, tuple_type
from shapetape.mypy_plugin._walking import is_tensor, normalized, parts, rewrite

_ANY = (from_atom(ANY_AXES),)


def shape_or_star(tensor: Described) -> Shape:
    """A tensor's shape, with a star if its rank is not known."""
    return tensor.shape if tensor.shape is not None else tensor.starred or _ANY


def without_open_ranks(typ: Type, lookup: Lookup) -> Type:
    """`typ` in canonical form. A tensor whose star is no `*Lead` gets the type that is accepted anywhere."""

    def change(part: Type) -> Type | None:
        tensor = describe(part) if is_tensor(part) else None
        is_open = tensor and tensor.starred and any(star_of(size) == ANY_AXES for size in tensor.starred)
        return tensor_type(tensor, lookup) if tensor and is_open else None

    return rewrite(normalized(typ, lookup), change)


class Demands:
    """The demands of one call, solved. A varying name is free like a generic size, unless `fixed` has it."""

    def __init__(
        self,
        op: str,
        variables: Mapping[Symbol, TypeVarType],
        demands: Sequence[binding.DeclaredShape],
        fixed: Sequence[Type] = (),
    ) -> None:
        self._op, self._variables = op, variables
        held = [part for typ in fixed for part in parts(typ)]
        names = symbols_in(*(size for demand in demands for size in demand.declared))
        self._names = {
            name: replace(name, key=f"{name.key}:free")
            for name in names
            if is_varying(name.origin) and name.origin not in held
        }
        self._stars: dict[Symbol, Shape] = {}
        self._problems: list[str] = []
        freed = {name: from_atom(twin) for name, twin in self._names.items()}
        self._demands = [
            self._unstarred(
                replace(demand, declared=tuple(substitute(size, freed) for size in demand.declared))
            )
            for demand in demands
        ]
        self._values = binding.solve({*variables, *self._names.values()}, self._demands)

    def verify(self) -> None:
        """Raise for the first shape that is not as declared."""
        if self._problems:
            raise ShapeError(self._problems[0])
        for demand in self._demands:
            # A varying name takes any length, but no other name.
            pairs = [
                (as_atom(declared), as_atom(actual))
                for declared, actual in zip(demand.declared, demand.actual)
            ]
            kept = {
                twin: from_atom(name)
                for name, twin in self._names.items()
                if any(wanted == twin and _is_name(found) and found != name for wanted, found in pairs)
            }
            try:
                binding.check(self._op, demand, self._values | kept)
            except ShapeError as error:
                raise ShapeError(f"{error}{_cure(demand)}") from None

    def differ(self) -> bool:
        """Whether a size is not as declared, although `verify` gave it the benefit of the doubt."""
        pairs = (pair for demand in self._demands for pair in zip(demand.declared, demand.actual))
        return any(differ(substitute(declared, self._values), actual) for declared, actual in pairs)

    def types(self, lookup: Lookup) -> dict[TypeVarId, Type]:
        """What the type variables stand for."""
        values = {symbol: size for symbol, size in self._values.items() if symbol in self._variables}
        solved = {self._variables[symbol].id: size_type(size, lookup) for symbol, size in values.items()}
        for star, shape in self._stars.items():
            assert isinstance(star.origin, UnpackType) and isinstance(star.origin.type, TypeVarTupleType)
            is_open = any(star_of(size) == ANY_AXES for size in shape)
            axes = Instance(lookup("builtins.tuple"), [anything()]) if is_open else None
            solved[star.origin.type.id] = axes or tuple_type(
                [size_type(size, lookup) for size in shape], lookup
            )
        return solved

    def renamed(self, typ: Type, lookup: Lookup) -> Type:
        """`typ` with the size that each varying name has in this call. One of unknown size keeps its name."""
        sizes = {name.origin: self._values.get(twin, UNKNOWN) for name, twin in self._names.items()}
        known = {origin: size_type(size, lookup) for origin, size in sizes.items() if size is not UNKNOWN}
        return rewrite(typ, lambda part: known.get(part) if is_varying(part) else None) if known else typ

    def _unstarred(self, demand: binding.DeclaredShape) -> binding.DeclaredShape:
        """A demand in which no star is left that could stand for other axes."""
        declared, actual = demand.declared, demand.actual
        start, given = star_position(declared), star_position(actual)
        if start is None and given is None:
            return demand
        if given is not None and (star_of(actual[given]) == ANY_AXES or start is None):
            # Its rank is unknown, or the caller has tested it. Only its known axes can be wrong.
            count = len(declared) - len(actual) + 1
            if start is not None and (star := star_of(declared[start])) and _is_free(star):
                self._stars.setdefault(star, _ANY)
            if count < 0 or start is not None:
                return replace(demand, actual=(UNKNOWN,) * len(declared)) if start is not None else demand
            return replace(demand, actual=(*actual[:given], *[UNKNOWN] * count, *actual[given + 1 :]))
        assert start is not None
        star, end = star_of(declared[start]), len(actual) - (len(declared) - start - 1)
        assert star
        if end < start or not (star == ANY_AXES or _is_free(star)):
            return demand
        if given is not None and not start <= given < end:  # A declared axis is one of the caller's `*Lead`.
            if _is_free(star):
                self._stars.setdefault(star, _ANY)
            return replace(demand, actual=(UNKNOWN,) * len(declared))
        axes, written = actual[start:end], format_shape(declared)
        if _is_free(star):
            self._bind(star, axes, f"{self._op}: {demand.name} must be {written}, not {format_shape(actual)}")
        return replace(
            demand,
            declared=(*declared[:start], *[UNKNOWN] * len(axes), *declared[start + 1 :]),
            written=written,
        )

    def _bind(self, star: Symbol, axes: Shape, problem: str) -> None:
        known = self._stars.get(star, _ANY)
        if known is _ANY:
            self._stars[star] = axes
        elif len(known) != len(axes) or any(map(differ, known, axes)):
            self._problems.append(f"{problem}, with {star.label} = {format_shape(known)}")
        else:
            self._stars[star] = tuple(map(merge, known, axes))


def _is_free(star: Symbol) -> bool:
    return star.key.endswith(":True")


def _is_name(atom: object) -> bool:
    return isinstance(atom, Symbol) and not (atom.generic or atom.starred)


def _cure(demand: binding.DeclaredShape) -> str:
    """Advice for a named axis that has been cut or lengthened."""
    for declared, actual in zip(demand.declared, demand.actual):
        name = as_atom(declared)
        if isinstance(name, Symbol) and _is_name(name) and name in symbols_in(actual) and declared != actual:
            return f"; if its length may change, declare `class {name.label}(Dim, varying=True)`"
    return ""
