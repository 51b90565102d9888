"""mypy's objections to code without annotations that come only from the types it has guessed for it.

To follow a model, mypy must look inside such code. There it takes a dict of settings for one of `object`s,
and a total that starts as 0 for an `int`. The interpreter knows the values themselves.
"""

import re
from collections.abc import Iterable

from mypy import errorcodes
from mypy.checker import TypeChecker
from mypy.errors import ErrorInfo
from mypy.nodes import GDEF, Expression, MemberExpr, NameExpr, StarExpr, Var
from mypy.types import Instance, Type, get_proper_type

from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._statements import assignments_in, current_statements
from shapetape.mypy_plugin._tensors import class_name, is_any
from shapetape.mypy_plugin._walking import parts
from shapetape.mypy_plugin._widening import is_declared, is_inferred

_GAVE_UP = re.compile(
    r"Cannot determine type of|Cannot infer type of lambda|Cannot call function of unknown type"
)
_OF_OBJECT = re.compile(r'(?<!expected )(?<!variable has type )"(?:\*+)?(?:\w+\[(?:\w+, )?)?object[\]"]')
_OF_KEYWORDS = re.compile(r'incompatible type "\*\*dict\[')
_OF_UNPACKING = re.compile(r"for \*expr|values? to unpack")


def is_bad_guess(site: Site, error: ErrorInfo, nodes: Iterable[Expression]) -> bool:
    """Whether an error, which points at `nodes`, is about a type that nobody wrote."""
    message, function = error.message, site.checker.scope.top_level_function()
    is_untyped = function is not None and function.is_dynamic()
    if _GAVE_UP.match(message):
        return True
    if error.code == errorcodes.VAR_ANNOTATED:
        return is_untyped
    if _OF_UNPACKING.search(message):  # mypy takes `*unknown` in a tuple for no item at all.
        values = (
            getattr(s, "rvalue", None) for s in current_statements(site.checker) if s.line == error.line
        )
        stars = (
            item for value in values for item in getattr(value, "items", ()) if isinstance(item, StarExpr)
        )
        return any(is_any(site.type_of(star.expr)) for star in stars)
    if _OF_OBJECT.search(message) or _OF_KEYWORDS.search(message):
        places = [node for node in nodes if isinstance(node, NameExpr | MemberExpr)]
        guessed = [node for node in places if is_inferred(site, node)]
        declared = (site.type_of(node) for node in places if node not in guessed and _is_variable(node))
        return bool(guessed) and not any(map(_has_object, declared))
    if error.code == errorcodes.ASSIGNMENT:
        pairs = assignments_in(current_statements(site.checker))
        targets = [target for target, _ in pairs if target.line <= error.line <= (target.end_line or 0)]
        if any(is_guessed_global(site.checker, target) for target in targets):
            return "Tensor" in message or is_untyped
        return is_untyped and bool(targets) and all(is_inferred(site, target) for target in targets)
    return False


def is_guessed_global(checker: TypeChecker, target: Expression) -> bool:
    """Whether a function assigns to a global without an annotation, which mypy holds to its first value."""
    if not (isinstance(target, NameExpr) and target.kind == GDEF and isinstance(target.node, Var)):
        return False
    return checker.scope.current_function() is not None and not is_declared(target.node)


def _is_variable(node: NameExpr | MemberExpr) -> bool:
    return node.node is None or isinstance(node.node, Var)


def _has_object(typ: Type) -> bool:
    typ = get_proper_type(typ)
    return isinstance(typ, Instance) and "builtins.object" in map(class_name, parts(typ))
