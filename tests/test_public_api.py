"""The public API is what `public_api.txt` lists. A released line may only gain optional parameters.

After adding to the API, rewrite the list with `python -m tests.test_public_api`.
"""

import enum
import inspect
import re
import subprocess
import sys
import types
from pathlib import Path

import shapetape as st
from shapetape._tensor.spellings import Misspelling

LISTING = Path(__file__).with_name("public_api.txt")
# Python adds some of these by itself, and not the same ones in every version.
PLUMBING = re.compile(
    r"__(init.*|new|annotate.*|subclasshook|replace|getnewargs|...attr|repr|str|hash|reduce)__"
)


def signature(function):
    """Names, kinds and defaults. Annotations may grow more precise, so they are left out."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A class that keeps the constructor of a built-in.
        return ""

    def plain(parameter):
        default = parameter.default
        readable = default is parameter.empty or isinstance(
            default, (int, float, str, tuple, type, enum.Enum)
        )
        shown = default if readable or default is None else ...
        return parameter.replace(annotation=parameter.empty, default=shown)

    return str(inspect.Signature([plain(parameter) for parameter in parameters]))


def members(owner, cls, seen):
    """What `cls` has from our own classes, apart from those that are listed under their own name."""
    found = {}
    for base in reversed(cls.__mro__):
        inherited = any(other in cls.__mro__[1:] and base in other.__mro__ for other in seen)
        if base.__module__.startswith("shapetape") and not inherited:
            found |= vars(base)
    for name, member in found.items():
        if isinstance(member, Misspelling):
            continue
        function = getattr(member, "__func__", member)
        is_operator = name.startswith("__") and not PLUMBING.match(name) and inspect.isfunction(function)
        if is_operator or not name.startswith("_"):
            yield f"{owner}.{name}{signature(function) if inspect.isfunction(function) else ''}"


def exports(name, module):
    for export in module.__all__:
        value = getattr(module, export)
        if isinstance(value, types.ModuleType):
            yield from exports(f"{name}.{export}", value)
        else:
            yield f"{name}.{export}", value


def public_api():
    everything = dict(exports("shapetape", st))
    classes = [value for value in everything.values() if isinstance(value, type)]
    lines = []
    for name, value in everything.items():
        lines.append(
            name + (signature(value) if callable(value) and type(value).__module__ != "typing" else "")
        )
        if isinstance(value, type):
            lines += members(name, value, classes)
    return sorted(lines)


def test_nothing_has_left_the_api_or_changed():
    assert sorted(set(LISTING.read_text().splitlines()) - set(public_api())) == []


def test_nothing_is_public_by_accident():
    assert sorted(set(public_api()) - set(LISTING.read_text().splitlines())) == []


def test_naming_the_api_loads_none_of_the_heavier_packages():
    """`make test-gpu` runs where they are not installed."""
    program = (
        "import sys\n"
        "from shapetape import *\n"
        "loaded = {'llvmlite', 'safetensors', 'beartype', 'jaxtyping', 'PIL', 'torch'} & set(sys.modules)\n"
        "assert not loaded, loaded"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


if __name__ == "__main__":
    LISTING.write_text("\n".join(public_api()) + "\n")
