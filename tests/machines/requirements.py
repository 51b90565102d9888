"""Prints what the quick tests need, a requirement a line. With `oldest`, at the declared minimum versions."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["mypy"]:
    print(re.sub(r">=([\d.]+)", r"==\1", requirement) if "oldest" in sys.argv else requirement)
print("pytest>=8.2")
print("coverage")
