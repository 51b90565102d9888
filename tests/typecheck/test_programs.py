"""The programs in typecheck/ are judged as their marks say, by every checker and by the run time."""

import json
import shutil
import sys

import pytest

from tests.support.checkers import PLAIN, configure, reports, run
from tests.support.programs import PROGRAMS, execute, marks_of, name_of

each_program = pytest.mark.parametrize("path", PROGRAMS, ids=name_of)


@each_program
def test_mypy_with_the_plugin_reports_the_marked_lines_in_one_line_each(path, checked):
    said = {line: texts for (stem, line), texts in reports(checked[0]).items() if stem == name_of(path)}
    marks = {line: mark for line, mark in marks_of(path).items() if mark.is_static}
    assert {line: texts for line, texts in said.items() if line not in marks} == {}
    assert [line for line in marks if line not in said] == []
    for line, mark in marks.items():
        assert len(said[line]) == 1 and mark.text in said[line][0], (line, said[line])
        assert said[line][0].startswith("note:" if mark.word == "notes" else "error:")


@each_program
def test_running_it_agrees(path):
    execute(path, pytest)


@pytest.mark.parametrize(
    "command",
    [
        "mypy .",
        f"pyright --level error --pythonpath {sys.executable} .",
        f"pyrefly check -p default --output-format min-text --python-interpreter-path {sys.executable} .",
        f"ty check --output-format concise --python {sys.executable} .",
    ],
    ids=lambda command: command.split()[0],
)
def test_other_checkers_give_no_false_error_and_catch_what_overloads_can(command, tmp_path):
    configure(tmp_path, PLAIN)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"reportUnusedExpression": False}))
    (tmp_path / "pyrefly.toml").touch()
    programs = [path for path in PROGRAMS if path.parent.name != "plugin"]
    for path in programs:
        shutil.copy(path, tmp_path / f"{name_of(path)}.py")
    said = reports(run(*command.split(), cwd=tmp_path))
    errors = {place: texts for place, texts in said.items() if not texts[0].startswith(("note", "warn"))}
    missed = []
    for path in programs:
        for line, mark in marks_of(path).items():
            caught = mark.word.startswith(("rejected", "needs")) and errors.pop((name_of(path), line), None)
            missed += [(name_of(path), line)] * (mark.word == "rejected everywhere" and not caught)
        for line, text in enumerate(path.read_text().splitlines(), 1):
            if "assert_type(" in text and path.parent.name != "accepted":
                errors.pop((name_of(path), line), None)
    assert errors == {}
    assert missed == []
