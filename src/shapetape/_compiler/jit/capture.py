"""Running a function once on stand-ins, for its graph and its guards."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from shapetape._autodiff import Gradients
from shapetape._compiler.jit.guards import Guard, Place
from shapetape._compiler.jit.results import gradient_keys, plan_result
from shapetape._compiler.jit.signature import Held, describe_call, leaves_of, whole_parts
from shapetape._compiler.jit.varying import VaryingPlaces
from shapetape._compiler.jit.watch.numbers import ordinary
from shapetape._compiler.jit.watch.uses import Depth
from shapetape._compiler.jit.watch.watcher import Watcher
from shapetape._core.context import tracing
from shapetape._core.errors import CaptureError
from shapetape._core.trees import Structure
from shapetape._core.value import Value
from shapetape._graph.tracer import Recording
from shapetape._kernels.cpu.runtime.threads import get_num_threads

# The thread count decides how work is divided.
_THREADS = Place("the number of threads", get_num_threads, None, lambda get, _: get(), source="{0}()")


class CapturedCall:
    """What one call did. Its Python has run, but no tensor has changed yet."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        varying: VaryingPlaces,
    ) -> None:
        self.call = describe_call(args, kwargs)
        self.varying = varying
        leaves, structure = leaves_of((args, kwargs))
        arguments = [leaf for leaf in leaves if isinstance(leaf, Value)]
        recording = Recording(arguments)
        watcher = Watcher((*varying.outside, *varying.arguments.values()))
        try:
            self._record(function, leaves, structure, recording, watcher)
            self._collect_guards(watcher)
        except BaseException:
            recording.abandon()
            raise
        finally:
            watcher.numbers.restore()
        # What the function changes after reading it, so that the next call starts from something else.
        before = list(map(watcher.numbers.restored, watcher.outside.guards.values()))
        self.advanced = [guard.place.name for guard in before if not guard.holds()]
        self.tallies = [x.place.name for x in watcher.outside.tallies.values() if x.place.put is not None]
        self.pinned = watcher.numbers.pinned
        # The ids that the function knows, other than through its tensor arguments.
        gradients = [x for x, _ in watcher.outside.objects.values() if type(x) is Gradients]
        self.known_ids = {*gradient_keys(structure), *(key for x in gradients for key in x._arrays)}
        freeze, has_gaps = watcher.numbers.freeze, watcher.has_gaps
        del watcher, before

        recording.finish()
        self.graph, self.state, self.new_origins = recording.graph, recording.state, recording.new_origins
        self.kept = list(enumerate(recording.kept_outside(), len(self.graph.outputs)))
        self.graph.outputs += [recording.node(tensor._data, "compile") for _, tensor in self.kept]
        # Why the next call would not do the same, if that is certain.
        self.single_use = f"it changes {self.advanced[0]}" if self.advanced else None
        if has_gaps:
            self.single_use = "other code got in the way of following it"
        count = len(arguments)
        if any(self.state[at - count]._id > recording.first_id for at in self.graph.updates if at >= count):
            self.single_use = "it creates the state that it updates, such as an optimiser"
        if self.kept:
            self.single_use = "it keeps a tensor that it made, instead of returning it or using copy_"
        if self.single_use:
            freeze()

    def _record(
        self,
        function: Callable[..., Any],
        leaves: Sequence[Any],
        structure: Structure,
        recording: Recording,
        watcher: Watcher,
    ) -> None:
        """Call the function on stand-ins, in new containers of the given structure."""
        stand_ins = iter(recording.stand_ins)
        leaves = [next(stand_ins) if isinstance(x, Value) else x for x in leaves]
        for position, place in self.varying.arguments.items():
            leaves[position] = place.read()
        args, kwargs = given = structure.unflatten(leaves)
        containers = list(_containers(given))
        for leaf in (*leaves, *(x.thing for x, _ in containers if type(x) is Held)):
            if not isinstance(leaf, Value):
                watcher.outside.add(leaf, f"the {type(leaf).__name__} argument")
        with tracing(recording, ()):
            result = watcher.run(function, args, kwargs)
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

    def _collect_guards(self, watcher: Watcher) -> None:
        outside, numbers = watcher.outside, watcher.numbers
        self.writes: list[tuple[Place, Any]] = []
        self.doubts = list(outside.doubts)
        for place in list(outside.writes.values()):
            # Each replay assigns this very object, so it must stay as the function made it.
            outside.add(value := place.read(), place.name)
            watcher.uses.use(value, Depth.DATA)
            self.writes.append((place, ordinary(value)))
        for place in self.varying.arguments.values():
            # An integer that nothing computes with may be meant to tell calls apart, as it is in a signature.
            if isinstance(place.read(), int) and place.identity not in numbers.used:
                numbers.pin(place.read())
        self.guards = [*map(numbers.relaxed, outside.guards.values()), *numbers.guards]
        self.guards.append(Guard(_THREADS, get_num_threads()))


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
