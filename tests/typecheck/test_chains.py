"""The rules on integers, the same rules on symbols, and real results agree on random chains of operations."""

from collections import Counter

import pytest

from tests.support.chains import NAMED_SIZES, SETTINGS, generate
from tests.support.checkers import reports

SPELLINGS = (str, str.lower, "{}_".format)


@pytest.fixture(scope="module")
def verdicts(checked):
    """Each step with mypy's error, if any, and the shape that it revealed."""
    said = reports(checked[0])
    found = []
    for step in generate().steps:
        texts = said["chains", step.line]
        errors = [text.removeprefix("error: ").removesuffix("  [shape]") for text in texts if text[0] == "e"]
        (revealed,) = [text.removeprefix("note: Revealed shape is ") for text in texts if text[0] == "n"]
        found.append((step, step.error if step.error in errors else next(iter(errors), None), revealed))
    return found


def test_on_literal_sizes_mypy_gives_the_real_shape_or_the_real_error(verdicts):
    literal = [verdict for verdict in verdicts if verdict[0].style == "literal"]
    for step, error, revealed in literal:
        assert error == step.error, step
        assert error or revealed == str(step.shape), step
    assert 30 < sum(bool(step.error) for step, _, _ in literal) < len(literal) / 2


def test_on_symbols_every_known_size_is_the_real_one(verdicts):
    values = {spell(name): size for name, size in (NAMED_SIZES | SETTINGS).items() for spell in SPELLINGS}
    known = Counter()
    for step, error, revealed in verdicts:
        # A symbolic slice is taken to leave something.
        if (
            step.style != "literal"
            and not (error or step.error)
            and revealed != "unknown"
            and all(step.shape)
        ):
            sizes = list(eval(revealed.replace("?", "None").replace("(...)", "(...,)"), values))
            if ... in sizes:
                sizes[sizes.index(...) : sizes.index(...) + 1] = [None] * (len(step.shape) - len(sizes) + 1)
            assert all(size in (None, real) for size, real in zip(sizes, step.shape, strict=True)), (
                step,
                revealed,
            )
            known[step.style] += None not in sizes
    assert min(known["named"], known["generic"], known["plain"]) > 150


def test_on_plain_ints_what_runs_is_refused_only_for_scattering_an_axis(verdicts):
    errors = [(step, error) for step, error, _ in verdicts if step.style == "plain" and error]
    assert [found for found in errors if "reordered" not in found[1]] == []


def test_on_symbols_what_runs_is_refused_only_for_holding_at_these_sizes_alone(verdicts):
    for step, error, _ in verdicts:
        if step.style in ("named", "generic") and error and not step.error:
            assert any(words in error for words in ("differ", "does not have size 1", "reordered")), (
                step,
                error,
            )
