"""What a tensor type says, and whether a tensor agrees with it."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import CodeType
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, TypeVarTuple, get_args, get_origin

from shapetape._autodiff import NoneTape, OwnedTape
from shapetape._core.errors import TapeError
from shapetape._core.value import Value
from shapetape._shapes import Dim, ShapeError, binding
from shapetape._shapes.algebra import UNKNOWN, Extent, Symbol, atoms_in, from_atom
from shapetape._shapes.arithmetic import Arithmetic
from shapetape._shapes.rules import format_shape
from shapetape._shapes.sizes import differ, merge
from shapetape._shapes.wording import unlike_tapes
from shapetape._tensor.types.kinds import KINDS, Boolean, Integer, Kind, kind_of
from shapetape._tensor.types.variadic import spread, star_position, starred, unpacked

# What each type variable stands for, and the size that each `Dim` class has been found to have.
Bindings: TypeAlias = dict[Any, Any]

# The innermost call of a checked function: its code, and what its arguments bound.
checked_call: ContextVar[tuple[CodeType | None, Bindings]] = ContextVar("shapetape.checked_call")

HIGHEST_NAMED_RANK = 4


@dataclass(frozen=True)
class Declaration:
    """The arguments of a tensor type, as written. `sizes` is None for `TensorND` without any."""

    name: str
    sizes: tuple[Any, ...] | None
    tape: Any
    kind: Any

    @property
    def fixed_kind(self) -> type[Kind] | None:
        """The kind, unless it is left open."""
        return self.kind if self.kind in KINDS else None

    def forms(self, rank: int) -> tuple[Any, ...]:
        """The type of each size of a tensor of this rank."""
        return spread(self.sizes or (), rank)

    def match(self, operation: str, subject: str, value: object, bindings: Bindings) -> tuple[int, ...]:
        """Raise unless `value` is of this type. Returns its shape with the declared names."""
        demand = f"{operation}: {subject} must"
        if not isinstance(value, Value):
            raise TypeError(f"{demand} be a {self.name}, not {type(value).__name__}")
        shape = self.match_shape(operation, subject, value.shape, bindings)
        tape, kind = NoneTape if value._tape is None else OwnedTape, kind_of(value.dtype)
        # Masks and indices carry their source's tape, but no gradient reaches them.
        any_will_do = self.tape is NoneTape and self.fixed_kind in (Boolean, Integer)
        is_shared = isinstance(self.tape, TypeVar)
        first = bindings.setdefault((self.tape, "first"), subject) if is_shared else subject
        if not any_will_do and _chosen(self.tape, tape, bindings) in {NoneTape, OwnedTape} - {tape}:
            if first != subject and first.isidentifier() and subject.isidentifier():
                bare, other = (subject, first) if tape is NoneTape else (first, subject)
                raise TapeError(f"{operation}: {unlike_tapes(bare, other)}")
            raise TapeError(f"{demand} have {'a' if tape is NoneTape else 'no'} tape to be a {self.name}")
        if (wanted := _chosen(self.kind, kind, bindings)) is not kind and wanted in KINDS:
            raise TypeError(f"{demand} have {wanted.__name__} elements, not {value.dtype}")
        return shape

    def match_shape(
        self, operation: str, subject: str, shape: tuple[int, ...], bindings: Bindings
    ) -> tuple[int, ...]:
        """The shape part of `match`."""
        if self.sizes is not None:
            return match_sizes(operation, subject, self.sizes, shape, bindings)
        if len(shape) <= HIGHEST_NAMED_RANK:
            raise ShapeError(f"{operation}: {subject} must have five axes or more, not {format_shape(shape)}")
        return shape


def bind(forms: tuple[Any, ...], sizes: tuple[int, ...], bindings: Bindings) -> None:
    """Give each type variable and named axis that stands alone, and is still free, its size."""
    for variable, taken in starred(forms, sizes).items():
        bindings.setdefault(variable, taken)
    forms = spread(forms, len(sizes))
    for form, size in zip(forms, sizes) if len(forms) == len(sizes) else ():
        if isinstance(form, TypeVar) or is_name(form):
            bindings.setdefault(form, size if isinstance(form, TypeVar) else form(size))


def match_sizes(
    operation: str,
    subject: str,
    forms: tuple[Any, ...],
    sizes: tuple[int, ...],
    bindings: Bindings,
    is_size: bool = False,
) -> tuple[int, ...]:
    """Hold sizes against their types by the rule that the plugin uses, and add what follows to `bindings`."""
    bind(forms, sizes, bindings)
    names = {form: size for form, size in bindings.items() if is_name(form)}
    written = ""
    if (start := star_position(forms)) is not None:
        written = format_shape(describe(form) if unpacked(form) else extent(form, names) for form in forms)
        for variable, taken in starred(forms, sizes).items():
            bound = bindings[variable]
            if len(bound) != len(taken) or any(map(differ, bound, taken)):
                problem = f"{operation}: {subject} must be {written}, not {format_shape(sizes)}"
                raise ShapeError(f"{problem}, with *{variable.__name__} = {bound}")
            bindings[variable] = tuple(map(merge, bound, taken))
            sizes = (*sizes[:start], *bindings[variable], *sizes[start + len(taken) :])
        forms = spread(forms, len(sizes))
    demand = binding.DeclaredShape(
        subject, tuple(extent(form, names) for form in forms), sizes, is_size, written
    )
    symbols = {atom for size in demand.declared for atom in atoms_in(size) if isinstance(atom, Symbol)}
    values = {symbol: bindings[symbol.origin] for symbol in symbols if symbol.origin in bindings}
    remaining = replace(demand, declared=tuple(extent(form, bindings) for form in forms))
    values |= binding.solve(symbols - values.keys(), [remaining])
    binding.check(operation, demand, values)
    bindings.update((symbol.origin, size) for symbol, size in values.items() if size is not UNKNOWN)
    named = tuple(merge(size, extent(form, bindings)) for form, size in zip(forms, sizes))
    bindings.update((form, size) for form, size in zip(forms, named) if isinstance(form, TypeVar))
    return named


def extent(form: Any, bindings: Bindings) -> Extent:
    """The size that a size's type stands for: an integer, a symbolic size, or unknown."""
    origin, arguments = get_origin(form), get_args(form)
    if isinstance(form, TypeVar) or is_name(form):
        symbol = Symbol(f"{form.__name__} {id(form)}", form.__name__, generic=True, origin=form)
        return bindings.get(form, from_atom(symbol))
    if origin is Annotated:
        return extent(arguments[0], bindings)
    if origin is Literal and len(arguments) == 1:
        return arguments[0]
    if isinstance(origin, type) and issubclass(origin, Arithmetic):
        return origin._evaluate(*(extent(argument, bindings) for argument in arguments))
    return UNKNOWN


