"""One shell serves the whole file, as starting mypy takes seconds; each test uses names of its own."""

import re

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from shapetape import ShapeError
from shapetape._notebook.extension import CellRejected

FIRST_CELL = """
%load_ext shapetape
from typing import Literal as L, TypeVar
import numpy as np
import shapetape as st
from shapetape import Tensor1D, Tensor2D, nn
class Batch(st.Dim): ...
N = TypeVar("N", bound=int)
"""


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"hist_file": ":memory:"}}))
    assert shell.run_cell(FIRST_CELL, store_history=True).success
    yield shell
    shell.run_cell("%unload_ext shapetape")
    assert not shell.ast_transformers
    InteractiveShell.clear_instance()


@pytest.fixture
def run(shell):
    def run(*cells):
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()

    return run


@pytest.fixture
def rejected(run):
    def rejected(cell):
        with pytest.raises(CellRejected) as caught:
            run(cell)
        return str(caught.value)

    return rejected


def test_a_cell_with_a_shape_error_does_not_run(shell, run, rejected):
    run("x = st.zeros(Batch(2), 3)")
    message = rejected("started = True\n\ny = (\n    x.relu()\n    @ st.zeros(4, 5)  # wrong\n)")
    assert message.startswith("line 4: x.relu()")
    assert "matmul: inner dimensions differ: (Batch, 3) @ (4, 5)" in message
    assert "# type: ignore" in message and "%shapetape warn" in message
    assert "started" not in shell.user_ns


@pytest.mark.parametrize(
    "cell",
    [
        "st.ones(2).sum().backward()",
        "st.ones(2).trace().backward()",
        "st.ones(2).trace().trace()",
        "def f(v: Tensor1D[L[3]]): ...\nf(st.ones(4))",
        "def f(v: Tensor1D[N]) -> Tensor1D[N]:\n    return st.concat(v, v)",
        "def untyped():\n    return st.ones(2) + st.ones(3)",
        "%%time\nst.ones(2) + st.ones(3)",
        "%time st.ones(2) + st.ones(3)",
    ],
)
def test_what_is_stopped(rejected, cell):
    assert rejected(cell).startswith("line ")


def test_other_complaints_magics_and_untyped_imports_pass(shell, run):
    run(
        "count: int = 'text'\ndef g(a: int) -> str: return a\ng('x')",
        "import pandas, hypothesis\nframe = st.tensor(pandas.DataFrame([[1.0, 2.0]]))",
        "%timeit -n1 -r1 -q frame = st.ones(7)\nwhere = %pwd",
        "import asyncio\nawait asyncio.sleep(0)",
        "try:\n    st.ones(2) + st.ones(3)  # type: ignore[shape]\nexcept st.ShapeError:\n    pass",
        "total = (frame @ st.ones(2)).item()",
    )
    assert shell.user_ns["total"] == 3


def test_names_can_be_redefined(run, rejected):
    run("a = st.ones(2, 3)", "a = a.reshape(6)\na = a[:4]", "a + st.ones(4)")
    rejected("a + st.ones(6)")
    run("a: Tensor2D[L[2], L[2]] = a.reshape(2, 2)\na = a.sum(axis=0)", "a + st.ones(2)")
    run("def h(v: Tensor1D[L[2]]): ...\nh(a)\ndef h(v: Tensor1D[L[5]]): ...\nh(st.ones(5))")
    rejected("h(a)")
    run("a = st.ones(9)\ndef late(): return a + st.ones(9)\nlate()")


def test_an_axis_name_defined_again_is_the_same_name(run, rejected):
    run("old = st.ones(Batch(2))", "class Batch(st.Dim): ...", "old + st.ones(Batch(2))")
    rejected("class Seq(st.Dim): ...\nst.ones(Seq(2)) + st.ones(Batch(2))")


def test_a_model_from_an_earlier_cell(run, rejected):
    model = """
class Net(nn.Module):
    def __init__(self):
        self.layer = nn.Linear({}, 2)

    def forward(self, x: Tensor2D[N, L[{}]]):
        return self.layer(x)

net = Net()
"""
    assert "line 6" in rejected(model.format(4, 5))
    run(model.format(4, 4), model.format(5, 5), "net(st.ones(3, 5))")
    rejected("net(st.ones(3, 4))")


