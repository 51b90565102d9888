"""The one registry of lowering rules.

A rule is `(context, node, *operands, **params)`, where the operands are views with any strides and no size of
zero. It adds loops and kernels to the context, and gives the view of the result, or a list for several. None
declines, as for an unsupported dtype. A primitive that has no rule, or whose rule declines, is expanded if it
has an `expand`, and otherwise runs through its array kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from shapetape._core.primitive import Primitive
from shapetape._kernels.specs.view import View

LoweringRule = Callable[..., View | Sequence[View] | None]
_Rule = TypeVar("_Rule", bound=LoweringRule)

LOWERINGS: dict[Primitive, LoweringRule] = {}


def register_lowering(*primitives: Primitive) -> Callable[[_Rule], _Rule]:
    """Make the decorated function the rule of these primitives."""

    def register(rule: _Rule) -> _Rule:
        LOWERINGS.update(dict.fromkeys(primitives, rule))
        return rule

    return register
