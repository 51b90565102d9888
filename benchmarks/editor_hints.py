"""How long an editor waits for hints after an edit: `python -m benchmarks.editor_hints`."""

import ast
import asyncio
import re
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.editor import editing
from benchmarks.slips.styles import restyled, source_of
from shapetape._analysis.names import bindings

EDITS = 6
MODELS = ("gpt", "llama", "bert", "diffusion", "vae")


def long_model(style: str) -> str:
    """Five architectures in one file, each statement on one line. Each gets names of its own."""
    text = ""
    for model in MODELS:
        source = restyled(model, source_of(model), style)
        own = (s for s in ast.parse(source).body if not isinstance(s, ast.Import | ast.ImportFrom))
        names = "|".join(name for statement in own for name, _ in bindings(statement))
        text += re.sub(rf"(?<![.\w])({names})\b", rf"\1_{model}", source)
    return text


async def measure(style: str, folder: Path) -> str:
    """A row of the table. Each edit changes a size in another `forward`, and its hint must show that."""
    lines, uri = long_model(style).split("\n"), (folder / "model.py").as_uri()
    methods = [number + 1 for number, line in enumerate(lines) if "def forward(" in line]
    at_edit, everywhere = [], []
    async with editing(folder) as editor:
        editor.type(uri, "\n".join(lines))
        await editor.hints(uri)
        await asyncio.sleep(1)
        for size, place in enumerate(methods[:: len(methods) // EDITS][:EDITS], 1):
            edit, start = f"        edited = st.zeros({size}, 3)", time.perf_counter()
            editor.type(uri, "\n".join([*lines[:place], edit, *lines[place:]]))
            if (await editor.hints(uri)).get((place, len(edit))) != f"({size}, 3)":
                raise SystemExit(f"the hints did not follow the edit of line {place + 1}")
            at_edit.append(time.perf_counter() - start)
            await editor.hover(uri, place, 8)  # This waits for the whole analysis.
            everywhere.append(time.perf_counter() - start)
    figures = (f"{statistics.median(times):.2f} | {max(times):.2f}" for times in (at_edit, everywhere))
    length = sum(source_of(model).count("\n") for model in MODELS)
    return f"| {style} | {length} | {' | '.join(figures)} |"


def main() -> None:
    """Times a client that talks to the server over pipes, as an editor does."""
    print("| Style | Lines | Hints of the edited class, s | Slowest | All hints, and errors, s | Slowest |")
    print("|---|---|---|---|---|---|")
    for style in ("declared", "plain"):
        with tempfile.TemporaryDirectory() as folder:
            print(asyncio.run(measure(style, Path(folder))))


if __name__ == "__main__":
    main()
