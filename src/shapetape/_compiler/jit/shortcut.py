"""The usual call, which is just like the one before, as straight-line Python.

The general route builds a signature, looks it up and loops over guards. That takes longer than the
kernels of a small step do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from shapetape._compiler.jit.variables import UNBOUND_ERRORS
from shapetape._core.trees import parts
from shapetape._core.turns import in_turn
from shapetape._core.value import Value

# What a replay gives when it does not hold for a call. Nothing has happened.
OUTDATED: Any = object()

# (args, kwargs) -> the result, or OUTDATED.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_TEMPLATE = """
def shortcut(args, kwargs):
    try:
        if not ({conditions}):
            return OUTDATED
    except UNBOUND_ERRORS:
        return OUTDATED
    outputs = {run}
    return OUTDATED if outputs is None else rebuild(outputs, ({tensors}))
"""


def no_shortcut(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The shortcut that never applies."""
    return OUTDATED


class ShortcutWriter:
    """Collects the conditions under which a replay holds. Objects enter by name, never as text."""

    def __init__(self) -> None:
        self._objects: dict[str, object] = {"OUTDATED": OUTDATED, "UNBOUND_ERRORS": UNBOUND_ERRORS}
        self._conditions: list[str] = []
        self._tensors: list[str] = []

    def require_like(self, source: str, tree: Any) -> None:
        """The expression `source` must be nested like `tree`, with like tensors and the same other leaves.

        The runner checks dtypes and devices.
        """
        found = parts(tree)
        if found is None and not isinstance(tree, Value):
            self._conditions.append(f"{source} is {self._name(tree)}")
            return
        local = f"x{len(self._conditions)}"
        self._conditions.append(f"type({local} := {source}) is {self._name(type(tree))}")
        if found is None:
            self._tensors.append(local)
            for slot in ("_axes", "_tape", "_origin"):
                self._conditions.append(f"{local}.{slot} is {self._name(getattr(tree, slot))}")
        elif isinstance(tree, (tuple, list)):
            self._conditions.append(f"len({local}) == {len(tree)}")
            for position, child in enumerate(tree):
                self.require_like(f"{local}[{position}]", child)
        elif isinstance(tree, dict):
            self._conditions.append(
                f"tuple({local}) == {self._name(tuple(tree))}" if tree else f"not {local}"
            )
            for key, child in tree.items():
                self.require_like(f"{local}[{self._name(key)}]", child)
        elif dataclasses.is_dataclass(tree):
            for field in dataclasses.fields(tree):
                self.require_like(f"getattr({local}, {self._name(field.name)})", getattr(tree, field.name))
        else:
            self._conditions.append("False")

    def require_unrelated(self, known_ids: set[int]) -> None:
        """The tensors so far must have ids that differ from each other and from `known_ids`."""
        ids = [f"{tensor}._id" for tensor in self._tensors]
        self._conditions += [f"{id} not in {self._name(known_ids)}" for id in ids]
        if len(ids) > 1:
            self._conditions.append(f"len({{{', '.join(ids)}}}) == {len(ids)}")

    def require_attribute(self, owner: object, attribute: str, expected: object) -> None:
        """The attribute, whose name is one of the library's own, must equal `expected`."""
        self._conditions.append(f"{self._name(owner)}.{attribute} == {self._name(expected)}")

    def require_variable(self, read: Callable[[], object], expected: object) -> None:
        """`read()` must be the very object `expected`."""
        self._conditions.append(f"{self._name(read)}() is {self._name(expected)}")

    def finish(
        self,
        state: Sequence[Value],
        run: Callable[..., Any],
        rebuild: Callable[..., Any],
        updated: Sequence[int],
    ) -> Shortcut:
        """The function that checks the conditions and then replays, in a turn with the `updated` inputs."""
        if "False" in self._conditions:
            return no_shortcut
        inputs = [*self._tensors, *map(self._name, state)]
        call = f"run(({''.join(f'{name}._data, ' for name in inputs)}))"
        if updated:
            # The ids of the state are known already, and are too many to look up at each call.
            count = len(self._tensors)
            known = self._name(tuple(state[at - count]._id for at in updated if at >= count))
            given = "".join(f" + ({inputs[at]}._id,)" for at in updated if at < count)
            call = f"in_turn({known}{given}, lambda: {call})"
        source = _TEMPLATE.format(
            conditions=" and ".join(self._conditions),
            run=call,
            tensors="".join(f"{name}, " for name in self._tensors),
        )
        namespace: dict[str, Any] = {**self._objects, "run": run, "rebuild": rebuild, "in_turn": in_turn}
        exec(source, namespace)
        shortcut: Shortcut = namespace.pop("shortcut")
        return shortcut

    def _name(self, thing: object) -> str:
        name = f"o{id(thing)}"
        self._objects[name] = thing
        return name
