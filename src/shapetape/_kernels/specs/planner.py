"""What a heavy primitive sees of the compiler when it asks for a native kernel.

Its planning function, which `_compiler/lower/rules/kernels.py` registers, is
`(planner, *operands, **params) -> View | None`, where the operands are
views with any strides and no size of zero. It returns a view of its result in whatever layout suits
it, and element-wise work downstream keeps that layout. None declines, as for an unsupported dtype:
the primitive then runs through `expand` or its array kernel.

    def plan_convolution(planner, x, weight, stride):
        x = planner.arranged(x, CHANNELS_LAST)
        y = planner.allocate(shape, x.dtype, CHANNELS_LAST)
        describe = lambda x, weight, epilogue: Convolution(x, weight, stride, epilogue)
        planner.kernel_with_epilogue(describe, [x, weight], y.permuted(CHANNELS_LAST))
        return y

A kernel spec is a frozen dataclass that knows no back end. Each back end's catalogue maps its class to
a kernel, and a rule whose spec the back end lacks is undone as if it had declined.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import numpy as np

from shapetape._kernels.specs.view import Shape, View


class Planner(Protocol):
    """Adds buffers and kernels to a plan."""

    def allocate(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> View:
        """A new dense buffer, uninitialised, in `order` or else row-major."""

    def arranged(self, view: View, order: Sequence[int] | None = None) -> View:
        """`view` if it is dense in `order` (row-major by default), or else a copy that is."""

    def padded(self, view: View, before: Shape, after: Shape, order: Sequence[int] | None = None) -> View:
        """A dense copy with so many zeros before and after each axis. It fuses with what makes `view`."""

    def kernel(
        self, describe: Callable[..., Hashable], reads: Sequence[View], writes: Sequence[View]
    ) -> Sequence[View]:
        """Run the kernel `describe(*accesses)`, with an `Access` for each read and then each write.

        The accesses have the strides of the views, and slots that count from zero in that order. Use the
        returned views in place of `writes`: an equal kernel spec of the same reads gives those of the
        first request, so primitives that are each one result of a shared kernel can all ask for it.
        """

    def kernel_with_epilogue(
        self, describe: Callable[..., Hashable], reads: Sequence[View], result: View
    ) -> None:
        """Run the kernel `describe(*accesses, epilogue)`, with an `Access` for each read.

        The `Epilogue` has the axes of `result`, a row-major view of a whole new buffer, and the slots
        after those of the reads. It holds whatever element-wise work the compiler could fuse.
        """
