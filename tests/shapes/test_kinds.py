"""The checker refuses a kind of element exactly where the run time does."""

import inspect
import itertools

import pytest

import shapetape as st
from shapetape import nn
from shapetape._shapes.table import kinds
from tests.support.eager import numpy_only

DTYPES = {"boolean": "bool", "integer": "int64", "real": "float32"}


def refuses(action, *arguments):
    try:
        action(*arguments)
    except TypeError:
        return True
    return False


def use(op, x):
    """Apply an operation to `x`, of shape (2, 2), with real numbers for all else."""
    real = st.ones(2, 2)
    if hasattr(x, op):
        given = {"logn": (2,), "stft": (2,), "softmax": (0,), "log_softmax": (0,), "lerp_": (real, 0.5)}
        return getattr(x, op)(*(given | {"div_": (2,)}).get(op, ()))
    made = getattr(nn, op)
    if "1d" in op or "2d" in op:
        x, real = (t.reshape(2, 2, *[1] * int(op[-2])) for t in (x, real))
    if op.islower():
        given = {"attention": (real, real), "nll_loss": (st.tensor([0, 1]),), "group_norm": (1,)}
        return made(x, *(given | {"batch_norm": (st.zeros(2), st.ones(2))}).get(op, (real,)))
    needed = [p for p in inspect.signature(made).parameters.values() if p.default is p.empty]
    layer = made(*[2 if position < 2 and p.name != "axis" else 1 for position, p in enumerate(needed)])
    x = x[None] if op in ("RNN", "GRU", "LSTM") or "Attention" in op or op.endswith("Layer") else x
    return layer(*[x] * {"MultiheadAttention": 3, "TransformerDecoderLayer": 2}.get(op, 1))


@pytest.mark.parametrize("op", sorted(kinds._OF_REALS))
def test_what_needs_real_numbers(op):
    with numpy_only():
        for kind, dtype in DTYPES.items():
            refused = refuses(use, op, st.ones(2, 2, dtype=dtype))
            assert refused == refuses(kinds.check_kinds, op, {"self": kind}) == (kind != "real")


@pytest.mark.parametrize(
    ("op", "name", "action"),
    [
        ("setitem", "value", lambda a, b: a.__setitem__(..., b)),
        ("with_change", "value", lambda a, b: a.with_change(0, b[0])),
        ("copy_", "source", lambda a, b: a.copy_(b)),
        ("fill_", "value", lambda a, b: a.fill_(b[0].item())),
        ("masked_fill", "value", lambda a, b: a.masked_fill(a == a, b)),
        ("masked_fill_", "mask", lambda a, b: a.masked_fill_(b, a)),
        ("where", "condition", lambda a, b: st.where(b, a, a)),
        ("take_along_axis", "indices", lambda a, b: a.take_along_axis(b, 0)),
        ("scatter", "indices", lambda a, b: a.scatter(b, 2)),
        ("and", "other", lambda a, b: a & b),
    ],
)
def test_what_depends_on_two_kinds(op, name, action):
    for first, second in itertools.product(DTYPES, repeat=2):
        refused = refuses(action, st.ones(2, dtype=DTYPES[first]), st.ones(2, dtype=DTYPES[second]))
        assert refused == refuses(kinds.check_kinds, op, {"self": first, name: second}), (first, second)
    kinds.check_kinds(op, {"self": None, name: None})
