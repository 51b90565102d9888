"""The tutorial works as written: its files, its edits, its commands and what they print."""

import doctest
import re
import runpy
import shutil
import sys
from pathlib import Path

from shapetape._command import main

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r'^```(python|diff|console)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def follow(folder):
    """Write and edit the files as a reader would, and yield each command with its promised output."""
    for language, name, text in BLOCK.findall(PAGE):
        if language == "python":
            (folder / name).write_text(text)
        elif language == "diff":
            lines = text.splitlines(keepends=True)
            old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
            source = (folder / name).read_text()
            assert source.count(old) == 1
            (folder / name).write_text(source.replace(old, new))
        else:
            yield from re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE)


def test_commands_print_what_the_page_shows(tmp_path, monkeypatch, capsys):
    reader, checks = tmp_path / "reader", tmp_path / "checks"
    reader.mkdir()
    monkeypatch.chdir(reader)
    monkeypatch.syspath_prepend(reader)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    errors = []
    for number, (command, shown) in enumerate(follow(reader)):
        program, *arguments = command.split()
        if arguments == ["check"]:  # One run of mypy serves them all, on a copy of each stage.
            shutil.copytree(reader, checks / f"stage{number:02}")
            errors += [f"stage{number:02}/{line}" for line in shown.splitlines() if ": error: " in line]
            continue
        try:
            if program == "python":
                runpy.run_path(arguments[0], run_name="__main__")
            else:
                assert main(arguments) == 0
        finally:
            sys.modules.pop("model", None)
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(shown + "...", printed, doctest.ELLIPSIS), printed

    monkeypatch.chdir(checks)
    assert main(["check"]) == 1
    assert capsys.readouterr().out.splitlines()[:-1] == errors
