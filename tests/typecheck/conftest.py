"""The runs of mypy that the tests share, since each costs seconds before it reads a program."""

import pytest

from benchmarks.slips.styles import MODELS, STYLES, restyled, source_of
from stubs.generator import PACKAGE
from tests.support.chains import generate
from tests.support.checkers import configure, once, reports, run
from tests.support.programs import PROGRAMS, name_of

_UNANNOTATED = "# mypy: allow-untyped-defs, allow-untyped-calls\n"


def _sources():
    """The text of each module, by its name."""
    for path in PROGRAMS:
        yield name_of(path), path.read_text(encoding="utf-8")
    yield "chains", generate().text
    # The benchmark's models: all as declared, and each in one other style.
    for position, model in enumerate(MODELS):
        for style in (STYLES[0], STYLES[1 + position % 2]):
            text = restyled(model, source_of(model), style)
            yield f"model_{style}_{model}", _UNANNOTATED * (style == "plain") + text
    for stub in PACKAGE.rglob("*.pyi"):
        yield f"behind_{stub.parent.name}_{stub.stem}", stub.with_suffix(".py").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def checked(tmp_path_factory):
    """What a cold run of mypy with the plugin says of all the programs, and the folder with its cache."""

    def check(folder):
        configure(folder)
        for name, text in _sources():
            (folder / f"{name}.py").write_text(text, encoding="utf-8")
        return run("mypy", ".", cwd=folder)

    return once(tmp_path_factory, "plugin", check)


@pytest.fixture(scope="session")
def reports_on(checked):
    """A function from the start of some modules' names to their number, and all that was said of them."""
    said, folder = reports(checked[0]), checked[1]
    return lambda start: (
        len(list(folder.glob(f"{start}*.py"))),
        {place: texts for place, texts in said.items() if place[0].startswith(start)},
    )
