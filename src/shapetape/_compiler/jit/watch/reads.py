"""What following one call has found."""

from __future__ import annotations

from collections.abc import Iterable

from shapetape._autodiff import Gradients
from shapetape._compiler.jit.guards import Guard, Guards, Place
from shapetape._compiler.jit.watch.numbers import ordinary
from shapetape._compiler.jit.watch.uses import Depth
from shapetape._compiler.jit.watch.watcher import Watcher
from shapetape._kernels.cpu.runtime.threads import get_num_threads

# The thread count decides how work is divided.
_THREADS = Place("the number of threads", get_num_threads, None, lambda get, _: get(), source="{0}()")


class Reads:
    """Made just after the call, from its watcher and the places of its varying arguments."""

    def __init__(self, watcher: Watcher, arguments: Iterable[Place]) -> None:
        outside, numbers = watcher.outside, watcher.numbers
        self.doubts = list(outside.doubts)
        self.has_gaps, self.trail = watcher.has_gaps, watcher.trail
        self.writes = [(place, ordinary(place.read())) for place in outside.writes.values()]
        for place, _ in self.writes:
            # Each replay assigns this very object, so it must stay as the function made it.
            outside.add(value := place.read(), place.name)
            watcher.uses.use(value, Depth.DATA)
        for place in arguments:
            # An integer that nothing computes with may be meant to tell calls apart, as it is in a signature.
            if isinstance(place.read(), int) and place.identity not in numbers.used:
                numbers.pin(place.read())
        self.pinned = numbers.pinned
        read = outside.guards.values()
        self.guards = Guards(
            [*map(numbers.relaxed, read), *numbers.guards, Guard(_THREADS, get_num_threads())]
        )
        # What the function changes after reading it, so that the next call starts from something else.
        self.advanced = [guard.place.name for guard in read if not guard.holds()]
        self.tallies = [guard.place.name for guard in outside.tallies.values() if guard.place.put is not None]
        gradients = [x for x, _ in outside.objects.values() if type(x) is Gradients]
        self.gradient_ids = {key for x in gradients for key in x._arrays}

    def are_repeated(self) -> bool:
        """Whether a call that was not followed has left everything as this one did."""
        return self.guards.hold() and all(Guard(*write).holds() for write in self.writes)
