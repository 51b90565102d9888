"""What all distributions share: shapes, checks, and the bookkeeping of tapes around their formulas."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from shapetape._core.axes import Axes, axes_of
from shapetape._core.contents import as_constant
from shapetape._core.dispatch import on_one_tape
from shapetape._core.resolve import resolve
from shapetape._devices.dtypes import FLOAT32
from shapetape._shapes import distributions as rules
from shapetape._tensor import Tensor, full, tensor, where
from shapetape._tensor.conversion import converted, moved
from shapetape._tensor.functional.creation import check_generator
from shapetape._tensor.operands import real_number, tensor_argument, unify
from shapetape._tensor.requirements import require
from shapetape._tensor.results import named

if TYPE_CHECKING:
    from shapetape._tensor.types.ranks import UnrankedTensor

# The type of the parameters once they are broadcast, such as `Tensor2D[Batch, Action, T]`.
Parameters = TypeVar("Parameters", covariant=True, default=Any)


class Distribution(Generic[Parameters]):
    """A batch of independent distributions of one family. `batch_shape` is that of its probabilities.

    One draw from one of them has the shape `event_shape`. Parameters and values are checked at every call,
    compiled too, unless `validate_args` is False.
    """

    has_rsample: ClassVar[bool] = True
    # How many of the parameters' last axes belong to one distribution, and how many axes one draw has.
    _own_axes: ClassVar[int] = 0
    _event_axes: ClassVar[int] = 0

    # That of the broadcast parameters.
    _shape: tuple[Any, ...] = ()
    _validates = True

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch of distributions."""
        return self._shape[: len(self._shape) - self._own_axes]

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one draw from one of them."""
        return self._shape[len(self._shape) - self._event_axes :]

    def sample(self, rng: np.random.Generator, sample_shape: Sequence[int] = ()) -> UnrankedTensor:
        """A draw of shape `(*sample_shape, *batch_shape, *event_shape)`, with no tape and no gradient."""
        cut = self._changed([x.detach() for x in self._tensors().values()])
        drawn: UnrankedTensor = cut._drawn("sample", rng, sample_shape).detach()
        return drawn

    def rsample(self, rng: np.random.Generator, sample_shape: Sequence[int] = ()) -> UnrankedTensor:
        """`sample` as a differentiable function of the parameters, on their tape."""
        resolve(rules.require_continuous, type(self).__name__, self.has_rsample)
        drawn: UnrankedTensor = self._drawn("rsample", rng, sample_shape)
        return drawn

    def log_prob(self, value: Tensor) -> UnrankedTensor:
        """The logarithm of the density, or probability, of each value. It broadcasts with the batch."""
        op = "log_prob"
        axes = resolve(
            rules.log_prob, self._shape, tensor_argument(op, value), self._own_axes, self._event_axes
        )
        *parameters, value = on_one_tape(op, *self._tensors().values(), value)
        return _as_result(self._changed(parameters)._log_prob(value), axes)

    def entropy(self) -> UnrankedTensor:
        """The entropy of each distribution of the batch, in nats."""
        return _as_result(self._entropy(), resolve(rules.batch, self._shape, self._own_axes))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError(f"{type(self).__name__} cannot be sampled")

    def _log_prob(self, value: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def _entropy(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def _divergence(self, other: Any) -> Any:
        """`kl_divergence` from this distribution to another of its family."""
        raise NotImplementedError(f"{type(self).__name__} has no kl_divergence")

    def _take(self, validate_args: bool, *given: Tensor | float) -> list[Any]:
        """The constructor's arguments as real tensors of one dtype, shape and tape."""
        name = type(self).__name__
        parameters = real_tensors(name, *given)
        self._shape = resolve(rules.parameters, name, self._own_axes, *parameters).sizes
        self._validates = validate_args
        return [spread(x, self._shape) for x in parameters]

    def _require(self, holds: Any, problem: str) -> None:
        """Raise `ValueError` unless the mask that `holds()` gives is true throughout."""
        if self._validates:
            require(holds(), f"{type(self).__name__}: {problem}")

    def _drawn(self, operation: str, rng: np.random.Generator, sample_shape: Sequence[int]) -> Any:
        check_generator(operation, rng)
        axes = resolve(rules.sample, operation, self._shape, sample_shape, self._own_axes - self._event_axes)
        return named(self._draw(rng, axes.sizes), axes)

    def _tensors(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}

    def _changed(self, tensors: Sequence[Any]) -> Self:
        changed = copy.copy(self)
        vars(changed).update(zip(self._tensors(), tensors))
        return changed

    # As a container of tensors, a distribution can enter and leave compiled functions and transforms.
    def _tree_parts(self) -> tuple[list[Any], Hashable]:
        tensors = self._tensors()
        others = tuple((name, x) for name, x in vars(self).items() if name not in (*tensors, "_shape"))
        return list(tensors.values()), (tuple(tensors), others)

    @classmethod
    def _from_tree_parts(cls, children: Sequence[Any], keys: Any) -> Self:
        rebuilt = object.__new__(cls)
        vars(rebuilt).update(zip(keys[0], children), **dict(keys[1]))
        rebuilt._shape = getattr(children[0], "shape", ())
        return rebuilt


