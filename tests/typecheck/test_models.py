"""The models of the benchmark get no error: all as declared, and each in one other style."""

import shutil

from benchmarks.slips.styles import MODELS, STYLES, restyled, source_of
from tests.support.checkers import configure, reports, run

_UNANNOTATED = "# mypy: allow-untyped-defs, allow-untyped-calls\n"


def test_no_false_error(checked, tmp_path):
    configure(tmp_path)
    shutil.copytree(checked[1] / ".mypy_cache", tmp_path / ".mypy_cache")
    for position, model in enumerate(MODELS):
        for style in (STYLES[0], STYLES[1 + position % 2]):
            text = _UNANNOTATED * (style == "plain") + restyled(model, source_of(model), style)
            (tmp_path / f"{style}_{model}.py").write_text(text, encoding="utf-8")
    output = run("mypy", ".", cwd=tmp_path)
    assert reports(output) == {}
    assert f"no issues found in {2 * len(MODELS)} source files" in output
