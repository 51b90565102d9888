"""Devices, streams and graphs. Work is done at once, unless it is captured."""

import itertools
import time
from types import SimpleNamespace

from tests.support.cupy_double import memory, state

_handles = itertools.count(100)

runtime = SimpleNamespace(
    getDeviceCount=lambda: state.DEVICES, getDevice=lambda: state.current.device, setDevice=state.select
)
driver = SimpleNamespace(ctxGetCurrent=lambda: int(state.current.has_context))
MemoryPointer, MemoryPool = memory.MemoryPointer, memory.MemoryPool


class Device:
    def __init__(self, device=None):
        self.id = state.current.device if device is None else device
        assert 0 <= self.id < state.DEVICES

    def __enter__(self):
        self._before = state.current.device
        state.select(self.id)
        return self

    def __exit__(self, *args):
        state.select(self._before)

    def synchronize(self):
        state.wait_for_device("synchronize")


class Graph:
    def __init__(self, launches):
        self._launches, self._device = launches, state.current.device

    def launch(self):
        assert state.current.device == self._device
        for launch in self._launches:
            launch()


class Stream:
    def __init__(self, *, non_blocking=False):
        self.ptr, self.launches = next(_handles), None
        self.awaited = []  # The stream of each event that this one has waited for.

    def __enter__(self):
        self._before, state.current.stream = state.current.stream, self
        return self

    def __exit__(self, *args):
        state.current.stream = self._before

    def synchronize(self):
        state.require_no_capture("synchronize")

    def wait_event(self, event):
        self.awaited.append(event.stream)

    def begin_capture(self):
        self.launches = []
        state.capturing.add(self)

    def end_capture(self):
        state.capturing.remove(self)
        graph, self.launches = Graph(self.launches), None
        return graph


class Event:
    def __init__(self, *, disable_timing=False):
        self.stream = None

    def record(self):
        self.time, self.stream = time.perf_counter(), get_current_stream()

    def synchronize(self):
        state.require_no_capture("synchronize")


def get_current_stream():
    return state.current.stream or Stream()


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event.time - start_event.time)
