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

EDITS = 8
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
    """A row of the table. Each edit changes a size, and the wait ends when the hints show the new one."""
    text, uri, times = long_model(style), (folder / "model.py").as_uri(), []
    async with editing(folder) as editor:
        for size in range(1, EDITS + 2):
            start = time.perf_counter()
            editor.type(uri, f"{text}edited = st.zeros({size}, 3)\n")
            labels = list((await editor.hints(uri)).values())
            times.append(time.perf_counter() - start)
            if labels[-1:] != [f"({size}, 3)"]:
                raise SystemExit(f"the hints did not follow the edit: {labels[-1:]}")
    first, *rest = times
    figures = f"{first:.2f} | {statistics.median(rest):.2f} | {max(rest):.2f}"
    lines = sum(source_of(model).count("\n") for model in MODELS)
    return f"| {style} | {lines} | {len(labels)} | {figures} |"


def main() -> None:
    """Times a client that talks to the server over pipes, as an editor does."""
    print("| Style | Lines as written | Hints | Opening, s | Edit, median, s | Edit, slowest, s |")
    print("|---|---|---|---|---|---|")
    for style in ("declared", "plain"):
        with tempfile.TemporaryDirectory() as folder:
            print(asyncio.run(measure(style, Path(folder))))


if __name__ == "__main__":
    main()
