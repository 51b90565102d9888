"""Any number of axes in one place of a shape, as `*Lead` is in `tuple[*Lead, D]`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVarTuple, Unpack, get_args, get_origin

import typing_extensions


def unpacked(form: Any) -> Any:
    """What follows the star of `*Lead` or `*tuple[int, ...]`; None for a form without one."""
    if get_origin(form) in (Unpack, typing_extensions.Unpack):
        return get_args(form)[0]
    return tuple[get_args(form)] if getattr(form, "__unpacked__", False) else None  # type: ignore[misc]


def flattened(forms: Iterable[Any]) -> tuple[Any, ...]:
    """`forms` with the items of each `*tuple[A, B]` in its place."""
    found: list[Any] = []
    for form in forms:
        inner = unpacked(form)
        is_fixed = get_origin(inner) is tuple and ... not in get_args(inner)
        found += flattened(get_args(inner)) if is_fixed else [form]
    return tuple(found)


def star_position(forms: Sequence[Any]) -> int | None:
    """Which of `forms` stands for any number of items."""
    return next((position for position, form in enumerate(forms) if unpacked(form) is not None), None)


def starred(forms: Sequence[Any], items: Sequence[Any]) -> dict[TypeVarTuple, tuple[Any, ...]]:
    """The type variable tuple among `forms` with the items it takes, if there is one and they are enough."""
    start = star_position(forms)
    if start is None or len(items) < len(forms) - 1:
        return {}
    variable, count = unpacked(forms[start]), len(items) - len(forms) + 1
    return {variable: tuple(items[start : start + count])} if isinstance(variable, TypeVarTuple) else {}


def spread(forms: Sequence[Any], count: int) -> tuple[Any, ...]:
    """One form for each of `count` items: `Any` for each that the star takes."""
    start = star_position(forms)
    if start is None:
        return tuple(forms)
    return (*forms[:start], *[Any] * (count - len(forms) + 1), *forms[start + 1 :])
