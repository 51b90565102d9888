"""What a variable can hold.

Numbers, strings, `None`, tuples, slices and ranges that are known stand for themselves. So does a subclass of
`Dim`, and an instance of one.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from shapetape._shapes.algebra import Extent
from shapetape._shapes.sizes import Shape

if TYPE_CHECKING:
    from shapetape.mypy_plugin._interpreter.source import Source

Value: TypeAlias = Any

# An unannotated argument is "unsure": it may be another library's array, whose methods mean other things.
Library: TypeAlias = Literal["shapetape", "numpy", "unsure"]

MISSING: Value = object()  # In the place of a variable or attribute that is not set.
# Keys of slots that no name of the program can be.
ITEMS = ("items",)  # What a list or dict holds.
REST = ("rest",)  # What a dict may hold under keys that are not known.
FACTORY = ("factory",)  # What makes the missing values of a `defaultdict`.
CAPACITY = ("capacity",)  # The `maxlen` of a `deque`.
UNREAD = ("unread",)  # For an iterator, whether nothing can have taken an item yet.
EPOCH = ("epoch",)  # When an unknown value may last have changed.
STALE = ("stale",)  # Whether sizes have changed in a way that mypy's types cannot have followed.
RETAPED = ("retaped",)  # Whether an edit in place may have put some tensor on a tape.
REBUILT = ("rebuilt",)  # Whether a layer has been replaced, after which no method's annotations need hold.

CONSTANTS = (int, float, str, bytes, type(None), type(...), range, frozenset)


class Axis(int):
    """The length of one axis of a tensor. Its identity tells `seq` from another size that happens to be 5."""

    __slots__ = ()


class Slots(dict[Any, Value]):
    """The changeable part of a value. It is written through `Machine.write` alone, so that can be undone."""

    __slots__ = ("born",)

    def __init__(self, born: int) -> None:
        self.born = born


class Unknown:
    """A value that is not known, but is the same at each use: as a size, as a tensor, and in its parts."""

    __slots__ = ("born", "free", "implies", "kind", "label", "parts", "plain", "size", "slots", "tensor")

    def __init__(
        self, born: int, label: str = "?", kind: str | None = None, plain: bool = False, free: bool = False
    ) -> None:
        self.born, self.label = born, label
        self.kind = kind  # "integer", "real" or "boolean", if it is known to be a number.
        self.plain = (
            plain or kind is not None
        )  # Whether it is known to be no tensor, as all in a JSON file is.
        self.free = (
            free  # Whether it comes from data or chance, so that a branch on it says nothing of sizes.
        )
        self.size: Extent = None
        self.tensor: Tensor | None = None
        self.parts: dict[Any, Unknown] = {}
        self.slots = Slots(born)
        # For the result of a comparison: the pairs of values that are equal if it is true, or if it is false.
        self.implies: tuple[bool, Sequence[tuple[Value, Value]]] | None = None


class Tensor(NamedTuple):
    """A tensor or an array. Its shape has a star if its rank is not known."""

    shape: Shape
    kind: str | None
    library: Library = "shapetape"
    padded: bool = False  # Whether it comes from `pad` or `concat`, by no more than reshaping and slicing.
    untaped: bool = False  # Whether it is sure to have no tape.


class Sizes(NamedTuple):
    """A tuple of sizes that has a star among them, as the shape of a tensor of unknown rank does."""

    shape: Shape


class Rank(NamedTuple):
    """The number of axes in a shape that has a star."""

    shape: Shape


class Many(NamedTuple):
    """The items of a sequence that cannot be listed: what holds for each, and how many there are."""

    item: Value
    length: Value = None


class Either(NamedTuple):
    """One of several values that have nothing in common, such as a layer and `None`."""

    options: tuple[Value, ...]


class Mutable:
    """A value with an identity. `site` is the expression that made it.

    An edit of a list or dict also reaches its `sources`: those that it is the join of, or the object whose
    attributes it shows.
    """

    __slots__ = ("site", "slots", "sources")

    def __init__(self, born: int, site: ast.AST | None = None) -> None:
        self.slots, self.site = Slots(born), site
        self.sources: tuple[Mutable, ...] = ()


class List(Mutable):
    """A list, or any other iterable. `ITEMS` holds a tuple or `Many`."""

    __slots__ = ()


class Dict(Mutable):
    """A dict. `ITEMS` holds the known entries, and `REST` is set if there may be others."""

    __slots__ = ()


class Scope(Mutable):
    """The variables of a module, a call, a class body or a comprehension."""

    __slots__ = ("is_comprehension", "outer", "parent", "source")

    def __init__(self, born: int, source: Source, parent: Scope | None = None) -> None:
        super().__init__(born)
        self.source, self.parent = source, parent
        self.is_comprehension = False
        self.outer: dict[str, Scope] = {}  # Where its `global` and `nonlocal` names live.


class Class(Mutable):
    """A class of the program. `order` is its method resolution order, with `External` for a library's."""

    __slots__ = ("fields", "name", "node", "order", "scope", "variables")

    def __init__(self, born: int, node: ast.ClassDef, scope: Scope) -> None:
        super().__init__(born)
        self.name, self.node, self.scope = node.name, node, scope
        self.order: list[Value] = [self]
        self.fields: dict[str, Field] | None = None  # Those of a dataclass.
        self.variables: list[TypeVariable] = []


