"""One capture of a function: when it still holds, and how it runs again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from shapetape._autodiff import Gradients
from shapetape._compiler.jit.results import Rebuild, gradient_keys, plan_result
from shapetape._compiler.jit.shortcut import OUTDATED, Shortcut, ShortcutWriter, no_shortcut
from shapetape._compiler.jit.signature import describe_call
from shapetape._compiler.jit.variables import UNBOUND_ERRORS, variables_of
from shapetape._compiler.runtime.backend import Runner, runner_for
from shapetape._core.contents import owns_array
from shapetape._core.context import tracing
from shapetape._core.errors import CaptureError
from shapetape._core.trees import Structure, flatten, parts
from shapetape._core.turns import in_turn
from shapetape._core.value import Value
from shapetape._devices import Array, copy_of, run_on
from shapetape._graph.interpreter import Interpreter, fits
from shapetape._graph.tracer import Recording
from shapetape._typing.calls import CallsForward

_data_of = operator.attrgetter("_data")
_id_of = operator.attrgetter("_id")


class Replay:
    """Captures one call when it is made. Nothing has changed until `run`.

    `settings` holds what guarded attributes were just before the call, as far as that is known. An
    attribute that the function saw otherwise is one that it sets itself, and needs no guard.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        settings: Mapping[tuple[int, str], Hashable],
    ) -> None:
        self.call = describe_call(args, kwargs)
        self.last_used = 0
        self.variables = variables_of(function, args, kwargs)
        leaves, structure = flatten((args, kwargs))
        arguments = [leaf for leaf in leaves if isinstance(leaf, Value)]
        recording = Recording(arguments)
        try:
            self._rebuild = _record(function, leaves, structure, recording)
        except BaseException:
            recording.abandon()
            raise
        # A module guards itself when it is called, but the function may use only its other methods.
        with tracing(recording, ()):
            for x in (getattr(function, "__self__", None), *leaves, *(x.value for x in self.variables)):
                if isinstance(x, CallsForward):
                    x._guard()  # type: ignore[attr-defined]
        recording.finish()

        self._guards = [
            x for key, x in recording.guards.items() if settings.get(key, x.expected) == x.expected
        ]
        self._state = tuple(recording.state)
        self._state_objects = set(map(id, self._state))
        # The ids that the function knows, other than through its tensor arguments.
        gradients = [x.value for x in self.variables if isinstance(x.value, Gradients)]
        keys = (*gradient_keys(structure), *gradient_keys(flatten(gradients)[1]))
        self._state_ids = {*map(_id_of, self._state), *keys}
        self._new_origins = recording.new_origins
        self._overlap = self._overlap_with_state(arguments)

        graph = recording.graph
        self._inputs, self._updated = graph.inputs, list(graph.updates)
        self._kept = list(enumerate(recording.kept_outside(), len(graph.outputs)))
        graph.outputs += [recording.node(tensor._data, "compile") for _, tensor in self._kept]
        # Why the next call would not do the same, if that is so.
        self.single_use = next((f"it changes {x.name}" for x in self.variables if x.has_changed()), None)
        updated = (self._state[at - len(arguments)] for at in graph.updates if at >= len(arguments))
        if any(tensor._id > recording.first_id for tensor in updated):
            self.single_use = "it creates the state that it updates, such as an optimiser"
        if self._kept:
            self.single_use = "it keeps a tensor that it made, instead of returning it or using copy_"
        self._runner: Runner = Interpreter(graph) if self.single_use else runner_for(graph)
        aliased = self._overlap or len(set(map(_id_of, arguments))) < len(arguments)
        is_plain = self._runner.in_place and not aliased and not self._new_origins
        self._shortcut: Shortcut | None = None if is_plain else no_shortcut

    def objection(self, arguments: Sequence[Value]) -> str | None:
        """Why this capture does not hold for a call of its signature, or None if it does."""
        for owner, attribute, expected in self._guards:
            if getattr(owner, attribute) != expected:
                return f"the settings of a {type(owner).__name__} changed"
        try:
            changed = [x for x in self.variables if x.read() is not x.value and x.has_changed()]
        except UNBOUND_ERRORS:
            changed = [x for x in self.variables if x.has_changed()]
        if changed:
            return f"{changed[0].name} changed"
        if self._overlap or not self._state_ids.isdisjoint(map(_id_of, arguments)):
            same = self._overlap == self._overlap_with_state(arguments)
            return None if same else "an argument is also part of its state"
        return None

    def settings(self) -> dict[tuple[int, str], Hashable]:
        """What the guarded attributes are now."""
        return {(id(owner), name): getattr(owner, name) for owner, name, _ in self._guards}

    def run(self, arguments: Sequence[Value]) -> Any:
        """Do what the function did, and return its result, or `OUTDATED` if the state has changed type."""
        tensors = (*arguments, *self._state)
        written = [tensors[position]._id for position in self._updated]
        return in_turn(written, self._run, arguments, tensors) if written else self._run(arguments, tensors)

    def _run(self, arguments: Sequence[Value], tensors: Sequence[Value]) -> Any:
        runner = self._runner
        outputs = runner.run(tuple(map(_data_of, tensors)))
        if outputs is None:
            if not fits(list(map(_data_of, tensors)), self._inputs):
                return OUTDATED
            outputs = runner.run(self._prepare(tensors), prepared=True)
            assert outputs is not None
        if not runner.in_place:
            for position, array in zip(self._updated, outputs[len(outputs) - len(self._updated) :]):
                tensors[position]._data = array
            for position, tensor in self._kept:
                tensor._data = outputs[position]
        if self._new_origins:
            for position, origin in self._new_origins.items():
                arguments[position]._origin = origin
        return self._rebuild(outputs, arguments)

    def shortcut(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Shortcut:
        """A faster `objection` and `run` in one, for calls like this one, to which there was no objection."""
        if self._shortcut is not None:
            return self._shortcut
        writer = ShortcutWriter()
        writer.require_like("args", args)
        writer.require_like("kwargs", kwargs)
        writer.require_unrelated(self._state_ids)
        for guard in self._guards:
            writer.require_attribute(*guard)
        for variable in self.variables:
            writer.require_variable(variable.read, variable.value)
        self._shortcut = writer.finish(self._state, self._runner.run, self._rebuild, self._updated)
        return self._shortcut

    def explain(self) -> str:
        """The runner's account of its work, timed on zeros and on copies of the state."""
        arguments = self._inputs[: len(self._inputs) - len(self._state)]
        zeros = [run_on(x.device, lambda xp, x=x: xp.zeros(x.shape, x.dtype)) for x in arguments]
        arrays = (*zeros, *(copy_of(tensor._data) for tensor in self._state))
        return self._runner.explain(arrays) if fits(arrays, self._inputs) else "outdated"

    def _prepare(self, tensors: Sequence[Value]) -> tuple[Array, ...]:
        """Give each tensor whose array is about to change one of its own, and lay all of them out."""
        for tensor in (tensors[position] for position in self._updated):
            owned = owns_array(tensor)
            tensor._data = self._runner.writable(tensor._data, owned)
        for tensor in self._state:
            if (laid_out := self._runner.readable(tensor._data)) is not tensor._data:
                tensor._data = laid_out
        return tuple(self._runner.readable(tensor._data) for tensor in tensors)

    def _overlap_with_state(self, arguments: Sequence[Value]) -> list[tuple[int, int, int | None]]:
        """The arguments that the function can also reach by itself, by their id or as the same object."""
        return [
            (position, x._id, id(x) if id(x) in self._state_objects else None)
            for position, x in enumerate(arguments)
            if x._id in self._state_ids
        ]


def _record(
    function: Callable[..., Any], leaves: Sequence[Any], structure: Structure, recording: Recording
) -> Rebuild:
    """Call the function on stand-ins, in new containers of the given structure."""
    stand_ins = iter(recording.stand_ins)
    args, kwargs = given = structure.unflatten(
        [next(stand_ins) if isinstance(x, Value) else x for x in leaves]
    )
    held = _holdings(given)
    with tracing(recording, ()):
        result = function(*args, **kwargs)
        now = _holdings(given)
        if len(now) != len(held) or not all(map(operator.is_, now, held)) or flatten(given)[1] != structure:
            raise CaptureError(
                "a compiled function cannot change a list, dict, dataclass or Gradients that it was given, "
                "because it gets a copy; return the new one, or edit the tensors in it with copy_"
            )
        return plan_result(result, recording)


def _holdings(tree: Any) -> list[object]:
    """What the containers in a tree hold."""
    if isinstance(tree, Gradients):
        return list(tree._arrays.values())
    found = parts(tree)
    return [tree] if found is None else [item for child in found[0] for item in _holdings(child)]
