"""Our stubs of CuPy, run as modules: their functions do nothing but accept or refuse their arguments."""

import __future__

import ast
import functools
import inspect
import types
from pathlib import Path

ROOT = Path(__file__).parents[3] / "stubs"
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "cupy").rglob("*.pyi"))
}


@functools.cache
def stub(name):
    tree = ast.parse(PATHS[name].read_text())
    # Imports and aliases serve only the annotations, which stay text.
    tree.body = [x for x in tree.body if not isinstance(x, (ast.Import, ast.ImportFrom)) and not _is_alias(x)]
    module = types.ModuleType(name)
    exec(compile(tree, PATHS[name], "exec", __future__.annotations.compiler_flag), vars(module))
    return module


def _is_alias(statement):
    return isinstance(statement, ast.AnnAssign) and statement.value is not None


def members(owner):
    """What a module or class of the stubs declares. An attribute is given as its annotation."""
    declared = {name: x for name, x in vars(owner).items() if isinstance(x, (type, types.FunctionType))}
    return {
        **inspect.get_annotations(owner),
        **{name: x for name, x in declared.items() if name != "__annotate_func__"},
    }
