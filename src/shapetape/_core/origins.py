"""What an untaped tensor was made from, which decides what happens when it meets a tape.

| Origin | The tensor is | On meeting a tape |
|---|---|---|
| None | data | it is an operand like any other |
| `CONSTANT` | made of numbers and frozen weights alone | the same |
| `Owed` | a parameter | the same, and the gradient finds it by its id |
| `History` | computed from parameters and constants alone | the operations that made it join the tape |
| `Lost` | computed from a parameter and data | `TapeError` |
"""

from __future__ import annotations

import gc
import linecache
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from shapetape._core.context import outermost_capture
from shapetape._core.errors import NeedsTape, TapeError
from shapetape._core.user_code import Lines, users_lines
from shapetape._typing.calls import CallsForward

if TYPE_CHECKING:
    from shapetape._core.value import Record, Recorder, Value

# The living parameters by id, for code that holds only gradients or records.
PARAMETERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

# Why a value cannot join a tape. Each continues "computed off the tape from parameter 'weight'".
_DATA = " and untraced data"
_CHANGED = ", which has changed since"
_TOO_LONG = " in too many steps to remember"
_COMPILED = " inside a compiled function"
NEEDS_TAPE = " by a layer that trains only on taped input, as dropout does"
EDITED = " and then copied or edited"

# A history is dropped once its longest chain holds this many bytes more than so many of its largest array.
# Otherwise a loop that starts from a parameter, and never changes it, would keep every step.
_CHAIN_BYTES = 1 << 25
_CHAIN_ARRAYS = 64
_RECORD_BYTES = 1 << 10

# Of several operands, that with the highest priority decides about the result.
_HARMLESS, SOURCE, _DERIVED, LOST = range(4)


class Origin:
    """Marks an untaped tensor that a gradient reaches by its id. What is computed from it is `Lost`."""

    __slots__ = ("__weakref__", "_lost_at", "description", "priority", "reason", "source")

    def __init__(self, description: str, priority: int = SOURCE) -> None:
        self.description = description
        self.priority = priority
        # For a computed value: the origin of what it was computed from, and why it cannot join a tape.
        self.source: Origin | None = None
        self.reason = ""
        self._lost_at: dict[tuple[str, Lines], Lost] = {}

    @property
    def is_lost(self) -> bool:
        """Whether a value of this origin is known to be unable to join a tape."""
        return self.priority == LOST

    @property
    def lost(self) -> Origin | None:
        """The origin of a result that depends on this value in a way that no tape can follow."""
        return self.lost_at((), self.reason)

    def lost_at(self, lines: Lines, reason: str = _DATA) -> Origin | None:
        """`lost`, with the user's lines. A value that is lost already keeps its reason."""
        if self.priority == _HARMLESS:
            return None
        source = self.source or self
        key = (self.reason if self.priority == LOST or type(source) is Origin else reason, lines)
        return source._lost_at.get(key) or source._lost_at.setdefault(key, Lost(source, *key))

    def located(self) -> str:
        """The description, made as exact as an error deserves."""
        return self.description

    def join(self, tape: Recorder, operation: str) -> None:
        """Prepare for a value of this origin to be an operand on `tape`, or raise if it may not."""

    def forget(self) -> None:
        """Note that the tensor has been edited."""

    def _history(self) -> History | None:
        return None


CONSTANT = Origin("", _HARMLESS)


class Owed(Origin):
    """The origin of a parameter."""

    __slots__ = ("_latest", "_parameter")

    def __init__(self, description: str, parameter: Value) -> None:
        super().__init__(description)
        self._parameter = weakref.ref(parameter)
        self._latest: weakref.ref[History] | None = None

    def located(self) -> str:
        # A model names its parameters on assignment, which misses layers that it appends to a list.
        modules: list[Any] = [x for x in gc.get_objects() if issubclass(type(x), CallsForward)]
        paths = [path for x in modules for path, part, _ in x._walk("", ()) if part is self._parameter()]
        return f"parameter {max(paths, key=lambda path: path.count('.'))!r}" if paths else self.description

    def forget(self) -> None:
        if self._latest and (root := self._latest()):
            root.drop(_CHANGED)
        self._latest = None

    def _history(self) -> History:
        """The root of all that has been computed from the parameter's present contents."""
        root = self._latest() if self._latest else None
        if root is None or not self._still_holds(root):
            root = History(self, None, (), ())
            # With the array held, an update cannot be written in place, so no change goes unnoticed.
            root.array = getattr(self._parameter(), "_data", None)
            self._latest = weakref.ref(root)
        return root

    def _still_holds(self, root: History) -> bool:
        if getattr(self._parameter(), "_data", root.array) is not root.array:
            root.drop(_CHANGED)
        return root.priority != LOST


