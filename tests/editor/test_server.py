"""A real client talks to one server, in a process of its own. Each test edits files of its own."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from lsprotocol import types

from benchmarks.editor import editing
from shapetape._analysis.engine import analyse
from shapetape._editor.drafts import draft_of
from shapetape._editor.views import view_of

START = "import shapetape as st\nclass Batch(st.Dim): ...\nx = st.ones(Batch(2), 8)\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("my project")


@pytest.fixture(scope="module")
def session(folder):
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        editor = runner.run(stack.enter_async_context(editing(folder)))
        yield editor, lambda request: runner.run(asyncio.wait_for(request, 300))
        runner.run(stack.aclose())


def test_hints_and_errors_follow_unsaved_edits(session, folder):
    (editor, wait), uri = session, (folder / "a.py").as_uri()
    editor.type(uri, START + "y = x @ st.ones(8, 3)\nopen('ran', 'w')")
    assert wait(editor.hints(uri)) == {(2, 24): "(Batch, 8)", (3, 21): "(Batch, 3)"}
    assert not editor.diagnostics[uri]
    for width in range(4, 8):
        editor.type(uri, START + f"y = x @ st.ones({width}, 3)")
    wait(editor.hints(uri))
    [error] = editor.diagnostics[uri]
    assert error.message == "matmul: inner dimensions differ: (Batch, 8) @ (7, 3)"
    assert str(error.range) == "3:4-3:21"
    editor.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri)))
    assert wait(editor.hints(uri)) == {}
    assert not editor.diagnostics[uri]
    assert not (folder / "ran").exists()


def test_hover_counts_in_utf16(session):
    (editor, wait), uri = session, "untitled:Untitled-1"
    editor.type(uri, START.replace("\n", "\r\n") + "s = '😀é'; x = x.trace().sum(axis=1)\r\n")
    assert wait(editor.hints(uri))[3, 36] == "(Batch,)"
    assert wait(editor.hover(uri, 3, 11)).startswith("(Batch,)")
    assert wait(editor.hover(uri, 3, 15)) == "(Batch, 8)"
    assert wait(editor.hover(uri, 3, 19)) == "(Batch, 8), on a tape"
    assert wait(editor.hover(uri, 3, 0)) is wait(editor.hover(uri, 99, 0)) is None


@pytest.mark.parametrize(
    "typed",
    [
        "x = x.reshape(4,\nx + st.ones(4, 4)",
        "x.\n",
        "for row in x:",
        "def f(a,\n    return a",
        "if x.\n    pass",
    ],
)
def test_an_unfinished_line_leaves_the_other_hints(session, folder, typed):
    (editor, wait), uri = session, (folder / "b.py").as_uri()
    editor.type(uri, START + typed + "\nz = st.ones(5)\n")
    assert list(wait(editor.hints(uri)).values()) == ["(Batch, 8)", "(5,)"]
    assert not editor.diagnostics[uri]


def test_a_library_that_is_imported_for_the_first_time_is_read(session, folder):
    (editor, wait), uri = session, (folder / "imports.py").as_uri()
    for line in ("import csv", "from xml import dom", "import numpy.absent", '"""\nfrom os.in\n"""'):
        editor.type(uri, f"{line}\n{START}x @ x")
        assert list(wait(editor.hints(uri)).values()) == ["(Batch, 8)"]
        assert [error.code for error in editor.diagnostics[uri]] == ["shape"]


def test_code_without_annotations_gets_hints(session, folder):
    (editor, wait), uri = session, (folder / "plain.py").as_uri()
    editor.type(
        uri, START + "def split(v, n):\n    v = v.reshape(v.shape[0], n, -1)\n    return v\nsplit(x, 2)"
    )
    assert wait(editor.hints(uri))[4, 36] == "(Batch, 2, 4)"
    assert wait(editor.hover(uri, 4, 8)) == "(Batch, 8)"


def test_a_draft_has_new_hints_at_the_edit_and_moves_the_others(folder):
    path, mypy = folder / "long.py", SimpleNamespace(analyse=analyse)
    text = START + "def f(v):\n{}    return v[0]\ndef g(w):\n    return w.sum(axis=0)\ny = g(f(x))"
    before, edited = view_of(path, {path: text.format("")}, mypy), {path: text.format("    v = v[None]\n")}

    def labels(view):
        return {hint.line: hint.label for hint in view.hints if hint.line > 3}

    draft, whole = labels(draft_of(path, edited, before, mypy)), labels(view_of(path, edited, mypy))
    assert whole == {5: "(1, Batch, 8)", 6: "(Batch, 8)", 8: "(8,)", 9: "(8,)"}
    assert draft == whole | {8: "()"}


def test_a_long_file_ends_with_the_hints_of_its_whole_analysis(session, folder):
    (editor, wait), uri = session, (folder / "longer.py").as_uri()
    text = START + "def f(v):\n    return v\n" + "\n" * 200 + "y = f(x{})"
    editor.type(uri, text.format(""))
    wait(editor.hints(uri))
    editor.refreshes.clear()
    editor.type(uri, text.format("[0]"))
    first = wait(editor.hints(uri))
    assert first[205, 11] == "(8,)"
    wait(editor.hover(uri, 0, 0))
    assert wait(editor.hints(uri))[4, 12] == "(8,)"
    assert first[4, 12] == "(8,)" or editor.refreshes


def test_an_edit_reaches_the_files_that_import_it(session, folder):
    (editor, wait), model, train = session, (folder / "model.py").as_uri(), (folder / "train.py").as_uri()
    layer = "from shapetape import nn\nnet = nn.Linear(8, {})"
    (folder / "model.py").write_text(layer.format(3))
    editor.type(train, START + "from model import net\ny = net(x)")
    assert wait(editor.hints(train))[4, 10] == "(Batch, 3)"
    editor.type(model, layer.format(5))
    assert wait(editor.hints(train))[4, 10] == "(Batch, 5)"
    assert editor.refreshes
