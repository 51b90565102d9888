"""Operations of Python's and NumPy's numbers, where mypy's own answer would lose a size or a tensor.

An operator with an operand of type `Any` gives `Any` before a plugin is asked, so the usual ways to compute a
scale must not give that.
"""

from collections.abc import Callable

from mypy.erasetype import remove_instance_last_known_values
from mypy.nodes import CallExpr, NameExpr, OpExpr, RefExpr, TypeInfo
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import Type, UnionType

from shapetape.mypy_plugin._expressions import type_arithmetic, uses_shapetape
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._statements import assignments_in, current_statements
from shapetape.mypy_plugin._tensors import UNRANKED, class_name, describe, is_any, number_kind
from shapetape.mypy_plugin._widening import is_inferred, item_of, members_of, renarrow

GRADIENTS = "shapetape._autodiff.gradients.Gradients"
ACCUMULATING = ("__radd__", "__rsub__", "__rmul__")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "matmul")
_OPERATORS = {f"__{side}{name}__" for side in ("", "r") for name in _ARITHMETIC}
_OPERATORS |= {"__lt__", "__le__", "__gt__", "__ge__"}
_REAL_FUNCTIONS = ("numpy.sqrt", "numpy.log", "numpy.exp")


def number_hook(fullname: str, name: str, owner: object) -> Callable[[Site, MethodContext], Type] | None:
    """The hook for a method, if it is one of those that matter here."""
    if fullname in ("builtins.float.__pow__", "builtins.float.__rpow__"):
        return _power
    if fullname.startswith("numpy.") and name == "__call__":
        return _real_function
    is_size = isinstance(owner, TypeInfo) and owner.has_base("builtins.int") and not owner.is_enum
    is_number = fullname.startswith(("builtins.int.", "builtins.float.", "numpy.")) or fullname.endswith(
        " of int"
    )
    return _operator if name in _OPERATORS and (is_size or is_number) else None


def total(site: Site, call: FunctionContext) -> Type:
    """The type of a `sum` of tensors or of gradients, without the 0 that stands for none at all."""
    result = call.default_return_type
    if class_name(result) == "builtins.int" and call.args[0] and uses_shapetape(site):
        # Whatever is of unknown type or rank passes for an `int`, which is the first that `sum` tries.
        item = item_of(site, site.infer(call.args[0][0]))
        return item if describe(item) else UnionType([result, item]) if is_any(item) else result
    summed = [item for item in members_of(result) if describe(item) or class_name(item) == GRADIENTS]
    return UnionType.make_union(summed) if summed else result


def note_total(site: Site, result: Type) -> None:
    """After `total = total + x`, take the number that `total` began as for a value like the result."""
    node = site.node
    name = node.left if isinstance(node, OpExpr) else None
    if not isinstance(name, NameExpr) or not is_inferred(site, name):
        return
    numbers = [member for member in members_of(site.type_of(name)) if number_kind(member)]
    pairs = assignments_in(current_statements(site.checker)) if numbers else ()
    values = [(t, value) for t, value in pairs if isinstance(t, NameExpr) and t.node is name.node]
    adding = [v for t, v in values if t is name or (v and v.line <= node.line <= (v.end_line or v.line))]
    if not adding:
        return
    if describe(result) and (len(values) > 2 or adding[0] not in (None, node)):
        result = site.instance(UNRANKED)  # Other terms may give it another shape.
    for number in numbers:
        renarrow(site.checker, name, remove_instance_last_known_values(number), result)


def _operator(site: Site, call: MethodContext) -> Type:
    if any(describe(typ) for types in call.arg_types for typ in types):
        # A tensor can pass for an array, and one of unknown rank for a number. Now its own turn comes.
        site.fail("the operand is a tensor")
    return type_arithmetic(site, call.default_return_type)


def _power(site: Site, call: MethodContext) -> Type:
    """`width ** -0.5` might be complex, for all that mypy knows."""
    is_lost = is_any(call.default_return_type) and uses_shapetape(site)
    return site.instance("builtins.float") if is_lost else call.default_return_type


def _real_function(site: Site, call: MethodContext) -> Type:
    callee = site.node.callee if isinstance(site.node, CallExpr) else None
    is_real = isinstance(callee, RefExpr) and callee.fullname in _REAL_FUNCTIONS
    of_numbers = all(number_kind(typ) for types in call.arg_types for typ in types)
    return _power(site, call) if is_real and of_numbers else call.default_return_type