class Lost(Origin):
    """The origin of a value whose gradient could not reach the `source` that it was computed from."""

    __slots__ = ("lines",)

    source: Origin

    def __init__(self, source: Origin, reason: str, lines: Lines) -> None:
        self.description, self.priority = "", LOST
        self.source, self.reason, self.lines = source, reason, lines

    @property
    def lost(self) -> Origin | None:
        return self

    def join(self, tape: Recorder, operation: str) -> None:
        if self.reason == _DATA:
            cure = "call trace() or put_tape(x.tape) on that data"
        elif self.reason == _CHANGED:
            cure = "compute it again in each step, with no need for put_tape"
        else:
            cure = "join the tape first with put_tape(x.tape)"
        raise TapeError(
            f"{operation}: an operand was computed off the tape from {self.source.located()}{self.reason}, "
            f"so its gradient would be lost; {cure}, or detach() the operand on purpose{_quoted(self.lines)}"
        )


class History(Lost):
    """The operation that made a value, and the histories of its operands. Once dropped, it is `Lost`.

    A root has no operation, and stands for a parameter while that holds `array`.
    """

    __slots__ = ("_capture", "_chain", "_children", "_largest", "_parents", "_record", "array")

    def __init__(
        self, source: Origin, record: Record | None, parents: Sequence[History], lines: Lines
    ) -> None:
        super().__init__(source, "", lines)
        self.priority = _DERIVED
        self.array: Any = None
        self._record, self._parents = record, parents
        self._capture = outermost_capture()
        self._children: set[weakref.ref[History]] = set()
        # Symbolic arrays take no memory.
        size = getattr(record[5], "nbytes", 0) if record else 0
        self._chain = self._largest = 0
        for parent in parents:
            parent._children.add(weakref.ref(self, parent._children.discard))
            self._chain = max(self._chain, parent._chain)
            self._largest = max(self._largest, parent._largest, size)
        self._chain += size + _RECORD_BYTES
        if self._chain > _CHAIN_BYTES + _CHAIN_ARRAYS * self._largest:
            self.drop(_TOO_LONG)

    @property
    def lost(self) -> Origin | None:
        return self.lost_at(self.lines, _COMPILED if self._capture else EDITED)

    def join(self, tape: Recorder, operation: str) -> None:
        joined, capture = tape._joined(operation), outermost_capture()
        records: dict[int, Record] = {}
        pending = [self]
        while pending and self.priority != LOST:
            history = pending.pop()
            if (record := history._record) is None:
                assert isinstance(history.source, Owed)
                history.source._still_holds(history)
            elif record[0] not in joined and record[0] not in records:
                if history._capture is None and capture is not None:
                    # A replay would take the recorded arrays for constants.
                    raise NeedsTape("it differentiates a tensor that was computed from parameters outside it")
                if history._capture is not None and capture is None:
                    history.drop(_COMPILED)
                records[record[0]] = record
                pending += history._parents
        if self.priority == LOST:
            super().join(tape, operation)
        joined.update(records)
        tape._live(operation).extend(records.values())

    def drop(self, reason: str) -> None:
        """Free the arrays of this history, and of all that build on it."""
        assert self.source is not None
        pending: list[History | None] = [self]
        while pending:
            if (history := pending.pop()) is not None and history.priority != LOST:
                history.priority, history.source, history.reason = LOST, self.source, reason
                history._record = history._capture = history.array = None
                history._parents = ()
                pending += [child() for child in history._children.copy()]

    def _history(self) -> History | None:
        return None if self.priority == LOST else self


def derived(origins: Iterable[Origin], record: Record) -> Origin | None:
    """The origin of a real result, none of whose operands is data and one of which is owed a gradient."""
    lines, parents = users_lines(), []
    owed = [origin for origin in origins if origin is not CONSTANT]
    # Finding one root out of date drops what was built on it, which may be another operand.
    for origin, parent in zip(owed, [origin._history() for origin in owed]):
        if parent is None or parent.priority == LOST:
            return origin.lost_at(lines)
        parents.append(parent)
    return History(parents[0].source, record, parents, lines)


def _quoted(lines: Lines) -> str:
    openings = ("It was computed at", *["called from"] * len(lines))
    return "".join(
        f"\n  {opening} {file}:{number}: {linecache.getline(file, number).strip()}".removesuffix(": ")
        for opening, (file, number) in zip(openings, lines)
    )
