"""The rules of losses, embeddings, norms, attention layers and recurrent layers."""

from collections.abc import Sequence
from typing import Any

from shapetape._shapes import products
from shapetape._shapes.algebra import UNKNOWN, Extent, maximum
from shapetape._shapes.axes import axis_index
from shapetape._shapes.broadcasting import broadcast, broadcast_into, same
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.products import cross_entropy
from shapetape._shapes.sizes import Shape, checked_size, checked_sizes, differ, merge, replaced, within_rank
from shapetape._shapes.wording import format_shape, mismatch, versus


def reduced_loss(op: str, losses: Shape, reduction: object, extra: str | None = None) -> Shape:
    """What `reduction` leaves of the losses. `extra` is one more reduction that this loss has."""
    if reduction is UNKNOWN:
        raise Undecided
    allowed = ("mean", "sum", "none", *([extra] if extra else []))
    if reduction not in allowed:
        raise ShapeError(f"{op}: reduction is one of {', '.join(map(repr, allowed))}, not {reduction!r}")
    return losses if reduction == "none" else ()


def class_losses(op: str, logits: Shape, labels: Shape, weight: Shape | None, dense: bool) -> Shape:
    """One loss for each row of logits. `dense` labels are probabilities, which have the class axis too."""
    if dense and not logits:
        raise ShapeError(f"{op}: the logits have no class axis: ()")
    losses = same(op, logits, labels)[:-1] if dense else cross_entropy(logits, labels, op)
    if weight is not None:
        same(f"{op} weight", logits[-1:], weight)
    return losses


def weighted(op: str, losses: Shape, *weights: Shape | None) -> Shape:
    """`losses`, to which each weight that is given must stretch."""
    for weight in weights:
        if weight is not None:
            broadcast_into(f"{op} weight", losses, weight)
    return losses


def linear(x: Shape, weight: Shape, bias: Shape | None) -> Shape:
    """The shape of `x @ weight.T`, to which the bias must stretch."""
    result = products.linear(x, weight)
    return result if bias is None else broadcast_into("linear", result, bias)


def embedding(indices: Shape, width: Extent, op: str = "Embedding") -> Shape:
    """A row of `width` for each index."""
    return within_rank(op, (*indices, width))


def feature_maps(op: str, x: Shape) -> Shape:
    """`x`, which must be a batch of images."""
    if len(x) != 4:
        raise ShapeError(f"{op}: the input must be (batch, channels, height, width), not {format_shape(x)}")
    return x


def normalized_shape(op: str, sizes: Any) -> Shape:
    """The last axes of a norm layer, given as one size or several."""
    shape = checked_sizes(op, sizes) if isinstance(sizes, (tuple, list)) else (checked_size(op, sizes),)
    if not shape:
        raise ShapeError(f"{op}: there must be an axis to normalise")
    return shape


def layer_norm(x: Shape, sizes: Any, *vectors: Shape | None) -> Shape:
    """`x`, whose last axes are `sizes`, as the weight and the bias are."""
    last = normalized_shape("layer_norm", sizes)
    for vector in vectors:
        if vector is not None:
            same("layer_norm", last, vector)
    return normalized("layer_norm", x, last)


def cosine_similarity(a: Shape, b: Shape, axis: Any) -> Shape:
    """The two broadcast, without one axis."""
    whole = broadcast("cosine_similarity", a, b)
    return replaced(whole, axis_index("cosine_similarity", whole, axis))


def pad_sequence(sequences: Sequence[Shape], batch_first: bool = False) -> Shape:
    """The longest length and the number of sequences, and then the other axes, which they share."""
    if not sequences or not all(sequences):
        raise ShapeError("pad_sequence: needs at least one sequence, and each needs a first axis")
    if batch_first is UNKNOWN:
        raise Undecided
    rest, longest = sequences[0][1:], sequences[0][0]
    for length, *others in sequences[1:]:
        rest = same("pad_sequence: after the first axis", rest, tuple(others))
        is_known = isinstance(longest, int) and isinstance(length, int)
        longest = max(longest, length) if is_known else maximum(longest, length)
    leading = (len(sequences), longest) if batch_first else (longest, len(sequences))
    return within_rank("pad_sequence", (*leading, *rest))


