"""What holds for every test."""

import os
from pathlib import Path

# Keeps the tests, and the processes that they start, out of the user's own cache.
os.environ["SHAPETAPE_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "shapetape")
