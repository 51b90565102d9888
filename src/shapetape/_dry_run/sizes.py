"""Sizes that depend on data.

Such a size is a `SomeInteger`, whose value is a guess. The shape rule is asked twice: with `UNKNOWN` in its
place, as the type checker would ask, to learn what is an error and what stays unknown; and with the guess,
for the plain sizes that primitives need.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from shapetape._core.axes import Axes, axes_of
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.value import Value
from shapetape._devices.hollow import Hollow
from shapetape._dry_run.placeholders import SomeInteger
from shapetape._shapes import ShapeError
from shapetape._shapes.algebra import UNKNOWN, Symbolic
from shapetape._shapes.dim import StandIn
from shapetape._shapes.indexing import Indices, Mask

Rule = Callable[..., Any]

_NO_ANSWER = object()
# With more parts than this, their number alone tells which collection they were made from.
_FEW = 4


class UnknownSizes:
    """Applies shape rules to unknown sizes, also to those that have lost their mark, as in `len(x)`."""

    def __init__(self) -> None:
        # Plain sizes that may be guesses, each with the axis on which it would stand, or None for any.
        self._doubted: set[tuple[int, int | None]] = set()
        self._guesses: set[int] = set()
        # Every size that a result has had, in the order of their first appearance.
        self.met: dict[int, None] = {}
        # The latest collection that each statement would have added more to, had no rounds been skipped.
        self.incomplete: dict[object, Any] = {}

    def unknown(self, guess: int) -> int:
        """A size that depends on data."""
        return SomeInteger(guess)

    def meets(self, shape: Sequence[int]) -> None:
        """Note the shape of a result."""
        self.met.update(dict.fromkeys(map(int, shape)))

    def doubt(self, size: int, axis: int | None) -> None:
        """From now on, no error is blamed on `size` alone."""
        self._doubted.add((int(size), axis))

    def escaped(self, shape: Sequence[int]) -> None:
        """The unknown sizes of `shape` go on as plain integers."""
        for axis, size in enumerate(shape):
            if isinstance(size, StandIn):
                self.doubt(size, axis)

    def lacks_items(self, statement: object, items: Collection[Any]) -> None:
        """The length of a collection is not the real one."""
        self.incomplete[statement] = items
        self.doubt(len(items), axis=0)

    def joined(self, axes: Axes, parts: Sequence[Value], axis: int) -> Axes:
        """The shape of a concatenation or a stack. It is unknown along `axis` if some parts are lacking."""
        for items in self.incomplete.values():
            members = items.values() if isinstance(items, dict) else items
            if len(items) == len(parts) and (len(parts) > _FEW or any(x is parts[0] for x in members)):
                sizes = axes.sizes
                return axes_of((*sizes[:axis], self.unknown(axes.plain[axis]), *sizes[axis + 1 :]))
        return axes

    def may_be_guess(self, size: int) -> bool:
        """Whether some unknown size has had this value, which is all that a primitive sees of it."""
        return size in self._guesses or any(size == doubted for doubted, _ in self._doubted)

    def applied(self, rule: Rule, arguments: Sequence[Any]) -> Any:
        """`rule(*arguments)`, which raises only if it would whatever the unknown sizes are."""
        if not (guesses := [int(x) for x in _integers(arguments) if isinstance(x, StandIn)]):
            return rule(*arguments)
        self._guesses.update(guesses)
        symbolic, definite = _NO_ANSWER, None
        try:
            symbolic = rule(*_mapped(arguments, lambda x, _: UNKNOWN if isinstance(x, StandIn) else x))
        except ShapeError as error:
            definite = error
        except Exception:  # The rule needs numbers, as one that plans an operation does.
            pass
        failure: Exception | None = None
        for guessed in _guesses(arguments):
            try:
                return _merged(rule(*guessed), symbolic)
            except (ShapeError, IndexError, ZeroDivisionError) as error:
                failure = failure or error
            if definite is not None:
                raise definite
        if symbolic is _NO_ANSWER:
            assert failure is not None
            raise failure
        return _mapped(symbolic, lambda x, _: SomeInteger(1) if isinstance(x, Symbolic) else x)

    def excused(self, rule: Rule, arguments: Sequence[Any], error: Exception) -> Any:
        """The result of a rule that has failed, if it passes once the doubted sizes are unknown."""

        def unknown(size: Any, axis: int) -> Any:
            is_doubted = not self._doubted.isdisjoint(((size, axis), (size, None)))
            return SomeInteger(size) if is_doubted else size

        try:
            return self.applied(rule, _mapped(arguments, unknown))
        except (ShapeError, IndexError):
            raise error from None

    def inferred(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Any:
        """`primitive.infer`. The shape rule has passed, but two guesses for one size need not agree."""
        try:
            return primitive.infer(*operands, **params)
        except ValueError:
            if not self._guesses:
                raise
        widest: dict[int, int] = {}
        for x in operands:
            for axis, size in enumerate(reversed(getattr(x, "shape", ()))):
                widest[axis] = max(size, widest.get(axis, 0))
        # The matrices of a product do not broadcast.
        kept = 0 if primitive.fused else 2

        def widened(x: Operand) -> Operand:
            sizes = [size if axis < kept else widest[axis] for axis, size in enumerate(reversed(x.shape))]
            return Hollow(tuple(reversed(sizes)), x.dtype, x.device)

        return primitive.infer(*(x if type(x) in NUMBERS else widened(x) for x in operands), **params)


def _guesses(arguments: Sequence[Any]) -> Iterator[Any]:
    """The arguments as they are, and then with other guesses for the unknown sizes, to suit the rule."""
    yield arguments
    known = dict.fromkeys(abs(int(x)) for x in _integers(arguments))
    product = 1
    for size in list(known)[:8]:
        product *= size or 1
    for value in dict.fromkeys((*known, 1, max(known) + 1, product)):
        yield _mapped(
            arguments, lambda x, _, value=value: SomeInteger(value) if isinstance(x, StandIn) else x
        )


def _integers(tree: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(tree, lambda x, _: found.append(x))
    return found


def _mapped(tree: Any, change: Callable[..., Any], axis: int = 0) -> Any:
    """`tree` with `change(size, its position)` for each size in it."""
    if isinstance(tree, (int, Symbolic)):
        return tree if isinstance(tree, bool) else change(tree, axis)
    if isinstance(tree, (tuple, list)):
        return _like(tree, [_mapped(x, change, at) for at, x in enumerate(tree)])
    if isinstance(tree, slice):
        return slice(*(_mapped(x, change) for x in (tree.start, tree.stop, tree.step)))
    if isinstance(tree, (Indices, Mask)):
        return type(tree)(*(_mapped(getattr(tree, x.name), change) for x in dataclasses.fields(tree)))
    return tree


def _like(sequence: Any, items: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


def _merged(guessed: Any, symbolic: Any) -> Any:
    """The result for the guesses, with a size unknown just where the symbolic result has it so."""
    if isinstance(guessed, int):
        if isinstance(symbolic, Symbolic):
            return SomeInteger(guessed)
        return symbolic if isinstance(symbolic, int) else guessed
    if isinstance(guessed, (tuple, list)):
        if hasattr(symbolic, "shape"):  # As many results of one shape as the data decides.
            return _like(guessed, [_merged(x, symbolic.shape) for x in guessed])
        if isinstance(symbolic, (tuple, list)) and len(symbolic) == len(guessed):
            return _like(guessed, list(map(_merged, guessed, symbolic)))
    return guessed