def describe(form: Any) -> str:
    """A size's type, in short."""
    origin, arguments = get_origin(form), get_args(form)
    if inner := unpacked(form):
        return f"*{inner.__name__}" if isinstance(inner, TypeVarTuple) else "..."
    if origin is Literal:
        return " | ".join(map(str, arguments))
    if origin is not None:
        return f"{describe(origin)}[{', '.join(map(describe, arguments))}]"
    return str(getattr(form, "__name__", form))


def check_size_form(owner: str, form: Any) -> None:
    """Raise for the spellings of a size that look right but that no type checker takes."""
    if isinstance(form, int):
        right = type(form).__name__ if isinstance(form, Dim) else f"Literal[{form}]"
        raise TypeError(f"{owner}: a size in a type is written {right}, not {form!r}")
    if isinstance(form, TypeVarTuple):
        raise TypeError(f"{owner}: any number of axes is written with a star, as *{form.__name__}")
    if form in (NoneTape, OwnedTape, *KINDS):
        raise TypeError(f"{owner}: {form.__name__} stands where a size belongs; the sizes come first")
    if get_origin(form) is Literal and not all(type(size) is int and size >= 0 for size in get_args(form)):
        raise ShapeError(f"{owner}: a size is an integer that is not negative, not {describe(form)}")


def _chosen(form: Any, found: type, bindings: Bindings) -> Any:
    """The tape or kind that `form` asks for. A type variable takes the first one found."""
    return bindings.setdefault(form, found) if isinstance(form, TypeVar) else form


def is_name(form: Any) -> bool:
    """Whether `form` is a named axis."""
    return isinstance(form, type) and issubclass(form, Dim) and form is not Dim
