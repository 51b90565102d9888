"""Matrix products and convolutions, each as contractions."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from shapetape._kernels.cuda.code import Scratch, Stage
from shapetape._kernels.cuda.contraction import Contraction, contraction_stages
from shapetape._kernels.specs.access import Access, Epilogue, Store
from shapetape._kernels.specs.convolution import Convolution, Correlation, Phase
from shapetape._kernels.specs.expression import input_
from shapetape._kernels.specs.product import MatrixProduct


def product_stages(product: MatrixProduct, scratch: Scratch) -> list[Stage]:
    """The kernel of a batched matrix product."""
    *batch, by_depth, by_column = product.right.strides
    right = _along(product.right, *batch, by_column, by_depth)
    sizes = (product.rows,), (product.columns,), (product.depth,)
    return contraction_stages(
        Contraction(product.batch, *sizes, product.left, right, product.epilogue), scratch
    )


def convolution_stages(convolution: Convolution, scratch: Scratch) -> list[Stage]:
    """The kernel of a convolution, or a transposed one: a contraction for each pair of phases."""
    phases = itertools.product(convolution.down.phases, convolution.across.phases)
    return [stage for pair in phases for stage in contraction_stages(_phase(convolution, *pair), scratch)]


def _phase(convolution: Convolution, vertical: Phase, horizontal: Phase) -> Contraction:
    """Groups are the batch, pixels the rows, outputs the columns, and taps and inputs the depth."""
    groups, inputs, outputs = convolution.channels
    down, across, bias = convolution.down, convolution.across, convolution.bias
    image, channel, row, column = convolution.source.strides
    left = _along(
        convolution.source,
        inputs * channel,
        *(image, down.source_step * row, across.source_step * column),
        *(down.source_tap_step * row, across.source_tap_step * column, channel),
        start=vertical.first_source * row + horizontal.first_source * column,
    )
    group, output, by_input, tap_row, tap_column = convolution.weight.strides
    right = _along(
        convolution.weight,
        *(group, output, down.tap_step * tap_row, across.tap_step * tap_column, by_input),
        start=vertical.first_tap * tap_row + horizontal.first_tap * tap_column,
    )

    def in_phase(access: Access) -> Access:
        image, row, column, channel = access.strides
        strides = (outputs * channel, image, down.result_step * row, across.result_step * column, channel)
        return _along(access, *strides, start=vertical.first_result * row + horizontal.first_result * column)

    return Contraction(
        (groups,),
        (convolution.batch, vertical.results, horizontal.results),
        (outputs,),
        (vertical.taps, horizontal.taps, inputs),
        left,
        right,
        _moved(convolution.epilogue, in_phase),
        bias and in_phase(_along(bias, 0, 0, 0, bias.strides[0])),
    )


def correlation_stages(correlation: Correlation, scratch: Scratch) -> list[Stage]:
    """A weight's gradient. Outputs are the rows, taps and inputs the columns, and pixels the depth."""
    groups, inputs, outputs = correlation.channels
    windows, result = correlation.windows, correlation.result
    image, channel, row, column = correlation.change.strides
    left = _along(correlation.change, outputs * channel, channel, image, row, column)
    image, channel, row, column = correlation.source.strides
    right = _along(
        correlation.source,
        inputs * channel,
        *(windows.down.dilation * row, windows.across.dilation * column, channel),
        *(image, windows.down.stride * row, windows.across.stride * column),
    )
    output, by_input, tap_row, tap_column = result.strides
    target = _along(result, outputs * output, output, tap_row, tap_column, by_input)
    epilogue = Epilogue((), (Store(target, input_(0, result.dtype)),))
    columns, depth = (*windows.kernel, inputs), (correlation.batch, *windows.grid)
    return contraction_stages(
        Contraction((groups,), (outputs,), columns, depth, left, right, epilogue), scratch
    )


def _along(access: Access, *strides: int, start: int = 0) -> Access:
    return replace(access, strides=strides, offset=access.offset + start)


def _moved(epilogue: Epilogue, move: Callable[[Access], Access]) -> Epilogue:
    stores = (Store(move(store.target), store.value) for store in epilogue.stores)
    return Epilogue(tuple(map(move, epilogue.loads)), tuple(stores))
