"""Where a plan comes from: a template made for other sizes, or the disk, or else the planner."""

from __future__ import annotations

import contextlib
import gc
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

from shapetape._compiler.runtime import stored
from shapetape._compiler.runtime.outline import Splitter, refilled
from shapetape._kernels.cpu.target import current_target
from shapetape._kernels.sizes import Size
from shapetape._kernels.templates import Templates

_Planned = TypeVar("_Planned")


class Plans(Generic[_Planned]):
    """What a planner gives for graphs, or for tuples of parameters. Those with one outline are a *family*.

    A family lasts as long as something else holds it.
    """

    def __init__(self) -> None:
        self._families: weakref.WeakValueDictionary[Hashable, Templates[_Planned]] = (
            weakref.WeakValueDictionary()
        )

    def get(
        self, tree: Any, plan: Callable[[Any], _Planned], kept: int, takes_sizes: bool = True
    ) -> tuple[_Planned, Templates[_Planned]]:
        """`plan(tree)`, and its family, of which the first `kept` results are kept on disk.

        The function is pure, and always the same one.
        """
        splitter = Splitter()
        outline, numbers = (current_target(), splitter.outline(tree)), splitter.numbers
        name = outline if takes_sizes else (outline, *numbers)
        family = self._families.get(name) or self._families.setdefault(name, Templates(learning=True))
        found = family.find(numbers)
        key = stored.key_of((outline, numbers)) if family.calls <= kept else None
        if found is None and key and (found := stored.load(key)):
            family.note(numbers)
            return found[0], family

        def build(given: list[Any]) -> _Planned:
            return plan(refilled(tree, given) if Size in map(type, given) else tree)

        with _without_collection():
            planned = found[0] if found else family.trace(numbers, build)
            if key:
                stored.store(key, planned)
        return planned, family


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Planning makes so many objects that the garbage collector would scan the whole heap, for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
