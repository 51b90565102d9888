"""ONNX's own test cases, which the onnx package generates, for every operator that has a counterpart here."""

import collections
import inspect
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import shapetape as st
from shapetape._devices.dtypes import BUILT_IN
from tests.support.onnx_layers import OPERATORS
from tests.support.onnx_operators import LeftOut, needs

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def outcomes():
    """For each operator, each case's name with None if it passed, or with what it raised."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    found = collections.defaultdict(dict)
    for case in cases:
        node, *others = case.model.graph.node
        if not others and node.op_type in OPERATORS and "_expanded" not in case.name:
            try:
                found[node.op_type][case.name] = check(case, node)
            except Exception as error:
                found[node.op_type][case.name] = error
    return found


def as_array(value):
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    is_plain = isinstance(array, (np.ndarray, np.generic)) and array.dtype in BUILT_IN
    needs(is_plain, "a dtype that we lack, a sequence or an optional")
    return np.asarray(array)


def check(case, node):
    inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    tensors = (st.tensor(array, array.dtype) for array in inputs)
    arguments = [next(tensors) if name else None for name in node.input]
    values = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    options = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
    function = OPERATORS[node.op_type]
    signature = inspect.signature(function)
    options |= {"outputs": len(expected)} if "outputs" in signature.parameters else {}
    try:
        signature.bind(*arguments, **options)
    except TypeError:
        needs(False)
    returned = function(*arguments, **options)
    # Further outputs that we have no counterpart for, such as a norm's statistics, are not compared.
    results = dict(zip(node.output, returned if isinstance(returned, tuple) else [returned]))
    for name, wanted in zip(filter(None, node.output), expected):
        if name in results:
            rtol = max(case.rtol, 4e-3 * (wanted.dtype == np.float16))
            np.testing.assert_allclose(results[name].numpy(), wanted, rtol, case.atol, strict=True)


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_operator(operator, outcomes):
    if operator not in outcomes:
        pytest.skip("this version of onnx has no case for it")
    failed = {
        name: error for name, error in outcomes[operator].items() if not isinstance(error, LeftOut | None)
    }
    assert failed == {}
    assert None in outcomes[operator].values()


def test_the_manual_gives_the_counts(outcomes):
    if f"onnx {onnx.__version__.rpartition('.')[0]}" not in PAGE:
        pytest.skip("the manual counts the cases of another version")
    results = [result for cases in outcomes.values() for result in cases.values()]
    assert f"{results.count(None):,} cases of {len(outcomes)} operators pass" in PAGE
    stated = re.findall(r"^\| (\d+) \| (.*) \|$", PAGE, re.MULTILINE)
    left_out = collections.Counter(str(result) for result in results if isinstance(result, LeftOut))
    assert {reason.split(":")[0].lower(): int(count) for count, reason in stated} == left_out
