"""The slips that people make. Each function gives what might have been typed in place of a node."""

import ast
import copy
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# Operations whose positional arguments are sizes, and those whose positional arguments are axes.
_OF_SIZES = {"reshape", "zeros", "ones", "eye", "randn", "rand", "arange", "tile", "chunk", "one_hot"}
_OF_AXES = {"transpose", "squeeze", "unsqueeze", "flatten", "softmax", "log_softmax", "cumsum"}
_LAYOUT = {"transpose", "permute", "squeeze", "unsqueeze", "flatten", "reshape", "rearrange", "pad", "tile"}
_SHAPING_OPTIONS = {"keepdims", "axis", "padding", "stride", "batch_first", "bidirectional"}
_SYMMETRIC = {"transpose", "minimum", "maximum", "range"}


@dataclass(frozen=True)
class Scope:
    """What else a function's author had at hand: its sizes, its variables and the layers that it calls."""

    sizes: Sequence[str]
    variables: Sequence[str]
    layers: Sequence[str]


class Slip(NamedTuple):
    """A program with one slip, and the expression before and after it."""

    kind: str
    line: int
    before: str
    after: str
    source: str


def wrong_size(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    """Another size of the same function, a forgotten factor or term, or a number that is off by one."""
    for position, size in _sizes_given(node):
        if isinstance(size, ast.BinOp):
            kept = [side for side in (size.left, size.right) if _integer(side) is None]
            yield from (_with_item(node, "args", position, side) for side in kept)
        elif (number := _integer(size)) is not None:
            yield from [_with_item(node, "args", position, ast.Constant(number + 1))] * (number > 0)
        elif other := _following(scope.sizes, ast.unparse(size)):
            yield _with_item(node, "args", position, other)


def wrong_axis(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    """The neighbour of an axis, as an argument or as an index of `.shape`."""
    if isinstance(node, ast.Subscript) and _name(node.value) == "shape":
        yield from (_with(node, slice=axis) for axis in _neighbours(node.slice))
    if not isinstance(node, ast.Call):
        return
    for position, given in enumerate(node.args if _name(node.func) in _OF_AXES else ()):
        yield from (_with_item(node, "args", position, axis) for axis in _neighbours(given))
    for position, option in enumerate(node.keywords):
        for axis in _neighbours(option.value) if option.arg == "axis" else ():
            yield _with_item(node, "keywords", position, _with(option, value=axis))


def swapped_axes(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    """Two neighbours exchanged in a shape, a permutation, an index, a pattern or an unpacked `.shape`."""
    if isinstance(node, ast.Call) and _name(node.func) in {*_OF_SIZES, "permute"}:
        yield from _exchanges(node, "args")
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
        yield from (_with(node, slice=index) for index in _exchanges(node.slice, "elts"))
    if isinstance(node, ast.Assign) and _name(node.value) == "shape":
        yield from (_with(node, targets=[names]) for names in _exchanges(node.targets[0], "elts"))
    if isinstance(node, ast.Call) and _name(node.func) in ("einsum", "rearrange"):
        pattern = ast.literal_eval(node.args[0])
        for pair in re.finditer(r"(?=([a-z] ?[a-z]))", pattern):
            start, end = pair.span(1)
            yield _with_item(node, "args", 0, ast.Constant(pattern[:start] + pair[1][::-1] + pattern[end:]))


def swapped_arguments(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    """The operands of `@`, or two neighbouring arguments of a layer or a function, exchanged."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        yield _with(node, left=node.right, right=node.left)
    if isinstance(node, ast.Call) and _name(node.func) not in {*_OF_SIZES, *_SYMMETRIC, "permute"}:
        yield from _exchanges(node, "args")


def forgotten_step(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    """A change of layout, an option that shapes the result, or an item of an index, left out."""
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute) and node.func.attr in _LAYOUT:
            yield node.func.value
        for option in (option for option in node.keywords if option.arg in _SHAPING_OPTIONS):
            yield _with(node, keywords=[other for other in node.keywords if other is not option])
    if isinstance(node, ast.Subscript) and isinstance(index := node.slice, ast.Tuple):
        for item in index.elts:
            if isinstance(item, ast.Slice) or ast.unparse(item) in ("None", "..."):
                yield _with(
                    node, slice=_with(index, elts=[other for other in index.elts if other is not item])
                )


def wrong_name(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    """Another of the function's layers or variables, as a line that was copied and not finished has."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) in scope.layers:
        if layer := _following(scope.layers, ast.unparse(node.func)):
            yield _with(node, func=layer)
        for position, argument in enumerate(node.args):
            if variable := _following(scope.variables, ast.unparse(argument)):
                yield _with_item(node, "args", position, variable)


KINDS: dict[str, Callable[[ast.AST, Scope], Iterator[ast.AST]]] = {
    mutation.__name__.replace("_", " "): mutation
    for mutation in (wrong_size, wrong_axis, swapped_axes, swapped_arguments, forgotten_step, wrong_name)
}


def slips_in(source: str) -> Iterator[Slip]:
    """Each slip in the bodies of the program's functions, other than `main`."""
    lines = source.splitlines(keepends=True)
    starts = [0, *itertools.accumulate(map(len, lines))]
    for function in ast.walk(ast.parse(source)):
        if not isinstance(function, ast.FunctionDef) or function.name == "main":
            continue
        nodes = [n for line in function.body for n in ast.walk(line) if isinstance(n, ast.expr | ast.Assign)]
        scope = _scope_of(function, nodes)
        for node, (kind, mutation) in itertools.product(nodes, KINDS.items()):
            for after in dict.fromkeys(map(ast.unparse, mutation(node, scope))):
                assert node.end_lineno and node.end_col_offset
                start = starts[node.lineno - 1] + node.col_offset
                end = starts[node.end_lineno - 1] + node.end_col_offset
                text = after if isinstance(node, ast.Assign) else f"({after})"
                if after != (before := ast.unparse(node)):
                    yield Slip(kind, node.lineno, before, after, source[:start] + text + source[end:])


def _scope_of(function: ast.FunctionDef, nodes: Sequence[ast.AST]) -> Scope:
    given = (size for node in nodes for _, size in _sizes_given(node))
    sizes = {ast.unparse(size) for size in given if isinstance(size, ast.Name | ast.Attribute)}
    names = [argument.arg for argument in function.args.args]
    names += [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    variables = [name for name in dict.fromkeys(names) if name not in {*sizes, "self", "cfg", "_"}]
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    layers = sorted(name for name in called if re.fullmatch(r"self\.\w+", name))
    return Scope(sorted(sizes), variables[::-1], layers)


def _sizes_given(node: ast.AST) -> Iterator[tuple[int, ast.expr]]:
    """The arguments of a layer's constructor, or of an operation that takes sizes, that may be sizes."""
    if isinstance(node, ast.Call) and ((name := _name(node.func)) in _OF_SIZES or name[:1].isupper()):
        for position, argument in enumerate(node.args):
            if not isinstance(argument, ast.Call | ast.Starred) and _name(argument) not in ("rng", "cfg"):
                yield position, argument


def _name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _integer(node: ast.AST) -> int | None:
    text = ast.unparse(node)
    return int(text) if re.fullmatch(r"-?\d+", text) else None


def _neighbours(axes: ast.expr) -> Iterator[ast.AST]:
    if isinstance(axes, ast.Tuple):
        for position, axis in enumerate(axes.elts):
            yield from (_with_item(axes, "elts", position, other) for other in _neighbours(axis))
    elif (number := _integer(axes)) is not None:
        # 0 and -1 are no neighbours: they are the two ends.
        yield from (ast.Constant(other) for other in (number - 1, number + 1) if (other < 0) == (number < 0))


def _following(choices: Sequence[str], current: str) -> ast.expr | None:
    if current not in choices:
        return None
    return ast.parse(choices[(choices.index(current) + 1) % len(choices)], mode="eval").body


def _exchanges(node: ast.AST, field: str) -> Iterator[ast.AST]:
    """`node` with each two neighbours of a list exchanged, unless one is no size and no tensor."""
    items = getattr(node, field, [])
    for position, pair in enumerate(itertools.pairwise(items)):
        if not any(_name(item) in ("rng", "cfg") or ast.unparse(item).startswith("'") for item in pair):
            yield _with(node, **{field: [*items[:position], *pair[::-1], *items[position + 2 :]]})


def _with(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _with_item(node: ast.AST, field: str, position: int, item: ast.AST) -> ast.AST:
    items = getattr(node, field)
    return _with(node, **{field: [*items[:position], item, *items[position + 1 :]]})
