"""The gradient tape, and the two types that say whether a tensor has one."""

from __future__ import annotations

from collections.abc import Set
from operator import itemgetter
from typing import Any, NoReturn, final

from shapetape._autodiff.gradients import Gradients
from shapetape._autodiff.reverse import propagate
from shapetape._core.errors import TapeError
from shapetape._core.primitive import Operand
from shapetape._core.value import Record


@final
class GradientTape:
    """The operations recorded since `trace()`, keyed by `UniqueId`. `backward()` turns them into gradients.

    Tapes that meet in an operation become one. `len` counts the operations recorded.

    >>> y = st.ones(3).trace().exp().sum()
    >>> len(y.tape.gradient_tape)
    2
    """

    __slots__ = ("_from_histories", "_merged_into", "_records")

    def __init__(self) -> None:
        # None once the tape is spent, or has handed its records to another.
        self._records: list[Record] | None = []
        self._merged_into: GradientTape | None = None
        self._from_histories: set[int] = set()

    @property
    def spent(self) -> bool:
        """Whether `backward()` has used up the records."""
        return self._root()._records is None

    def __len__(self) -> int:
        return len(self._root()._records or ())

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "<GradientTape, spent>" if self.spent else f"<GradientTape of {len(self)} operations>"

    def __reduce__(self) -> NoReturn:
        raise TapeError("a tape cannot be copied or pickled; detach() the tensor first")

    def _root(self) -> GradientTape:
        root = self
        while root._merged_into is not None:
            root = root._merged_into
        tape = self
        while tape._merged_into is not None:
            tape._merged_into, tape = root, tape._merged_into
        return root

    def _live(self, operation: str) -> list[Record]:
        records = self._records
        if records is None and (records := self._root()._records) is None:
            raise TapeError(
                f"{operation}: the tape is spent, because backward() has run; detach() the tensor to go on "
                "without a tape, or call backward(keep=True) to use the tape again"
            )
        return records

    def _joined(self, operation: str) -> set[int]:
        self._live(operation)
        return self._root()._from_histories

    def _merge(self, other: Any, operation: str) -> None:
        mine, theirs = self._live(operation), other._live(operation)
        if mine is theirs:
            return
        # The shorter list moves, so that any sequence of merges takes near-linear time.
        longer, shorter = (self, other) if len(mine) >= len(theirs) else (other, self)
        longer, shorter = longer._root(), shorter._root()
        moving = shorter._live(operation)
        if shared := longer._from_histories & shorter._from_histories:
            moving = [record for record in moving if record[0] not in shared]
        longer._live(operation).extend(moving)
        longer._from_histories |= shorter._from_histories
        shorter._merged_into, shorter._records = longer, None

    def _backward(self, id: int, seed: Operand, wanted: Set[int] | None, keep: bool) -> Gradients:
        records = sorted(self._live("backward"), key=itemgetter(0))
        if not keep:
            self._root()._records = None
        return Gradients._of_arrays(propagate(records, {id: seed}, wanted))


class Tape:
    """The bound of `NoneTape` and `OwnedTape`, for code that works with either."""

    __slots__ = ()


@final
class NoneTape(Tape):
    """Operations on the tensor are not recorded."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NoneTape)

    def __hash__(self) -> int:
        return hash(NoneTape)

    def __repr__(self) -> str:
        return "NoneTape()"


@final
class OwnedTape(Tape):
    """Operations on the tensor are recorded on `gradient_tape`, by default a new one."""

    __slots__ = ("gradient_tape",)

    def __init__(self, gradient_tape: GradientTape | None = None) -> None:
        self.gradient_tape = gradient_tape or GradientTape()

    def __repr__(self) -> str:
        return f"OwnedTape({self.gradient_tape!r})"
