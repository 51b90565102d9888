"""Attention and its gradients, described apart from any back end, and the rules that plan them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.planner import Planner
from shapetape._kernels.specs.view import Shape, View


@dataclass(frozen=True, slots=True)
class AttentionInputs:
    """`softmax(scale * q @ k.T + mask) @ v` for each position of `batch`. No size is zero.

    Strides follow the axes `(*batch, position, feature)`, and are 1 along the last; the mask's follow
    `(*batch, query, key)`. A mask of bools says which keys count. With `causal`, the last query sees every
    key and each earlier one sees one fewer. A query that sees no key gives zeros. With `dropout`, the
    weights are thinned by the hash of their row-major positions, whose two keys are at `random_keys`.
    """

    batch: Shape
    queries: int
    keys: int
    width: int
    value_width: int
    scale: float
    causal: bool
    q: Access
    k: Access
    v: Access
    mask: Access | None = None
    random_keys: Access | None = None
    dropout: float = 0


@dataclass(frozen=True, slots=True)
class Attention:
    """The forward pass."""

    inputs: AttentionInputs
    result: Access


@dataclass(frozen=True, slots=True)
class AttentionGradients:
    """The backward pass. Those of keys and values are summed over the `shared` axes of the batch."""

    inputs: AttentionInputs
    shared: tuple[int, ...]
    cotangent: Access
    q: Access
    k: Access
    v: Access


def grouped_shape(shape: Shape, key_shape: Shape) -> Shape:
    """`shape` with its last leading axis split into key heads, and the query heads that share each."""
    if len(shape) < 3:
        return shape
    heads = key_shape[-3] if shape[-3] != 1 else 1
    return (*shape[:-3], heads, shape[-3] // max(heads, 1), *shape[-2:])


def plan_attention(
    planner: Planner, *operands: View, scale: float, causal: bool, dropout: float = 0
) -> View | None:
    """The `native` rule of attention. The result lies in memory as the queries do."""
    if operands[0].dtype.itemsize < 4:
        return None
    q, k, v = operands[:3]
    reads, shape = _reads(planner, operands, dropout), (*q.shape[:-1], v.shape[-1])

    def describe(*accesses: Access) -> Attention:
        return Attention(_inputs(reads, accesses[:-1], scale, causal, dropout), accesses[-1])

    (result,) = planner.kernel(describe, reads, [_grouped(_allocate_like(planner, q, shape), k)])
    return result.reshaped(shape)


def plan_gradient(
    planner: Planner,
    cotangent: View,
    *operands: View,
    of: int,
    scale: float,
    causal: bool,
    dropout: float = 0,
) -> View | None:
    """The `native` rule of the gradient of operand number `of`. One kernel computes all three."""
    if cotangent.dtype.itemsize < 4:
        return None
    k, reads = operands[1], _reads(planner, operands, dropout)
    writes = [_grouped(_allocate_like(planner, x, x.shape), k) for x in operands[:3]]
    shared = tuple(axis for axis, size in enumerate(writes[1].shape[:-2]) if size != writes[0].shape[axis])

    def describe(*accesses: Access) -> AttentionGradients:
        return AttentionGradients(
            _inputs(reads, accesses[:-4], scale, causal, dropout), shared, *accesses[-4:]
        )

    gradients = planner.kernel(describe, [*reads, _grouped(_with_dense_rows(planner, cotangent), k)], writes)
    return gradients[of].reshaped(operands[of].shape)


def _inputs(
    reads: Sequence[View], accesses: Sequence[Access], scale: float, causal: bool, dropout: float
) -> AttentionInputs:
    (*batch, queries, width), (*_, keys, value_width) = reads[0].shape, reads[2].shape
    q, k, v, *rest = accesses
    random_keys = rest.pop() if dropout else None
    mask = rest[0] if rest else None
    return AttentionInputs(
        tuple(batch), queries, keys, width, value_width, scale, causal, q, k, v, mask, random_keys, dropout
    )


def _reads(planner: Planner, operands: Sequence[View], dropout: float) -> list[View]:
    """The operands, all but dropout's keys with the leading axes of the grouped queries."""
    if dropout:
        return [*_reads(planner, operands[:-1], 0), planner.arranged(operands[-1])]
    views = [_with_dense_rows(planner, x) for x in operands[:3]]
    for mask in operands[3:]:
        # Kernels hold neighbouring queries in one vector.
        last = len(mask.shape) - 1
        scattered = mask.shape[-2] > 1 and mask.strides[-2] not in (0, 1)
        views.append(planner.arranged(mask, (*range(last - 1), last, last - 1)) if scattered else mask)
    views = [_grouped(view, operands[1]) for view in views]
    return [view.broadcast((*views[0].shape[:-2], *view.shape[-2:])) for view in views[:3]] + [
        mask.broadcast((*views[0].shape[:-1], views[1].shape[-2])) for mask in views[3:]
    ]


def _with_dense_rows(planner: Planner, view: View) -> View:
    return view if view.shape[-1] == 1 or view.strides[-1] == 1 else planner.arranged(view)


def _grouped(view: View, k: View) -> View:
    grouped = view.reshaped(grouped_shape(view.shape, k.shape))
    assert grouped is not None, "splitting an axis never needs a copy"
    return grouped


def _allocate_like(planner: Planner, view: View, shape: Shape) -> View:
    last = len(shape) - 1
    return planner.allocate(shape, view.dtype, (*(axis for axis in view.order if axis != last), last))
