"""Replacements that make a primitive cheaper, or put it in terms that fuse. The table is at the end."""

from __future__ import annotations

import math

import numpy as np

from shapetape._compiler.passes import assembly
from shapetape._compiler.passes.assembly import assemble
from shapetape._compiler.passes.patterns import Filled, Number, Op, Rewrites, uniform_value
from shapetape._core.primitive import Operand, Primitive
from shapetape._devices import CPU
from shapetape._devices.dtypes import BOOL, FLOAT32, INT32, INT64, is_half, is_real
from shapetape._graph.graph import Node
from shapetape._primitives import arithmetic, bits, indexing, layout, pooling, products, reductions, replacing
from shapetape._primitives.arithmetic import add, eq, gt, lt, mul, ne, where
from shapetape._primitives.attention import attention, attention_gradient
from shapetape._primitives.layout import broadcast_to, reshape_to, with_size
from shapetape._primitives.pooling import unpick, winners
from shapetape._primitives.reductions import reduce_max, reduce_min, reduce_sum

_ELEMENTS_PER_SORTED_INDEX = 16
_REDUCTIONS = (reduce_sum, reduce_max, reduce_min, reductions.reduce_prod)
_FEW_QUERIES = 4

# `where(one_hot, values, 0)`, for a mask that is true once along `axis`: its sum along it is `values`.
_spread = Primitive(
    "where",
    kernel=lambda xp, one_hot, values, axis: where.kernel(xp, one_hot, values, 0),
    infer=lambda one_hot, values, axis: where.infer(one_hot, values, 0),
    fused=lambda one_hot, values, axis: where.fused(one_hot, values, 0),  # type: ignore[misc]
)


def _cast(x: Node, dtype: np.dtype) -> Operand:
    return x if x.dtype == dtype else arithmetic.cast(x, dtype=dtype)


def _positions(x: Node, axis: int, size: int) -> Operand:
    """0 to `size` along `axis`, to broadcast against `x`. Narrow ones take fewer registers."""
    counts = layout.iota(size=size, dtype=INT32 if size < 2**31 else INT64, device=x.device)
    return reshape_to(counts, with_size((1,) * len(x.shape), axis, size))


def _one_hot(indices: Node, axis: int, size: int) -> Operand:
    positions = _positions(indices, axis, size)
    return eq(positions, _cast(indices, positions.dtype))


def _other_factor(node: Node, x: Operand) -> Operand | None:
    return broadcast_to(x, node.shape) if type(x) is Node else None


def _without_guard(node: Node, change: Operand, partial: Operand) -> Operand | None:
    value = uniform_value(change)
    return mul(change, partial) if value is not None and value != 0 else None


def _over_single_elements(node: Node, x: Node) -> Operand | None:
    return reshape_to(x, node.shape) if all(x.shape[axis] == 1 for axis in node.params["axes"]) else None


def _in_a_wider_dtype(node: Node) -> Operand | None:
    """For the dtypes in which kernels neither reduce nor multiply."""
    assert node.primitive is not None
    if not (is_half(node.dtype) or (node.dtype == BOOL and node.primitive is not products.matmul)):
        return None
    if node.primitive is products.matmul and node.device != CPU:
        return None  # cuBLAS has half precision.
    wide = [_cast(x, INT32 if x.dtype == BOOL else FLOAT32) for x in node.operands]
    return _cast(node.primitive(*wide, **node.params), node.dtype)


def _without_widening(node: Node, a: Node, b: Node) -> Operand | None:
    """A product reads half precision as it lies, which halves the bytes that it waits for."""
    narrow = [
        x.operands[0] if x.primitive is arithmetic.cast and is_half(x.operands[0].dtype) else x
        for x in (a, b)
    ]
    if node.dtype != FLOAT32 or node.device != CPU or all(x.dtype == FLOAT32 for x in narrow):
        return None
    return products.widening_matmul(*narrow, **node.params)


def _attention_in_float32(node: Node) -> Operand | None:
    """For its kernel. A few queries are better served by its expansion, whose products copy no keys."""
    assert node.primitive is not None
    if not is_half(node.dtype) or node.operands[0].shape[-2] <= _FEW_QUERIES:
        return None
    wide = [_cast(x, FLOAT32) if is_half(x.dtype) else x for x in node.operands]
    return _cast(node.primitive(*wide, **node.params), node.dtype)


def _sum_of_spread(node: Node, spread: Node, mask: Node, values: Node) -> Operand | None:
    return reshape_to(values, node.shape) if node.params["axes"] == (spread.params["axis"],) else None


def _keeps_every_window(unpicked: Node, taps: Node) -> bool:
    """Whether each window's gradient moves to its own winner. A dilated one may be all padding."""
    return taps.params == unpicked.params and all(x.dilation == 1 for x in taps.params["windows"])


def _sum_before_unpicking(
    node: Node, unpicked: Node, pooled: Node, taps: Node, image: Node
) -> Operand | None:
    over_pixels = {2, 3} <= set(node.params["axes"])
    return reduce_sum(pooled, **node.params) if over_pixels and _keeps_every_window(unpicked, taps) else None


def _mask_before_unpicking(
    node: Node, image: Node, threshold: float, unpicked: Node, pooled: Node, taps: Node, other: float
) -> Operand | None:
    """A ReLU's gradient before max pooling asks only about winners, so the full image need not be kept."""
    if other != 0 or not _keeps_every_window(unpicked, taps):
        return None
    passes = gt(pooling.max_pool(image, **taps.params), threshold)
    return unpick(where(passes, pooled, other), taps, **taps.params)


