"""What holds for two values, when it is not known which of them a variable has."""

from collections.abc import Iterable, Sequence
from functools import reduce

from shapetape._shapes.algebra import UNKNOWN, Extent, Symbol, as_atom
from shapetape._shapes.sizes import Shape
from shapetape._shapes.stars import star_position
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.sizes import new_size, new_star
from shapetape.mypy_plugin._interpreter.values import (
    CONSTANTS,
    EPOCH,
    ITEMS,
    MISSING,
    REST,
    Bound,
    Dict,
    Either,
    External,
    Function,
    List,
    Many,
    Object,
    Tensor,
    Unknown,
    Value,
    is_tuple,
    number_kind,
    options_of,
)

_MOST_OPTIONS = 8
_DEEPEST = 12  # A list may hold itself.


def join(m: Machine, values: Iterable[Value]) -> Value:
    """One value that stands for whichever of these it is."""
    return reduce(Joiner(m).join, values)


def summary(m: Machine, items: Sequence[Value] | Many) -> Value:
    """What holds for each item of a sequence. `MISSING` if it has none."""
    if isinstance(items, Many):
        return items.item
    mark = m.mark()
    item = join(m, items) if items else MISSING
    m.forget(mark)
    return item


class Joiner:
    """Joins values. For a loop, it is kept from pass to pass, and tells when they have stopped growing."""

    def __init__(self, m: Machine) -> None:
        self.m = m
        self.start = self.latest = m.serial  # When the loop began, and its latest pass.
        self.grew = False
        self._made: set[int] = set()  # What stands for any value already.
        self._depth = 0

    def join(self, a: Value, b: Value) -> Value:
        """`a`, widened as far as it must be to stand for `b` too."""
        if a is b:
            return a
        self.m.step()
        options = list(options_of(a))
        for other in options_of(b):
            for position, option in enumerate(options):
                if (both := self._alike(option, other)) is not NotImplemented:
                    options[position] = both
                    break
            else:
                self.grew = True
                options.append(other)
        vague = [option for option in options if isinstance(option, Unknown) and not option.kind]
        if len(options) > _MOST_OPTIONS or (vague and len(options) > 1 + any(o is MISSING for o in options)):
            return self.anything(a)
        return options[0] if len(options) == 1 else Either(tuple(options))

    def anything(self, old: Value, kind: str | None = None, plain: bool = False) -> Value:
        """An unknown value in place of `old`, unless that is one of this join's already."""
        is_own = isinstance(old, Unknown) and old.born in self._made
        if is_own and old.kind in (None, kind) and (plain or kind or not old.plain):
            return old
        value = self.m.unknown(kind, plain=plain)
        self._made.add(value.born)
        self.grew = True
        return value

    def contents(self, a: tuple[Value, ...] | Many, b: tuple[Value, ...] | Many) -> tuple[Value, ...] | Many:
        """The items of a sequence that has either."""
        if is_tuple(a) and is_tuple(b) and len(a) == len(b):
            return tuple(map(self.join, a, b))
        items = [item for side in (a, b) for item in ((side.item,) if isinstance(side, Many) else side)]
        self.grew |= not isinstance(a, Many)
        mark = self.m.mark()
        item = reduce(self.join, [item for item in items if item is not MISSING] or [MISSING])
        self.m.forget(mark)
        same = isinstance(a, Many) and isinstance(b, Many) and a.length is b.length
        return Many(item, a.length if same and isinstance(a, Many) else None)

    def entries(self, a: dict[Value, Value], b: dict[Value, Value]) -> dict[Value, Value]:
        """The entries of a dict that has either. One that may be absent has `MISSING` as an option."""
        return {key: self.join(a.get(key, MISSING), b.get(key, MISSING)) for key in a | b}

    def _alike(self, a: Value, b: Value) -> Value:
        """The join of two values of one sort, or `NotImplemented`."""
        if a is b or (isinstance(a, (*CONSTANTS, External)) and type(a) is type(b) and a == b):
            return a
        if a is MISSING or b is MISSING:
            return NotImplemented
        if any(isinstance(value, Unknown) and not value.kind for value in (a, b)):
            plain = all(isinstance(v, CONSTANTS) or getattr(v, "plain", False) for v in (a, b))
            return self.anything(a, plain=plain)
        kinds = number_kind(a), number_kind(b)
        if all(kinds):
            return self._numbers(
                a, b, "real" if "real" in kinds else kinds[0] if len({*kinds}) == 1 else None
            )
        if type(a) is not type(b):
            return NotImplemented
        if isinstance(a, Tensor):
            return self._tensors(a, b)
        if isinstance(a, Object) and a.order is b.order and External("typing.NamedTuple") in a.order:
            return self._records(a, b)
        if (
            isinstance(a, Object)
            and a.site is b.site
            and self.start < a.slots.born <= self.latest < b.slots.born
        ):
            return b  # A later pass of the loop has made it from values that stand for more.
        if isinstance(a, Function) and a.node is b.node:
            return b if a.scope is b.scope else NotImplemented
        if isinstance(a, Bound) and a.function is b.function and a.receiver is b.receiver:
            return a
        return self._containers(a, b) if is_tuple(a) or isinstance(a, List | Dict) else NotImplemented

    def _records(self, a: Object, b: Object) -> Value:
        """Two named tuples of one class. Nothing can change them, so one may stand for both."""
        names = [name for name in a.slots if isinstance(name, str) and name in b.slots]
        fields = self._containers(*(tuple(side.slots[name] for name in names) for side in (a, b)))
        if not is_tuple(fields) or EPOCH in a.slots or EPOCH in b.slots:
            return self.anything(a)
        both = Object(self.m.next_serial(), a.order, a.site)
        both.slots.update([*zip(names, fields), (ITEMS, fields)])
        return both

    def _containers(self, a: Value, b: Value) -> Value:
        if self._depth > _DEEPEST:
            return self.anything(a)
        self._depth += 1
        try:
            if is_tuple(a):
                return tuple(map(self.join, a, b)) if len(a) == len(b) else NotImplemented
            both: List | Dict
            if isinstance(a, List):
                both = self.m.new_list(self.contents(a.slots[ITEMS], b.slots[ITEMS]))
            else:
                rest = self.join(a.slots.get(REST, MISSING), b.slots.get(REST, MISSING))
                both = self.m.new_dict(self.entries(a.slots[ITEMS], b.slots[ITEMS]), rest)
            # Older joins are mostly temporaries, so only their own sources are kept.
            originals = (source for source in (*a.sources, *b.sources) if not source.sources)
            both.sources = tuple(dict.fromkeys((a, b, *originals)))
            return both
        finally:
            self._depth -= 1

    def _numbers(self, a: Value, b: Value, kind: str | None) -> Value:
        sizes = [value.size if isinstance(value, Unknown) else value for value in (a, b)]
        if kind == "integer" and sizes[0] is not None and sizes[0] == sizes[1]:
            return a if not isinstance(a, int) else int(a)
        return self.anything(a, kind, plain=True)

    def _tensors(self, a: Tensor, b: Tensor) -> Tensor:
        kind = a.kind if a.kind == b.kind else None
        library = a.library if a.library == b.library else "unsure"
        untaped = a.untaped and b.untaped
        self.grew |= (kind, library, untaped) != (a.kind, a.library, a.untaped)
        return Tensor(self._shapes(a.shape, b.shape), kind, library, a.padded or b.padded, untaped)

    def _shapes(self, a: Shape, b: Shape) -> Shape:
        stars = star_position(a), star_position(b)
        if len(a) == len(b) and stars[0] == stars[1] and (stars[0] is None or a[stars[0]] == b[stars[0]]):
            return tuple(map(self._sizes, a, b))
        count = min(len(shape) - (0 if star is None else star + 1) for shape, star in zip((a, b), stars))
        last = tuple(map(self._sizes, a[len(a) - count :], b[len(b) - count :]))
        return (
            a[0] if stars[0] == 0 and len(a) == count + 1 and self._is_own(a[0]) else self._new(True),
            *last,
        )

    def _sizes(self, a: Extent, b: Extent) -> Extent:
        if self._is_own(a):
            return a
        if a is UNKNOWN or b is UNKNOWN or a != b:
            return self._new(False)
        return a if type(a) is type(b) else int(a)

    def _is_own(self, size: Extent) -> bool:
        atom = as_atom(size)
        return isinstance(atom, Symbol) and atom.origin in self._made

    def _new(self, starred: bool) -> Extent:
        size = new_star(self.m) if starred else new_size(self.m)
        self._made.add(self.m.serial)
        self.grew = True
        return size
