"""A module's text, and what can be told from it without running it."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

# The methods by which lists and dicts change.
MUTATORS = frozenset(
    {"append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear"}
    | {"sort", "reverse", "update", "setdefault", "add"}
)
_PASSING_ON = ("chain", "cycle", "enumerate", "filter", "islice", "iter", "map", "tqdm", "zip")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Source:
    """A module of the program."""

    def __init__(self, name: str, path: str, text: str) -> None:
        self.name, self.text = name, text
        self.package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
        self.tree = ast.parse(text)
        if re.search(r"\.__\w*[^\W_]\b", text):
            _mangle(self.tree)
        self.length = text.count("\n")

    @cached_property
    def changed_attributes(self) -> dict[str, bool]:
        """The attributes that change after `__init__`, and whether each is ever set, or only edited."""
        found: dict[str, bool] = {}
        for function, target in self._changes:
            if isinstance(target, ast.Attribute):
                own = isinstance(target.value, ast.Name) and target.value.id == "self"
                if not (own and getattr(function, "name", "") in ("__init__", "__post_init__")):
                    is_set = not isinstance(target.ctx, ast.Load) and target not in self._tied
                    found[target.attr] = is_set or found.get(target.attr, False)
        return found

    @cached_property
    def _tied(self) -> set[ast.expr]:
        """The targets of `head.weight = embedding.weight`, which keep their shapes."""
        return {
            node.targets[0]
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Assign) and getattr(node.value, "attr", "") == "weight"
        }

    @cached_property
    def changed_globals(self) -> frozenset[str]:
        """The module's variables that may hold something else by the time that a function is called."""
        seen, found = set(), set()
        for function, target in self._changes:
            if isinstance(target, ast.Name):
                is_store = isinstance(target.ctx, ast.Store)
                if (target.id in seen and is_store) if function is None else not is_store:
                    found.add(target.id)
                if function is None:
                    seen.add(target.id)
        return frozenset(found)

    @cached_property
    def changing_names(self) -> frozenset[str]:
        """The names that are edited in place, or get more than one value in some function or the module."""
        names = [(function, target) for function, target in self._changes if isinstance(target, ast.Name)]
        counts = Counter((function, name.id) for function, name in names)
        for function in {function for function, _ in names if isinstance(function, _FUNCTIONS)}:
            counts.update((function, a.arg) for a in ast.walk(function.args) if isinstance(a, ast.arg))
        return frozenset(
            name.id
            for function, name in names
            if isinstance(name.ctx, ast.Load) or counts[function, name.id] > 1
        )

    @cached_property
    def waiting_generators(self) -> set[ast.GeneratorExp]:
        """The generator expressions that may stop early, or wait while other code runs."""
        kept: list[ast.expr | None] = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.For):
                kept.append(node.iter)
            elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("all", "any", "next"):
                kept += node.args
            elif isinstance(node, ast.Return | ast.AnnAssign) or (
                isinstance(node, ast.Assign) and not isinstance(node.targets[0], ast.Tuple | ast.List)
            ):
                kept.append(node.value)
        for value in kept:
            if isinstance(value, ast.Call) and ast.unparse(value.func).rpartition(".")[2] in _PASSING_ON:
                kept += value.args
        return {value for value in kept if isinstance(value, ast.GeneratorExp)}

    @cached_property
    def _changes(self) -> list[tuple[ast.AST | None, ast.expr]]:
        return list(changes_in(self.tree))


def changes_in(root: ast.AST) -> Iterator[tuple[ast.AST | None, ast.expr]]:
    """Each name or attribute that is assigned or edited, with the innermost function that does so.

    A name that is edited in place, or declared `global` or `nonlocal`, comes as one that is loaded.
    """
    stack: list[tuple[ast.AST | None, ast.AST]] = [(None, root)]
    while stack:
        function, node = stack.pop()
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield function, _container(node)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            yield from ((function, ast.Name(name, ast.Load())) for name in node.names)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr in MUTATORS:
                yield function, _container(node.func.value)
            elif node.func.attr == "register_buffer" and node.args and isinstance(node.args[0], ast.Constant):
                yield function, ast.Attribute(node.func.value, str(node.args[0].value), ast.Store())
        elif isinstance(node, ast.Name | ast.Constant):
            continue
        # The names that a class body or a comprehension assigns are its own.
        is_scope = isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.comprehension))
        stack += [(node if is_scope else function, child) for child in ast.iter_child_nodes(node)]


def is_generator(function: ast.AST) -> bool:
    """Whether a function yields."""
    stack = list(ast.iter_child_nodes(function))
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, _FUNCTIONS):
            stack += ast.iter_child_nodes(node)
    return False


def _mangle(node: ast.AST, owner: str = "") -> None:
    """Give each private name its class as a prefix, as Python does, so that a subclass has its own."""
    for field in ("attr", "id", "name", "arg"):
        name = getattr(node, field, None)
        if owner and isinstance(name, str) and name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{owner}{name}")
    for child in ast.iter_child_nodes(node):
        _mangle(child, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner)


def _container(target: ast.expr) -> ast.expr:
    while isinstance(target, ast.Subscript):
        target = target.value
    return target
