"""The usual call, which is just like the one before, as straight-line Python.

The general route builds a signature, looks it up and loops over guards. That takes longer than the
kernels of a small step do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from threading import get_ident
from typing import Any

from shapetape._compiler.jit.guards import Guard, Guards, Names, Place, conditions
from shapetape._compiler.jit.signature import Held, whole_parts
from shapetape._core.turns import once_written, turns, wait_for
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
    except Exception:
        return OUTDATED
    {run}
    if outputs is None:
        return OUTDATED
    {writes}
    return rebuild(outputs, ({tensors}))
"""
# `in_turn`, written out: calling it would add a tenth to a small step.
_IN_TURN = """
    ticket = object()
    try:
        turns[ticket] = get_ident(), (ids := {ids})
        if len(turns) > 1:
            wait_for(ids, to_read=False)
        outputs = run({arrays})
        turns.pop(ticket, None)
    except BaseException:
        turns.pop(ticket, None)
        raise
"""


def no_shortcut(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The shortcut that never applies."""
    return OUTDATED


class ShortcutWriter:
    """Collects the conditions under which a replay holds, given the places of its varying arguments."""

    def __init__(self, varying: Mapping[int, Place]) -> None:
        self._names = Names(
            OUTDATED=OUTDATED, turns=turns, get_ident=get_ident, wait_for=wait_for, once_written=once_written
        )
        self._name = self._names.of
        self._varying = varying
        self._leaves = 0
        self._writes: list[str] = []
        self._conditions: list[str] = []
        self._tensors: list[str] = []

    def require_like(self, source: str, tree: Any) -> None:
        """The expression `source` must be nested like `tree`, with like tensors and the same other leaves.

        The runner checks dtypes and devices.
        """
        found = whole_parts(tree)
        varying = self._varying.get(self._leaves) if found is None else None
        self._leaves += found is None
        if varying is None and (type(tree) is Held or (found is None and not isinstance(tree, Value))):
            self._conditions.append(f"{source} is {self._name(tree.thing if found else tree)}")
            return
        local = f"x{len(self._conditions)}"
        if source.isidentifier():
            local = source  # `args` or `kwargs`, whose types are fixed.
        else:
            self._conditions.append(f"type({local} := {source}) is {self._name(type(tree))}")
        if varying is not None:
            self._conditions.append(f"not {self._write(varying, local)}")
        elif found is None:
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
            if hasattr(tree, "__dict__"):
                self._conditions.append(f"len({local}.__dict__) == {len(vars(tree))}")
            for name, child in zip(found[1], found[0]):  # type: ignore[call-overload]
                self.require_like(f"getattr({local}, {self._name(name)})", child)
        else:
            self._conditions.append("False")

    def require_unrelated(self, known_ids: set[int]) -> None:
        """The tensors so far must have ids that differ from each other and from `known_ids`."""
        ids = [f"{tensor}._id" for tensor in self._tensors]
        self._conditions += [f"{id} not in {self._name(known_ids)}" for id in ids]
        if len(ids) == 2:
            self._conditions.append(" != ".join(ids))
        elif len(ids) > 2:
            self._conditions.append(f"len({{{', '.join(ids)}}}) == {len(ids)}")

    def require_guards(self, guards: Guards) -> None:
        """Each of `guards` must hold."""
        self._conditions.append(f"{self._name(guards.generated())}()")

    def assign(self, writes: Sequence[tuple[Place, object]]) -> None:
        """After the replay, give each place its value."""
        for place, value in writes:
            (is_set,) = conditions([Guard(place, value)], self._names)
            write = self._write(place, self._name(value))
            self._writes.append(f"try: {is_set} or {write}\n    except Exception: {write}")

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
        arrays = f"({''.join(f'{name}._data, ' for name in inputs)})"
        if not updated:
            call = f"outputs = run(once_written({arrays}, {self._name(tuple(x._id for x in state))}))"
        else:
            # The ids of the state are known already, and are too many to look up at each call.
            count = len(self._tensors)
            known = self._name(tuple(state[at - count]._id for at in updated if at >= count))
            given = "".join(f" + ({inputs[at]}._id,)" for at in updated if at < count)
            call = _IN_TURN.format(ids=known + given, arrays=arrays).strip()
        source = _TEMPLATE.format(
            conditions=" and ".join(self._conditions),
            run=call,
            writes="\n    ".join(self._writes),
            tensors="".join(f"{name}, " for name in self._tensors),
        )
        self._names.update(run=run, rebuild=rebuild)
        shortcut: Shortcut = self._names.define("shortcut", source)
        return shortcut

    def _write(self, place: Place, value: str) -> str:
        return f"{self._name(place.put)}({self._name(place.owner)}, {self._name(place.key)}, {value})"
