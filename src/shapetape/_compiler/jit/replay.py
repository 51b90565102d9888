"""One capture of a function: when it still holds, and how it runs again."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from shapetape._compiler.jit.capture import CapturedCall, gradients_in
from shapetape._compiler.jit.shortcut import OUTDATED, Shortcut, ShortcutWriter, no_shortcut
from shapetape._compiler.runtime.backend import Runner, runner_for
from shapetape._compiler.runtime.plans import Plans
from shapetape._core.contents import owns_array
from shapetape._core.turns import in_turn, once_written
from shapetape._core.value import Value
from shapetape._devices import Array, copy_of, run_on
from shapetape._graph.interpreter import Interpreter, fits

_data_of = operator.attrgetter("_data")
_id_of = operator.attrgetter("_id")


class Replay:
    """A captured call, ready to run. It holds no tensor that was passed to that call."""

    def __init__(self, captured: CapturedCall, arguments: Sequence[Value], plans: Plans[Any]) -> None:
        self.call, self.guards, self.varying = captured.call, captured.reads.guards, captured.varying
        self.last_used = 0
        # What it does, as text, if captures are being verified.
        self.transcript: list[str] = []
        self._rebuild, self._edited, self._writes = captured.rebuild, captured.edited, captured.writes

        self._state = tuple(captured.state)
        self._state_objects = set(map(id, self._state))
        self._state_ids = {*map(_id_of, self._state), *captured.known_ids}
        self._new_origins = captured.new_origins
        self._overlap = self._overlap_with_state(arguments)

        graph = captured.graph
        self._inputs, self._updated, self._kept = graph.inputs, list(graph.updates), captured.kept
        runs_once = captured.single_use or captured.reads.doubts
        self._runner: Runner = Interpreter(graph) if runs_once else runner_for(graph, plans)
        # The same for captures that share a plan, and so differ at most in sizes and numbers.
        self.family: object = getattr(self._runner, "family", None) or object()
        self.shapes = tuple(x._data.shape for x in arguments)
        aliased = self._overlap or len(set(map(_id_of, arguments))) < len(arguments)
        is_plain = self._runner.in_place and not aliased and not self._new_origins
        self._shortcut: Shortcut | None = None if is_plain else no_shortcut

    def holds(self, arguments: Sequence[Value]) -> bool:
        """Whether this capture serves a call of its signature."""
        if not self.guards.hold():
            return False
        if self._overlap or not self._state_ids.isdisjoint(map(_id_of, arguments)):
            return self._overlap == self._overlap_with_state(arguments)
        return True

    def fits_state(self) -> bool:
        """Whether the state still has the dtypes and devices that it was captured with."""
        return fits(list(map(_data_of, self._state)), self._inputs[len(self._inputs) - len(self._state) :])

    def run(self, arguments: Sequence[Value], call: object) -> Any:
        """Do what the function did, and return its result, or `OUTDATED` if the state has changed type.

        `arguments` are the tensors in `call`, which is the pair of its arguments and its keywords.
        """
        tensors = (*arguments, *self._state)
        written = [tensors[position]._id for position in self._updated]
        result = in_turn(written, self._run, arguments, tensors) if written else self._run(arguments, tensors)
        if result is OUTDATED:
            return result
        for place, value in self._writes:
            place.write(value)
        if self._edited:
            result, edited = result
            given = gradients_in(call)
            for position, gradients in zip(self._edited, edited):
                given[position]._held = gradients._held
        return result

    def _run(self, arguments: Sequence[Value], tensors: Sequence[Value]) -> Any:
        runner = self._runner
        outputs = runner.run(once_written(tuple(map(_data_of, tensors)), [x._id for x in tensors]))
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
        """A faster `holds` and `run` in one, for calls like this one, for which the capture holds."""
        if self._shortcut is not None:
            return self._shortcut
        writer = ShortcutWriter(self.varying.arguments)
        writer.require_like("args", args)
        writer.require_like("kwargs", kwargs)
        writer.require_unrelated(self._state_ids)
        writer.require_guards(self.guards)
        writer.assign(self._writes)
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
