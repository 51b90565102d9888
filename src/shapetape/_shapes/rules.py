"""The shape rules in one place.

A rule is a pure function from shapes and arguments to the result's shape, or a `ShapeError`. The run time
calls it on ints and `Dim`s, and the mypy plugin on symbolic sizes.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

from shapetape._shapes.attention import attention, even_parts
from shapetape._shapes.axes import (
    along,
    axis_index,
    axis_indices,
    distinct_axes,
    new_axis_index,
    permute,
    reduce,
    rename,
    squeeze,
    transpose,
    unsqueeze,
)
from shapetape._shapes.broadcasting import broadcast, broadcast_into, broadcast_to, same
from shapetape._shapes.einsum import EinsumPlan, einsum, einsum_plan
from shapetape._shapes.indexing import Indices, Mask, expand_ellipsis, index, slice_length
from shapetape._shapes.joining import concat, gather, stack, take_along_axis
from shapetape._shapes.matrices import (
    diag_embed,
    diagonal,
    inverse,
    matdiv,
    matrix,
    matrix_transpose,
    solve,
    tensordot_plan,
)
from shapetape._shapes.operations import (
    arange,
    one_hot,
    reduce_filled,
    roll_shifts,
    scale,
    scatter,
    split_shapes,
    stft,
    swapped_groups,
    topk,
)
from shapetape._shapes.products import backward, cross_entropy, linear, matmul
from shapetape._shapes.rearrange import RearrangePlan, rearrange, rearrange_plan
from shapetape._shapes.reshaping import flatten, reshape
from shapetape._shapes.resizing import chunk, pad, repeat, split, tile
from shapetape._shapes.sizes import checked_size, checked_sizes
from shapetape._shapes.windows import (
    check_layout,
    conv,
    conv_padding,
    conv_transpose,
    per_axis,
    pool,
)
from shapetape._shapes.wording import format_shape
