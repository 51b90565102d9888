"""Our stubs, which are all that the stand-in offers, against the real CuPy. It imports without a GPU."""

import inspect
import operator
import pkgutil
import re

import pytest

from tests.support.cupy_double.stubs import PATHS, members, stub

# The language fixes their arguments, whatever Cython reports.
OPERATORS = {name for name in dir(operator) if name.startswith("__")} - {"__init__", "__call__"}


def declarations():
    for module in PATHS:
        for name, declared in members(stub(module)).items():
            yield pytest.param(module, [name], declared, id=f"{module}.{name}")
            for inner, member in members(declared).items() if isinstance(declared, type) else ():
                yield pytest.param(module, [name, inner], member, id=f"{module}.{name}.{inner}")


def real_signature(owner, name):
    """The signature, or else the parameters' names from the docstring of a compiled function."""
    function = owner if name == "__init__" else getattr(owner, name)
    try:
        return inspect.signature(function)
    except ValueError:
        return re.findall(r"\w+", function.__doc__)


@pytest.mark.parametrize(("module", "path", "declared"), list(declarations()))
def test_a_name_exists_and_takes_our_arguments(module, path, declared):
    owner = pkgutil.resolve_name(module)
    assert getattr(owner, "available", True), "CuPy has these names only if NCCL's library is installed"
    *outer, name = path
    if outer:
        owner = getattr(owner, outer[0])
    if not hasattr(owner, name):
        # An attribute of instances, which only a GPU can make. Its class must document it.
        assert outer and isinstance(declared, str) and f"~{outer[0]}.{name} " in owner.__doc__
    if declared == "ufunc":
        assert callable(getattr(owner, name))
    if not inspect.isfunction(declared) or name in OPERATORS:
        return
    ours = [x for x in inspect.signature(declared).parameters.values() if x.name != "self"]
    theirs = real_signature(owner, name)
    named = [x.name for x in ours if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    if isinstance(theirs, list):
        assert set(named) <= set(theirs)
        return
    receiver = [None] * (bool(outer) and name != "__init__")
    by_place = [None for x in ours if x.kind in (x.POSITIONAL_ONLY, x.VAR_POSITIONAL)]
    theirs.bind(*receiver, *by_place, **dict.fromkeys(named))
    # Where a parameter may also go by its place, that must be the same place.
    placed = [x.name for x in ours if x.kind is x.POSITIONAL_OR_KEYWORD]
    known = [x for x in theirs.parameters if x != "self"][len(by_place) :]
    assert known[: len(placed)] == placed or not set(placed) & set(known)
