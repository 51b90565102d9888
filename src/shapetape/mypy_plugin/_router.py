"""Which hook answers for which name.

The first plugin to claim a name is the only one asked, so this one claims only what involves sizes.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from mypy.checker import TypeChecker
from mypy.nodes import COVARIANT, CallExpr, OverloadedFuncDef, RefExpr, SymbolNode, TypeInfo, Var
from mypy.nodes import TypeAlias as AliasNode
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    FunctionSigContext,
    MethodContext,
    MethodSigContext,
    Plugin,
    ReportConfigContext,
)
from mypy.semanal import SemanticAnalyzer
from mypy.typeanal import TypeAnalyser
from mypy.types import CallableType, FunctionLike, Instance, TupleType, Type, TypeVarType, get_proper_type

from shapetape._shapes import table
from shapetape._shapes.sizes import assuming
from shapetape.mypy_plugin import _attributes, _calls, _collections, _following, _loops, _numbers, _widening
from shapetape.mypy_plugin._arguments import Actual, Argument, is_fixed_tuple
from shapetape.mypy_plugin._equalities import known_equalities
from shapetape.mypy_plugin._messages import Editor
from shapetape.mypy_plugin._operations import apply_row
from shapetape.mypy_plugin._signatures import specialize
from shapetape.mypy_plugin._site import SHAPE, Site, or_none
from shapetape.mypy_plugin._sizes import ARITHMETIC_MODULE, DIM, is_size_variable, note_varying
from shapetape.mypy_plugin._tensors import (
    MODULE,
    RANKS,
    TENSOR,
    describe,
    is_any,
    tuple_type,
)
from shapetape.mypy_plugin._walking import mentions_sizes, normalized

# Our stubs test this name. Where it is true they leave out the overloads, whose work the plugin does.
FLAG = "SHAPETAPE_PLUGIN"

_OURS = "shapetape."
_FOREIGN = ("builtins.", "typing.", "numpy.", "collections.")
_JOINABLE = (TENSOR, MODULE, f"{ARITHMETIC_MODULE}.Arithmetic")
_PARAMETER = "shapetape._tensor.types.parameter.Parameter"
_SET_LAYER = "shapetape.nn._containers._Chain.__setitem__"
_BIND_COMPILED = "shapetape._compiler.jit.compiled.Compiled.__get__"
_REVEAL_SHAPE = "shapetape._shapes.reveal.reveal_shape"
# A method of a mixin or of a private class.
_HIDDEN_CLASS = re.compile(r"\.(\w+Methods|_[A-Z]\w*)\.\w+$")

_Answer = TypeVar("_Answer")
_Context: TypeAlias = (
    FunctionContext | MethodContext | FunctionSigContext | MethodSigContext | AttributeContext
)


class ShapePlugin(Plugin):
    """Checks shapes, tapes and kinds."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if FLAG not in options.always_true:
            options.always_true.append(FLAG)
        self._passing = False
        self._editor = Editor(self._lookup)

    def report_config_data(self, ctx: ReportConfigContext) -> str | None:
        """mypy sees a change only in the plugin's first file, while results depend on every rule."""
        return _fingerprint() if ctx.id == RANKS else None

    @or_none
    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if self._passing:
            self._passing = False
            return None
        if fullname == "builtins.str":
            return self._analyze_str
        if fullname == _PARAMETER:
            return self._analyze_parameter
        node = self._find(fullname)
        if isinstance(node, AliasNode):
            return self._analyze if any(map(is_size_variable, node.alias_tvars)) else None
        return self._analyze if isinstance(node, TypeInfo) and _has_sizes(node) else None

    @or_none
    def get_base_class_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        info = self._find(fullname)
        if isinstance(info, TypeInfo) and info.has_base(DIM):
            return note_varying
        return _prepare_class if isinstance(info, TypeInfo) and any(map(info.has_base, _JOINABLE)) else None

    @or_none
    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[FunctionSigContext], FunctionLike] | None:
        if fullname in _loops.FULLNAMES:
            return partial(self._loop_signature, _loops.FULLNAMES[fullname])
        node = self._find(fullname)
        if fullname.startswith(_OURS) and not isinstance(node, TypeInfo):
            return None
        if "." not in fullname or _involves_sizes(node):
            return partial(self._specialize, fullname.rpartition(".")[2], node)
        return None

    @or_none
    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        owner, _, name = fullname.rpartition(".")
        if _collections.adds_items(owner, name):
            return self._hook(partial(_collections.make_room, name))
        info = self._find(owner)
        if not isinstance(info, TypeInfo):
            return None
        node = _calls.member_of(info, name)
        if node and node.fullname == _SET_LAYER:
            return self._hook(_collections.replace_layer)
        if node and node.fullname == _BIND_COMPILED:
            return self._hook(_attributes.compiled_method)
        if node and node.fullname.startswith(_OURS):
            if _HIDDEN_CLASS.search(node.fullname) and not name.startswith("_"):
                return partial(_as_method_of, name, info)
            # Our own methods have rows, but for the `__call__` of a wrapper around the user's function.
            return (
                partial(self._specialize, None, None)
                if node.name == "__call__" and info.name == "Compiled"
                else None
            )
        if _has_sizes(info) or _involves_sizes(node):
            return partial(self._specialize, info.name if name == "__call__" else name, node)
        return None

    @or_none
    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname == _PARAMETER:
            return self._hook(_calls.parameter_result, everywhere=True)
        if fullname.endswith(_following.HIDDEN):
            return self._hook(self._follow)
        if fullname == "builtins.sum":
            return self._hook(_numbers.total)
        if fullname == _REVEAL_SHAPE:
            return self._hook(_calls.reveal_shape)
        node = self._find(fullname)
        if node and fullname.startswith(_OURS):
            return self._hook(lambda site, call: _calls.function_result(site, call, node))
        return self._hook(_calls.super_result) if "." not in fullname or _involves_sizes(node) else None

    @or_none
    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        # For a receiver whose type is a type variable, mypy has only "name of Class".
        owner, _, name = fullname.rpartition(".") if "." in fullname else ("", "", fullname.partition(" ")[0])
        info = self._find(owner)
        if answer := _numbers.number_hook(fullname, name, info):
            return self._hook(answer)
        if owner and not (isinstance(info, TypeInfo) and _is_claimed(info, name)):
            return None
        return self._hook(partial(_method, name))

    @or_none
    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        owner, _, name = fullname.rpartition(".")
        info = self._find(owner)
        if not isinstance(info, TypeInfo):
            return None
        if _has_sizes(info) or owner.startswith(f"{_OURS}_tensor.") or _attributes.may_change(info, name):
            return self._hook(partial(_attribute, name))
        return None

    def _find(self, fullname: str) -> SymbolNode | None:
        if "." not in fullname or fullname.startswith(_FOREIGN):
            return None
        symbol = self.lookup_fully_qualified(fullname)
        return symbol.node if symbol else None

    def _lookup(self, fullname: str) -> TypeInfo:
        symbol = self.lookup_fully_qualified(fullname)
        assert symbol and isinstance(symbol.node, TypeInfo), fullname
        return symbol.node

    def _site(self, context: _Context, everywhere: bool = False) -> Site | None:
        """Where a hook was called, unless that is inside shapetape, whose own code takes any shape."""
        checker = context.api
        assert isinstance(checker, TypeChecker)
        if checker.tree.fullname.startswith(_OURS) and not everywhere:
            return None
        self._editor.attend(checker.errors)
        return Site(checker, context.context, self._lookup) if self._find(f"{RANKS}.Tensor0D") else None

    def _hook(self, answer: Callable[[Site, Any], Type], everywhere: bool = False) -> Callable[[Any], Any]:
        def hook(context: _Context) -> Type:
            if isinstance(context, AttributeContext):
                default = context.default_attr_type
            elif isinstance(context, FunctionSigContext | MethodSigContext):
                default = context.default_signature
            else:
                default = context.default_return_type
            site = self._site(context, everywhere)
            return _guarded(site, lambda: answer(site, context), default) if site else default

        return hook

    def _follow(self, site: Site, context: FunctionContext) -> Type:
        _following.follow(site.checker, (self._modules or {}).get)
        return context.default_return_type

    def _as_written(self, context: AnalyzeTypeContext) -> Type:
        """An annotation as mypy reads it. mypy asks for a hook again, and gets none."""
        self._passing = True
        try:
            return context.api.analyze_type(context.type)
        finally:
            self._passing = False

    def _analyze_str(self, context: AnalyzeTypeContext) -> Type:
        """The type of `__name__` is the first thing that mypy analyses in a module, and no other hook is."""
        if context.type.name == "__builtins__.str" and isinstance(context.api, TypeAnalyser):
            assert isinstance(context.api.api, SemanticAnalyzer)
            self._editor.attend(context.api.api.errors)
            or_none(_following.add_hidden_function)(context.api.api)
        return self._as_written(context)

    def _analyze(self, context: AnalyzeTypeContext) -> Type:
        """An annotation, made canonical."""
        typ = self._as_written(context)
        ranked = re.search(r"\b(?:Tensor|Index|Mask)(\d)D$", context.type.name)
        if ranked and 0 < len(context.type.args) < int(ranked[1]):
            problem = f"takes {ranked[1]} sizes, then a tape; got {len(context.type.args)}"
            context.api.fail(f"{context.type.name} {problem}", context.context, code=SHAPE)
        return or_none(normalized)(typ, self._lookup) or typ

    def _analyze_parameter(self, context: AnalyzeTypeContext) -> Type:
        """A parameter is typed as its tensor, so in users' annotations `Parameter` is any tensor."""
        assert isinstance(context.api, TypeAnalyser)
        if context.api.cur_mod_node.fullname.startswith(_OURS):
            return Instance(self._lookup(_PARAMETER), [])
        if len(context.type.args) == 1:
            return context.api.analyze_type(context.type.args[0])
        return Instance(self._lookup(f"{RANKS}._Typed"), [])

    def _loop_signature(self, name: str, context: FunctionSigContext) -> FunctionLike:
        site, default = self._site(context), context.default_signature
        return (
            site.guarded(lambda: _loops.signature(site, name, default, context.args), default)
            if site
            else default
        )

    def _specialize(
        self, op: str | None, node: SymbolNode | None, context: FunctionSigContext | MethodSigContext
    ) -> FunctionLike:
        site, signature = self._site(context), context.default_signature
        if site is None:
            return signature
        return _guarded(site, partial(_specialized, site, op, node, context), signature)


