"""The three ways to give an operation its static type: `method`, `function` and `layer`.

A row's rule takes those of the operation's parameters that bear on the shape, under the same names and with
the same defaults, and also `op`, the operation's name, if it wants that. A tensor arrives as its shape, a
number in a tensor's place as `()`, a size or an axis as a value, and what the checker cannot know as
`UNKNOWN`. The rule returns what the operation is annotated to return, with shapes in place of tensors: a
shape, a tuple of shapes, `Many(shape)`, or a size.

An operation that is annotated `-> Self`, and has nothing to check, needs no row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from shapetape._shapes.errors import ShapeError

Rule: TypeAlias = Callable[..., Any]

# "first" is the kind of the first tensor operand, and "promote" the widest among the operands. "number" and
# "arithmetic" are the same two, but count masks as integers. A `dtype` argument overrules them all.
KindRule: TypeAlias = Literal["first", "promote", "number", "arithmetic", "real", "integer", "boolean"]
TapeRule: TypeAlias = Literal["merge", "none", "owned"]


@dataclass(frozen=True)
class Row:
    """How the type of one operation's result follows from its arguments."""

    name: str
    rule: Rule | None  # None keeps the shape of the first tensor operand.
    kind: KindRule | tuple[KindRule, ...] = "first"  # A tuple has one for each result.
    tape: TapeRule = "merge"
    untaped: bool = False  # Whether the receiver must be free of a tape.
    taped: bool = False  # Whether it must have one.
    dtype: str = "dtype"  # The parameter that may name the elements' type.
    is_layer: bool = False

    @property
    def op(self) -> str:
        """The name in errors, which is `add` for `__add__` and `__radd__` alike."""
        name = self.name.rpartition(".")[2]
        if not name.startswith("__"):
            return name
        name = name.strip("_")
        return _OPERATORS.get(name) or _OPERATORS.get(name[1:]) or name


class Operand(tuple[Any, ...]):
    """A tensor as a rule receives it: its shape, which also knows the kind of the elements."""

    kind: str | None = None


def of_kind(op: str, operand: Any, kind: str, what: str) -> Any:
    """`operand`, unless it is a tensor that is known not to hold integers, or booleans, as asked."""
    if isinstance(operand, Operand) and operand.kind not in (None, kind):
        raise ShapeError(f"{op}: {what} must hold {kind}s, not {operand.kind} values")
    return operand


ROWS: list[Row] = []

NO_TAPE = "the tensor has no tape; call trace() on the input before computing"  # Said for a `taped` row.

# The parameters that take tensors, for operations that annotate them as `Any`.
OPERAND_NAMES = frozenset(("self", "other", "a", "b", "x", "weight", "bias", "tensors", "operands"))

_OPERATORS = {name: name for name in ("add", "sub", "mul", "pow", "mod", "matmul", "and", "or", "xor")}
_OPERATORS |= {"truediv": "div", "floordiv": "floordiv"}


def method(
    names: str,
    rule: Rule | None = None,
    *,
    kind: KindRule | tuple[KindRule, ...] = "first",
    tape: TapeRule = "merge",
    untaped: bool = False,
    taped: bool = False,
    dtype: str = "dtype",
) -> None:
    """Add rows for methods or properties of tensors, named with spaces between them."""
    for name in names.split():
        ROWS.append(Row(f"Tensor.{name}", rule, kind, tape, untaped, taped, dtype))


def function(
    names: str,
    rule: Rule | None = None,
    *,
    kind: KindRule | tuple[KindRule, ...] = "first",
    tape: TapeRule = "merge",
) -> None:
    """Add rows for functions, named as users write them: `st.concat`, `nn.mse_loss`."""
    for name in names.split():
        ROWS.append(Row(name, rule, kind, tape))


def layer(names: str, rule: Rule, *, kind: KindRule = "first") -> None:
    """Add rows for layers. `rule` takes the constructor's arguments and returns the rule of `forward`.

    The layer's type parameters hold the first of those arguments, in order. If there are more, a last type
    parameter, `Settings`, holds all the rest.
    """
    for name in names.split():
        ROWS.append(Row(name, rule, kind, is_layer=True))
