"""Every case of the operation table, as ONNX."""

import pytest

import shapetape as st
from tests.support import operation_checks as checks
from tests.support.exporting import Exported
from tests.support.operations import CASES

# ONNX has no such factorisations, and ours would choose other signs than LAPACK's.
REFUSED = ("st.linalg.eigh", "st.linalg.svd", "st.linalg.lstsq")
STATIC = [case for case in CASES if not case.dynamic and case.name not in REFUSED]
# The number of their results follows the length.
BY_LENGTH = ("unbind", "__iter__", "split")
GROUP = 60


class Length(st.Dim, varying=True): ...


def check_together(cases, example, others, folder):
    """One file for many cases, as each costs a session."""

    def run(*operands):
        return [case.run(*tensors) for case, tensors in zip(cases, operands)]

    exported = Exported(run, example, folder)
    for operands in (example, *others):
        exported.check(*operands)


@pytest.mark.parametrize("start", range(0, len(STATIC), GROUP))
def test_at_fixed_sizes(start, tmp_path):
    cases = STATIC[start : start + GROUP]
    check_together(cases, [checks.operands(case, "cpu", "float32") for case in cases], [], tmp_path)


def with_length(case, size):
    """The operands with `size` in place of 2, or None if that does not suit the case."""
    try:
        operands = checks.operands(case.with_size(2, size), "cpu", "float32")
        named = [
            x.reshape(*(Length(new) if old == 2 else new for old, new in zip(spec.shape, x.shape)))
            for x, spec in zip(operands, case.inputs)
        ]
        case.run(*named)
    except (ValueError, IndexError, TypeError):
        return None
    return named


@pytest.mark.parametrize("part", range(4))
def test_with_a_varying_axis(part, tmp_path):
    """Of the cases of one operation, the first in which an axis can vary."""
    chosen = {}
    for case in STATIC:
        has_axis = any(2 in spec.shape for spec in case.inputs)
        if has_axis and case.name not in chosen and all(with_length(case, n) for n in (2, 7, 19)):
            chosen[case.name] = case
    cases = [case for name, case in chosen.items() if name not in BY_LENGTH][part::4]
    assert len(cases) > 25
    example, other = ([with_length(case, size) for case in cases] for size in (2, 19))
    check_together(cases, example, [other], tmp_path)


@pytest.mark.parametrize("case", [case for case in CASES if case.name in REFUSED], ids=str)
def test_the_rest_are_refused_by_name(case, tmp_path):
    with pytest.raises(st.ExportError, match=case.name.rpartition(".")[2]):
        st.export(case.run, checks.operands(case, "cpu", "float32"), tmp_path / "model.onnx")
