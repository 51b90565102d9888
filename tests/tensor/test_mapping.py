"""Every entry of the manual's tables from other libraries runs, and gives what the table says."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import shapetape as st
from tests.support.operations import CASES

DOCS = Path(__file__).parents[2] / "docs"
OVERVIEW, MAPPING = ((DOCS / name).read_text("utf-8") for name in ("operations.md", "other-libraries.md"))
SETUP = re.search(r"```python\n(.*?)```", MAPPING, re.DOTALL)[1]
ROWS = re.findall(r"^\| (`.*) \| (.*) \| (.*) \|$", MAPPING, re.MULTILINE)


def test_no_row_is_overlooked():
    tables = MAPPING.count("| shapetape | Gives |")
    assert tables == 5
    assert len(ROWS) == len(re.findall(r"^\|", MAPPING, re.MULTILINE)) - 2 * tables


def test_the_overview_lists_every_operation():
    listed = {name.removeprefix("st.") for name in re.findall(r"`([^`\n]+)`", OVERVIEW)}
    names = {case.name.removeprefix("st.") for case in CASES if not case.name.endswith("_")}
    assert {name for name in names - listed if not name.startswith("nn.")} == {"to"}


@pytest.mark.parametrize(("theirs", "ours", "gives"), ROWS, ids=[row[0].replace("`", "") for row in ROWS])
def test_entry(theirs, ours, gives, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spellings = re.findall(r"`([^`]+)`", ours)
    assert spellings or (ours == "None" and gives.endswith(".")), "an entry has a counterpart or a reason"
    for spelling in spellings:
        subject, literal = re.match(r"(?:`([^`]+)` is )?`([^`]+)`", gives).groups()
        names = {}
        exec(SETUP, names)
        if subject:
            exec(spelling, names)
        result, expected = eval(subject or spelling, names), ast.literal_eval(literal)
        if isinstance(result, (st.Tensor, np.ndarray)):
            assert result.shape == np.shape(expected)
            np.testing.assert_allclose(np.array(result.tolist(), float), expected, atol=6e-4)
        else:
            assert result == expected
