"""mypy's objections to correct models, where it knows too little of a tensor or a layer to be sure."""

import re
from collections.abc import Iterator

from mypy import errorcodes
from mypy.errors import ErrorInfo
from mypy.nodes import CallExpr, ComparisonExpr, Decorator, Expression, FuncDef, MemberExpr, StrExpr
from mypy.server.subexpr import get_subexpressions
from mypy.types import Instance, NoneType, TupleType, Type, TypeVarType, get_proper_type

from shapetape._shapes.algebra import symbols_in
from shapetape.mypy_plugin._attributes import has_dynamic_attributes
from shapetape.mypy_plugin._expressions import uses_shapetape
from shapetape.mypy_plugin._guesses import is_bad_guess
from shapetape.mypy_plugin._layers import NN
from shapetape.mypy_plugin._numbers import GRADIENTS
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import is_integer, is_size_variable, size_of
from shapetape.mypy_plugin._statements import all_statements, assignments_in, current_statements
from shapetape.mypy_plugin._tensors import MODULE, TENSOR, class_name, describe, kind_name
from shapetape.mypy_plugin._walking import mentions_tensor, parts
from shapetape.mypy_plugin._widening import holds_parts, is_inferred, is_layer, members_of

# A total that starts as 0, and gains values of unknown type, is `int | Any`: no hook hears of such a sum.
_TOTAL = r'"(?:(?:int|float|Literal\[0\]) \| )*Any(?: \| (?:int|float|Literal\[0\]))*"'
_TOTAL_AS_TENSOR = re.compile(rf'(?:type|got) {_TOTAL}[;,] expected "(?:Tensor|Value)')
_METHOD_OF_TOTAL = re.compile(rf'Item "(?:int|float)" of {_TOTAL} has no attribute "(\w+)"')
_NO_ATTRIBUTE = re.compile(r'^(?:Item )?"?(\w+)[^"]*?"? (?:of ".*" )?has no attribute "(\w+)"')
_GIVEN_AND_EXPECTED = re.compile(r'incompatible type (".*"); expected (".*")')
_TAPE_OF_INDICES = re.compile(r"\w+(?=, (?:Boolean|Integer)\])")  # Any will do: no gradient reaches them.
_DEFAULT = re.compile(r'\((?:default|expression) has type "int", \w+ has type "(\w+)(?: \| None)?"')
_NUMPY_SIZE = re.compile(r'Value of type variable "\w+" of "\w+" cannot be "(?:un)?(?:signed)?integer\[')
_RANKED = re.compile(r'"Tensor\wD\[')
_COMPILED = "shapetape._compiler.jit.compiled.Compiled"
_OF_INTEGERS = (errorcodes.CALL_OVERLOAD, errorcodes.ARG_TYPE, errorcodes.INDEX)
_ABOUT_NONE = re.compile(r'^Item "None"|"None" not callable|^Unsupported .*"None"|type "[^"]* \| None"')


def is_false_alarm(site: Site, error: ErrorInfo) -> bool:
    """Whether mypy objects to what is a tensor or a layer, and a fit one, for all that anyone can tell."""
    if error.code == errorcodes.NO_ANY_RETURN:  # No worse than a tensor of unknown rank, which we accept.
        return any(map(mentions_tensor, site.checker.return_types[-1:]))
    if not uses_shapetape(site):
        return False
    if is_bad_guess(site, error, _nodes_at(site, error)):
        return True
    if error.code == errorcodes.COMPARISON_OVERLAP:  # Two named axes may well be of one length.
        tests = (node for node in _nodes_at(site, error) if isinstance(node, ComparisonExpr))
        return any(all(_has_axes(site.type_of(side)) for side in test.operands) for test in tests)
    if found := _DEFAULT.search(error.message):
        return any(is_size_variable(v) and v.name == found[1] for v in _declared_at(site, error.line))
    if found := _METHOD_OF_TOTAL.match(error.message):
        return site.lookup(TENSOR).get(found[1]) is not None
    found = _GIVEN_AND_EXPECTED.search(error.message)
    if found and found[1] != found[2] == _TAPE_OF_INDICES.sub("NoneTape", found[1]):
        return True
    if found and found[1] == '"str"' and "Literal['" in found[2]:  # A setting from a file or a flag.
        return _is_in_our_call(site, error)
    if _NUMPY_SIZE.match(error.message):
        return _is_in_our_call(site, error)
    if found and _RANKED.match(found[1]) and found[2].startswith('"TensorOfUnknownRank['):
        return True
    if error.code == errorcodes.METHOD_ASSIGN:  # `self.step = st.compile(self.step)`
        values = (value for target, value in assignments_in(current_statements(site.checker)) if value)
        given = [part for value in values if value.line == error.line for part in parts(site.infer(value))]
        return _COMPILED in map(class_name, given)
    if '"float"' in error.message and error.code in _OF_INTEGERS:
        return any(_is_any_number(site, node) for node in _nodes_at(site, error))
    if _ABOUT_NONE.search(error.message):
        return any(_is_optional_part(site, node) for node in _nodes_at(site, error))
    if found := _NO_ATTRIBUTE.match(error.message):
        members = (node for node in _nodes_at(site, error) if isinstance(node, MemberExpr))
        return any(_may_have(site, node, found[1]) for node in members if node.name == found[2])
    return _TOTAL_AS_TENSOR.search(error.message) is not None


