"""Shapes in which a star stands for any number of axes: `(*Lead, D)`, or `(..., 256)` of unknown rank.

The rules know nothing of stars. They are tried with several ranks in the star's place, and what their results
have in common is a shape with a star again.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from shapetape._shapes.algebra import UNKNOWN, Extent, Symbol, as_atom, from_atom, symbols_in
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import MAX_RANK, Many, Shape, requirements
from shapetape._shapes.table.outcomes import common, is_several
from shapetape._shapes.table.rows import Operand

Spread: TypeAlias = Mapping[Symbol, Shape]  # The axes that each star is tried with.

# The star of a result whose leading axes are not those of any operand.
ANY_AXES = Symbol("...", "...", loose=True, starred=True)

_TENTATIVE = "\0"  # The label of an axis that stands in a star's place, until an error is worded.
_ENOUGH = 3  # Ranks that work, beside the highest.
_HIGHEST_OF_SEVERAL = 5


@dataclass(frozen=True)
class Trial:
    """A rule's result for one choice of ranks, and the sizes that it needed to be equal."""

    spread: Spread
    result: Any
    required: Sequence[tuple[Extent, Extent]] = field(default=())


def star_of(size: Extent) -> Symbol | None:
    """The star that stands in this place of a shape, if it is one."""
    atom = as_atom(size)
    return atom if isinstance(atom, Symbol) and atom.starred else None


def star_position(shape: Shape) -> int | None:
    """Where a shape has its star."""
    return next((i for i, size in enumerate(shape) if not isinstance(size, int) and star_of(size)), None)


def spread_out(shape: Shape, spread: Spread) -> Shape:
    """`shape` with the given axes in place of its star."""
    position = star_position(shape)
    star = None if position is None else star_of(shape[position])
    if position is None or star is None or star not in spread:
        return shape
    return (*shape[:position], *spread[star], *shape[position + 1 :])


def spread_in(value: Any, spread: Spread) -> Any:
    """A rule's arguments, with the given axes in place of the stars in them."""
    if isinstance(value, dict):
        return {key: spread_in(item, spread) for key, item in value.items()}
    if not isinstance(value, tuple | list):
        return value
    result = type(value)(spread_out(tuple(spread_in(item, spread) for item in value), spread))
    if isinstance(value, Operand) and isinstance(result, Operand):
        result.kind = value.kind
    return result


def try_ranks(shapes: Sequence[Shape], evaluate: Callable[[Spread], Any]) -> list[Trial]:
    """The ranks of the stars in `shapes` that `evaluate` accepts. With one star and one trial, no other does.

    Raises if the shapes fit under no choice of ranks.
    """
    known: dict[Symbol, int] = {}
    for shape in shapes:
        if (position := star_position(shape)) is not None and (star := star_of(shape[position])):
            known[star] = max(known.get(star, 0), len(shape) - 1)
    trials: list[Trial] = []
    errors: list[tuple[Spread, ShapeError]] = []

    def attempt(counts: Sequence[int]) -> bool:
        spread = {star: _axes(star.key, star.loose, count) for star, count in zip(known, counts)}
        try:
            with requirements() as required:
                trials.append(Trial(spread, evaluate(spread), required))
        except ShapeError as error:
            errors.append((spread, error))
            return False
        return True

    if len(known) == 1:
        counts = list(range(MAX_RANK + 1 - max(known.values())))
        while counts and len(trials) < _ENOUGH:
            attempt([counts.pop(0)])
        while counts and not attempt([counts.pop()]):
            pass
    else:
        for counts in _several(list(known.values())):
            attempt(counts)
    # Not every choice of ranks was tried for several stars, so only sizes that clash prove anything.
    clashes = [
        (spread, error) for spread, error in errors if " differ" in str(error) and "rank" not in str(error)
    ]
    # What is declared for any leading axes, and works only with none, does not do what it declares.
    only_bare = not any(star.loose for star in known) and not any(any(t.spread.values()) for t in trials)
    if trials and not (clashes and only_bare):
        return trials
    if not errors or len(known) > 2 or (len(known) == 2 and not clashes):
        raise Undecided
    raise _worded(clashes or errors)


