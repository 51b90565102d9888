"""The generated stubs are current, true to the run time, and hide no unchecked code."""

import ast
import inspect
from pathlib import Path

import pytest

import shapetape
import shapetape.nn
from stubs.generator import stubs
from tests.support.checkers import WITH_PLUGIN, run
from tests.support.programs import ROOT


def test_the_committed_stubs_are_what_the_generator_writes():
    stale = [path.name for path, text in stubs().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run `python -m stubs.generator`"


def test_the_code_behind_each_stub_is_type_checked(reports_on):
    count, said = reports_on("behind_")
    assert count >= 4 and said == {}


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
