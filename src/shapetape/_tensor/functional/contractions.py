"""Products that sum over labelled axes. Each becomes matrix products, and is as fast as those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from shapetape._core.axes import axes_of
from shapetape._core.dispatch import on_one_tape
from shapetape._core.resolve import consult
from shapetape._core.value import Value
from shapetape._devices.dtypes import INT64
from shapetape._primitives import arithmetic, layout, products, reductions
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._tensor.functional.creation import unpacked
from shapetape._tensor.methods.matrices import diagonal_of
from shapetape._tensor.operands import tensor_argument, unify
from shapetape._tensor.results import reshaped

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    tensor: Any
    labels: tuple[str, ...]

    def arranged(self, *groups: Sequence[str]) -> Any:
        """The tensor with one axis for each group of labels."""
        order = tuple(map(self.labels.index, itertools.chain(*groups)))
        sizes = tuple(math.prod(self.sizes(group)) for group in groups)
        return layout.reshape_to(layout.permute_to(self.tensor, order), sizes)

    def sizes(self, labels: Sequence[str]) -> tuple[int, ...]:
        return tuple(self.tensor._axes.plain[self.labels.index(label)] for label in labels)

    def keeping(self, needed: Collection[str]) -> _Term:
        """The term summed over every other label."""
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        if not axes:
            return self
        total = reductions.reduce_sum(self.tensor, axes=axes, keepdims=False)
        return _Term(total, tuple(label for label in self.labels if label in needed))


def einsum(pattern: str, /, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiply tensors, and sum over the labels that the result lacks. Labels are letters, or words.

    >>> st.einsum("bij,bjk->bik", st.ones(5, 2, 3), st.ones(5, 3, 4)).shape
    (5, 2, 4)
    >>> st.einsum("row column, column -> row", st.ones(2, 3), st.ones(3)).tolist()
    [3.0, 3.0]
    """
    tensors = [tensor_argument("einsum", operand) for operand in unpacked(operands)]
    return _evaluate("einsum", consult(rules.einsum_plan, pattern, tensors), tensors)


def tensordot(a: Tensor, b: Tensor, axes: int | tuple[Sequence[Axis], Sequence[Axis]] = 2) -> Tensor:
    """The inner product over the last `axes` axes of `a` and the first of `b`, or over two lists of axes.

    >>> st.tensordot(st.ones(2, 3, 4), st.ones(3, 4, 5)).shape
    (2, 5)
    """
    return _dot("tensordot", a, b, axes)


def outer(a: Tensor, b: Tensor) -> Tensor:
    """The product of each element of `a` with each of `b`. The result has the axes of both.

    >>> st.outer(st.tensor([1, 2]), st.tensor([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    return _dot("outer", a, b, 0)


def _dot(operation: str, a: Value, b: Value, axes: Any) -> Tensor:
    tensors = [tensor_argument(operation, x) for x in (a, b)]
    return _evaluate(operation, consult(rules.tensordot_plan, *tensors, axes, operation), tensors)


def _evaluate(operation: str, plan: rules.EinsumPlan, tensors: list[Value]) -> Tensor:
    operands = unify(operation, on_one_tape(operation, *tensors), INT64)
    terms = [_distinct(x, labels, plan) for x, labels in zip(operands, plan.inputs)]

    def needed_beyond(*used: int) -> set[str]:
        return {*plan.output}.union(*(term.labels for i, term in enumerate(terms) if i not in used))

    def result_size(pair: tuple[int, int]) -> int:
        labels = needed_beyond(*pair) & {label for i in pair for label in terms[i].labels}
        return math.prod(int(plan.sizes[label]) for label in labels)

    terms = [term.keeping(needed_beyond(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _product(terms[first], terms[second], needed_beyond(first, second))
        del terms[second]
    return reshaped(terms[0].arranged(*([label] for label in plan.output)), axes_of(plan.shape))


def _distinct(x: Any, labels: tuple[str, ...], plan: rules.EinsumPlan) -> _Term:
    """A term without the axes that only stretch, and with a diagonal for each label that it repeats."""
    kept = [(label, size) for label, size in zip(labels, x._axes.plain) if size == plan.sizes[label]]
    x, names = layout.reshape_to(x, tuple(size for _, size in kept)), [label for label, _ in kept]
    while twice := [label for label in names if names.count(label) > 1]:
        first, second = [axis for axis, label in enumerate(names) if label == twice[0]][:2]
        x = diagonal_of(x, 0, first, second)
        names = [*(label for axis, label in enumerate(names) if axis not in (first, second)), twice[0]]
    return _Term(x, tuple(names))


def _product(a: _Term, b: _Term, needed: Collection[str]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    # The batch axes stay apart, since merging them would copy a strided operand.
    leading = [[label] for label in batch]
    left, right = a.arranged(*leading, rows, inner), b.arranged(*leading, inner, columns)
    result = products.product(left, right) if inner else arithmetic.mul(left, right)
    sizes = (*a.sizes([*batch, *rows]), *b.sizes(columns))
    return _Term(layout.reshape_to(result, sizes), (*batch, *rows, *columns))
