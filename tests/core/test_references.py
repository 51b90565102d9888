"""Whether an array may be written in place."""

import subprocess
import sys

import pytest

from shapetape._core.references import COUNTS_ARE_EXACT, unshared

# Large enough for pooled results and kernels that write in place.
PROGRAM = """
import sys
import numpy as np
{before}
import shapetape as st
from shapetape import optim
from shapetape._core.references import COUNTS_ARE_EXACT
x, w = st.ones(400, 400), st.ones(400, 400)
optimizer = optim.SGD([w], lr=1)
def step():
    optimizer.step(w.trace().sum().backward())
x + x
sys.settrace(None)
assert COUNTS_ARE_EXACT is {exact}
twice, thrice = x * 2, x * 3
assert twice.data[0, 0] == 2
for edit in (step, st.compile(step), lambda: w.__setitem__(0, w[0] - 1)):
    edit()
    snapshot, before = w.detach(), w.data[0, 0]
    edit()
    assert snapshot.data[0, 0] == before == w.data[0, 0] + 1
"""

DEBUGGER = """
def tracer(frame, event, argument):
    frame.f_locals
    return tracer
sys.settrace(lambda frame, *rest: tracer(frame, *rest) if "_co" in frame.f_code.co_filename else None)
"""


@pytest.mark.parametrize(
    ("before", "exact"), [(DEBUGGER, True), ("sys.getrefcount = lambda x: 3", False)], ids=["traced", "wrong"]
)
def test_nothing_shared_is_overwritten_however_references_were_counted_at_start_up(before, exact):
    subprocess.run([sys.executable, "-c", PROGRAM.format(before=before, exact=exact)], check=True)


@pytest.mark.skipif(not COUNTS_ARE_EXACT, reason="every array counts as shared")
def test_holders_are_counted():
    items = [["alone"], ["held"]]
    held = items[1]
    assert list(unshared(items)) == [["alone"]]
    assert list(unshared(items, holders=1)) == [held]
