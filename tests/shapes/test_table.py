"""Every row belongs to a public operation and takes its parameters, and every operation has its row."""

import inspect
import operator
from collections import Counter

import pytest

import shapetape as st
from shapetape import nn
from shapetape._shapes import table
from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.table.outcomes import call, defaults_of, parameter_names
from shapetape._shapes.table.rows import ROWS
from stubs.generator.operations import Operation
from stubs.generator.ranks import tensor_operations

HOMES = {"Tensor": st.Tensor, "st": st, "nn": nn, "linalg": st.linalg, "distributions": st.distributions}
TYPED_BY_THE_PLUGIN = {"nn.Module", "nn.Sequential", "nn.Residual", "nn.Parameter"}


def assert_takes_parameters_of(rule, function):
    parameters = inspect.signature(function).parameters
    defaults = defaults_of(rule)
    for name in parameter_names(rule):
        assert name in parameters
        assert defaults.get(name, inspect.Parameter.empty) == parameters[name].default, name


@pytest.mark.parametrize("row", table.load().values(), ids=lambda row: row.name)
def test_a_rule_has_the_names_and_defaults_of_its_operation(row):
    home, _, name = row.name.partition(".")
    operation = operator.attrgetter(name)(HOMES[home])
    if row.is_layer:
        assert_takes_parameters_of(row.rule, operation.__init__)
        required = {name: UNKNOWN for name in parameter_names(row.rule) if name not in defaults_of(row.rule)}
        if name == "Upsample":
            required["scale_factor"] = 2
        assert_takes_parameters_of(call(row.rule, row.op, required), operation.forward)
        variables = [variable.__name__ for variable in getattr(operation, "__parameters__", ())]
        held = len(parameter_names(row.rule))
        assert held >= len(variables) if "Settings" in variables else held == len(variables)
    elif row.rule:
        assert_takes_parameters_of(row.rule, getattr(operation, "fget", operation))


def test_no_operation_has_two_rows():
    table.load()
    assert [name for name, count in Counter(row.name for row in ROWS).items() if count > 1] == []


def test_whatever_is_annotated_to_return_a_plain_tensor_has_a_row():
    missing = [f"Tensor.{found.name}" for found in tensor_operations() if found.is_loose and not found.row]
    for home in ("st", "nn", "linalg"):
        for name in HOMES[home].__all__:
            value = getattr(HOMES[home], name)
            is_layer = inspect.isclass(value) and issubclass(value, nn.Module)
            if is_layer or (inspect.isfunction(value) and Operation(name, value, None).is_loose):
                missing += {f"{home}.{name}"} - set(table.load()) - TYPED_BY_THE_PLUGIN
    assert missing == []