class Field(NamedTuple):
    """A field of a dataclass."""

    annotation: ast.expr
    scope: Scope
    default: Value = MISSING
    factory: Value = MISSING
    init: bool = True


class Object(Mutable):
    """An instance of a `Class`, or of a library's class. Keys that are no strings hold what a model keeps."""

    __slots__ = ("order",)

    def __init__(self, born: int, order: Sequence[Value], site: ast.AST | None = None) -> None:
        super().__init__(born, site)
        self.order = order


class Function:
    """A function of the program, with the scope that it closes over."""

    __slots__ = ("defaults", "forms", "is_cached", "name", "node", "owner", "scope")

    def __init__(
        self,
        node: ast.FunctionDef | ast.Lambda,
        scope: Scope,
        defaults: dict[str, Value],
        owner: Class | None,
    ) -> None:
        self.node, self.scope, self.defaults, self.owner = node, scope, defaults, owner
        self.name = getattr(node, "name", "lambda")
        self.is_cached = False  # Whether a call may give the result of an earlier one.
        self.forms: dict[str, Value] | None = None  # Its annotations, once they have been read.


class Arguments(NamedTuple):
    """The arguments of a call. `rest` is a sequence of unknown length that follows the positional ones."""

    positional: tuple[Value, ...] = ()
    keywords: dict[str, Value] = {}  # noqa: RUF012 (never changed)
    rest: Value = None
    open: bool = False  # Whether there may be more keywords.

    def after(self, *first: Value) -> Arguments:
        """These arguments, with others in front."""
        return self._replace(positional=(*first, *self.positional))


class Bound(NamedTuple):
    """A method with its receiver."""

    function: Value
    receiver: Value


class Super(NamedTuple):
    """What `super()` gives: the classes that are left to look in."""

    order: Sequence[Value]
    receiver: Object | Class


class Native(NamedTuple):
    """A function that a model provides. `holds` is what it was made from."""

    run: Callable[[Arguments], Value]
    holds: Value = None


class Descriptor(NamedTuple):
    """A function in a class, under `property`, `cached_property`, `staticmethod` or `classmethod`."""

    kind: str
    function: Value
    setter: Value = None


class External(NamedTuple):
    """Something of a library, by the name that it is imported under."""

    name: str


class Applied(NamedTuple):
    """A subscripted type, such as `Tensor1D[N]`."""

    origin: str
    arguments: tuple[Value, ...]


class TypeVariable:
    """A `TypeVar` or a `TypeVarTuple`."""

    __slots__ = ("bound", "name")

    def __init__(self, name: str, bound: Value = None) -> None:
        self.name, self.bound = name, bound


def is_tuple(value: Value) -> bool:
    """Whether this stands for a tuple of the program. Several of the classes above are tuples too."""
    return type(value) is tuple


def is_constant(value: Value) -> bool:
    """Whether a value is known entirely, and can be a key."""
    return isinstance(value, CONSTANTS) or (is_tuple(value) and all(map(is_constant, value)))


def number_kind(value: Value) -> str | None:
    """The kind of number that this is, if it is known to be one."""
    if isinstance(value, Unknown):
        return value.kind
    if isinstance(value, int | Rank):
        return "boolean" if isinstance(value, bool) else "integer"
    return "real" if isinstance(value, float) else None


def options_of(value: Value) -> tuple[Value, ...]:
    """The values that this may be."""
    return value.options if isinstance(value, Either) else (value,)
