"""The generated stubs are current, true to the run time, and hide no unchecked code."""

import ast
import inspect
import shutil
from pathlib import Path

import pytest

import shapetape
import shapetape.nn
from stubs.generator import PACKAGE, stubs
from tests.support.checkers import WITH_PLUGIN, configure, reports, run
from tests.support.programs import ROOT


def test_the_committed_stubs_are_what_the_generator_writes():
    stale = [path.name for path, text in stubs().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `python -m stubs.generator`"


def test_the_code_behind_each_stub_is_type_checked(checked, tmp_path):
    shutil.copytree(checked[1] / ".mypy_cache", tmp_path / ".mypy_cache")
    configure(tmp_path)
    package = PACKAGE
    hidden = sorted(package.rglob("*.pyi"))
    for stub in hidden:
        shutil.copy(stub.with_suffix(".py"), tmp_path / f"behind_{stub.parent.name}_{stub.stem}.py")
    assert len(hidden) >= 4
    assert reports(run("mypy", ".", cwd=tmp_path)) == {}


def test_the_stubs_match_the_run_time(tmp_path):
    (tmp_path / "mypy.ini").write_text(WITH_PLUGIN)
    modules = ["shapetape._tensor.types.ranks", "shapetape._typing"]
    options = ["--concise", "--mypy-config-file", "mypy.ini", "--allowlist", ROOT / "stubs" / "allowlist.txt"]
    output = run("mypy.stubtest", *options, *modules, cwd=tmp_path)
    assert output.strip() == ""


@pytest.mark.parametrize("package", [shapetape, shapetape.nn])
def test_editors_find_the_docstring_of_what_a_stub_defines_again(package):
    tree = ast.parse(Path(package.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    last = {node.name: node for node in nodes if node.name in package.__all__}
    assert len(last) > 10
    for name, node in last.items():
        assert ast.get_docstring(node).strip() == inspect.getdoc(getattr(package, name)).strip()
