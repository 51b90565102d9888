"""The plugin as mypy is run: with its cache, as a daemon, beside other plugins, and strictly."""

import shutil
import subprocess
import sys

import pytest

from shapetape.mypy_plugin import plugin
from tests.support.checkers import WITH_PLUGIN, configure, once, reports, run

LAYERS = """\
from typing import Generic, TypeVar
from shapetape import Mul, Tensor1D, nn
from typing import Literal as L
N = TypeVar("N", bound=int)
class Widen(nn.Module, Generic[N]):
    def __init__(self, width: N) -> None:
        self.inner = nn.Linear(width, {factor} * width) >> nn.ReLU()
    def forward(self, x: Tensor1D[N]) -> Tensor1D[Mul[L[{factor}], N]]:
        return self.inner(x)
"""
USER = """\
import shapetape as st
from shapetape import nn
from layers import Widen
def direct() -> None:
    st.reveal_shape(Widen(3)(st.ones(3)))
def chained() -> None:
    st.reveal_shape((nn.Tanh() >> Widen(2))(st.ones(2)))
def inner() -> None:
    st.reveal_shape(Widen(1).inner(st.ones(1)))
"""


CONFIG = "WIDTH = {width}\n"
MODEL = """\
from shapetape import nn
import config
class Net(nn.Module):
    def __init__(self):  # type: ignore[no-untyped-def]
        self.layer = nn.Linear(config.WIDTH, 2)
    def forward(self, x):  # type: ignore[no-untyped-def]
        return self.layer(x)
"""
TRAIN = """\
# mypy: allow-untyped-calls
import shapetape as st
from model import Net
def main() -> None:
    Net()(st.ones(5, 4))
    Net()(st.ones(5, 7))  # type: ignore[shape]
"""
ACROSS_FILES = {
    ("train", 5): [
        "error: linear: input features differ (4 vs 3): input (5, 4), weight (2, 3) (at model.py:7)  [shape]"
    ]
}


def write_project(folder, width):
    for name, text in {"config": CONFIG.format(width=width), "model": MODEL, "train": TRAIN}.items():
        if name == "config" or not (folder / f"{name}.py").exists():
            (folder / f"{name}.py").write_text(text)


def revealed(output):
    said = about("user", output).values()
    return [text.removeprefix("note: Revealed shape is ") for texts in said for text in texts]


def write_one_offs(folder, library):
    (folder / "long.py").write_text(
        "import shapetape as st\nfrom shapetape import nn\nclass B(st.Dim): ...\n"
        + " >> ".join(["nn.Linear(4, 4)"] * 200)
        + " >> nn.Linear(5, 4)\ndef grow(x: st.Tensor1D[B]) -> None:\n"
        + "    x = st.concat([x, x[::2]])\n" * 40
        + "    x.sum(axis=1)\n"
    )
    strict = "# mypy: enable-error-code=unknown-size\n"
    for name in ("accepted_attention.py", "accepted_convolutional.py"):
        (folder / name).write_text(strict + (library / name).read_text())
    (folder / "lossy.py").write_text(
        f"{strict}import shapetape as st\n"
        "from typing import Any\n"
        "def f(n: int, text: str, layer: Any, scale: float) -> None:\n"
        "    x = st.zeros(text.count('a'), 3)\n"
        "    (x + x).sum(axis=1)\n"
        "    st.nn.Linear(3, text.count('b'))\n"
        "    y = st.nn.Linear(3, n)(st.zeros(n, 3)) * scale\n"
        "    layer(y).sum()\n"
        "def g(layers: list[st.nn.Module]) -> None:\n"
        "    layers[0](st.ones(2)).sum()\n"
        "    st.nn.Sequential(*layers)(st.ones(2)).sum()\n"
        "    {'a': st.nn.ReLU(), 'b': st.nn.GELU()}['a'](st.ones(2)).sum()\n"
    )


def write_mixed(folder):
    (folder / "mixed.py").write_text(
        "import functools, pydantic, shapetape as st\n"
        "from typing import Literal as L\n"
        "from shapetape import Add, Tape, Tensor1D, nn\n"
        "class Width(st.Dim): ...\n"
        "class Config(pydantic.BaseModel, extra='forbid'):\n"
        "    width: Width\n"
        "type Longer[N: int, T: Tape] = Tensor1D[Add[N, L[1]], T]\n"
        "class Grow[N: int](nn.Module):\n"
        "    def __init__(self, n: N) -> None:\n"
        "        self.layer = nn.Linear(n, n + 1)\n"
        "    def forward[T: Tape](self, x: Tensor1D[N, T]) -> Longer[N, T]:\n"
        "        return self.layer(x)\n"
        "config = Config(width=Width(3))\n"
        "st.reveal_shape(Grow(config.width)(st.ones(config.width)))\n"
        "Config.model_construct(width=Width(3), depth=2)\n"
        "functools.partial(Grow(2).forward, 1, 2)\n"
        "for grow in [Grow(2), Grow(3)]: grow(st.ones(2))\n"
    )


def about(stem, output):
    return {place: texts for place, texts in reports(output).items() if place[0] == stem}


