"""Models with one slip that matters: they raise, or print other numbers than the original."""

import contextlib
import io
import math
import random
import re
import sys
from dataclasses import dataclass
from types import ModuleType
from unittest import mock

import numpy as np

import shapetape as st
from benchmarks.slips.mutations import Slip, slips_in
from benchmarks.slips.styles import restyled, source_of

_NUMBER = re.compile(r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)")


@dataclass(frozen=True)
class Mutant:
    """A model with one slip. `error` is what its plain style raises; None for a wrong result."""

    model: str
    slip: Slip
    error: str | None


def numbers_printed(source: str) -> list[float]:
    """Run a model as a script, in this process."""
    script = ModuleType("__main__")
    st.seed(0)
    with (
        mock.patch.object(sys, "argv", ["model.py"]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        np.errstate(all="ignore"),
    ):
        exec(compile(source, "model.py", "exec"), vars(script))
    return [float(number) for number in _NUMBER.findall(printed.getvalue())]


def mutants_of(model: str, limit: int, seed: int = 0) -> list[Mutant]:
    """A seeded sample of a model's mutants, which is the same for every style."""
    source = source_of(model)
    expected = numbers_printed(restyled(model, source, "plain"))
    slips = list(slips_in(source))
    random.Random(f"{model} {seed}").shuffle(slips)
    found: list[Mutant] = []
    for slip in slips:
        if len(found) == limit:
            break
        try:
            numbers = numbers_printed(restyled(model, slip.source, "plain"))
        except (st.ShapeError, IndexError) as error:
            found.append(Mutant(model, slip, f"{type(error).__name__}: {error}"))
        except (TypeError, ValueError, NameError, AttributeError, ArithmeticError):
            pass  # A bug of another sort, such as a missing argument, which says nothing of shapes.
        else:
            # A wrong name of the right shape is no slip of shape either.
            if slip.kind != "wrong name" and not _agree(numbers, expected):
                found.append(Mutant(model, slip, None))
    return found


def _agree(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and all(math.isclose(x, y, rel_tol=1e-5) for x, y in zip(a, b))
