"""Lists, dicts and `Sequential`s that gain layers or tensors unlike their first."""

from mypy.nodes import CallExpr, Expression, IndexExpr, MemberExpr, OperatorAssignmentStmt
from mypy.plugin import MethodSigContext
from mypy.types import CallableType, Instance, UnionType, get_proper_type

from shapetape.mypy_plugin._containers import is_container
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._tensors import UNRANKED, class_name, is_any
from shapetape.mypy_plugin._widening import (
    UNKNOWN_LAYER,
    holds_parts,
    is_inferred,
    is_layer,
    item_of,
    note_rebuilt,
    retype,
    widened,
)

_COLLECTIONS = {"builtins.list", "builtins.dict"}
_COLLECTIONS |= {f"collections.{name}" for name in ("deque", "OrderedDict", "defaultdict")}
# The last argument of each is an item, or several.
_ADD_ONE = ("append", "appendleft", "insert", "setdefault", "__setitem__")
_ADD_SEVERAL = ("extend", "extendleft", "update", "__iadd__", "__ior__")


def adds_items(owner: str, name: str) -> bool:
    """Whether this is a method that puts items into one of Python's collections."""
    return owner in _COLLECTIONS and (name in _ADD_ONE or name in _ADD_SEVERAL)


def make_room(name: str, site: Site, call: MethodSigContext) -> CallableType:
    """The signature of such a method, after the collection's type has been widened for the new items."""
    signature, collection, place = call.default_signature, get_proper_type(call.type), _receiver(site)
    given = [position for position, expressions in enumerate(call.args) if expressions]
    if not (isinstance(collection, Instance) and collection.args and place and given):
        return signature
    old = collection.args[-1]
    if not holds_parts(old) or not is_inferred(site, place):
        return signature
    added = site.infer(call.args[given[-1]][-1])
    takes_several = name in _ADD_SEVERAL and signature.arg_kinds[given[-1]].is_positional()
    if takes_several or (
        name == "__setitem__" and class_name(site.infer(call.args[0][0])) == "builtins.slice"
    ):
        added = item_of(site, added)
    new = widened(site, old, added)
    if class_name(new) in (UNRANKED, UNKNOWN_LAYER) and class_name(old) != class_name(added):
        # Collections are invariant, and only with `Any` among its items does this one fit every parameter.
        new = UnionType([new, anything()])
    if new != old:
        retype(site, place, collection, collection.copy_modified(args=[*collection.args[:-1], new]))
        if is_layer(old):
            note_rebuilt(site, place)
    types = [anything() if position == given[-1] else typ for position, typ in enumerate(signature.arg_types)]
    return signature.copy_modified(arg_types=types)


def replace_layer(site: Site, call: MethodSigContext) -> CallableType:
    """`sequential[i] = layer`, after which its type must not list the layers that it had."""
    container, place = get_proper_type(call.type), _receiver(site)
    if isinstance(container, Instance) and place:
        if is_container(container.type) and not is_any(container.args[0]):
            retype(site, place, container, site.instance(container.type.fullname))
        note_rebuilt(site, place)
    return call.default_signature


def _receiver(site: Site) -> Expression | None:
    node = site.node
    if isinstance(node, CallExpr):
        return node.callee.expr if isinstance(node.callee, MemberExpr) else None
    if isinstance(node, OperatorAssignmentStmt):
        return node.lvalue
    return node.base if isinstance(node, IndexExpr) else None
