"""Every case of the operation table, held to every property."""

import inspect

import pytest

import shapetape as st
from shapetape import _tensor
from tests.support import operation_checks as checks
from tests.support.operations import CASES

# What computes no tensor from its operands, or draws at random. Each has tests of its own.
NOT_IN_THE_TABLE = """
    backward clone detach duplicate phantom put_tape split_tape trace traced cpu cuda mut_data numpy tolist
    item save to_code describe info numel size stride tag randomize random_
    st.from_dlpack st.rand st.randn st.randint st.randperm
    st.rand_like st.randn_like st.bernoulli st.multinomial st.allclose __array_function__
    __array__ __bool__ __copy__ __deepcopy__ __delitem__ __dlpack__ __dlpack_device__ __float__ __format__
    __index__ __int__ __len__ __new__ __reduce__ __repr__ __str__
    __iadd__ __imul__ __isub__ __itruediv__ st.linalg.__getattr__
"""

DIFFERENTIABLE = list(filter(checks.is_differentiable, CASES))
STATIC = [case for case in CASES if not case.dynamic]
GROUP = 40
NOT_NATIVE = "(array kernel)"


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def groups(cases):
    parts = [cases[start : start + GROUP] for start in range(0, len(cases), GROUP)]
    return pytest.mark.parametrize("cases", parts, ids=[f"{part[0].name}..{part[-1].name}" for part in parts])


def test_every_public_operation_has_a_row():
    methods = [name for name, _ in inspect.getmembers(st.Tensor, inspect.isfunction)]
    functions = [f"st.{name}" for name in _tensor.PUBLIC if inspect.isfunction(getattr(st, name))]
    functions += [f"st.linalg.{name}" for name, _ in inspect.getmembers(st.linalg, inspect.isfunction)]
    public = {name for name in methods + functions if name.endswith("__") or not name.startswith("_")}
    assert public - set(NOT_IN_THE_TABLE.split()) == {x.name for x in CASES if not x.name.startswith("nn.")}


@each(CASES)
def test_forward(case):
    checks.check_values(case)
    checks.check_names(case)
    checks.check_empty_axes(case)


@each(DIFFERENTIABLE)
def test_derivatives(case):
    checks.check_derivatives(case)
    if not case.edits:
        checks.check_parameters(case)
        checks.check_parameters_alone(case)


@each([case for case in STATIC if case.inputs])
def test_vmap(case):
    checks.check_vmap(case)


@groups([case for case in STATIC if case.native])
def test_compiled_natively(cases):
    assert NOT_NATIVE not in checks.check_compiled(cases).explain()


@groups([case for case in STATIC if not case.native])
def test_compiled_with_array_kernels(cases):
    checks.check_compiled(cases)


@groups([case for case in STATIC if not case.edits])
def test_compiled_in_other_precisions_and_on_empty_axes(cases):
    checks.check_compiled(cases, dtype="float16")
    checks.check_compiled(cases, dtype="bfloat16")
    checks.check_compiled(cases, dtype="float64")
    checks.check_compiled([empty for case in cases for empty, _ in checks.empty_cases(case)])


@groups([case for case in CASES if case.inputs])
def test_eager_kernels(cases):
    """Eager mode hands an operation to a native kernel only if it is large, or here, whatever its size."""
    assert checks.check_eager_kernels(cases)


def test_explain_tells_what_is_not_native():
    ordered = st.compile(lambda x: x.argsort())
    ordered(st.zeros(3, dtype="float64"))
    assert NOT_NATIVE in ordered.explain()
