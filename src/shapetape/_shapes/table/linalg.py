"""Rows for `shapetape.linalg`."""

from shapetape._shapes import linalg
from shapetape._shapes.table.rows import function

function("linalg.cholesky linalg.matrix_exp", lambda op, a: linalg.square(op, a), kind="real")
function("linalg.det", lambda op, a: linalg.square(op, a)[:-2], kind="real")
function("linalg.slogdet", lambda op, a: (linalg.square(op, a)[:-2],) * 2, kind="real")
function("linalg.solve_triangular", linalg.solve_triangular, kind="real")
function("linalg.eigh", linalg.eigh, kind="real")
function("linalg.svd", linalg.svd, kind="real")
function("linalg.qr", linalg.qr, kind="real")
function("linalg.lstsq", linalg.lstsq, kind=("real", "real", "integer", "real"))
