"""The state of a run. Every change is logged, so that a branch can be tried and taken back."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    REST,
    Class,
    Dict,
    Function,
    List,
    Many,
    Scope,
    Slots,
    Unknown,
    Value,
)

if TYPE_CHECKING:
    from shapetape.mypy_plugin._interpreter.findings import Findings
    from shapetape.mypy_plugin._interpreter.library import Library
    from shapetape.mypy_plugin._interpreter.source import Source

Change: TypeAlias = tuple[Slots, Any, Value, Value]  # Where, under which key, from what, and to what.


class Dead(Exception):
    """The path that is being followed goes no further: it raises, or it has left by one of the `Exits`."""


class Exhausted(Exception):
    """The run has taken all the steps that it may."""


class Mark(NamedTuple):
    """A moment of a run."""

    changes: int
    serial: int


class Path(NamedTuple):
    """One way from a mark to a point where ways meet: what it changed, and the value that it brings."""

    changes: list[Change]
    value: Value = None


class Exits:
    """The paths that have left a call by `return`, or a loop by `break` or `continue`."""

    def __init__(self, mark: Mark) -> None:
        self.mark = mark
        self.paths: list[Path] = []


class Frame:
    """A call that is being followed, or the body of a module."""

    def __init__(
        self, scope: Scope, mark: Mark, function: Function | None = None, owner: Class | None = None
    ) -> None:
        self.scope, self.function = scope, function
        self.owner = owner  # The class in whose body the code stands.
        self.arguments: tuple[Value, ...] = ()
        self.node: ast.AST | None = None  # What is being evaluated.
        self.returns = Exits(mark)
        self.loops: list[tuple[Exits, Exits]] = []  # For `break` and for `continue`.
        self.guards = 0  # The conditions of unknown value that this point depends on.
        self.yielded: List | None = None
        self.first_yield: Mark | None = None
        self.types: dict[Value, Value] = {}  # What the arguments gave to the type variables.


class Machine:
    """All that a run reads and changes."""

    def __init__(self, library: Library, read: Callable[[str], Source | None], findings: Findings) -> None:
        self.library, self.read, self.findings = library, read, findings
        self.frames: list[Frame] = []
        self.log: list[Change] = []
        self.serial = 0
        self.steps = self.limit = 0
        self.facts = Slots(0)  # What has been learnt: the values of symbols, and the truth of conditions.
        self.modules = Slots(0)
        self.clobbered = Slots(0)  # Attributes that were set on an unknown object, which may be any.
        self.forgotten: set[int] = set()
        self.muted = 0  # Above zero, nothing is reported or learnt.
        self.provisional = (
            0  # Above zero, values are only examples, so that any branch may be there to avoid them.
        )
        self.deferred = 0  # In a generator or a cached function, when that began.
        self.full_batches: set[int] = set()  # The sizes of the loaders whose last batch may be shorter.
        self.last_batches: set[Value] = set()  # The symbols for the lengths of such last batches.
        self.defined: list[Function] = []  # The functions and methods that modules have at their top level.
        self.probes: dict[ast.AST | None, int] = {}  # How often the layers that are joined there were tried.
        self.entered: dict[ast.AST, bool] = {}  # The functions that have been called, and if they yield.

    @property
    def frame(self) -> Frame:
        """The innermost call."""
        return self.frames[-1]

    def next_serial(self) -> int:
        """A number that is larger than all before, and so tells when something was made."""
        self.serial += 1
        return self.serial

    def step(self, count: int = 1) -> None:
        """Count work against the run's limit."""
        self.steps += count
        if self.steps > self.limit:
            raise Exhausted

    def write(self, slots: Slots, key: Any, value: Value) -> None:
        """Set a slot, or empty it with `MISSING`."""
        self.log.append((slots, key, slots.get(key, MISSING), value))
        _put(slots, key, value)

    def mark(self) -> Mark:
        """The present moment."""
        return Mark(len(self.log), self.serial)

    def undo(self, mark: Mark) -> None:
        """Take back all changes since `mark`."""
        while len(self.log) > mark.changes:
            slots, key, old, _ = self.log.pop()
            _put(slots, key, old)

    def path(self, mark: Mark, value: Value = None) -> Path:
        """The way from `mark` to here."""
        return Path(self.log[mark.changes :], value)

    def forget(self, mark: Mark) -> None:
        """Let the symbols and objects made since `mark` stand for many values, and no longer each for one."""
        self.forgotten.update(range(mark.serial + 1, self.serial + 1))

    @contextmanager
    def silence(self) -> Iterator[None]:
        """Follow code whose errors are expected, or already reported."""
        self.muted += 1
        try:
            yield
        finally:
            self.muted -= 1

    def unknown(
        self, kind: str | None = None, label: str = "?", plain: bool = False, free: bool = False
    ) -> Unknown:
        """A new unknown value."""
        return Unknown(self.next_serial(), label, kind, plain, free)

    def new_list(self, items: Iterable[Value] | Many) -> List:
        """A new list."""
        made = List(self.next_serial(), self.frame.node)
        made.slots[ITEMS] = items if isinstance(items, Many) else tuple(items)
        return made

    def new_dict(self, items: dict[Any, Value], rest: Value = MISSING) -> Dict:
        """A new dict. With `rest`, it may have other keys, which hold that."""
        made = Dict(self.next_serial(), self.frame.node)
        made.slots[ITEMS] = items
        _put(made.slots, REST, rest)
        return made


def _put(slots: Slots, key: Any, value: Value) -> None:
    if value is MISSING:
        slots.pop(key, None)
    else:
        slots[key] = value