def folded(trials: Sequence[Trial]) -> Any:
    """What the results of the trials have in common, with a star where their ranks differ."""
    return _folded([trial.result for trial in trials], [trial.spread for trial in trials])


def is_tentative(size: Extent) -> bool:
    """Whether a size is made from axes that only a trial has."""
    return any(symbol.label == _TENTATIVE for symbol in symbols_in(size))


@lru_cache(256)
def _axes(key: str, is_loose: bool, count: int) -> Shape:
    """Axes for a star. They are numbered from the end, so that the last is the same in each trial."""
    return tuple(from_atom(Symbol(f"{key}[{i}]", _TENTATIVE, loose=is_loose)) for i in range(-count, 0))


def _several(known: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The numbers of axes to try for several stars, each of which has `known` axes beside it."""
    if len(known) <= 2:
        yield from itertools.product(*(range(max(_HIGHEST_OF_SEVERAL - count, 1) + 1) for count in known))
    else:
        yield from (tuple(rank - count for count in known) for rank in range(max(known), MAX_RANK - 1))


def _worded(errors: Sequence[tuple[Spread, ShapeError]]) -> ShapeError:
    """The error in which each star has one axis, if there is one, so that it reads `(..., 256)`."""
    spread, error = min(errors, key=lambda found: sum(len(axes) != 1 for axes in found[0].values()))
    labels = {star.label if len(axes) == 1 else "?" for star, axes in spread.items() if axes}
    label = labels.pop() if len(labels) == 1 else "..."
    return ShapeError(str(error).replace(f"({_TENTATIVE},)", f"({label})").replace(_TENTATIVE, label))


def _folded(results: Sequence[Any], spreads: Sequence[Spread]) -> Any:
    if any(isinstance(result, Many) for result in results) or (
        all(map(is_several, results)) and len({len(result) for result in results}) > 1
    ):
        parts = [(result.shape,) if isinstance(result, Many) else result for result in results]
        pairs = [(shape, spread) for shapes, spread in zip(parts, spreads) for shape in shapes]
        return Many(_folded(*zip(*pairs)))
    if all(map(is_several, results)):
        return tuple(_folded(column, spreads) for column in zip(*results))
    if not all(isinstance(result, tuple) for result in results):
        size = reduce(common, results)
        return UNKNOWN if size is not None and is_tentative(size) else size
    if len({len(result) for result in results}) == 1:
        return _common(results)
    for star in spreads[0]:
        counts = [len(spread[star]) for spread in spreads]
        if len({len(result) - count for result, count in zip(results, counts)}) > 1:
            continue
        for start in range(len(results[0]) - counts[0] + 1):
            if all(_same(r[start : start + n], s[star]) for r, n, s in zip(results, counts, spreads)):
                rest = _common([(*r[:start], *r[start + n :]) for r, n in zip(results, counts)])
                return (*rest[:start], from_atom(star), *rest[start:])
    shortest = min(map(len, results))
    last = _known_run([result[::-1][:shortest] for result in results])[::-1]
    first = _known_run([result[: shortest - len(last)] for result in results])
    return (*first, from_atom(ANY_AXES), *last)


def _common(shapes: Sequence[Shape]) -> Shape:
    return tuple(UNKNOWN if is_tentative(size) else size for size in reduce(common, shapes))


def _known_run(shapes: Sequence[Shape]) -> Shape:
    """The first sizes that the shapes share, up to the last that is known."""
    sizes = _common(shapes)
    return sizes[: max((i + 1 for i, size in enumerate(sizes) if size is not UNKNOWN), default=0)]


def _same(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(x is not UNKNOWN and x == y for x, y in zip(a, b))
