"""Symbolic sizes: polynomials with integer coefficients over symbols and floor quotients.

They mix with `int` under `+`, `-`, `*` and `//`, so one rule serves the run time and the type checker.
A result is always canonical, and a plain `int` if it is constant. Asking one for its value (`if size:`,
`size < 3`, `range(size)`) raises `Undecided`, which the plugin turns into an unknown result.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

from shapetape._shapes.errors import Undecided

# An `int`, a `Dim`, a `Polynomial` or `UNKNOWN`. Ints in give ints out, which no union can say.
Extent: TypeAlias = Any

# A size that takes more atoms to write is given up. `n + (n + 1) // 2`, repeated, doubles each time.
_MOST_ATOMS = 48


@dataclass(frozen=True)
class Symbol:
    """A named axis or a generic size. `key` is its identity; `origin` is what the plugin made it from.

    A `loose` symbol is a plain `int` of the program, which may happen to equal any other size. A `starred`
    one stands for any number of axes, as `*Lead` does.
    """

    key: str
    label: str = field(compare=False)
    generic: bool = field(default=False, compare=False)
    origin: object = field(default=None, compare=False)
    loose: bool = field(default=False, compare=False)
    starred: bool = field(default=False, compare=False)

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Quotient:
    """A floor division that does not simplify."""

    numerator: Extent
    denominator: Extent

    @cached_property
    def key(self) -> str:
        return f"~({_key(self.numerator)})/({_key(self.denominator)})"

    @property
    def label(self) -> str:
        top, bottom = _label(self.numerator), _label(self.denominator)
        top = f"({top})" if " + " in top or " - " in top else top
        return f"{top} // ({bottom})" if " " in bottom else f"{top} // {bottom}"


@dataclass(frozen=True)
class Extremum:
    """The smaller or the larger of two sizes whose order is not known. `name` is "min" or "max"."""

    name: str
    left: Extent
    right: Extent

    @property
    def key(self) -> str:
        return f"~{self.name}({_key(self.left)})({_key(self.right)})"

    @property
    def label(self) -> str:
        return f"{self.name}({_label(self.left)}, {_label(self.right)})"


Atom: TypeAlias = Symbol | Quotient | Extremum
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = Mapping[Monomial, int]


class Symbolic:
    """A size whose value the type checker does not have."""

    def _undecided(self, other: object = None) -> NoReturn:
        raise Undecided

    __bool__ = __index__ = __int__ = __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __rmod__ = _undecided


class _Unknown(Symbolic):
    def _absorb(self, other: object = None) -> "_Unknown":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb
    __floordiv__ = __rfloordiv__ = _absorb

    def __eq__(self, other: object) -> bool:
        raise Undecided

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "?"


UNKNOWN: Extent = _Unknown()


class Polynomial(Symbolic):
    """A sum of products of atoms, at least one of them not constant. `==` compares the spelling."""

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(terms if len(terms) == 1 else sorted(terms.items(), key=_spelling_order))

    @cached_property
    def atom(self) -> Atom | None:
        """The atom that this consists of, if it is a single one."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom, those inside others too."""
        return tuple(_walk(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(self.terms.items()))

    def __add__(self, other: Extent) -> Extent:
        if other is UNKNOWN:
            return UNKNOWN
        total = dict(self.terms)
        for monomial, coefficient in terms_of(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return from_terms(total)

    def __mul__(self, other: Extent) -> Extent:
        if other is UNKNOWN:
            return UNKNOWN
        if isinstance(other, int):
            return from_terms({monomial: factor * other for monomial, factor in self.terms.items()})
        total: Counter[Monomial] = Counter()
        for left, a in self.terms.items():
            for right, b in terms_of(other).items():
                total[tuple(sorted(left + right, key=lambda atom: atom.key))] += a * b
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    def __floordiv__(self, other: Extent) -> Extent:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Extent) -> Extent:
        return _floor_divide(other, self)

    def __repr__(self) -> str:
        if atom := as_atom(self):
            return atom.label
        text = ""
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: term[1] < 0):
            alone = len(monomial) == 1 and abs(coefficient) == 1 and (coefficient > 0 or bool(text))
            factors = [a.label if alone or not isinstance(a, Quotient) else f"({a.label})" for a in monomial]
            if abs(coefficient) != 1 or not monomial:
                factors.insert(0, str(abs(coefficient)))
            sign = (" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)
            text += sign + " * ".join(factors)
        return text


def from_atom(atom: Atom) -> Polynomial:
    """The size that is just this atom."""
    return Polynomial({(atom,): 1})


def from_terms(terms: Terms) -> Extent:
    """The canonical size with these terms."""
    kept = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Polynomial(kept) if any(kept) else kept.get((), 0)


def terms_of(size: Extent) -> Terms:
    """The terms of a known size."""
    if isinstance(size, Polynomial):
        return size.terms
    return {(): int(size)} if size else {}


def as_atom(size: Extent) -> Atom | None:
    """The atom that `size` consists of, if it is a single one."""
    return size.atom if isinstance(size, Polynomial) else None


def atoms_in(size: Extent) -> Iterator[Atom]:
    """Every atom of `size`, those inside quotients too."""
    return iter(size.atoms if isinstance(size, Polynomial) else ())


def _walk(size: Extent) -> Iterator[Atom]:
    if isinstance(size, Polynomial):
        for monomial in size.terms:
            for atom in monomial:
                yield atom
                if isinstance(atom, Quotient):
                    yield from atoms_in(atom.numerator)
                    yield from atoms_in(atom.denominator)
                elif isinstance(atom, Extremum):
                    yield from atoms_in(atom.left)
                    yield from atoms_in(atom.right)


def symbols_in(*sizes: Extent) -> list[Symbol]:
    """The symbols of the sizes, each once."""
    return list(dict.fromkeys(atom for size in sizes for atom in atoms_in(size) if isinstance(atom, Symbol)))


def bounded(size: Extent) -> Extent:
    """`size`, or `UNKNOWN` if it has grown too long to be worth following."""
    return UNKNOWN if isinstance(size, Polynomial) and len(size.atoms) > _MOST_ATOMS else size


def undivided(size: Extent) -> Extent:
    """`size` with `H * (D // H)` as `D`, which it is if the division leaves no remainder."""
    for atom in atoms_in(size):
        if isinstance(atom, Quotient):
            rest = exact_quotient(size, from_atom(atom) * atom.denominator)
            if rest is not None:
                return undivided(rest * atom.numerator)
    return size


def substitute(size: Extent, values: Mapping[Symbol, Extent]) -> Extent:
    """`size` with some of its symbols replaced."""
    if not isinstance(size, Polynomial) or not any(
        atom in values for atom in size.atoms if isinstance(atom, Symbol)
    ):
        return size
    if isinstance(only := as_atom(size), Symbol) and not isinstance(values[only], int):
        return values[only]

    def value(atom: Atom) -> Extent:
        if isinstance(atom, Symbol):
            return values[atom] if atom in values else from_atom(atom)
        if isinstance(atom, Extremum):
            return _extremum(atom.name, substitute(atom.left, values), substitute(atom.right, values))
        return _floor_divide(substitute(atom.numerator, values), substitute(atom.denominator, values))

    return sum(math.prod(map(value, monomial), start=factor) for monomial, factor in size.terms.items())


def exact_quotient(numerator: Extent, denominator: Extent) -> Extent | None:
    """`numerator / denominator` if that is a polynomial, by long division."""

    def leading(size: Extent) -> tuple[Monomial, int]:
        return max(terms_of(size).items(), key=lambda term: (len(term[0]), [a.key for a in term[0]][::-1]))

    if not terms_of(denominator):
        return None
    divisor, scale = leading(denominator)
    quotient: Extent = 0
    while terms_of(numerator):
        monomial, coefficient = leading(numerator)
        rest = _without(monomial, divisor)
        if rest is None or coefficient % scale:
            return None
        step = from_terms({rest: coefficient // scale})
        quotient, numerator = quotient + step, numerator - step * denominator
    return quotient


def cancel(a: Extent, b: Extent) -> tuple[Extent, Extent]:
    """Two known sizes without the number and the atoms that divide every term of both."""
    terms = [*terms_of(a).items(), *terms_of(b).items()]
    if not terms:
        return a, b
    shared = Counter(terms[0][0])
    for monomial, _ in terms:
        shared &= Counter(monomial)
    factor = from_terms({tuple(shared.elements()): math.gcd(*(number for _, number in terms))})
    return exact_quotient(a, factor), exact_quotient(b, factor)


def minimum(a: Extent, b: Extent) -> Extent:
    """The smaller of two sizes."""
    return _extremum("min", a, b)


def maximum(a: Extent, b: Extent) -> Extent:
    """The larger of two sizes."""
    return _extremum("max", a, b)


def _extremum(name: str, a: Extent, b: Extent) -> Extent:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    for low, high in ((a, b), (b, a)):
        # No symbol is negative, so a sum of their products is not either.
        gap = high - low
        if all(c > 0 for c in terms_of(gap).values()) and all(isinstance(x, Symbol) for x in atoms_in(gap)):
            return low if name == "min" else high
    return from_atom(Extremum(name, *sorted((a, b), key=_key)))


def _floor_divide(numerator: Extent, denominator: Extent) -> Extent:
    if numerator is UNKNOWN or denominator is UNKNOWN or denominator == 0:
        return UNKNOWN
    if isinstance(numerator, int) and isinstance(denominator, int):
        return numerator // denominator
    if (exact := exact_quotient(numerator, denominator)) is not None:
        return exact
    if isinstance(denominator, int) and denominator < 0:
        return _floor_divide(-numerator, -denominator)
    numerator, denominator = cancel(numerator, denominator)
    if not isinstance(denominator, int):
        return from_atom(Quotient(numerator, denominator))
    # Whole multiples come out, so that equal quotients are spelled alike.
    whole = from_terms(
        {m: c // denominator for m, c in terms_of(numerator).items() if not m or c % denominator == 0}
    )
    rest = numerator - whole * denominator
    if isinstance(rest, int):
        return whole + rest // denominator
    offset = rest.terms.get((), 0)
    inner = as_atom(rest - offset)
    if isinstance(inner, Quotient) and isinstance(inner.denominator, int):
        # (a // b + c) // d is (a + b * c) // (b * d), which keeps stacks of strided layers short.
        return whole + (inner.numerator + inner.denominator * offset) // (inner.denominator * denominator)
    common = math.gcd(denominator, *(c for m, c in rest.terms.items() if m))
    reduced = from_terms({m: c // common for m, c in rest.terms.items()})
    return whole + from_atom(Quotient(reduced, denominator // common))


def _spelling_order(term: tuple[Monomial, int]) -> tuple[bool, list[str]]:
    return not term[0], [atom.key for atom in term[0]]


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _key(size: Extent) -> str:
    return "+".join(f"{c}*{'*'.join(atom.key for atom in m)}" for m, c in terms_of(size).items())


def _label(size: Extent) -> str:
    return repr(size) if isinstance(size, Polynomial) else str(size)
