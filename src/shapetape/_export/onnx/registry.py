"""Which function writes each primitive as ONNX operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from shapetape._core.primitive import Primitive
from shapetape._devices.dtypes import UINT8
from shapetape._export.onnx.elementwise import elementwise, wrapped
from shapetape._export.onnx.emitter import Emitter
from shapetape._export.template import Template, TemplateNode

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    """`write(emitter, step, *operands, **params)` gives the result's name. Operands are names or numbers.

    Where `applies(*operand nodes, **params)` is false, the primitive is expanded instead.
    """

    write: Callable[..., Any]
    applies: Callable[..., bool]


RULES: dict[Primitive, Rule] = {}


def exports(
    *primitives: Primitive, when: Callable[..., bool] = lambda *_, **__: True
) -> Callable[[_Function], _Function]:
    """Register the decorated function as the rule of these primitives."""

    def register(write: _Function) -> _Function:
        RULES.update(dict.fromkeys(primitives, Rule(write, when)))
        return write

    return register


def emit(e: Emitter, template: Template, inputs: Sequence[str]) -> list[str]:
    """Write the steps of a template, and return the names of its outputs."""
    values: dict[TemplateNode, Any] = dict(zip(template.inputs, inputs, strict=True))
    for step in template.steps:
        if step.primitive is None:
            assert step.array is not None
            values[step] = e.array(step.array)
            continue
        operands = [values[x] if isinstance(x, TemplateNode) else x for x in step.operands]
        rule = RULES.get(step.primitive)
        values[step] = (rule.write if rule else elementwise)(e, step, *operands, **step.params)
        if step.dtype == UINT8 and rule and not step.primitive.is_view:
            values[step] = wrapped(e, values[step])
    return [values[step] for step in template.outputs]
