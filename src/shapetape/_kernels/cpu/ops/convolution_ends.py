"""Both ends of a convolution's kernel, whatever lies between: packing weights, and finishing pixels."""

from __future__ import annotations

from collections.abc import Sequence

from shapetape._kernels.cpu.kernel import buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.expressions import run_epilogue
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.ops.packing import pack, transposes
from shapetape._kernels.cpu.ops.prefetch import Stream
from shapetape._kernels.cpu.ops.tile import Matrix
from shapetape._kernels.cpu.ops.window_tile import Panel, Tiling, window
from shapetape._kernels.sizes import fixed
from shapetape._kernels.specs.convolution import Convolution, Walk
from shapetape._kernels.specs.windows import Slide

_POINT = Slide(0, 0, 1)


def _chosen(b: Builder, choices: Sequence[int], index: Index) -> Register:
    if None not in map(fixed, choices):
        return b.index(choices[0]) if len(set(choices)) == 1 else b.vector(choices, "int64").lane(index)
    value = b.index(choices[0])
    for number, choice in enumerate(choices[1:], 1):
        value = b.select(b.index(index).equals(number), choice, value)
    return value


class RunningPhase:
    """The phase of a walk that the running task has, and its positions."""

    def __init__(self, b: Builder, walk: Walk, index: Index):
        self.walk = walk
        fields = (_chosen(b, row, index) for row in zip(*walk.phases))
        self._result, self.results, self.taps, self._source, self._tap = fields

    def result(self, index: Register) -> Register:
        return self._result + index * self.walk.result_step

    def source(self, index: Register) -> Register:
        return self._source + index * self.walk.source_step

    def tap(self, index: Register) -> Register:
        return self._tap + index * self.walk.tap_step


def buffers_of(convolution: Convolution) -> tuple[str, ...]:
    """The dtype of each slot."""
    reads = [convolution.source, convolution.weight, *filter(None, [convolution.bias])]
    return buffer_dtypes(reads, convolution.epilogue)


def pack_weights(
    convolution: Convolution,
    pointers: Sequence[Pointer],
    tiling: Tiling,
    phases: Sequence[RunningPhase],
    panel: Panel,
    packed: Pointer,
) -> None:
    """Lay one panel's weights out by steps, in the order of `window`."""
    b, weight, width, (down, across) = packed.builder, convolution.weight, tiling.tile.columns, phases
    apart = weight.strides[0 if tiling.by_lane else 1]
    start = pointers[weight.slot] + panel.group * weight.strides[0] + panel.column * apart
    if down.walk.result_step == across.walk.result_step == 1 and apart == weight.strides[2] * tiling.inputs:
        # Each column's steps follow one another in the weight.
        depth = tiling.inputs * down.walk.phases[0].taps * across.walk.phases[0].taps
        if transposes((1, apart), depth, tiling.dtype):
            pack(start, (1, apart), depth, panel.columns, Matrix(packed, width), depth)
            return
    for step, channel, row, column in window(b, tiling.inputs, down.taps, across.taps):
        tap = start + b.offset((channel, down.tap(row), across.tap(column)), weight.strides[2:])
        for lane in b.loop(0, width, tiling.lanes):
            mask = b.first_lanes(panel.columns - lane, tiling.lanes)
            (packed + step * width + lane).store((tap + lane * apart).load(tiling.lanes, mask, apart))


def streams_of(
    convolution: Convolution,
    pointers: Sequence[Pointer],
    tiling: Tiling,
    phases: Sequence[RunningPhase],
    panels: tuple[Register, Register],
) -> list[Stream]:
    """What each result of a phase reads and writes, for a range of panels."""
    b, source, epilogue = panels[0].builder, convolution.source, convolution.epilogue
    zero, walks = b.index(0), [phase.walk for phase in phases]
    corner = pointers[source.slot] + b.offset([x.source(zero) for x in phases], source.strides[2:])
    # A transposed convolution walks its taps backwards, so only the first of them meets a new pixel.
    slides = [
        Slide(0, 0, x.phases[0].taps, x.source_step, x.source_tap_step) if x.source_tap_step > 0 else _POINT
        for x in walks
    ]
    streams = tiling.source_streams(corner, source.strides, panels, slides)
    first, channels = tiling.written(panels)
    for access in dict.fromkeys([*epilogue.loads, *(store.target for store in epilogue.stores)]):
        image, row, column, channel = access.strides
        if fixed(column) != 0 and fixed(channel) != 0:
            position = b.offset((0, *(x.result(zero) for x in phases), first), access.strides)
            steps = image, row * walks[0].result_step, column * walks[1].result_step
            streams.append(Stream(pointers[access.slot] + access.offset + position, steps, channels))
    return streams


def finish_pixel(
    convolution: Convolution,
    pointers: Sequence[Pointer],
    tiling: Tiling,
    panels: tuple[Register, Register],
    pixel: Sequence[Register],
    sums: Pointer,
) -> None:
    """Add the bias to one pixel's sums for a range of panels, and run the epilogue."""
    b, lanes = sums.builder, tiling.lanes
    first, final = tiling.panel(panels[0]).channel, tiling.panel(panels[1] - 1)
    stop, rest = final.channel + final.columns, tiling.channels % lanes
    whole = stop // lanes * lanes if rest else stop

    def finish(channel: Register, mask: Register | None) -> None:
        value = (sums + -first + channel).load(lanes)
        if bias := convolution.bias:
            (apart,) = bias.strides
            value += (pointers[bias.slot] + channel * apart).load(lanes, mask, apart)
        run_epilogue(convolution.epilogue, pointers, [*pixel, channel], value, mask)

    for channel in b.loop(first, whole, lanes):
        finish(channel, None)
    if rest:
        with b.when(whole < stop):
            finish(whole, b.first_lanes(rest, lanes))
