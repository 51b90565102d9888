"""The benchmark of the checker plants real slips in correct models, and counts them rightly."""

import ast

import pytest

from benchmarks.slips import scoring
from benchmarks.slips.mutants import mutants_of, numbers_printed
from benchmarks.slips.mutations import KINDS, slips_in
from benchmarks.slips.styles import FOLDER, MODELS, STYLES, restyled, source_of
from tests.support.eager import numpy_only


@pytest.fixture(autouse=True)
def _compile_nothing():
    with numpy_only():
        yield


def test_every_model_is_listed():
    assert sorted(path.stem for path in FOLDER.glob("*.py")) == list(MODELS)


@pytest.mark.parametrize("model", MODELS)
def test_the_styles_are_one_program(model):
    declared, configured, plain = (restyled(model, source_of(model), style) for style in STYLES)
    assert numbers_printed(declared) == numbers_printed(configured) == numbers_printed(plain) != []
    assert "Generic[" not in configured and "Dim" not in plain
    assert not any(node.annotation for node in ast.walk(ast.parse(plain)) if isinstance(node, ast.arg))


def test_a_slip_changes_one_statement():
    source = source_of("gat")
    original, slips = restyled("gat", source, "declared").splitlines(), list(slips_in(source))
    assert {slip.kind for slip in slips} >= set(KINDS) - {"wrong name"}
    for slip in slips:
        mutant = restyled("gat", slip.source, "declared").splitlines()
        assert sum(a != b for a, b in zip(original, mutant, strict=True)) == 1


def test_only_a_new_error_stops_a_mutant():
    mutants = mutants_of("mixer", 4)
    assert mutants == mutants_of("mixer", 4) != mutants_of("mixer", 4, seed=1)

    def judge(programs):
        return {name: {1: "false"} | ({9: "true"} if name == "plain_mixer_2" else {}) for name in programs}

    result = scoring.score(judge, ["mixer"], mutants, ["declared", "plain"])
    assert scoring.table(result, "Model", lambda m: m.model).endswith("| All | 4 | 0% | 25% |")
    assert [len(errors) for errors in result.false_errors.values()] == [1, 1]
    assert sum("missed in declared, plain" in miss for miss in scoring.misses(result)) == 3