def normalized(op: str, x: Shape, last: Shape) -> Shape:
    """`x`, which must end in the axes `last`."""
    both = f"input {format_shape(x)}, normalised axes {format_shape(last)}"
    if len(x) < len(last):
        raise ShapeError(f"{op}: the input has too few axes: {both}")
    for position in range(-len(last), 0):
        a, b = x[position], last[position]
        if differ(a, b):
            raise mismatch(f"{op}: sizes differ at axis {position} {versus(a, b)}: {both}", a, b)
    return (*x[: -len(last)], *map(merge, x[-len(last) :], last))


def sequences(op: str, what: str, x: Shape, width: Extent, batch_first: bool) -> tuple[Shape, Extent]:
    """The batch axis, if any, and the length of `(batch, length, width)` or `(length, width)`."""
    if len(x) not in (2, 3):
        order = "batch, length" if batch_first else "length, batch"
        raise ShapeError(f"{op}: {what} must be ({order}, features) or unbatched, not {format_shape(x)}")
    _check_width(op, what, x, width)
    return (x[:-2], x[-2]) if batch_first else (x[1:-1], x[0])


def multihead(
    op: str,
    widths: Shape,
    heads: Extent,
    batch_first: bool,
    inputs: tuple[Shape, Shape, Shape],
    key_padding_mask: Shape | None,
    attn_mask: Shape | None,
) -> tuple[Shape, Shape]:
    """The shapes of the output and of the scores `(batch, heads, L, S)`, for a query, a key and a value."""
    (batch, queries), *others = (
        sequences(op, what, x, width, batch_first)
        for what, x, width in zip(("query", "key", "value"), inputs, widths)
    )
    shown = ", ".join(f"{what} {format_shape(x)}" for what, x in zip(("query", "key", "value"), inputs))
    for other, length in others:
        if len(other) != len(batch):
            raise ShapeError(f"{op}: query, key and value must have the same rank: {shown}")
        for what, a, b in (*zip(("batch sizes",), batch, other), ("key lengths", others[0][1], length)):
            if differ(a, b):
                raise mismatch(f"{op}: {what} differ {versus(a, b)}: {shown}", a, b)
    keys = merge(others[0][1], others[1][1])
    scores = (*batch, heads, queries, keys)
    if key_padding_mask is not None:
        same(f"{op} key_padding_mask", (*batch, keys), key_padding_mask)
    if attn_mask is not None:
        # PyTorch's third form has the batch and the heads in one axis.
        merged = batch and len(attn_mask) == 3
        broadcast_into(f"{op} attn_mask", (batch[0] * heads, queries, keys) if merged else scores, attn_mask)
    return inputs[0], scores


def recurrent(
    op: str,
    x: Shape,
    states: tuple[Shape, ...],
    input_size: Extent,
    hidden_size: Extent,
    num_layers: Extent,
    batch_first: bool,
    bidirectional: bool,
) -> tuple[Shape, Shape]:
    """The shapes of the output and of a state, `(layers * directions, batch, hidden)`."""
    batch, _ = sequences(op, "input", x, input_size, batch_first)
    state = (2 * num_layers if bidirectional else num_layers, *batch, hidden_size)
    return (*x[:-1], 2 * hidden_size if bidirectional else hidden_size), _state(op, x, state, states)


def recurrent_cell(
    op: str, x: Shape, states: tuple[Shape, ...], input_size: Extent, hidden_size: Extent
) -> Shape:
    """The shape of the state after one step on `(batch, features)` or `(features,)`."""
    if len(x) not in (1, 2):
        raise ShapeError(f"{op}: input must be (batch, features) or unbatched, not {format_shape(x)}")
    _check_width(op, "input", x, input_size)
    return _state(op, x, (*x[:-1], hidden_size), states)


def _check_width(op: str, what: str, x: Shape, width: Extent) -> None:
    if differ(x[-1], width):
        problem = f"{what} features differ {versus(x[-1], width)}"
        raise mismatch(f"{op}: {problem}: {what} {format_shape(x)}", x[-1], width)


def _state(op: str, x: Shape, wanted: Shape, states: tuple[Shape, ...]) -> Shape:
    for state in states:
        both = f"input {format_shape(x)} needs {format_shape(wanted)}, not {format_shape(state)}"
        if len(state) != len(wanted):
            raise ShapeError(f"{op}: the state differs in rank: {both}")
        for position, (a, b) in enumerate(zip(wanted, state)):
            if differ(a, b):
                raise mismatch(f"{op}: the state differs at axis {position} {versus(a, b)}: {both}", a, b)
    return wanted
