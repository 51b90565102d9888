"""The example notebooks as Markdown, with the outputs that they have stored."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_EXAMPLES = Path(__file__).parents[2] / "examples"
_TITLES = {"shape_errors": "Shape errors", "gradients": "Gradients", "training": "Training a CNN"}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def pages() -> dict[str, tuple[str, str]]:
    """The title and the text of each page, by its path in the site."""
    found = {}
    for name, title in _TITLES.items():
        notebook = json.loads((_EXAMPLES / f"{name}.ipynb").read_text(encoding="utf-8"))
        parts = [part for cell in notebook["cells"] for part in _cell(cell)]
        parts.insert(1, f"To run this page, open `examples/{name}.ipynb` in a clone.")
        found[f"examples/{name}.md"] = title, "\n\n".join(parts)
    return found


def _cell(cell: dict[str, Any]) -> Iterator[str]:
    source = "".join(cell["source"])
    yield source if cell["cell_type"] == "markdown" else f"```py\n{source}\n```"
    for output in cell.get("outputs", ()):
        data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        if "image/png" in data:
            yield f"![A plot from the cell above](data:image/png;base64,{data['image/png'].strip()})"
        elif "text/html" in data:
            yield f'<div class="output">{data["text/html"]}</div>'
        else:
            text = data.get("text/plain") or "".join(output.get("text", ())) or "\n".join(output["traceback"])
            # A progress bar redraws its line after each carriage return.
            text = re.sub(r".*\r(?!\n)", "", _COLOUR.sub("", text)).rstrip()
            yield f"```{{ .text .{output['output_type']} }}\n{text}\n```"
