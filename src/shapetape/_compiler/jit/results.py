"""Rebuilding what a function returned, around the arrays of each replay."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shapetape._autodiff import Gradients, GradientTape
from shapetape._compiler.jit.signature import leaves_of
from shapetape._compiler.jit.watch.numbers import ordinary
from shapetape._core.context import SymbolicArray
from shapetape._core.errors import NeedsTape
from shapetape._core.identity import next_id
from shapetape._core.origins import CONSTANT, Origin
from shapetape._core.trees import Structure
from shapetape._core.value import Box, Inferred, Value, new_value
from shapetape._devices import Array
from shapetape._graph.tracer import Recording

# (the graph's outputs, the call's tensor arguments) -> the result.
Rebuild = Callable[[Sequence[Array], Sequence[Value]], Any]
# The same for one leaf, given also the id that each captured id stands for in this call.
_Part = Callable[[Sequence[Array], Sequence[Any], dict[int, int]], Any]


def plan_result(result: Any, recording: Recording) -> Rebuild:
    """Make the tensors in `result` outputs of the graph, and return how to put it together again.

    A new tensor has a new id at each call. An id or an origin that came from an argument comes from that
    call's argument, also where the id is a key of `Gradients`.
    """
    leaves, structure = leaves_of(result)
    parts = [_plan_leaf(ordinary(leaf), recording) for leaf in leaves]
    argument_ids = [stand_in._id for stand_in in recording.stand_ins]
    new_ids = {leaf._id for leaf in leaves if isinstance(leaf, Value) and leaf._id > recording.first_id}
    has_keys = any(gradient_keys(structure))

    if (
        isinstance(result, Value)
        and new_ids
        and not any(x._origin or _mark_of(x) for x in recording.stand_ins)
    ):
        axes, tape, origin, notes = result._axes, result._tape, _outside(result._origin), result._notes
        if isinstance(result._data, SymbolicArray):
            return lambda outputs, arguments: new_value(outputs[0], axes, tape, origin, None, notes)

    def rebuild(outputs: Sequence[Array], arguments: Sequence[Value]) -> Any:
        ids = {old: next_id() for old in new_ids}
        for old, argument in zip(argument_ids, arguments):
            ids[old] = argument._id
        tree = _with_ids(structure, ids) if has_keys else structure
        return tree.unflatten([part(outputs, arguments, ids) for part in parts])

    return rebuild


def gradient_keys(structure: Structure) -> Iterator[int]:
    """The ids by which the `Gradients` in a tree are keyed."""
    if structure.container is Gradients:
        yield from structure.keys  # type: ignore[misc]
    for child in structure.children:
        yield from gradient_keys(child)


def _with_ids(structure: Structure, ids: dict[int, int]) -> Structure:
    if structure.container is Gradients:
        return structure._replace(keys=tuple([ids.get(key, key) for key in gradient_keys(structure)]))
    return structure._replace(children=tuple([_with_ids(child, ids) for child in structure.children]))


def _plan_leaf(leaf: Any, recording: Recording) -> _Part:
    if isinstance(leaf, Value):
        if isinstance(leaf._data, Box):
            raise NeedsTape(None)
        if isinstance(leaf._tape, GradientTape) and not leaf._tape.spent:
            raise NeedsTape("it returns a taped tensor")
        position = next((n for n, stand_in in enumerate(recording.stand_ins) if leaf is stand_in), None)
        if position is not None:
            return lambda outputs, arguments, ids: arguments[position]
        if isinstance(leaf._data, SymbolicArray):
            return _plan_tensor(leaf, recording)
    return lambda outputs, arguments, ids: leaf


def _plan_tensor(tensor: Value, recording: Recording) -> _Part:
    output = len(recording.graph.outputs)
    recording.graph.outputs.append(recording.node(tensor._data, "compile"))
    old_id, axes, tape, origin, notes = tensor._id, tensor._axes, tensor._tape, tensor._origin, tensor._notes
    origins = enumerate(stand_in._origin for stand_in in recording.stand_ins)
    parent = next((n for n, x in origins if origin and x and _stems_from(origin, x)), None)
    is_computed = parent is not None and origin is not recording.stand_ins[parent]._origin
    origin = _outside(origin)
    mark = _mark_of(tensor)
    is_marked_by_argument = mark is not None and any(_mark_of(x) is mark for x in recording.stand_ins)

    def part(outputs: Sequence[Array], arguments: Sequence[Any], ids: dict[int, int]) -> Any:
        own = origin
        if parent is not None:
            own = arguments[parent]._origin.lost if is_computed else arguments[parent]._origin
        written = next(filter(None, map(_mark_of, arguments)), None) if is_marked_by_argument else notes
        return new_value(outputs[output], axes, tape, own, ids.get(old_id, old_id), written)

    return part


def _mark_of(tensor: Value) -> Inferred | None:
    return tensor._notes.passed_on if isinstance(tensor._notes, Inferred) else None


def _stems_from(origin: Origin, argument: Origin) -> bool:
    return argument is not CONSTANT and (origin.source or origin) is (argument.source or argument)


def _outside(origin: Origin | None) -> Origin | None:
    """A result's origin once the call is over. What it remembers of parameters is in symbols, so is lost."""
    return origin.lost if origin and origin.source else origin
