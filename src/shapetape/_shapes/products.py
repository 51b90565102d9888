"""Rules for matrix products and the loss on their output."""

from shapetape._shapes.broadcasting import broadcast_part, same
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import Shape, differ, merge
from shapetape._shapes.wording import format_shape, mismatch, versus


def matmul(a: Shape, b: Shape, op: str = "matmul", both: str = "") -> Shape:
    """The shape of `a @ b`. A vector loses its axis, and leading axes broadcast."""
    both = both or f"{format_shape(a)} @ {format_shape(b)}"
    if not a or not b:
        raise ShapeError(f"{op}: an operand has no axes: {both}")
    inner = b[-2] if len(b) > 1 else b[0]
    if differ(a[-1], inner):
        raise mismatch(f"{op}: inner dimensions differ: {both}", a[-1], inner)
    batch = broadcast_part(op, (a[:-2], b[:-2]), both, trailing=2)
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def linear(x: Shape, weight: Shape, op: str = "linear") -> Shape:
    """The shape of `x @ weight.transpose()`, for a weight of shape `(out, in)`."""
    if len(weight) != 2:
        raise ShapeError(f"{op}: the weight must be (out, in), not {format_shape(weight)}")
    both = f"input {format_shape(x)}, weight {format_shape(weight)}"
    if not x:
        raise ShapeError(f"{op}: the input has no axes: {both}")
    if differ(x[-1], weight[1]):
        raise mismatch(f"{op}: input features differ {versus(x[-1], weight[1])}: {both}", x[-1], weight[1])
    return (*x[:-1], weight[0])


def cross_entropy(logits: Shape, labels: Shape, op: str = "cross_entropy") -> Shape:
    """The shape of the unreduced loss: one label for each row of logits, whose class axis is last."""
    both = f"logits {format_shape(logits)}, labels {format_shape(labels)}"
    if len(logits) != len(labels) + 1:
        raise ShapeError(f"{op}: labels must have the shape of the logits without the last axis: {both}")
    for position, (x, y) in enumerate(zip(logits, labels)):
        if differ(x, y):
            hint = "; the class axis comes last" if position and not differ(logits[-1], labels[-1]) else ""
            raise mismatch(f"{op}: sizes differ at axis {position} {versus(x, y)}: {both}{hint}", x, y)
    return tuple(map(merge, logits, labels))


def backward(loss: Shape, gradient: Shape | None = None) -> Shape:
    """The shape of a loss that gradients are taken of: that of the `gradient` to start from, or no axes."""
    if gradient is not None:
        return same("backward", loss, gradient)
    if loss:
        raise ShapeError(
            f"backward: needs a scalar, not {format_shape(loss)}; reduce it with sum() or mean(), "
            "or pass gradient="
        )
    return loss