def kl_divergence(p: Distribution, q: Distribution) -> UnrankedTensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`, exactly, for two of one family.

    >>> from shapetape.distributions import Normal, kl_divergence
    >>> kl_divergence(Normal(st.ones(2), 1.0), Normal(0.0, 1.0)).tolist()
    [0.5, 0.5]
    """
    op = "kl_divergence"
    if not (isinstance(p, Distribution) and isinstance(q, Distribution)):
        raise TypeError(f"{op}: expected two distributions, not {type(p).__name__} and {type(q).__name__}")
    families = [next(x for x in type(d).__mro__ if "_divergence" in vars(x)).__name__ for d in (p, q)]
    axes = resolve(rules.divergence, *families, p._shape, q._shape, p._own_axes)
    first, second = list(p._tensors().values()), list(q._tensors().values())
    # One that was made of numbers alone is on the host.
    device = (first if p._shape else second)[0].device
    both = [x if x.shape else moved(x, device) for x in on_one_tape(op, *first, *second)]
    return _as_result(p._changed(both[: len(first)])._divergence(q._changed(both[len(first) :])), axes)


def real_tensors(operation: str, *given: Any) -> list[Any]:
    """Tensors and numbers as real tensors of one dtype, on one tape."""
    tensors = [x for x in given if isinstance(x, Tensor)]
    numbers = [x if isinstance(x, Tensor) else real_number(operation, x, "a parameter") for x in given]
    if not tensors:
        return [as_constant(tensor(x)) for x in numbers]
    unified = unify(operation, on_one_tape(operation, *numbers), FLOAT32)
    model = next(x for x in unified if isinstance(x, Tensor))
    constants = (
        x if isinstance(x, Tensor) else as_constant(full((), x, dtype=model.dtype, device=model.device))
        for x in unified
    )
    return on_one_tape(operation, *constants)


def spread(x: Any, shape: tuple[int, ...]) -> Any:
    """`x`, broadcast to `shape` and with its names. Itself if it has them, so that a parameter stays live."""
    return x if x._axes is axes_of(shape) else x.broadcast_to(shape)


def noise(draw: Any, rng: np.random.Generator, shape: tuple[int, ...], like: Any, dtype: Any = None) -> Any:
    """`st.rand` or `st.randn` for a draw. It is no data, so a draw from parameters alone can join a tape."""
    return as_constant(draw(rng, shape, dtype=dtype or like.dtype, device=like.device))


def times_log(weight: Any, logarithm: Any) -> Any:
    """The product, in which 0 times the logarithm of 0 is 0."""
    return where((weight == 0) & logarithm.isinf(), 0, weight * logarithm)


def as_real(value: Any, like: Any) -> Any:
    """A value as real numbers. Masks and integers take the dtype of the parameters."""
    return value if value.dtype.kind not in "biu" else converted(value, like.dtype)


def _as_result(result: Any, axes: Axes) -> UnrankedTensor:
    spread_out: UnrankedTensor = spread(result, axes.sizes)
    return spread_out
