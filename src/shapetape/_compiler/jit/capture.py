"""Running a function once on stand-ins, for its graph and its guards."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, cast

from shapetape._autodiff import Gradients
from shapetape._compiler.jit.results import gradient_keys, plan_result
from shapetape._compiler.jit.signature import Held, describe_call, leaves_of, whole_parts
from shapetape._compiler.jit.varying import VaryingPlaces
from shapetape._compiler.jit.watch.numbers import Numbers
from shapetape._compiler.jit.watch.reads import Reads
from shapetape._compiler.jit.watch.watcher import Watcher
from shapetape._core.context import tracing
from shapetape._core.errors import CaptureError
from shapetape._core.trees import Structure
from shapetape._core.value import Value
from shapetape._graph.tracer import Recording


class CapturedCall:
    """What one call did. Its Python has run, but no tensor has changed yet.

    Given `borrowed`, the reads of a call that it should repeat and that one's outline, it is not followed.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        varying: VaryingPlaces,
        borrowed: tuple[Reads, Hashable] | None = None,
    ) -> None:
        self.call = describe_call(args, kwargs)
        self.varying = varying
        leaves, structure = leaves_of((args, kwargs))
        arguments = [leaf for leaf in leaves if isinstance(leaf, Value)]
        recording = Recording(arguments)
        watcher = None if borrowed else Watcher((*varying.outside, *varying.arguments.values()))
        numbers = watcher.numbers if watcher else Numbers(())
        try:
            self._record(function, leaves, structure, recording, watcher)
            self.reads = (
                borrowed[0] if borrowed else Reads(cast(Watcher, watcher), varying.arguments.values())
            )
        except BaseException:
            recording.abandon()
            raise
        finally:
            numbers.restore()
        del watcher
        self.writes = self.reads.writes
        # The ids that the function knows, other than through its tensor arguments.
        self.known_ids = {*gradient_keys(structure), *self.reads.gradient_ids}

        recording.finish()
        self.graph, self.state, self.new_origins = recording.graph, recording.state, recording.new_origins
        self.kept = list(enumerate(recording.kept_outside(), len(self.graph.outputs)))
        self.graph.outputs += [recording.node(tensor._data, "compile") for _, tensor in self.kept]
        # Why the next call would not do the same, if that is certain.
        self.single_use = next((f"it changes {name}" for name in self.reads.advanced), None)
        if self.reads.has_gaps:
            self.single_use = "other code got in the way of following it"
        self.outline = tuple(node.primitive for node in self.graph.nodes()), tuple(map(id, self.state))
        if borrowed and not (borrowed[1] == self.outline and self.reads.are_repeated()):
            self.single_use, self.writes = "it does something else at these sizes", []
        count = len(arguments)
        if any(self.state[at - count]._id > recording.first_id for at in self.graph.updates if at >= count):
            self.single_use = "it creates the state that it updates, such as an optimiser"
        if self.kept:
            self.single_use = "it keeps a tensor that it made, instead of returning it or using copy_"
        if self.single_use:
            numbers.freeze()

    def _record(
        self,
        function: Callable[..., Any],
        leaves: Sequence[Any],
        structure: Structure,
        recording: Recording,
        watcher: Watcher | None,
    ) -> None:
        """Call the function on stand-ins, in new containers of the given structure."""
        stand_ins = iter(recording.stand_ins)
        leaves = [next(stand_ins) if isinstance(x, Value) else x for x in leaves]
        for position, place in self.varying.arguments.items():
            leaves[position] = place.read()
        args, kwargs = given = structure.unflatten(leaves)
        containers = list(_containers(given))
        for leaf in (*leaves, *(x.thing for x, _ in containers if type(x) is Held)):
            if watcher and not isinstance(leaf, Value):
                watcher.outside.add(leaf, f"the {type(leaf).__name__} argument")
        with tracing(recording, ()):
            result = watcher.run(function, args, kwargs) if watcher else function(*args, **kwargs)
            edited = [x for x, before in containers if _is_edited(x, before)]
            if not all(type(x) is Gradients for x in edited):
                raise CaptureError(
                    "a compiled function cannot change a list, dict or dataclass that it was given, "
                    "because it gets a copy; return the new one, or edit the tensors in it with copy_"
                )
            # The positions of the `Gradients` arguments that it edits, which follow its result.
            self.edited = [n for n, x in enumerate(gradients_in(given)) if x in edited]
            self.plain_results = [x for x in leaves_of(result)[0] if not isinstance(x, Value)]
            self.rebuild = plan_result((result, edited) if edited else result, recording)


def gradients_in(tree: Any) -> list[Gradients]:
    """The `Gradients` in a tree, in order."""
    return [x for x, _ in _containers(tree) if type(x) is Gradients]


def _containers(tree: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in a tree, with what it holds now."""
    if (found := _holdings(tree)) is not None:
        yield tree, found
        for child in () if type(tree) is Gradients else found[0]:
            yield from _containers(child)


def _holdings(tree: Any) -> tuple[list[Any], Any] | None:
    if type(tree) is Gradients:
        return list(tree._arrays.values()), tuple(tree._arrays)
    found = whole_parts(tree)
    return found and (list(found[0]), found[1])


def _is_edited(container: Any, before: tuple[list[Any], Any]) -> bool:
    children, keys = before
    if dataclasses.is_dataclass(container) and not hasattr(container, "_tree_parts"):
        # It may gain an attribute, as from a `cached_property`.
        held = (x.thing if type(x) is Held else x for x in children)
        return any(getattr(container, name, None) is not x for name, x in zip(keys, held))
    now = _holdings(container) or ([], None)
    return now[1] != keys or len(now[0]) != len(children) or not all(map(operator.is_, now[0], children))
