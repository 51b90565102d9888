"""Rows for products and matrices."""

from shapetape._shapes import rules
from shapetape._shapes.table.rows import function, method

method("__matmul__", lambda self, other: rules.matmul(self, other), kind="arithmetic")
method("__rmatmul__", lambda self, other: rules.matmul(other, self), kind="arithmetic")
function("st.einsum", lambda pattern, operands: rules.einsum(pattern, operands), kind="arithmetic")
function("st.tensordot", lambda a, b, axes=2: rules.tensordot_plan(a, b, axes).shape, kind="arithmetic")
function("st.outer", lambda op, a, b: rules.tensordot_plan(a, b, 0, op).shape, kind="arithmetic")

method("tril triu diag", lambda op, self: rules.matrix(op, self))
method("diagonal", lambda self, offset=0: rules.diagonal(self, offset))
method("diag_embed", lambda self, offset=0: rules.diag_embed(self, offset))
method("T", lambda self: rules.matrix_transpose(self))
method("diagonal_sum", lambda op, self: rules.matrix(op, self)[:-2], kind="number")
method("inverse", lambda self: rules.inverse(self))
method("matdiv", lambda self, other: rules.matdiv(self, other), kind="real")
function("st.solve", lambda a, b: rules.solve(a, b), kind="real")