def _guarded(site: Site, answer: Callable[[], _Answer], default: _Answer) -> _Answer:
    with assuming(cache(partial(known_equalities, site))):
        return site.guarded(answer, default)


def _specialized(
    site: Site, op: str | None, node: SymbolNode | None, context: FunctionSigContext | MethodSigContext
) -> CallableType:
    signature = context.default_signature
    if not mentions_sizes(signature):
        return signature
    if isinstance(context, MethodSigContext) and _widening.is_rebuilt(site, context.type):
        return _attributes.of_rebuilt_model(site, op or "call", signature)
    callee = site.node.callee if isinstance(site.node, CallExpr) else None
    if isinstance(callee, RefExpr):
        node, op = node or callee.node, op or getattr(callee, "name", None)
    if isinstance(node, TypeInfo):
        node = _calls.member_of(node, "__init__")
    name, is_overload = op or "call", isinstance(node, OverloadedFuncDef)
    return specialize(site, name, signature, context.args, is_overload)


def _as_method_of(name: str, info: TypeInfo, context: MethodSigContext) -> FunctionLike:
    """The signature under the name of a class that users know, for mypy's own errors about the call."""
    owner = "Tensor" if info.has_base(TENSOR) and not re.fullmatch(r"Tensor\wD", info.name) else info.name
    return context.default_signature.with_name(f"{name} of {owner}")


