"""The three styles of each model. `models/` holds the first, and the other two are derived from it.

- declared: every size has a type, as the manual advises.
- configured: sizes are plain ints, as `CONFIGURATION` says. Signatures name their axes, or say `Tensor`.
- plain: the same configuration, and no annotations.
"""

import ast
import json
import re
from pathlib import Path
from typing import Literal, NamedTuple

STYLES = ("declared", "configured", "plain")
FOLDER = Path(__file__).parent / "models"


class Configuration(NamedTuple):
    """Where a model gets its sizes in ordinary code, and whether its signatures then name their axes."""

    source: Literal["dataclass", "json", "argparse", "defaults", "constants"]
    names_axes: bool = False


CONFIGURATION = {
    "bert": Configuration("json", names_axes=True),
    "clip": Configuration("json"),
    "diffusion": Configuration("dataclass"),
    "gan": Configuration("argparse"),
    "gat": Configuration("argparse", names_axes=True),
    "gpt": Configuration("dataclass"),
    "llama": Configuration("dataclass", names_axes=True),
    "mamba": Configuration("dataclass"),
    "mixer": Configuration("argparse", names_axes=True),
    "mobilenet": Configuration("defaults"),
    "moe": Configuration("dataclass", names_axes=True),
    "pointnet": Configuration("constants", names_axes=True),
    "ppo": Configuration("argparse"),
    "resnet": Configuration("defaults"),
    "seq2seq": Configuration("json", names_axes=True),
    "swin": Configuration("defaults"),
    "vae": Configuration("constants"),
    "wavenet": Configuration("defaults"),
}
MODELS = tuple(CONFIGURATION)

_TENSOR_TYPE = re.compile(r"(Tensor|Index|Mask)[0-4N]D")


def source_of(model: str) -> str:
    """The text of a model, with every size declared."""
    return (FOLDER / f"{model}.py").read_text(encoding="utf-8")


def restyled(model: str, source: str, style: str, with_main: bool = True) -> str:
    """`source`, which is the model or a mutant of it, in a style. Each statement takes one line.

    Without `main` the file is a library, in which nothing shows the sizes that it will be called with.
    """
    tree = ast.parse(source)
    if style != "declared":
        configuration = CONFIGURATION[model]
        _Undeclare(tree, keep_axes=configuration.names_axes and style == "configured").visit(tree)
        if configuration.source in ("json", "argparse"):
            _Reconfigure(tree, configuration.source).visit(tree)
        if style == "plain":
            _remove_annotations(tree)
        _remove_unused_definitions(tree)
    if not with_main:
        tree.body = [s for s in tree.body if not isinstance(s, ast.If) and getattr(s, "name", "") != "main"]
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _config_fields(tree: ast.Module) -> list[ast.AnnAssign]:
    classes = [s for s in tree.body if isinstance(s, ast.ClassDef) and s.name == "Config"]
    return [field for config in classes for field in config.body if isinstance(field, ast.AnnAssign)]


def _is_dim(node: ast.AST) -> bool:
    return isinstance(node, ast.ClassDef) and [ast.unparse(base) for base in node.bases] == ["Dim"]


def _is_type_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("TypeVar(")


def _defined(node: ast.stmt) -> str:
    return ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else getattr(node, "name", "")


class _Undeclare(ast.NodeTransformer):
    """Turns sizes into plain ints. With `keep_axes`, tensors' annotations and the data keep their names."""

    def __init__(self, tree: ast.Module, keep_axes: bool) -> None:
        self.keep_axes = keep_axes
        self.sizes = {_defined(s) for s in tree.body if _is_dim(s) or _is_type_variable(s)}
        configured = {ast.unparse(field.annotation) for field in _config_fields(tree)}
        self.unwrapped = self.sizes & configured if keep_axes else self.sizes
        if not keep_axes:
            for statement in tree.body:
                if isinstance(statement, ast.ImportFrom) and statement.module == "shapetape":
                    statement.names.insert(0, ast.alias("Tensor"))

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.bases = [base for base in node.bases if not ast.unparse(base).startswith("Generic[")]
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if _TENSOR_TYPE.fullmatch(ast.unparse(node.value)):
            return node if self.keep_axes else _expression("Tensor")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) in self.unwrapped:
            return node.args[0]
        return node if ast.unparse(node.func) in self.sizes else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _expression("int") if node.id in self.sizes and isinstance(node.ctx, ast.Load) else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value and ast.unparse(node.annotation) == "Final":
            return ast.Assign([node.target], node.value)
        return self.generic_visit(node)


class _Reconfigure(ast.NodeTransformer):
    """Replaces the dataclass `Config`, whose instances are all called `cfg`, by JSON or by argparse."""

    def __init__(self, tree: ast.Module, source: str) -> None:
        self.is_json = source == "json"
        fields = _config_fields(tree)
        self.values = {ast.unparse(f.target): ast.literal_eval(f.value) for f in fields if f.value}
        tree.body[1:1] = ast.parse(f"import {source}\nfrom typing import Any").body

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        if node.name != "Config":
            return self.generic_visit(node)
        if self.is_json:
            return ast.parse(f"CONFIG = {json.dumps(self.values)!r}").body[0]
        lines = ["def parse_args() -> argparse.Namespace:", "parser = argparse.ArgumentParser()"]
        for name, value in self.values.items():
            option = f"--{name.replace('_', '-')}"
            lines.append(f"parser.add_argument({option!r}, type={type(value).__name__}, default={value})")
        return ast.parse("\n    ".join([*lines, "return parser.parse_args()"])).body[0]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node) == "Config()":
            return _expression("json.loads(CONFIG)" if self.is_json else "parse_args()")
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id != "Config":
            return node
        return _expression("dict[str, Any]" if self.is_json else "argparse.Namespace")

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self.is_json and ast.unparse(node.value) in ("cfg", "self.cfg"):
            return ast.Subscript(node.value, ast.Constant(node.attr))
        return self.generic_visit(node)


def _remove_annotations(tree: ast.Module) -> None:
    """Those of functions. A dataclass cannot do without its own."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None


def _remove_unused_definitions(tree: ast.Module) -> None:
    def used() -> set[str]:
        return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)}

    names = used()
    tree.body = [s for s in tree.body if _defined(s) in names or not (_is_dim(s) or _is_type_variable(s))]
    names = used()
    for statement in [s for s in tree.body if isinstance(s, ast.ImportFrom)]:
        statement.names = [alias for alias in statement.names if (alias.asname or alias.name) in names]
        if not statement.names:
            tree.body.remove(statement)
