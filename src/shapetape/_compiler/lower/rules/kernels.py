"""The primitives that have kernels of their own, whose planning stands beside their kernel specs."""

from __future__ import annotations

from collections.abc import Callable

from shapetape._compiler.lower.registry import register_lowering
from shapetape._core.primitive import Primitive
from shapetape._kernels.specs.attention import plan_attention, plan_gradient
from shapetape._kernels.specs.convolution import (
    plan_convolution,
    plan_correlation,
    plan_correlations,
    plan_transposed,
)
from shapetape._kernels.specs.pooling import plan_max_pool, plan_unpick, plan_winners
from shapetape._kernels.specs.sequences import plan_running_sum, plan_selection
from shapetape._kernels.specs.view import View
from shapetape._primitives import attention, convolution, pooling, reductions, sorting


def _register(primitive: Primitive, plan: Callable[..., View | None]) -> None:
    register_lowering(primitive)(lambda context, _, *operands, **params: plan(context, *operands, **params))


_register(attention.attention, plan_attention)
_register(attention.attention_gradient, plan_gradient)
_register(convolution.convolve, plan_convolution)
_register(convolution.convolve_transposed, plan_transposed)
_register(convolution.correlate, plan_correlation)
_register(convolution.correlate_each, plan_correlations)
_register(pooling.max_pool, plan_max_pool)
_register(pooling.winners, plan_winners)
_register(pooling.unpick, plan_unpick)
_register(reductions.cumsum, plan_running_sum)
_register(sorting.argsort, plan_selection)
