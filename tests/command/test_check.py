"""One untidy project is checked once, and each test looks at its own part of the output."""

import contextlib
import io
import json
import re
import subprocess
import sys

import pytest

from shapetape._command import main

IMPORTS = "import shapetape as st\nfrom shapetape import Tensor1D, nn\nfrom typing import Literal as L\n"
BUG = "import shapetape as st\nst.ones(2) + st.ones(3)\n"
TRAIN = "import shapetape as st\nfrom model import net\nnet(st.ones(4))\n"


def notebook(*cells, tags=()):
    code = [{"cell_type": "code", "source": c.splitlines(True), "metadata": {"tags": tags}} for c in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *code], "nbformat": 4})


FILES = {
    "pyproject.toml": '[tool.mypy]\nplugins = ["absent"]\nignore_errors = true\n',
    ".gitignore": "runs/\n",
    **dict.fromkeys(["build/lib/a.py", ".tox/a.py", "runs/a.py", "env/a.py", "old/a.py"], BUG),
    "env/pyvenv.cfg": "",
    "first/model.py": IMPORTS + "net = nn.Linear(4, 2)",
    "first/train.py": TRAIN,
    "second/model.py": IMPORTS + "net = nn.Linear(5, 2)",
    "second/train.py": TRAIN,
    "src/pkg/__init__.py": "from .layers import head as head",
    "src/pkg/layers.py": IMPORTS + "head = nn.Linear(3, 1)",
    "src/pkg/build/__init__.py": "from .. import layers\nlayers.head(layers.st.ones(9))",
    "scripts/01-first try.py": "import absent, torch, pkg, shapetape as st\npkg.head(st.ones(2))",
    "second/use.py": "import model\ndef f(n): return model.net(model.st.ones(n))\nf(4)",
    "loose/parts/net.py": "from ..sizes import x\nx + x[1:]",
    "loose/sizes.py": IMPORTS + "x = st.ones(3)",
    "random.py": BUG + "raise SystemExit('imported')",
    "windows.py": ("\ufeff" + BUG.replace("\n", "\r\n")).encode(),
    "latin.py": ("# coding: latin-1\n# é\n" + BUG).encode("latin-1"),
    "broken.py": "import shapetape\ndef f(:\n",
    "refused.py": "import shapetape\nbreak\n",
    "python2.py": "print 'hello'\n",
    "uses_broken.py": "from broken import f\n" + BUG,
    "others.py": IMPORTS
    + "count: int = 'text'\nitems = [st.ones(2)]\nitems.append(st.ones(3))\nundefined()\n"
    + "st.ones(2) + st.ones(3)  # type: ignore[shape]\n",
    "optional.py": IMPORTS
    + "def f(x: Tensor1D[L[2]] | None) -> Tensor1D[L[2]]: return x\n"
    + "def g(x: Tensor1D[L[2]]) -> tuple[Tensor1D[L[2]], ...]: return [x]\n",
    "kinds.py": IMPORTS
    + "def f() -> Tensor1D[L[2]]: return st.ones(3)\n"
    + "a: Tensor1D[L[2]] = st.ones(3)\n"
    + "rows, columns = st.ones(2, 3, 4).shape\n"
    + "st.ones(2).sum().backward()\n",
    "cells.ipynb": notebook(
        "%load_ext shapetape\n!pip install \\\n  something\n" + IMPORTS + "x = st.ones(2)",
        "%%bash\nls -l | wc",
        "%%time\nx = st.ones(3)\nst.ones?\nn = (7\n% 2)\nx + st.ones(3)\nx + st.ones(2)",
        "if n:\n    %time x @ st.ones(5)\nx = %who_ls\nx + st.ones(8)",
        "def late(): return y + st.ones(5)\n",
        "y = st.ones(4)\nx = (",
    ),
    "edits.ipynb": notebook(
        IMPORTS + "net = nn.Sequential(nn.Linear(4, 3))\ndef run(x): return x",
        "import shapetape as st\ndef run(x): return x\nnet[0] = nn.Linear(4, 5)",
        "def run(x): return x\nnet(st.ones(4)) + st.ones(5)",
    ),
    "expected.ipynb": notebook(BUG, tags=["raises-exception"]),
    "empty.ipynb": "",
}


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return main(arguments), output.getvalue()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture(scope="module")
def output(project):
    command = [sys.executable, "-m", "shapetape", "check", "--exclude", "old"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "")
    return done.stdout


def test_exactly_the_errors_of_shape_tape_and_kind_are_reported(output):
    assert re.findall(r"^(.*?): error: (?!not checked)", output, re.MULTILINE) == [
        "cells.ipynb:cell 4:7",
        "cells.ipynb:cell 5:2",
        *(f"kinds.py:{line}" for line in (4, 5, 6, 7)),
        "latin.py:4",
        "loose/parts/net.py:2",
        "random.py:2",
        "scripts/01-first try.py:2",
        "second/train.py:3",
        "second/use.py:2",
        "src/pkg/build/__init__.py:2",
        "uses_broken.py:3",
        "windows.py:2",
    ]
    assert "Found 15 errors" in output


def test_what_could_not_be_checked_is_named(output):
    assert re.findall(r"^(.*?): not checked", output, re.MULTILINE) == [
        "broken.py:2: error",
        "cells.ipynb:cell 7:2: error",
        "empty.ipynb: warning",
        "python2.py:1: warning",
        "refused.py:2: error",
    ]


@pytest.mark.parametrize(
    ("path", "status"), [("first", 0), ("runs", 1), ("build/lib/a.py", 1), ("python2.py", 2), ("absent", 2)]
)
def test_the_exit_status(project, path, status):
    assert run("check", str(project / path))[0] == status


def test_github_annotations(project, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project))
    monkeypatch.chdir(project / "second")
    (project / "second" / "a,b%.py").write_text(BUG)
    lines = run("check", "--format", "github", ".", "../cells.ipynb")[1].splitlines()
    (project / "second" / "a,b%.py").unlink()
    assert lines[0].startswith("::error file=cells.ipynb,title=shapetape::cell 4, line 7: add: ")
    assert lines[3].startswith("::error file=second/a%2Cb%25.py,line=2,title=shapetape::add: ")


def test_show_puts_shapes_and_errors_beside_their_lines(tmp_path):
    source = """\
import shapetape as st
class Batch(st.Dim): ...
é = st.ones(Batch(2), 6)
a, b = é[:, :2], é[0]
for row in é:
    a = a.sum(axis=1)
é = é.transpose()
é @ é
"""
    (tmp_path / "a.py").write_text(source, encoding="utf-8")
    status, text = run("show", str(tmp_path / "a.py"))
    code, _, labels = zip(*(line.partition("  # ") for line in text.splitlines()))
    assert [line.rstrip() for line in code] == source.splitlines()
    assert labels[2:5] == ("(Batch, 6)", "a: (Batch, 2), b: (6,)", "row: (6,)")
    assert labels[6] == "(6, Batch)"
    assert (status, labels[7][:14]) == (1, "error: matmul:")


def test_show_takes_a_notebook(project):
    assert re.search(
        r"# %% cell 4\n%%time\nx = st.ones\(3\) +# \(3,\)", run("show", str(project / "cells.ipynb"))[1]
    )
