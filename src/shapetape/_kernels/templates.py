"""Results that are worked out once on sizes, and then filled in for other numbers. See `sizes`."""

from __future__ import annotations

import dataclasses
import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from shapetape._kernels.sizes import Size, SizeTrace, lift

_Tree = TypeVar("_Tree")

# From the value of each slot.
_Fill = Callable[[Any], Any]
# How a size appears in text, such as the label of a step.
_SIZE_IN_TEXT = re.compile(r"⟨(\d+)⟩")

_MOST_TEMPLATES, _MOST_SAMPLES = 64, 12


@functools.cache
def _container(kind: type) -> tuple[Callable[[Any], Any], Callable[[list[Any]], Any]] | None:
    """How to take a tuple, list, dict or dataclass apart, and put it together. Other types give None."""
    if kind in (tuple, list):
        return iter, kind
    if issubclass(kind, tuple):
        return iter, functools.partial(tuple.__new__, kind)
    if kind is dict:
        return dict.items, dict
    # One without equality is a thing with an identity, such as a primitive or a buffer.
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        names = [field.name for field in dataclasses.fields(kind)]
        return (lambda tree: [getattr(tree, name) for name in names]), (lambda parts: kind(*parts))
    return None


def mapped(change: Callable[[Any], Any], tree: _Tree, whole: tuple[type, ...] = ()) -> _Tree:
    """`tree` with `change` applied to each leaf, in order. Containers of the `whole` types are leaves."""
    container = _container(type(tree))  # type: ignore[arg-type]
    if container is None or type(tree) in whole:
        return change(tree)  # type: ignore[no-any-return]
    parts, build = container
    return build([mapped(change, part, whole) for part in parts(tree)])  # type: ignore[no-any-return]


def lift_over(function: Callable[[Any], _Tree], tree: Any) -> _Tree:
    """Like `lift`, for a function of a whole tree, which need not be hashable."""
    sizes: list[Size] = []
    mapped(lambda leaf: type(leaf) is Size and sizes.append(leaf), tree)  # type: ignore[func-returns-value]
    fill = filler(tree)
    if fill is None:
        return function(tree)
    slots = [size.slot for size in sizes]
    return lift(lambda *values: function(fill(dict(zip(slots, values)))), *sizes)


class Deferred(Generic[_Tree]):
    """A part of a template that is seldom needed, and so is filled in only on request."""

    __slots__ = ("_tree", "_values")

    def __init__(self, tree: _Tree, values: Sequence[Any] | None = None) -> None:
        self._tree, self._values = tree, values

    def get(self) -> _Tree:
        fill = None if self._values is None else filler(self._tree)
        return fill(self._values) if fill else self._tree


def filler(tree: Any) -> _Fill | None:
    """What gives `tree` with a replay's values in place of its sizes, or None if it has no sizes."""
    if type(tree) is Size:
        return operator.itemgetter(tree.slot)
    if isinstance(tree, Deferred):
        return functools.partial(type(tree), tree._tree)
    if type(tree) is str and _SIZE_IN_TEXT.search(tree):
        return lambda values: _SIZE_IN_TEXT.sub(lambda found: str(values[int(found[1])]), tree)
    container = _container(type(tree))  # type: ignore[arg-type]
    if container is None:
        return None
    parts, build = list(container[0](tree)), container[1]
    holes = [(position, inner) for position, part in enumerate(parts) if (inner := filler(part))]

    def fill(values: list[Any]) -> Any:
        filled = parts.copy()
        for position, inner in holes:
            filled[position] = inner(values)
        return build(filled)

    return fill if holes else None


class _Template(Generic[_Tree]):
    """What `build` gives for one list of numbers, of which those with a `columns` entry are sizes."""

    def __init__(
        self,
        build: Callable[[list[Any]], _Tree],
        numbers: Sequence[float],
        columns: dict[int, tuple[float, ...] | None],
    ) -> None:
        self._trace, self._varying = SizeTrace(), list(columns)
        given: list[Any] = list(numbers)
        for position, samples in columns.items():
            given[position] = self._trace.input(numbers[position], samples)
        self._steady = [position for position in range(len(numbers)) if position not in columns]
        self._expected = [numbers[position] for position in self._steady]
        self._tree = build(given)
        self._fill = filler(self._tree) if columns else None
        self._trace.close()

    def first(self) -> _Tree:
        return self._filled(self._trace.values)

    def instantiate(self, numbers: Sequence[float]) -> tuple[_Tree] | None:
        if [numbers[position] for position in self._steady] != self._expected:
            return None
        values = self._trace.replay([numbers[position] for position in self._varying])
        return None if values is None else (self._filled(values),)

    def _filled(self, values: list[Any]) -> _Tree:
        return self._fill(values) if self._fill else self._tree


class Templates(Generic[_Tree]):
    """The results of one pure function of a list of numbers. Several threads may use it at once.

    With `learning`, a number becomes a size only once it has been seen to change.
    """

    def __init__(self, learning: bool) -> None:
        self._learning = learning
        self._samples: list[Sequence[float]] = []
        self._templates: list[_Template[_Tree]] = []
        self.calls = 0

    def get(self, numbers: Sequence[float], build: Callable[[list[Any]], _Tree]) -> _Tree:
        """What `build(numbers)` would give. It is called, on sizes, only if no template fits."""
        return (self.find(numbers) or (self.trace(numbers, build),))[0]

    def find(self, numbers: Sequence[float]) -> tuple[_Tree] | None:
        """The result from a template that fits, in a tuple."""
        self.calls += 1
        for template in self._templates:
            if (found := template.instantiate(numbers)) is not None:
                return found
        return None

    def note(self, numbers: Sequence[float]) -> None:
        """Learn from a call that got its result elsewhere."""
        self._samples = [*self._samples[-_MOST_SAMPLES:], numbers]

    def trace(self, numbers: Sequence[float], build: Callable[[list[Any]], _Tree]) -> _Tree:
        """The result, from a new template."""
        columns: dict[int, tuple[float, ...] | None] = dict.fromkeys(range(len(numbers)))
        if self._learning:
            seen = zip(*self._samples, numbers)
            columns = {position: samples for position, samples in enumerate(seen) if len(set(samples)) > 1}
            self.note(numbers)
        try:
            template = _Template(build, numbers, columns)
        except Exception:
            # Code that cannot take sizes, such as a user's shape rule. A true error is raised again here.
            template = _Template(build, numbers, {})
        self._templates = [template, *self._templates[: _MOST_TEMPLATES - 1]]
        return template.first()
