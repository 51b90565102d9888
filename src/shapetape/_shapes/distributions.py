"""Rules for distributions. Each takes the shape of the broadcast parameters.

Its last `own` axes belong to one distribution, as the classes of a categorical one do, and `event` of those
are axes of a draw too. The others are the batch.
"""

from collections.abc import Sequence
from typing import Any

from shapetape._shapes.broadcasting import broadcast, broadcast_part
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.linalg import square
from shapetape._shapes.sizes import Shape, checked_sizes, differ, merge, within_rank
from shapetape._shapes.wording import format_shape, mismatch, versus


def one_given(op: str, **options: Any) -> Any:
    """The only one of several ways to give a parameter that is not None."""
    given = [x for x in options.values() if x is not None]
    if len(given) != 1:
        raise ShapeError(f"{op}: give exactly one of {', '.join(options)}")
    return given[0]


def parameters(op: str, own: int, *shapes: Shape) -> Shape:
    """The shape of the broadcast parameters."""
    shape = broadcast(op, *shapes)
    if len(shape) < own:
        raise ShapeError(f"{op}: the parameters need a last axis, not the shape ()")
    return shape


def multivariate(loc: Shape, matrix: Shape) -> Shape:
    """The shape of the means, once their batch is broadcast with that of the matrices."""
    op, both = "MultivariateNormal", f"loc {format_shape(loc)}, matrix {format_shape(matrix)}"
    return _vectors(op, parameters(op, 1, loc), square(op, matrix)[:-1], both)


def batch(shape: Shape, own: int) -> Shape:
    """The shape of the batch of distributions."""
    return shape[: len(shape) - own]


def sample(op: str, shape: Shape, sample_shape: Sequence[object], dropped: int) -> Shape:
    """The shape of a draw, which lacks the last `dropped` axes of the parameters."""
    if not isinstance(sample_shape, tuple | list):
        raise ShapeError(f"{op}: sample_shape is a tuple, such as (100,), not {sample_shape!r}")
    return within_rank(op, (*checked_sizes(op, sample_shape), *batch(shape, dropped)))


def require_continuous(family: str, is_continuous: bool) -> Shape:
    """Refuse a differentiable draw of a discrete distribution."""
    if not is_continuous:
        raise ShapeError(
            f"rsample: a draw from {family} has no derivative; use sample with log_prob, or nn.gumbel_softmax"
        )
    return ()


def log_prob(shape: Shape, value: Shape, own: int, event: int) -> Shape:
    """The batch and the values broadcast, without the axes of a draw."""
    both = f"distribution {format_shape(batch(shape, own - event))}, value {format_shape(value)}"
    if event:
        return _vectors("log_prob", shape, value, both)[:-1]
    return broadcast_part("log_prob", (batch(shape, own), value), both)


def divergence(family: str, other: str, p: Shape, q: Shape, own: int) -> Shape:
    """The two batches broadcast."""
    op, both = "kl_divergence", f"{format_shape(p)} and {format_shape(q)}"
    if family != other:
        raise ShapeError(
            f"{op}: needs two of one family, not {family} and {other}; "
            "estimate it as p.log_prob(x) - q.log_prob(x) for a draw x from p"
        )
    return _vectors(op, p, q, both)[:-1] if own else broadcast_part(op, (p, q), both)


def _vectors(op: str, a: Shape, b: Shape, both: str) -> Shape:
    """Two batches of vectors broadcast. The vectors themselves never stretch."""
    if not a or not b:
        raise ShapeError(f"{op}: needs vectors along a last axis: {both}")
    if differ(a[-1], b[-1]):
        raise mismatch(f"{op}: sizes differ at axis -1 {versus(a[-1], b[-1])}: {both}", a[-1], b[-1])
    return (*broadcast_part(op, (a[:-1], b[:-1]), both, trailing=1), merge(a[-1], b[-1]))
