"""Numbers that follow the varying axes, as formulas of their sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

# The size of each varying axis, by its name.
Sizes: TypeAlias = Mapping[str, int]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "log": math.log,
}


def _operator(op: str, reflected: bool = False) -> Callable[[Formula, Any], Any]:
    return lambda self, other: applied(op, *((other, self) if reflected else (self, other)))


@dataclass(frozen=True)
class Formula:
    """A function of `_FUNCTIONS` on formulas and numbers. Without operands, `op` is the name of an axis."""

    op: str
    operands: tuple[Any, ...] = ()

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __mod__ = _operator("//"), _operator("%")

    def __str__(self) -> str:
        if not self.operands:
            return self.op
        if self.op.isalpha():
            return f"{self.op}({', '.join(map(str, self.operands))})"
        return f" {self.op} ".join(
            f"({x})" if isinstance(x, Formula) and x.operands and not x.op.isalpha() else str(x)
            for x in self.operands
        )

    @property
    def is_real(self) -> bool:
        """Whether its value is a float rather than an int."""
        return self.op in ("/", "sqrt", "log") or any(
            x.is_real if isinstance(x, Formula) else isinstance(x, float) for x in self.operands
        )

    def parts(self) -> Iterator[Formula]:
        """Itself and every formula within it."""
        yield self
        for operand in self.operands:
            if isinstance(operand, Formula):
                yield from operand.parts()


def applied(op: str, *operands: Any) -> Any:
    """`op` on numbers and formulas, without the steps that change nothing."""
    if not any(isinstance(x, Formula) for x in operands):
        return _FUNCTIONS[op](*operands)
    first, last = operands[0], operands[-1]
    if type(last) is int and (op, last) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
        return first
    if type(first) is int and (op, first) in (("+", 0), ("*", 1)):
        return last
    if op == "-" and first == last:
        return 0
    if op == "+" and type(last) is int and last < 0:
        return Formula("-", (first, -last))
    return Formula(op, operands)


def value_at(number: Any, sizes: Sizes) -> Any:
    """The value of a formula. Anything else is its own value."""
    if not isinstance(number, Formula):
        return number
    if not number.operands:
        return sizes[number.op]
    return _FUNCTIONS[number.op](*(value_at(x, sizes) for x in number.operands))
