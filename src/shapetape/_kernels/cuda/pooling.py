"""The GPU kernels of max pooling and of its gradient: one thread for each result."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from shapetape._kernels.cuda.code import THREADS, Code, Coordinate, Scratch, Stage, divided_up
from shapetape._kernels.cuda.scalars import register_type
from shapetape._kernels.specs.pooling import MaxPool, Unpick
from shapetape._kernels.specs.windows import Windows


def max_pool_stages(pool: MaxPool, _: Scratch) -> list[Stage]:
    """Each window's first NaN or else first maximum, and its tap."""
    code, kind, windows = Code(), register_type(pool.source.dtype), pool.windows
    shape = (pool.batch, *windows.grid, pool.channels)
    image, *window, channel = code.each_thread(shape)
    code.add(f"{kind} best = 0;", "int winner = -1;")
    with _each_tap(code, windows) as taps:
        pixel = [
            Coordinate(
                code.define("Index", f"{at.text} * {x.stride} + {tap} * {x.dilation} - {x.before}"), x.extent
            )
            for x, at, tap in zip(windows, window, taps)
        ]
        with code.block(f"if ({' && '.join(f'{x.text} >= 0 && {x.text} < {x.size}' for x in pixel)})"):
            value = code.define(kind, code.load(pool.source, [image, channel, *pixel]))
            with code.block(f"if (winner < 0 || {value} > best || ({value} != {value} && best == best))"):
                code.add(f"best = {value};", "winner = tap;")
    code.store(pool.result, [image, channel, *window], "best")
    code.store(pool.winners, [image, channel, *window], "winner")
    return [code.stage(divided_up(math.prod(shape), THREADS))]


def unpick_stages(unpick: Unpick, _: Scratch) -> list[Stage]:
    """Each element gathers from the windows that it won, so that no two threads write to one place."""
    code, windows = Code(), unpick.windows
    shape = (unpick.batch, *windows.image, unpick.channels)
    position = image, *pixel, channel = code.each_thread(shape)
    code.add(f"{register_type(unpick.source.dtype)} total = 0;")
    with _each_tap(code, windows) as taps:
        window, tests = [], []
        for x, at, tap in zip(windows, pixel, taps):
            distance = code.define("Index", f"{at.text} + {x.before} - {tap} * {x.dilation}")
            window.append(Coordinate(code.define("Index", f"{distance} / {x.stride}"), x.windows))
            tests += [f"{distance} >= 0", f"{distance} % {x.stride} == 0", f"{window[-1].text} < {x.windows}"]
        source = [image, channel, *window]
        with code.block(f"if ({' && '.join(tests)} && {code.load(unpick.winners, source)} == tap)"):
            code.add(f"total += {code.load(unpick.source, source)};")
    code.run_epilogue(unpick.epilogue, position, "total")
    return [code.stage(divided_up(math.prod(shape), THREADS))]


@contextlib.contextmanager
def _each_tap(code: Code, windows: Windows) -> Iterator[list[str]]:
    """A loop over `tap`, which gives its row and column in the window."""
    with code.block(f"for (int tap = 0; tap < {math.prod(windows.kernel)}; tap++)"):
        yield [coordinate.text for coordinate in code.unravel("tap", windows.kernel)]
