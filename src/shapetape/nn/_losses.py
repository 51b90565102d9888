"""Losses. None of them broadcasts, and `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

from shapetape._core.dispatch import on_one_tape
from shapetape._core.resolve import consult, resolve
from shapetape._devices.dtypes import FLOAT32, is_half, is_real
from shapetape._shapes import ShapeError, rules
from shapetape._shapes.layers import class_losses, reduced_loss, weighted
from shapetape._tensor import Tensor
from shapetape._tensor.conversion import converted
from shapetape._tensor.functional.classification import (
    checked_labels,
    label_losses,
    may_contain,
    warn_unless_logits,
)
from shapetape._tensor.functional.layers import integers, mean_squared_error
from shapetape._tensor.operands import real, tensor_argument

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def mse_loss(input: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """The squared difference of two tensors of one shape.

    >>> nn.mse_loss(st.tensor([1.0, 3.0]), st.tensor([1.0, 1.0])).item()
    2.0
    """
    if reduction == "mean" and (loss := mean_squared_error("mse_loss", input, target)) is not None:
        return loss  # type: ignore[no-any-return]
    difference = _difference("mse_loss", input, target)
    return _reduced("mse_loss", difference * difference, reduction)


def l1_loss(input: Tensor, target: Tensor, reduction: Reduction = "mean") -> Tensor:
    """The absolute difference: the mean absolute error, by default."""
    return _reduced("l1_loss", _difference("l1_loss", input, target).abs(), reduction)


def huber_loss(input: Tensor, target: Tensor, reduction: Reduction = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared difference up to `delta`, and a straight line beyond it."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    distance = _difference("huber_loss", input, target).abs()
    near = distance.masked_fill(distance > delta, delta)
    return _reduced("huber_loss", near * (distance - 0.5 * near), reduction)


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax and negative log-likelihood in one, for logits `(..., classes)`.

    `labels` are class numbers `(...)`, or probabilities `(..., classes)`. `weight` has one number for each
    class. A label equal to `ignore_index` adds nothing, and does not count in the mean.

    >>> round(nn.cross_entropy(st.zeros(3, 2), st.tensor([0, 1, 1])).item(), 4)
    0.6931
    """
    op = "cross_entropy"
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be in [0, 1], not {label_smoothing}")
    dense = is_real(tensor_argument(op, labels).dtype)
    if dense and len(labels.shape) == len(real(op, logits).shape) - 1:
        integers(op, "class labels", labels)
    scores, labels, weight = _class_operands(op, logits, labels, weight, dense)
    warn_unless_logits(op, logits, "softmax")
    if dense:
        shares: Any = labels
        if label_smoothing:
            shares = shares * (1 - label_smoothing) + label_smoothing / scores.shape[-1]
        shares = shares if weight is None else shares * weight
        loss = _reduced(op, -_times(shares, scores.log_softmax(-1)).sum(-1), reduction)
    else:
        labels, ignored = _counted_labels(op, labels, scores.shape[-1], ignore_index)
        losses = label_losses(scores, labels)
        weights = None if weight is None else weight.gather(labels)
        losses = losses if weights is None else losses * weights
        if label_smoothing:
            spread = scores.log_softmax(-1) if weight is None else scores.log_softmax(-1) * weight
            losses = losses * (1 - label_smoothing) - spread.mean(-1) * label_smoothing
        loss = _over_labels(op, losses, weights, ignored, reduction)
    return converted(loss, logits.dtype)  # type: ignore[no-any-return]


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """`cross_entropy` for an input that has already been through `log_softmax`."""
    op = "nll_loss"
    scores, labels, weight = _class_operands(op, input, target, weight, False)
    labels, ignored = _counted_labels(op, labels, scores.shape[-1], ignore_index)
    losses = -scores.take_along_axis(labels.unsqueeze(-1), -1).squeeze(-1)
    weights = None if weight is None else weight.gather(labels)
    loss = _over_labels(op, losses if weights is None else losses * weights, weights, ignored, reduction)
    return converted(loss, input.dtype)  # type: ignore[no-any-return]


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Sigmoid and binary cross-entropy in one, without overflow. `pos_weight` weighs the positive term."""
    op = "binary_cross_entropy_with_logits"
    x, y, weight, pos_weight = _pair(op, input, target, weight, pos_weight)
    resolve(weighted, op, x, weight, pos_weight)
    warn_unless_logits(op, input, "sigmoid")
    positive = y if pos_weight is None else y * pos_weight
    losses = -(_times(positive, x.log_sigmoid()) + _times(1 - y, (-x).log_sigmoid()))
    return _reduced(op, losses if weight is None else losses * weight, reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """The divergence of `input`, log-probabilities, from `target`, probabilities unless `log_target` is set.

    As in PyTorch, "mean" is over all elements, and "batchmean" gives the mean divergence of a row.
    """
    x, y = _pair("kl_div", input, target)
    consult(reduced_loss, "kl_div", x, reduction, "batchmean")
    shares, logarithm = (y.exp(), y) if log_target else (y, y.log())
    losses = _times(shares, logarithm - x)
    if reduction == "batchmean":
        return _reduced("kl_div", losses / int(math.prod(losses.shape[:1])), "sum")
    return _reduced("kl_div", losses, reduction)


def _pair(op: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> list[Any]:
    """An input and its target, of one shape and real, then the weights, all on one tape."""
    resolve(rules.same, op, real(op, input), tensor_argument(op, target))
    if not is_real(target.dtype):
        target = converted(target, input.dtype)
    return on_one_tape(op, input, target, *(w if w is None else tensor_argument(op, w) for w in weights))


def _difference(op: str, input: Tensor, target: Tensor) -> Any:
    x, y = _pair(op, input, target)
    return x - y


def _times(share: Any, logarithm: Any) -> Any:
    """The product, in which no share of an impossible class is 0 instead of NaN."""
    return share * logarithm.masked_fill((share == 0) & ~logarithm.isfinite(), 0.0)


def _reduced(op: str, losses: Any, reduction: str) -> Tensor:
    if reduction != "mean":
        consult(reduced_loss, op, losses, reduction)
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses  # type: ignore[no-any-return]


def _class_operands(op: str, scores: Tensor, labels: Tensor, weight: Tensor | None, dense: bool) -> list[Any]:
    labels = labels if dense else integers(op, "class labels", labels)
    resolve(class_losses, op, real(op, scores), labels, weight if weight is None else real(op, weight), dense)
    if not scores.shape[-1]:
        raise ShapeError(f"{op}: there are no classes: {rules.format_shape(scores.shape)}")
    operands = on_one_tape(op, scores, labels, weight)
    if is_half(scores.dtype):  # The sum over many classes would overflow.
        operands[0] = converted(operands[0], FLOAT32)
    return operands


def _counted_labels(op: str, labels: Any, classes: int, ignore_index: int) -> tuple[Any, Any]:
    """Labels that all name a class, and a mask of those that stand for ignored ones, or None."""
    if not may_contain(labels, ignore_index):
        return checked_labels(op, labels, classes), None
    ignored = labels == ignore_index
    return checked_labels(op, labels.masked_fill(ignored, 0), classes), ignored


def _over_labels(op: str, losses: Any, weights: Any, ignored: Any, reduction: str) -> Any:
    """Reduce the losses. Their mean is by the total weight of the labels that count."""
    if ignored is not None:
        losses = losses.masked_fill(ignored, 0.0)
        weights = converted(~ignored, losses.dtype) if weights is None else weights.masked_fill(ignored, 0.0)
    if weights is None or reduction != "mean":
        return _reduced(op, losses, reduction)
    return losses.sum() / weights.sum()
