"""What holds for every test."""

import os
from pathlib import Path

import pytest

# Keeps the tests, and the processes that they start, out of the user's own cache.
os.environ["SHAPETAPE_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "shapetape")


@pytest.fixture(autouse=True)
def _no_stored_plans(monkeypatch):
    """A plan from an earlier run would bypass the code under test. Machine code is found by its text."""
    monkeypatch.setattr("shapetape._compiler.runtime.stored.key_of", lambda description: None)
