"""The plugin as mypy is run: with its cache, as a daemon, beside other plugins, and strictly."""

import shutil
import subprocess
import sys

import pytest

from shapetape.mypy_plugin import plugin
from tests.support.checkers import WITH_PLUGIN, configure, reports, run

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
    return [
        text.removeprefix("note: Revealed shape is ") for texts in reports(output).values() for text in texts
    ]


@pytest.fixture
def warm(checked, tmp_path):
    """A folder whose cache already holds the library."""
    shutil.copytree(checked[1] / ".mypy_cache", tmp_path / ".mypy_cache")
    configure(tmp_path)
    return tmp_path


def test_types_come_back_from_the_cache_and_follow_an_edit(warm):
    (warm / "layers.py").write_text(LAYERS.format(factor=2))
    (warm / "user.py").write_text(USER)
    assert reports(run("mypy", "layers.py", cwd=warm)) == {}
    assert revealed(run("mypy", "user.py", cwd=warm)) == ["(6,)", "(4,)", "(2,)"]
    (warm / "layers.py").write_text(LAYERS.format(factor=10))
    assert revealed(run("mypy", "user.py", cwd=warm)) == ["(30,)", "(20,)", "(10,)"]


def test_a_changed_constant_reaches_a_module_that_imports_it_only_through_another(warm):
    write_project(warm, width=4)
    assert reports(run("mypy", "train.py", cwd=warm)) == {}
    write_project(warm, width="1 + 2")
    assert reports(run("mypy", "train.py", cwd=warm)) == ACROSS_FILES


def test_long_chains_and_nested_divisions_are_checked_to_their_end(warm):
    (warm / "long.py").write_text(
        "import shapetape as st\nfrom shapetape import nn\nclass B(st.Dim): ...\n"
        + " >> ".join(["nn.Linear(4, 4)"] * 200)
        + " >> nn.Linear(5, 4)\ndef grow(x: st.Tensor1D[B]) -> None:\n"
        + "    x = st.concat([x, x[::2]])\n" * 40
        + "    x.sum(axis=1)\n"
    )
    said = reports(run("mypy", "long.py", cwd=warm))
    assert sorted(said) == [("long", 4), ("long", 46)]
    assert "layer 200 (Linear)" in said["long", 4][0]


def test_the_daemon_follows_an_edit(tmp_path):
    configure(tmp_path)
    (tmp_path / "layers.py").write_text(LAYERS.format(factor=2))
    (tmp_path / "user.py").write_text(USER)
    write_project(tmp_path, width=4)
    try:
        first = run("mypy.dmypy", "run", "--timeout", "120", "--", "user.py", "train.py", cwd=tmp_path)
        write_project(tmp_path, width="1 + 2")
        (tmp_path / "layers.py").write_text(LAYERS.format(factor=10))
        second = run("mypy.dmypy", "check", "user.py", "train.py", cwd=tmp_path)
    finally:
        run("mypy.dmypy", "kill", cwd=tmp_path)
    assert revealed(first) == ["(6,)", "(4,)", "(2,)"]
    assert {place: said for place, said in reports(second).items() if place[0] == "train"} == ACROSS_FILES
    assert [text for text in revealed(second) if text[0] == "("] == ["(30,)", "(20,)", "(10,)"]


def test_the_strict_setting_reports_where_a_size_becomes_unknown(warm, checked):
    strict = "# mypy: enable-error-code=unknown-size\n"
    for name in ("accepted_attention.py", "accepted_convolutional.py"):
        (warm / name).write_text(strict + (checked[1] / name).read_text())
    (warm / "lossy.py").write_text(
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
    assert reports(run("mypy", ".", cwd=warm)) == {
        ("lossy", 5): ["error: zeros: the result has an unknown size: (?, 3)  [unknown-size]"],
        ("lossy", 7): ["error: Linear: out_features is an unknown size  [unknown-size]"],
        ("lossy", 9): ["error: layer: the result has an unknown rank  [unknown-size]"],
        ("lossy", 11): ["error: Module: the result has an unknown rank  [unknown-size]"],
        ("lossy", 12): ["error: Sequential: the result has an unknown rank  [unknown-size]"],
    }


def test_it_hides_neither_other_plugins_nor_mypys_own_and_reads_the_new_generic_syntax(tmp_path):
    configure(tmp_path, WITH_PLUGIN.rstrip() + ", pydantic.mypy\npython_version = 3.12\n")
    (tmp_path / "mixed.py").write_text(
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
    said = {
        line: texts[0]
        for (stem, line), texts in reports(run("mypy", ".", cwd=tmp_path)).items()
        if stem == "mixed"
    }
    assert sorted(said) == [14, 15, 16]
    assert said[14] == "note: Revealed shape is (Width + 1,)"
    assert 'Unexpected keyword argument "depth"' in said[15]
    assert "Too many arguments" in said[16]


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
