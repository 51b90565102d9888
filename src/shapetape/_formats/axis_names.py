"""Axis names as text in a file. A name is looked up among the classes that exist, and never imported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shapetape._formats.stored import Stored
from shapetape._shapes import Dim


def names_of(shape: Sequence[int]) -> tuple[str | None, ...]:
    """The full name of each named axis."""
    return tuple(_full_name(type(size)) if isinstance(size, Dim) else None for size in shape)


def known_shape(stored: Stored) -> tuple[int, ...]:
    """The shape, named wherever this program has one class that the stored name can mean."""
    if not any(stored.names or ()):
        return stored.shape
    # In the order of their making, so the latest of a class that was defined twice wins.
    classes = {_full_name(axis): axis for axis in _subclasses(Dim)}

    def named(size: int, name: str) -> int:
        alike = [axis for full, axis in classes.items() if _short(full) == _short(name)]
        axis = classes.get(name) or (alike[0] if len(alike) == 1 else int)
        return axis(size)

    return tuple(named(size, name) if name else size for size, name in zip(stored.shape, stored.names or ()))


def comparable_shape(stored: Stored, expected: Sequence[object]) -> tuple[int, ...]:
    """The shape to check against the `Dim` classes in `expected`.

    Names count without their module, since the same class is `__main__.Batch` in one program and
    `train.Batch` in the next. Any other name gets a class of its own, so that it matches nothing.
    """
    classes = {x.__name__: x for x in expected if isinstance(x, type) and issubclass(x, Dim)}
    shape = list(known_shape(stored))
    for position, (name, form) in enumerate(zip(stored.names or (), expected)):
        if name and form in classes.values():
            axis = classes.get(_short(name)) or type(_short(name), (_Foreign,), {"__slots__": ()})
            shape[position] = axis(shape[position])
    return tuple(shape)


class _Foreign(Dim):
    """The base of the classes that only carry a file's name into an error."""

    __slots__ = ()


def _full_name(axis: type) -> str:
    return f"{axis.__module__}.{axis.__qualname__}"


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _subclasses(base: type[Dim]) -> Iterator[type[Dim]]:
    for axis in base.__subclasses__():
        if axis is not _Foreign:
            yield axis
            yield from _subclasses(axis)
