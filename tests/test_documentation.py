"""The examples in the README, the manual and the docstrings all run, and the reference is complete."""

import ast
import doctest
import importlib
import pkgutil
import re
import sys
import types
from pathlib import Path
from textwrap import dedent
from typing import Literal

import numpy as np
import pytest

import shapetape as st
from docs.tools import notebooks, reference
from shapetape._command import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def modules_with_examples():
    for module in pkgutil.walk_packages(st.__path__, "shapetape."):
        source = Path(module.module_finder.find_spec(module.name).origin)
        if ">>>" in source.read_text(encoding="utf-8"):
            yield module.name


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page(page, tmp_path, monkeypatch):
    """A page's blocks share one namespace. A statement whose line ends in `# rejected` must raise."""
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    text = page.read_text(encoding="utf-8")
    lines = text.splitlines()
    for block in BLOCK.finditer(text):
        for statement in ast.parse("\n" * text.count("\n", 0, block.start(1)) + dedent(block[1])).body:
            code = compile(ast.Module([statement], []), str(page), "exec")
            if lines[statement.end_lineno - 1].endswith("# rejected") and not hasattr(statement, "name"):
                with pytest.raises((TypeError, ValueError, RuntimeError, IndexError, FloatingPointError)):
                    exec(code, vars(module))
            else:
                exec(code, vars(module))


def test_the_checker_agrees_with_the_pages(tmp_path, monkeypatch, capsys):
    """It reports only marked lines, among them all that do not run, and prints each quoted message."""
    marked, quoted = {}, []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        source, name = "", f"{page.stem.replace('-', '_')}_page.py"
        for block in BLOCK.finditer(text):  # Each line keeps its number.
            source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + dedent(block[1])
        (tmp_path / name).write_text(source, encoding="utf-8")
        lines = enumerate(source.split("\n"), 1)
        marked |= {f"{name}:{number}": line for number, line in lines if line.endswith("# rejected")}
        quoted += re.findall(r"^(?:error|note): .*?(?= \(called from|$)", text, re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    assert main(["check"]) == 1
    printed = capsys.readouterr().out
    errors = dict(re.findall(r"^(\S+): error: (.*)", printed, re.MULTILINE))
    assert {place: message for place, message in errors.items() if place not in marked} == {}
    assert [place for place, line in marked.items() if line[0] == " " and place not in errors] == []
    assert quoted and [message for message in quoted if message not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", ["README.md", "docs/annotations.md"])
def test_quoted_shares_of_slips_match_the_benchmark(page):
    results = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    table = re.search(r"### Slips that mypy stops\n(.*?)\n#", results, re.DOTALL)[1]
    quoted = set(re.findall(r"\d+%", (ROOT / page).read_text(encoding="utf-8")))
    assert quoted and quoted <= set(re.findall(r"\d+%", table))


@pytest.fixture(scope="module")
def entries():
    """The text under each heading of the reference, by the name that is its anchor."""
    text = "\n".join(text for _, text in reference.pages().values())
    return dict(re.findall(r"^##+ \S+ { #(\S+) }\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL))


def test_the_reference_has_every_public_name(entries):
    names = {
        re.split(r"\(", line)[0] for line in (ROOT / "tests" / "public_api.txt").read_text().splitlines()
    }
    anchors = {name.removeprefix("st.") for name in entries}
    missing = []
    for name in {name.removeprefix("shapetape.") for name in names if "__" not in name} - anchors:
        owner, _, member = name.rpartition(".")
        is_listed = f"`{member}`" in entries.get(owner, entries.get(f"st.{owner}", ""))
        is_override = owner in anchors and member in ("forward", "extra_repr", "lr_at")
        missing += [name] * (not is_listed and not is_override)
    assert sorted(missing) == []


def test_the_reference_explains_every_argument(entries):
    """A docstring names it, or `docs/tools/arguments.toml` describes it."""
    unexplained = []
    for name, text in entries.items():
        signatures = re.search(r"```py\n(.*?)```", text, re.DOTALL)
        prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        assert prose.strip() and not re.search(r" at 0x|<class ", text), name
        words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))
        for argument in re.findall(r"[(\s*]([a-zA-Z]\w*)(?=[=,)])", signatures[1] if signatures else ""):
            unexplained += [f"{name}: {argument}"] * (argument not in words)
    assert unexplained == []


def test_the_notebooks_become_pages_with_their_outputs():
    pages = {Path(path).stem: text for path, (_, text) in notebooks.pages().items()}
    assert set(pages) == {path.stem for path in (ROOT / "examples").glob("*.ipynb")}
    assert "<svg" in pages["gradients"] and "data:image/png" in pages["training"]
    assert "This cell did not run" in pages["shape_errors"] and "\x1b" not in "".join(pages.values())


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    names = {"st": st, "nn": st.nn, "optim": st.optim, "np": np, "L": Literal, "__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    # A public class may give `shapetape` as its module, so the search must not go by that.
    own = {key: x for key, x in vars(module).items() if getattr(x, "__module__", "") in (name, "shapetape")}
    finder = doctest.DocTestFinder()
    found = finder.find(module, globs=names)
    found += [t for key, x in own.items() if x.__module__ != name for t in finder.find(x, key, False, names)]
    assert any(test.examples for test in found)
    assert sum(runner.run(test).failed for test in found) == 0