def _has_sizes(info: TypeInfo) -> bool:
    return any(map(is_size_variable, info.defn.type_vars))


def _involves_sizes(node: SymbolNode | None) -> bool:
    if isinstance(node, TypeInfo) and _has_sizes(node):
        return True
    if isinstance(node, Var | OverloadedFuncDef) and node.type:
        return mentions_sizes(node.type)
    signature = _calls.signature_of(node)
    return signature is not None and mentions_sizes(signature)


def _is_claimed(info: TypeInfo, name: str) -> bool:
    node = _calls.member_of(info, name)
    return node is not None and (node.fullname.startswith(_OURS) or _has_sizes(info) or _involves_sizes(node))


@or_none
def _prepare_class(context: ClassDefContext) -> None:
    _let_sizes_join(context)
    if context.cls.info.has_base(MODULE) and not context.cls.fullname.startswith(_OURS):
        _attributes.prepare_model(context)


def _let_sizes_join(context: ClassDefContext) -> None:
    """Make a class covariant in its sizes, so that `[Linear(4, 8), Linear(8, 2)]` is no `list[object]`.

    What invariance would catch, that one size variable gets two values in a call, `_signatures` checks.
    """
    is_ours = context.cls.fullname.startswith(_OURS)
    for position, variable in enumerate(context.cls.type_vars):
        if isinstance(variable, TypeVarType) and (is_ours or is_size_variable(variable)):
            context.cls.type_vars[position] = covariant = variable.copy_modified()
            covariant.variance = COVARIANT


def _method(name: str, site: Site, call: MethodContext) -> Type:
    result = _calls.method_result(site, call, call.type, name)
    if name in _numbers.ACCUMULATING:
        _numbers.note_total(site, result)
    return result


def _attribute(name: str, site: Site, context: AttributeContext) -> Type:
    typ = get_proper_type(normalized(context.default_attr_type, site.lookup))
    if not describe(context.type):
        return _attributes.attribute_type(site, context, typ)
    if context.is_lvalue:
        return typ
    if name == "shape" and isinstance(typ, TupleType) and not is_fixed_tuple(typ):
        # To mypy, the items of `*Lead` are any objects.
        return Instance(site.lookup("builtins.tuple"), [site.instance("builtins.int")])
    if name == "shape" and isinstance(typ, TupleType):
        # `Any` would spread through the user's arithmetic, and `int` is just as unknown.
        return tuple_type((site.instance("builtins.int") if is_any(i) else i for i in typ.items), site.lookup)
    row = table.load().get(f"Tensor.{name}")
    is_value = is_any(typ) or (isinstance(typ, Instance) and typ.type.has_base(TENSOR))
    if row and is_value:
        return apply_row(site, row, [Argument("self", context.type, [Actual(context.type)])], typ)
    return typ


@cache
def _fingerprint() -> str:
    package = Path(__file__).parents[1]
    files = sorted(path for folder in ("_shapes", "mypy_plugin") for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
