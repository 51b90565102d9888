"""Rows for operations that work element by element."""

from shapetape._shapes import rules
from shapetape._shapes.sizes import Shape
from shapetape._shapes.table.rows import KindRule, Operand, function, method


def _operators(names: str, kind: KindRule) -> None:
    """Rows for binary operators, each with its reflected form."""
    for name in names.split():
        method(f"__{name}__", lambda op, self, other: rules.broadcast(op, self, other), kind=kind)
        method(f"__r{name}__", lambda op, self, other: rules.broadcast(op, other, self), kind=kind)


def _given(*shapes: Shape | None) -> list[Shape]:
    """The tensors and numbers among the arguments, which leaves out None and list literals."""
    return [shape for shape in shapes if isinstance(shape, Operand)]


def _filled(op: str, target: Shape, *others: Shape | None) -> Shape:
    """`target`, which each of the others must stretch to."""
    for other in _given(*others):
        rules.broadcast_into(op, target, other)
    return target


_operators("add sub mul pow mod floordiv", "arithmetic")
_operators("truediv", "real")
_operators("and or xor", "promote")
method(
    "__eq__ __ne__ __lt__ __le__ __gt__ __ge__",
    lambda op, self, other: rules.broadcast(op, self, other),
    kind="boolean",
)
method("__neg__ __pos__ __abs__ abs sign square", kind="number")
method("__invert__")
method("isnan isinf isfinite", kind="boolean")
method("pow", lambda op, self, exponent: rules.broadcast(op, self, exponent), kind="arithmetic")
method("fmod", lambda op, self, other: rules.broadcast(op, self, other), kind="arithmetic")
method("lerp", lambda op, self, end, weight: rules.broadcast(op, self, end, weight), kind="real")
method(
    "clamp",
    lambda op, self, min=None, max=None: rules.broadcast(op, self, *_given(min, max)),
    kind="arithmetic",
)
method("masked_fill", lambda op, self, mask, value: _filled(op, self, mask, value))

function("st.maximum st.minimum", lambda op, a, b: rules.broadcast(op, a, b), kind="arithmetic")
function("st.atan2", lambda op, y, x: rules.broadcast(op, y, x), kind="real")
function("st.where", lambda op, condition, a, b: rules.broadcast(op, condition, a, b), kind="promote")

method("add_ sub_ mul_ div_ fmod_", lambda op, self, other: _filled(op, self, other), untaped=True)
method("pow_", lambda op, self, exponent: _filled(op, self, exponent), untaped=True)
method("lerp_", lambda op, self, end, weight: _filled(op, self, end, weight), untaped=True)
method("clamp_", lambda op, self, min=None, max=None: _filled(op, self, min, max), untaped=True)
method("masked_fill_", lambda self, mask, value: _filled("masked_fill", self, mask, value), untaped=True)
method("copy_", lambda op, self, source: _filled(op, self, source), untaped=True)
method("diag_", lambda self: rules.matrix("diag", self), untaped=True)
method(
    "fill_ random_ neg_ normalize_ round_ abs_ sign_ floor_ ceil_ trunc_ square_ sqrt_ rsqrt_ reciprocal_ "
    "exp_ expm1_ log_ log1p_ log2_ log10_ logn_ erf_ sin_ cos_ tan_ asin_ acos_ atan_ sinh_ cosh_ tanh_ "
    "asinh_ acosh_ atanh_ sigmoid_ relu_",
    untaped=True,
)
function("st.isclose", lambda op, a, b: rules.broadcast(op, a, b), kind="boolean")
function("st.allclose", lambda op, a, b: rules.broadcast(op, a, b))