def _position_of_extreme(node: Node, x: Node) -> Operand | None:
    if 0 in x.shape:
        return None
    axes, extreme = node.params["axes"], reduce_max if node.primitive is reductions.argmax else reduce_min
    size = x.shape[axes[0]]
    wins = bits.bit_or(eq(x, extreme(x, axes=axes, keepdims=True)), ne(x, x))
    return _cast(reduce_min(where(wins, _positions(x, axes[0], size), size), **node.params), INT64)


def _unchecked(node: Node, indices: Node) -> Operand:
    """The check runs apart, before anything that trusts it. What is left fuses with the indices' user."""
    positions = _cast(indices, INT64)
    return (
        where(lt(positions, 0), add(positions, node.params["size"]), positions)
        if node.params["wrap"]
        else positions
    )


def _take_by_masking(node: Node, x: Node, indices: Node) -> Operand | None:
    """Picking one element from each computed row, as a loss does, need not store the rows."""
    axis = node.params["axis"]
    is_computed = x.primitive is not None and x.primitive.fused is not None
    if not is_computed or not is_real(x.dtype) or indices.shape[axis] != 1 or 0 in x.shape:
        return None
    return reduce_sum(where(_one_hot(indices, axis, x.shape[axis]), x, 0), axes=(axis,), keepdims=True)


def _scatter_by_masking(node: Node, updates: Node, indices: Node) -> Operand | None:
    axis = node.params["axis"]
    if indices.shape[axis] != 1 or updates.dtype == BOOL:
        return None
    return _spread(_one_hot(indices, axis, node.params["size"]), updates, axis=axis)


def _is_sparse(scattered: Node) -> bool:
    """Whether sorting its indices, as `add_at` does, costs less than passing over the whole result."""
    return math.prod(scattered.shape) > _ELEMENTS_PER_SORTED_INDEX * math.prod(scattered.operands[-1].shape)


def _add_in_place(node: Node, x: Operand, scattered: Node) -> Operand | None:
    """`x` plus slices scattered into zeros: the zeros are never made."""
    if type(x) is not Node or not x.shape == scattered.shape == node.shape or x.dtype == BOOL:
        return None
    return (
        indexing.add_at(x, *scattered.operands, axis=scattered.params["axis"])
        if _is_sparse(scattered)
        else None
    )


def _descend_by_rows(node: Node, weight: Node, rate: Operand, gradient: Node) -> Operand | None:
    """Plain SGD on an embedding moves only the rows that were read."""
    chain = [gradient]
    while chain[-1].primitive is indexing.add_at:
        chain.append(chain[-1].operands[0])
    if chain[-1].primitive is not indexing.scatter_add or not _is_sparse(chain[-1]):
        return None
    for term in reversed(chain):
        updates, indices = term.operands[-2:]
        weight = indexing.add_at(
            weight, arithmetic.neg(mul(rate, updates)), indices, axis=term.params["axis"]
        )
    return weight


def _whole_replaced(node: Node, x: Node, part: Node) -> Operand | None:
    return part if part.shape == x.shape and min(node.params["steps"], default=1) > 0 else None


_SCATTERED = Op(indexing.scatter_add, name="scattered")
# The gradient of an image that was max-pooled.
_UNPICKED = Op(unpick, "pooled", Op(winners, "image", name="taps"), name="unpicked")

rewritten = Rewrites(
    [
        # Work that does nothing.
        (Op(mul, Filled(1), "x"), _other_factor),
        (Op(mul, "x", Filled(1)), _other_factor),
        (Op(arithmetic.guarded_mul_p, "change", "partial"), _without_guard),
        (Op(arithmetic.cast, "x"), lambda node, x: x if x.dtype == node.dtype else None),
        (Op(layout.reshape, "x"), lambda node, x: x if x.shape == node.shape else None),
        (Op(_REDUCTIONS, "x"), _over_single_elements),
        (Op(replacing.replace_slice, "x", "part"), _whole_replaced),
        # Into terms that have kernels.
        (Op((*_REDUCTIONS, products.matmul)), _in_a_wider_dtype),
        (Op((attention, attention_gradient)), _attention_in_float32),
        (Op((reductions.argmax, reductions.argmin), "x"), _position_of_extreme),
        (Op(indexing.check_index, "indices"), _unchecked),
        (Op(layout.unslice, "x"), assembly.from_unslice),
        (Op(layout.concat), assembly.from_concat),
        # Fewer large arrays.
        (Op(products.matmul, "a", "b"), _without_widening),
        (Op(add, Op(assemble, name="a"), Op(assemble, name="b")), assembly.side_by_side),
        (Op(layout.permute, Op(assemble, name="x")), assembly.permuted_pieces),
        (Op(add, "x", _SCATTERED), _add_in_place),
        (Op(add, _SCATTERED, "x"), _add_in_place),
        (Op(arithmetic.descend, "weight", "rate", "gradient"), _descend_by_rows),
        (Op(indexing.take_along, "x", "indices"), _take_by_masking),
        (Op(indexing.scatter_along, "updates", "indices"), _scatter_by_masking),
        (Op(reduce_sum, Op(_spread, "mask", "values", name="spread")), _sum_of_spread),
        (Op(reduce_sum, _UNPICKED), _sum_before_unpicking),
        (Op(where, Op(gt, "image", Number("threshold")), _UNPICKED, Number("other")), _mask_before_unpicking),
    ]
)