def test_a_type_is_dropped_once_it_may_be_stale(shell, run):
    run("b = st.ones(2)\nc = st.ones(2)")
    assert not shell.run_cell("b = st.ones(3)\nraise KeyError\nc = st.ones(3)").success
    run("b + st.ones(3); c + st.ones(2)", "globals()['c'] = st.ones(4)", "c + st.ones(4)")


LIVE = """
from dataclasses import dataclass
from shapetape.data import DataLoader

@dataclass
class Config:
    width: int = 8

class Pair(nn.Module):
    def __init__(self, width):
        self.first, self.head = nn.Linear(4, width), nn.Linear(width, 3)

    def forward(self, x):
        return self.head(self.first(x))

def widen(model):
    model.head = nn.Linear(8, 5)

def regrow():
    global table
    table = st.ones(9)

array = np.zeros((150, 4))
table, hidden, config, flat = st.tensor(array), int("16"), Config(), bool("")
splits = {"train": table[:100], "test": table[100:]}
named, labels = st.ones(Batch(32), 4), st.zeros(150, dtype="int64")
pair = alias = Pair(config.width)
chain = nn.Sequential(nn.Conv2d(1, hidden, 3, stride=2), nn.ReLU(), nn.Flatten())
recurrent = nn.GRU(4, hidden, batch_first=True)
taped = table.trace()
loader = DataLoader((table, labels), batch_size=10)
"""


@pytest.fixture
def live(shell, run):
    run("%shapetape off", LIVE, "%shapetape block")


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("nn.Linear(5, 3)(table)", "(150, 4)"),
        ("nn.Linear(32, 3)(nn.Linear(table.shape[1], hidden)(table))", "16 vs 32"),
        ("st.tensor(array) @ st.ones(config.width, 2)", "(150, 4) @ (8, 2)"),
        ("pair.head(table)", "4 vs 8"),
        ("log = []\nlog.append(pair(splits['test'][:, 1:]))", "3 vs 4"),
        ("Pair(hidden)(table) + table", "(150, 3) and (150, 4)"),
        (
            "class Bad(Pair):\n    def forward(self, x): return self.head(x)\nBad(5)(table)",
            "at `return self.head(x)`",
        ),
        ("chain(st.ones(2, 1, 5, 5)) + st.ones(2, 63)", "64 vs 63"),
        ("recurrent(table.reshape(15, 10, 4))[0] + table", "(15, 10, 16)"),
        ("taped.trace()", "tape"),
        ("nn.cross_entropy(table, labels[:100])", "150 vs 100"),
        ("named @ table", "(Batch, 4) @ (150, 4)"),
        ("for rows, _ in loader:\n    rows @ table", "(Batch, 4) @ (150, 4)"),
        ("for step in range(9):\n    if step % 8 == 7:\n        table @ table", "matmul"),
        ("n = 0\nwhile n < hidden:\n    for i, key in enumerate(splits):\n        table @ table", "matmul"),
        ("for start in range(0, len(table), config.width): [table @ table for _ in loader]", "matmul"),
        ("pair(table).sum().backward()", "no tape"),
        ("def ramp():\n    own = st.zeros(2, 3)\n    own[0] = 1\n    return own\npair(ramp())", "3 vs 4"),
        ("def square(): return table @ table\nsquare()", "matmul"),
        ("own = st.ones(3, 2)\nown[0] = st.ones(3)", "(3,)"),
    ],
)
def test_a_cell_is_checked_with_the_live_values(live, rejected, cell, words):
    assert words in rejected(cell)


