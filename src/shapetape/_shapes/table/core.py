"""Rows for tapes and conversion."""

from shapetape._shapes import rules
from shapetape._shapes.table.rows import method

method("trace traced", tape="owned", untaped=True)
method("clone mut_data randomize", untaped=True)
method("duplicate detach", tape="none")
method("backward", lambda self, gradient=None: rules.backward(self, gradient), taped=True)
method("to", dtype="target")
method("cpu cuda")
