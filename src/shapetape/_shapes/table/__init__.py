"""Which shape rule belongs to which public operation. The mypy plugin and the stub generator read it.

Every module here, but for `rows`, `kinds` and `outcomes`, holds the rows of one family. `rows` says how.
"""

import importlib
import pkgutil
from functools import cache

from shapetape._shapes.table.rows import ROWS, Row


@cache
def load() -> dict[str, Row]:
    """Every row by its name: `Tensor.sum`, `st.concat`, `nn.Linear`."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return {row.name: row for row in ROWS}