@pytest.mark.parametrize(
    "cell",
    [
        "parts = {}\nparts['a'] = st.zeros(4, 8)\nparts['b'] = st.zeros(8, 2)\nparts['a'] @ parts['b']",
        "ls = [nn.Linear(4, 8)]\nls.append(nn.Linear(8, 2))\nls[1](ls[0](st.ones(4)))",
        "pair.head = nn.Linear(8, 5)\nalias.head(st.ones(8)) + st.ones(5)",
        "widen(pair)\npair.head(st.ones(8)) + st.ones(5)",
        "for part in [pair]:\n    part.head = nn.Linear(8, 5)\npair.head(st.ones(8)) + st.ones(5)",
        "chain[2] = nn.Identity()\nchain(st.ones(2, 1, 5, 5)) + st.ones(2, 16, 2, 2)",
        "config.width = 4\ntable @ st.ones(config.width, 2)",
        "regrow()\ntable + st.ones(9)",
        "%time table = st.ones(9)\ntable + st.ones(9)",
        "def energy(q: Tensor1D) -> st.Tensor0D: return (q * q).sum()\nenergy(st.ones(3).trace()).backward()",
        "def descend(loss: st.Tensor0D): loss.backward()\ndescend(taped.sum())",
        "named + st.ones(32, 4)",
        "def mean(x: Tensor2D[Batch, L[4]]): return x.mean()\nmean(table)",
        "if flat:\n    table @ table",
        "for _ in range(0):\n    table @ table",
        "for _ in range(hidden // 32): table @ table",
        "hidden = 0\nwhile hidden > 0:\n    table @ table",
        "splits.clear()\n[table @ table for key in splits]",
        "for name in 'a b'.split()[2:]:\n    table @ table",
        "for n in range(3):\n    if not flat:\n        break\n    table @ table",
        "if table.shape[1] == 5:\n    nn.Linear(5, 3)(table)",
        "table @ table if table.shape[0] == 4 else table",
        "try:\n    table @ table\nexcept st.ShapeError:\n    pass",
        "class Odd(Pair):\n    def __init__(s, n=3): s.a = nn.Linear(4, n) >> nn.Linear(5, 1)\nOdd(5)",
        "def for_later(): return table + st.ones(9)",
    ],
)
def test_a_correct_cell_is_not_blocked(live, run, cell):
    run(cell)


def test_hooks_and_patched_methods_of_earlier_cells_are_not_overlooked(live, run):
    run("chain.register_forward_hook(lambda module, args, output: output[:, :2])")
    run("chain(st.ones(2, 1, 5, 5)) @ st.ones(2)")
    run("Pair.forward = lambda self, x: self.first(x.mean(0))", "Pair(5)(table) @ st.ones(5)")


def test_looking_at_values_calls_none_of_their_code(run, rejected, capsys):
    run(
        "import argparse\nclass Touchy:\n    def __getattr__(self, name): raise SystemError\n"
        "    def __eq__(self, other): raise SystemError",
        "odd = argparse.Namespace(size=4, touchy=Touchy(), huge=10**5000, **{'class': 1})\nodd.cycle = [odd]",
    )
    assert "(4,) and (5,)" in rejected("st.ones(odd.size) + st.ones(5)")
    assert not capsys.readouterr().err


def test_an_error_that_may_not_happen_is_a_warning(live, run, capsys):
    run("if hidden > len('a' * 99):\n    table @ table")
    assert "may fail.\nline 2: table @ table" in capsys.readouterr().err


def test_an_error_at_run_time_shows_only_the_users_frames(live, shell, capsys):
    result = shell.run_cell("%shapetape off\n").success and shell.run_cell("pair(st.ones(2, 5))")
    shell.run_cell("%shapetape block")
    shown = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert isinstance(result.error_in_exec, ShapeError)
    assert "self.head(self.first(x))" in shown and "ShapeError: linear: input features differ" in shown
    assert not re.search(r"^File ", shown, re.MULTILINE)


def test_warn_and_off(shell, run, capsys):
    cell = "def unused():\n    return st.ones(2) + st.ones(3)"
    run("%shapetape warn", cell)
    assert "line 2" in capsys.readouterr().err
    run("%shapetape off", cell, "%shapetape block")
    assert not capsys.readouterr().err
    assert not shell.run_cell("%shapetape loud").success


def test_checking_goes_on_after_mypy_is_killed(shell, run, rejected, capsys):
    shell.ast_transformers[-1].mypy._process.kill()
    run("st.ones(1)")
    assert "unchecked" in capsys.readouterr().err
    rejected("st.ones(Batch(2)) + st.ones(3)")