def _nodes_at(site: Site, error: ErrorInfo) -> Iterator[Expression]:
    """The expressions within the one that the error points at."""
    start, end = (error.line, error.column), (error.end_line, error.end_column)
    for node in get_subexpressions(site.checker.scope.current_function() or site.checker.tree):
        if start <= (node.line, node.column) < end:
            yield node


def _is_in_our_call(site: Site, error: ErrorInfo) -> bool:
    """Whether the error is at a call of our function, class or method, or at one of its arguments."""
    place = error.line, error.column
    for call in get_subexpressions(site.checker.scope.current_function() or site.checker.tree):
        if isinstance(call, CallExpr) and any((n.line, n.column) == place for n in (call, *call.args)):
            callee = call.callee
            if getattr(callee, "fullname", "").startswith("shapetape."):
                return True
            if isinstance(callee, MemberExpr) and describe(site.type_of(callee.expr)):
                return True
    return False


def _is_any_number(site: Site, node: Expression) -> bool:
    """Whether this is the `item()` of a tensor that may as well hold integers."""
    callee = node.callee if isinstance(node, CallExpr) else None
    if not (isinstance(callee, MemberExpr) and callee.name == "item"):
        return False
    tensor = describe(site.type_of(callee.expr))
    return tensor is not None and kind_name(tensor.kind) is None


def _has_axes(typ: Type) -> bool:
    typ = get_proper_type(typ)
    sizes = typ.items if isinstance(typ, TupleType) else [typ]
    return any(symbols_in(size_of(size)) for size in sizes if is_integer(size))


def _declared_at(site: Site, line: int) -> Iterator[TypeVarType]:
    """The type variables of the parameters or fields that this line may give a default."""
    checker = site.checker
    owner = checker.scope.active_class()
    types: list[Type] = list(owner.defn.type_vars) if owner else []
    for node in (*(owner.defn.defs.body if owner else ()), *current_statements(checker)):
        function = node.func if isinstance(node, Decorator) else node
        if isinstance(function, FuncDef) and function.line <= line <= function.body.line:
            types += getattr(function.type, "arg_types", ())
    members = (get_proper_type(member) for typ in types for member in members_of(typ))
    return (member for member in members if isinstance(member, TypeVarType))


def _is_optional_part(site: Site, node: Expression) -> bool:
    """Whether this is a part that is None under some setting, by which the code will have guarded its use."""
    if not is_inferred(site, node):
        return False
    members = members_of(site.type_of(node))
    return NoneType() in members and any(holds_parts(m) or class_name(m) == GRADIENTS for m in members)


def _may_have(site: Site, attribute: MemberExpr, class_name: str) -> bool:
    """Whether a layer of the named class may have this attribute, though its class does not say so."""
    for owner in map(get_proper_type, members_of(site.type_of(attribute.expr))):
        if isinstance(owner, Instance) and is_layer(owner) and owner.type.name == class_name:
            name = owner.type.fullname
            # A base of our layers is all that mypy infers for a list of unlike ones.
            is_base = name == MODULE or (name.startswith(NN) and class_name.startswith("_"))
            return is_base or has_dynamic_attributes(owner.type) or _is_added(site, attribute.name)
    return False


def _is_added(site: Site, name: str) -> bool:
    """Whether the module gives layers an attribute of this name and reads it. A misspelt one is only set."""
    nodes = get_subexpressions(site.checker.tree)
    uses = {node for node in nodes if isinstance(node, MemberExpr) and node.name == name}
    assigned = uses & {target for target, _ in assignments_in(all_statements(site.checker.tree.defs))}
    is_spelt = any(isinstance(node, StrExpr) and node.value == name for node in nodes)
    return bool(assigned) and (is_spelt or uses != assigned)