@pytest.fixture(scope="module")
def runs(checked, tmp_path_factory):
    """What mypy says on a warm cache: at first, with one more module, and after two edits."""

    def check(folder):
        shutil.copytree(checked[1] / ".mypy_cache", folder / ".mypy_cache")
        configure(folder)
        (folder / "layers.py").write_text(LAYERS.format(factor=2))
        write_project(folder, width=4)
        write_one_offs(folder, checked[1])
        first = run("mypy", ".", cwd=folder)
        (folder / "user.py").write_text(USER)
        second = run("mypy", "user.py", cwd=folder)
        (folder / "layers.py").write_text(LAYERS.format(factor=10))
        write_project(folder, width="1 + 2")
        return first, second, run("mypy", "user.py", "train.py", cwd=folder)

    return once(tmp_path_factory, "warm", check)[0]


@pytest.fixture(scope="module")
def daemon_runs(tmp_path_factory):
    """What the daemon says before and after two edits, beside another plugin and for a newer Python."""

    def check(folder):
        configure(folder, WITH_PLUGIN.rstrip() + ", pydantic.mypy\npython_version = 3.12\n")
        (folder / "layers.py").write_text(LAYERS.format(factor=2))
        (folder / "user.py").write_text(USER)
        write_project(folder, width=4)
        write_mixed(folder)
        files = "user.py", "train.py", "mixed.py"
        try:
            first = run("mypy.dmypy", "run", "--timeout", "120", "--", *files, cwd=folder)
            write_project(folder, width="1 + 2")
            (folder / "layers.py").write_text(LAYERS.format(factor=10))
            return first, run("mypy.dmypy", "check", *files, cwd=folder)
        finally:
            run("mypy.dmypy", "kill", cwd=folder)

    return once(tmp_path_factory, "daemon", check)[0]


def test_types_come_back_from_the_cache_and_follow_an_edit(runs):
    assert about("layers", runs[0]) == {}
    assert revealed(runs[1]) == ["(6,)", "(4,)", "(2,)"]
    assert revealed(runs[2]) == ["(30,)", "(20,)", "(10,)"]


def test_a_changed_constant_reaches_a_module_that_imports_it_only_through_another(runs):
    assert about("train", runs[0]) == about("model", runs[0]) == {}
    assert about("train", runs[2]) == ACROSS_FILES


def test_long_chains_and_nested_divisions_are_checked_to_their_end(runs):
    said = about("long", runs[0])
    assert sorted(said) == [("long", 4), ("long", 46)]
    assert "layer 200 (Linear)" in said["long", 4][0]


def test_the_strict_setting_reports_where_a_size_becomes_unknown(runs):
    assert about("accepted_attention", runs[0]) == about("accepted_convolutional", runs[0]) == {}
    assert about("lossy", runs[0]) == {
        ("lossy", 5): ["error: zeros: the result has an unknown size: (?, 3)  [unknown-size]"],
        ("lossy", 7): ["error: Linear: out_features is an unknown size  [unknown-size]"],
        ("lossy", 9): ["error: layer: the result has an unknown rank  [unknown-size]"],
        ("lossy", 11): ["error: Module: the result has an unknown rank  [unknown-size]"],
        ("lossy", 12): ["error: Sequential: the result has an unknown rank  [unknown-size]"],
    }


def test_the_daemon_follows_an_edit(daemon_runs):
    first, second = daemon_runs
    assert revealed(first) == ["(6,)", "(4,)", "(2,)"]
    assert about("train", first) == {}
    assert about("train", second) == ACROSS_FILES
    assert revealed(second) == ["(30,)", "(20,)", "(10,)"]


def test_it_hides_neither_other_plugins_nor_mypys_own_and_reads_the_new_generic_syntax(daemon_runs):
    said = {line: texts[0] for (_, line), texts in about("mixed", daemon_runs[0]).items()}
    assert sorted(said) == [14, 15, 16]
    assert said[14] == "note: Revealed shape is (Width + 1,)"
    assert 'Unexpected keyword argument "depth"' in said[15]
    assert "Too many arguments" in said[16]


def test_a_fault_in_the_plugin_costs_one_result_and_not_the_check(checked, tmp_path):
    shutil.copytree(checked[1] / ".mypy_cache", tmp_path / ".mypy_cache")
    configure(tmp_path)
    (tmp_path / "faulty.py").write_text(
        "import shapetape as st\n"
        "class Net(st.nn.Module): ...\n"
        "def first(n: int) -> None:\n"
        "    with open('a'): st.ones(n)\n"
        "def second(n: int) -> None:\n"
        "    st.ones(n) @ st.ones(n + 1)\n"
    )
    code = (
        "import ast, mypy.main, shapetape.mypy_plugin._router as router; "
        "from shapetape.mypy_plugin._interpreter import roots, statements; "
        "statements._STATEMENTS[ast.With] = router._attributes.prepare_model = None; "
        "mypy.main.main(args=['faulty.py'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    said = reports(done.stdout)
    assert "plugin failed here" in said["faulty", 1][0] and "plugin failed here" in done.stderr
    assert "inner dimensions differ" in said["faulty", 6][0]


@pytest.mark.parametrize("version", ["1.4.1", "3.0.0+dev.abc"])
def test_a_version_of_mypy_that_is_not_supported_gets_a_clear_message(version):
    with pytest.raises(SystemExit, match=f"does not support mypy {version[:3]}.*pip install 'mypy>="):
        plugin(version)


def test_loading_the_plugin_loads_no_numpy():
    code = (
        "import sys, shapetape.mypy_plugin._router, shapetape._shapes.table as table; table.load(); "
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
