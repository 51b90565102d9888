"""The models of the benchmark get no error: all as declared, and each in one other style."""

from benchmarks.slips.styles import MODELS


def test_no_false_error(reports_on):
    assert reports_on("model_") == (2 * len(MODELS), {})
