"""The table of operations. `operation_checks` holds every case to every property, on any device.

A row is the operation's name, its meaning in NumPy, and its arguments. If the operation has an in-place form,
that gets the same row.
"""

import itertools
import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.special

import shapetape as st
from tests.support import operation_references as references
from tests.support import window_references as windows
from tests.support.operation_cases import Case, integer, mask, positive, real, rising, symmetric

CASES = []

X = real(2, 3, 4)
UNIT = real(2, 3, low=-0.9, high=0.9)
AXES = (0, 1, -1)
# The same shape, a suffix, a scalar on the left, and axes of size 1 in both.
BROADCASTS = (((2, 3), (2, 3)), ((2, 3), (3,)), ((), (2, 3)), ((2, 1, 4), (2, 3, 1)))


def row(name, reference, *arguments, keeps_names=True, dynamic=False, native=True, **options):
    case = Case(name, reference, arguments, options, keeps_names, dynamic, native)
    CASES.append(case)
    in_place = f"{name.strip('_').replace('truediv', 'div')}_"
    known = any(other.name == in_place for other in CASES)
    if not (known or case.edits) and hasattr(st.Tensor, in_place):
        CASES.append(replace(case, name=in_place))


def swapped(function):
    return lambda a, b: function(b, a)


# Functions of one element
SMOOTH = ("exp", "expm1", "sin", "cos", "sinh", "cosh", "tanh", "asinh", "atan", "square")
for name in (*SMOOTH, "abs", "sign", "floor", "ceil", "trunc"):
    row(name, getattr(np, name), real(2, 3))
for name in ["log", "log1p", "log2", "log10", "sqrt", "reciprocal"]:
    row(name, getattr(np, name), positive(2, 3))
for name in ["tan", "asin", "acos", "atanh"]:
    row(name, getattr(np, name), UNIT)
for name in ["abs", "sign", "square", "floor", "ceil", "trunc", "round"]:
    row(name, getattr(np, name), integer(2, 3))
for name in ["isnan", "isinf", "isfinite"]:
    row(name, getattr(np, name), real(2, 3))
    row(name, getattr(np, name), integer(2, 3))
for name in ("__neg__", "__pos__", "__abs__"):
    row(name, getattr(operator, name), real(2, 3))
row("acosh", np.acosh, real(2, 3, low=1.2, high=4))
row("rsqrt", lambda x: x**-0.5, positive(2, 3))
row("logn", lambda x, base: np.log(x) / math.log(base), positive(2, 3), 3)
row("erf", references.erf, X)
row("lgamma", scipy.special.gammaln, real(2, 3, low=0.1, high=14))
row("lgamma", scipy.special.gammaln, real(2, 3, low=-2.8, high=-2.2))
row("digamma", scipy.special.digamma, real(2, 3, low=0.3, high=14))
row("digamma", scipy.special.digamma, real(2, 3, low=-2.8, high=-2.2))
row("round", references.rounded, X)
row("round", references.rounded, X, 1)
row("round", references.rounded, X, halves="away")
row("round", references.rounded, integer(2, 3, high=500), -1)
row("__round__", np.round, X)
row("nan_to_num", np.nan_to_num, real(2, 3))
row("to", np.astype, real(2, 3), "int32")
row("to", np.astype, mask(2, 3), "float32")

# Activations
row("sigmoid", references.sigmoid, X)
row("log_sigmoid", lambda x: np.log(references.sigmoid(x)), X)
row("relu", lambda x: np.maximum(x, 0), X)
row("leaky_relu", lambda x, slope: np.where(x > 0, x, x * slope), X, 0.1)
row("elu", lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), X, 0.7)
row("gelu", references.gelu, X)
row("gelu", references.gelu, X, "tanh")
row("silu", lambda x: x * references.sigmoid(x), X)
row("softplus", lambda x: np.logaddexp(0, x), X)
row("softplus", lambda x, beta: np.logaddexp(0, beta * x) / beta, X, 2.5)

# Functions of several elements
for name, domain in {"add": real, "sub": real, "mul": real, "truediv": positive, "pow": positive}.items():
    function = getattr(operator, name)
    for first, second in BROADCASTS:
        row(f"__{name}__", function, domain(*first), domain(*second))
    row(f"__{name}__", function, domain(2, 3), 1.5)
    row(f"__r{name}__", swapped(function), domain(2, 3), 1.5)
    row(f"__{name}__", function, integer(2, 3), integer(3, low=1, high=4))
for name, function in {"__mod__": operator.mod, "__floordiv__": operator.floordiv, "fmod": np.fmod}.items():
    row(name, function, real(2, 3, low=-9, high=9), positive(3))
    row(name, function, real(2, 3, low=-9, high=9), -1.5)
    row(name, function, integer(2, 3), integer(3, low=-4, high=0))
row("__rmod__", swapped(operator.mod), positive(2, 3), 7)
row("__rfloordiv__", swapped(operator.floordiv), positive(2, 3), 7)
for exponent in (0, 1, 2, 3, 4, 5, -1):
    row("pow", np.power, real(2, 3), exponent)
for name, (first, second) in itertools.product(("maximum", "minimum", "atan2"), BROADCASTS[1:]):
    row(f"st.{name}", getattr(np, name), real(*first), real(*second))
for name in ("maximum", "minimum", "atan2"):
    row(f"st.{name}", getattr(np, name), 0.5, real(2, 3))
for limits in ((-0.5, 1), (None, 0.5), (0, None), (real(4, high=0), positive(3, 1))):
    row("clamp", np.clip, X, *limits)
row("clamp", np.clip, integer(2, 3), -1, 2)
for end, weight in ((X, 0.1), (real(4), real(3, 1)), (2.0, 0.25)):
    row("lerp", lambda a, b, weight: a + weight * (b - a), X, end, weight)

# Masks
for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
    row(f"__{name}__", getattr(operator, name), integer(2, 3, low=0, high=3), integer(3, low=0, high=3))
    row(f"__{name}__", getattr(operator, name), real(2, 3), 0.5)
for name in ("and", "or", "xor"):
    function = getattr(operator, f"__{name}__")
    row(f"__{name}__", function, mask(2, 3), mask(3))
    row(f"__{name}__", function, integer(2, 3), 6)
    row(f"__r{name}__", function, mask(2, 3), True)
row("__invert__", np.invert, mask(2, 3))
row("__invert__", np.invert, integer(2, 3))
for choices in ((real(2, 3), real(3)), (real(), 0.5), (-1, real(2, 1)), (1, 0.5), (1, 0), (mask(3), False)):
    row("st.where", np.where, mask(2, 3), *choices)
row("st.where", np.where, mask(3), real(2, 3), integer(3))
for value in (-1.5, real()):
    row("masked_fill", lambda x, chosen, value: np.where(chosen, value, x), X, mask(3, 4), value)

row("st.isclose", np.isclose, real(2, 3), real(3), 0.5, 0.5)
row("st.isclose", np.isclose, integer(2, 3), 2, atol=1)

# Reductions
REDUCTIONS = {name: getattr(np, name) for name in ("sum", "prod", "max", "min")}
REDUCTIONS |= {name: getattr(references, name) for name in ("mean", "var", "norm", "logsumexp")}
REDUCTIONS["std"] = lambda x, **options: np.sqrt(references.var(x, **options))
for name, function in REDUCTIONS.items():
    for axis in (None, *AXES):
        row(name, function, X, axis=axis)
    row(name, function, X, axis=(0, 2), keepdims=True)
for name, axis in itertools.product(("argmax", "argmin"), (None, *AXES)):
    row(name, getattr(np, name), X, axis=axis, keepdims=axis in (None, 1))
for name, axis in itertools.product(("any", "all"), (None, *AXES)):
    row(name, getattr(np, name), mask(2, 3, 4), axis=axis)
for name in ("sum", "prod", "max", "any"):
    row(name, getattr(np, name), integer(2, 3), axis=1)
row("sum", np.sum, mask(2, 3))
row("sum", np.sum, real())
row("mean", references.mean, mask(2, 3))
row("var", references.var, X, axis=1, correction=0)
row(
    "stats",
    lambda x, **axis: (references.mean(x, **axis), references.var(x, correction=0, **axis)),
    X,
    axis=1,
)
for p in (0, 1, 3, math.inf, -math.inf):
    row("norm", references.norm, X, p, axis=1)
row("normalize", references.normalize, X, -1, 3)
for axis in AXES:
    row("softmax", lambda x, axis: np.exp(references.log_softmax(x, axis)), X, axis)
    row("log_softmax", references.log_softmax, X, axis)
    row("cumsum", np.cumsum, X, axis, native=False)
    row("cumprod", np.cumprod, X, axis)
    row("median", references.median, X, axis, native=False)
    row("sort", references.sort, X, axis, axis == 1, native=False)
    row("topk", references.topk, X, 1 + (axis == -1), axis, axis != 1, keeps_names=False, native=False)
row("cumprod", np.cumprod, integer(2, 3), 1)
row("median", references.median, integer(2, 3, 4), (0, 2), True, native=False)
row("median", references.median, X, native=False)
for rows, values in ((rising(5), integer(2, 3, low=-1, high=9)), (rising(2, 4), integer(2, 3, high=9))):
    for side in ("left", "right"):
        row("st.searchsorted", references.searchsorted, rows, values, side=side)
row("cumsum", np.cumsum, mask(2, 3), 1, native=False)
for largest, scores in itertools.product((True, False), (real(99, 2), integer(99, 2, high=30))):
    row("topk", references.topk, scores, 5, 0, largest, native=False)
row("argsort", lambda *given: references.sort(*given)[1], integer(2, 9, high=0), 1, True, native=False)

# Layout
row("reshape", lambda x, *sizes: x.reshape(sizes), X, 6, -1, keeps_names=False)
row("flatten", np.ravel, X)
row("flatten", lambda x, start: x.reshape(len(x), math.prod(x.shape[start:])), X, 1)
row("squeeze", np.squeeze, real(2, 1, 3), 1)
row("unsqueeze", np.expand_dims, X, -2)
row("permute", lambda x, *axes: x.transpose(axes), X, 2, 0, 1)
row("transpose", np.swapaxes, X, 0, -1)
row("transpose_groups", lambda x, *_: x.transpose(1, 2, 0, 3), real(2, 3, 4, 5), 1, 2)
row("transpose_groups", lambda x, *_, **__: x.transpose(0, 3, 1, 2), real(2, 3, 4, 5), 2, 1, trailing=True)
row("rearrange", lambda x, _: x.transpose(1, 2, 0).reshape(x.shape[1], -1), X, "a b c -> b (c a)")
row("rearrange", lambda x, _, h: x.reshape(len(x), h, 6).swapaxes(0, 1), real(3, 30), "a (h d) -> h a d", h=5)
row("rename", lambda x, *_: x, X, 0, None, keeps_names=False)
row("broadcast_to", np.broadcast_to, real(3, 1), (5, 3, 6))
row("broadcast_to", lambda x, sizes, axis: np.broadcast_to(x[:, None], sizes), real(3), (3, 5), axis=1)
row("tile", np.tile, real(2, 3), (5, 1, 2))
row("tile", np.tile, real(2, 3), 3)
for axis in (None, *AXES):
    row("flip", np.flip, X, axis)
    row("roll", np.roll, X, 5, axis)
    row("repeat", np.repeat, X, 3, axis)
row("roll", np.roll, X, (1, -1), (0, 2))
row("repeat", np.repeat, X, [2, 0, 3], 1)
for mode in ("constant", "reflect", "replicate", "circular"):
    row("pad", references.pad, real(2, 3, 5), (2, 1, 0, 4), mode)
    row("pad", references.pad, real(2, 5), (-1, 3), mode)
row("pad", references.pad, real(2, 3), (1, 1), value=-1.5)
row("pad", references.pad, mask(2, 3), (1, 1))
for coordinates in ("asymmetric", "half_pixel", "align_corners"):
    row("scale", references.scale, real(2, 3, 5), (7, 4), coordinates)
row("scale", references.scale, real(2, 3, 5), (6, 2), keep_size=True, value=9)

# Joining and cutting
for axis in AXES:
    row("unbind", np.unstack, X, axis=axis)
    row("split", references.split, X, 2, axis, keeps_names=False)
    row("st.concat", np.concat, [X, X, X], axis=axis, keeps_names=False)
    row("st.stack", lambda *parts, axis: np.stack(parts, axis), real(3, 4), real(3, 4), axis=axis)
row("st.concat", np.concat, [real(2, 3), integer(4, 3)])
row("split", references.split, X, [1, 0, 3], 2, keeps_names=False)
row("chunk", np.array_split, real(3, 5), 3, 1, keeps_names=False)
row("split_shapes", references.split_shapes, real(3, 4), (2, 5), (), (1,))
row("__iter__", list, X)

row("st.meshgrid", np.meshgrid, real(2), real(3), real(4), indexing="xy")
row("st.meshgrid", np.meshgrid, integer(2), integer(3), indexing="ij")

# Indices
ROWS, COLUMNS = integer(5, low=-2, high=2), integer(5, low=-4, high=4)
for index in (
    1,
    (-1, 2, 0),
    np.s_[:, 2:],
    np.s_[..., ::-1],
    np.s_[None, :, -1, None, 3:0:-3],
    np.s_[:, 5:],
    [1, 1, 0, 1, -2],
    (..., COLUMNS),
    (ROWS, slice(None), COLUMNS),
    (slice(None), integer(6, 1, low=0, high=3), COLUMNS),
    integer(low=0, high=2),
):
    row("__getitem__", references.getitem, X, index)
for index in (mask(2, 3, 4), (slice(None), mask(3)), (..., mask(3, 4))):
    row("__getitem__", references.getitem, X, index, dynamic=True, keeps_names=False)
for name in ("with_change", "__setitem__"):
    row(name, references.with_change, X, 1, real(3, 4))
    row(name, references.with_change, X, np.s_[:, ::-2, 1], 0.5)
    row(name, references.with_change, X, np.s_[..., None, 1:2], real(3, 1, 1))
    row(name, references.with_change, X, ROWS, real(5, 3, 4), native=False)
    row(name, references.with_change, X, (ROWS, slice(None), COLUMNS), real(3), native=False)
    row(name, references.with_change, X, mask(2, 3, 4), -1)
    row(name, references.with_change, X, (slice(None), mask(3)), real(4))
    row(name, references.with_change, X, [False, True], real(1, 3, 4), native=False, dynamic=True)
for axis in range(3):
    row("with_change", references.with_change, X, -1, real(), axis=axis)
    row("gather", references.gather, X, integer(5, 6, low=-2, high=2), axis)
    picks = integer(*(5 if i == axis else size for i, size in enumerate(X.shape)), low=-2, high=2)
    row("take_along_axis", np.take_along_axis, X, picks, axis)
    row("scatter", references.scatter, X, integer(X.shape[axis], low=-2, high=2), 5, axis)
row("gather", references.gather, X, [2, -1, 0, 0, -1], 1, padding_index=-1)
row("scatter", references.scatter, X, integer(2, 3, low=0, high=3), 5, padding_index=0)
row("one_hot", lambda labels, count: np.eye(count)[labels], integer(2, 3, low=0, high=5), 5)

# Products and matrices
for first, second in (((2, 3), (3, 4)), ((3,), (3, 4)), ((2, 3), (3,)), ((3,), (3,)), ((5, 2, 3), (3, 4))):
    row("__matmul__", np.matmul, real(*first), real(*second))
row("__matmul__", np.matmul, real(5, 1, 2, 3), real(1, 6, 3, 4))
row("__matmul__", np.matmul, integer(2, 3), integer(3, 4), native=False)
row("__rmatmul__", swapped(np.matmul), real(3, 4), real(2, 3))
for pattern, *shapes in (
    ("ij,jk", (2, 3), (3, 4)),
    ("bij,bkj->kbi", (5, 2, 3), (5, 4, 3)),
    ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
    ("...ij,...j->...i", (5, 2, 3), (1, 3)),
    ("iji->j", (2, 3, 2)),
    ("ii,ij->ij", (2, 2), (2, 3)),
    ("ij,k,->ki", (2, 3), (4,), ()),
):
    row("st.einsum", np.einsum, pattern, *(real(*shape) for shape in shapes))
row("st.tensordot", np.tensordot, X, real(3, 4, 5))
row("st.tensordot", np.tensordot, X, real(4, 5, 2), ((0, 2), (2, 0)))
row("st.outer", np.multiply.outer, real(2, 3), real(4))
for offset in (0, 1, -2, 7):
    row("tril", np.tril, X, offset)
    row("triu", np.triu, X, offset)
    row("diag", references.diag, X, offset)
    row("diagonal", partial(np.diagonal, axis1=-2, axis2=-1), real(5, 3, 4), offset, keeps_names=False)
    row("diagonal_sum", partial(np.trace, axis1=-2, axis2=-1), X, offset, native=offset < 4)
for offset in (0, 1, -2):
    row("diag_embed", references.diag_embed, real(2, 3), offset, keeps_names=not offset)
row("tril", np.tril, mask(3, 4))
SQUARE, SQUARES = real(3, 3, shift=7), real(2, 3, 3, shift=7)
row("inverse", np.linalg.inv, SQUARES, native=False)
for matrix, right in ((SQUARE, real(3)), (SQUARE, X), (SQUARES, real(3, 4)), (SQUARES, real(3))):
    row("st.solve", np.linalg.solve, matrix, right, native=False)
for left in (real(3), real(2, 4, 3)):
    row("matdiv", lambda a, b: a @ np.linalg.inv(b), left, SQUARE, native=False)


def matrices(name, reference, *arguments, **options):
    row(f"st.linalg.{name}", reference, *arguments, native=False, **options)


matrices("cholesky", np.linalg.cholesky, symmetric(2, 3, 3, shift=7))
matrices("cholesky", np.linalg.cholesky, symmetric(4, 4, shift=9), upper=True)
matrices("solve_triangular", references.solve_triangular, SQUARES, real(3, 4), upper=False)
matrices("solve_triangular", references.solve_triangular, SQUARE, real(3), upper=True, unitriangular=True)
matrices("solve_triangular", references.solve_triangular, SQUARE, real(2, 4, 3), upper=False, left=False)
matrices("det", np.linalg.det, real(2, 3, 3))
matrices("slogdet", np.linalg.slogdet, real(2, 3, 3, shift=-7))
matrices("matrix_exp", references.matrix_exp, real(2, 3, 3, low=-1, high=1))
matrices("eigh", np.linalg.eigh, symmetric(2, 3, 3))
for shape in ((2, 4, 3), (3, 4)):
    matrices("svd", np.linalg.svd, real(*shape), full_matrices=False, keeps_names=False)
    matrices("qr", np.linalg.qr, real(*shape, shift=7), keeps_names=False)
matrices("lstsq", references.lstsq, real(4, 3, shift=7), real(4, 2), keeps_names=False)
matrices("lstsq", references.lstsq, real(3, 4, shift=7), real(3), keeps_names=False)
spectrum = partial(row, "stft", references.stft, keeps_names=False, native=False)
spectrum(real(2, 13), 8)
spectrum(real(13), 7, 3, None, positive(4), center=False, normalized=True)
spectrum(real(2, 13), 6, 4, 3, onesided=False)

# Making and filling
row("st.zeros", np.zeros, (2, 3))
row("st.ones", np.ones, (2, 3), dtype="int32")
row("st.full", np.full, (2, 3), 7)
row("st.tensor", np.array, [[1.0, 2.5]])
for bounds in ((5,), (2, -7, -3), (3, 1), (0.5, 2, 0.25)):
    row("st.arange", np.arange, *bounds)
row("st.arange", lambda *_, inclusive: np.array([0, 0.1, 0.2, 0.3]), 0, 0.3, 0.1, inclusive=True)
row("st.arange", lambda *_, inclusive: np.array([7, 4, 1]), 7, 1, -3, inclusive=True)
row("st.linspace", np.linspace, -1, 2, 7)
row("st.logspace", np.logspace, -1, 2, 4, base=2)
row("st.eye", lambda n, m, offset: np.eye(n, m, offset), 2, 4, offset=1)
row("st.zeros_like", np.zeros_like, integer(2, 3))
row("st.ones_like", np.ones_like, mask(2, 3))
row("st.full_like", np.full_like, integer(2, 3), 4)
row("new_zeros", lambda x, *sizes: np.zeros(sizes, x.dtype), integer(2), 5, 6)
row("new_ones", lambda x, *sizes: np.ones(sizes, x.dtype), mask(2), 5)
row("fill_", np.full_like, integer(2, 3), 4)
row("copy_", lambda x, source: np.broadcast_to(source, x.shape), X, real(3, 1))

# Convolution, pooling and the norms of channels
IMAGES, FILTERS = real(2, 3, 7, 9), real(4, 3, 1, 5)
row("nn.conv1d", windows.conv, real(2, 3, 9), real(4, 3, 5), real(4), padding=2)
row("nn.conv2d", windows.conv, IMAGES, FILTERS, real(4), stride=(2, 1), padding=3, dilation=2)
row("nn.conv_transpose2d", windows.conv_transpose, real(2, 4, 7, 9), FILTERS, real(3), stride=2)
row("nn.max_pool2d", partial(windows.pool, np.max), IMAGES, (3, 2), (1, 2), keeps_names=False)
row("nn.avg_pool2d", partial(windows.pool, np.mean), IMAGES, (3, 2), (1, 2), keeps_names=False)
row("nn.adaptive_max_pool2d", partial(windows.adaptive_pool, np.max), IMAGES, (5, 1))
row("nn.adaptive_avg_pool2d", partial(windows.adaptive_pool, np.mean), IMAGES, (5, 1))
row("nn.interpolate", windows.nearest, IMAGES, (14, 5))
row("nn.batch_norm", windows.batch_norm, IMAGES, real(3), positive(3), real(3), real(3))
row("nn.group_norm", windows.group_norm, real(2, 6, 5), 2, real(6), real(6))

# Layers as functions
row("nn.linear", lambda x, weight, bias: x @ weight.T + bias, X, real(5, 4), real(5))
row("nn.linear", lambda x, weight: x @ weight.T, real(4), real(5, 4))
row("nn.layer_norm", references.layer_norm, real(2, 3, 5), 5, real(5), real(5))
row("nn.normalize", lambda x, p, axis: x / references.norm(x, p, axis=axis, keepdims=True), X, 3, -1)
row("nn.cosine_similarity", references.cosine_similarity, real(2, 1, 4), real(1, 3, 4), -1)
row("nn.cosine_similarity", references.cosine_similarity, X, real(3, 4), 1)
row("nn.pad_sequence", references.pad_sequence, [real(5, 3), real(1, 3)], False, -1.5, keeps_names=False)
row("nn.pad_sequence", references.pad_sequence, [integer(1), integer(5)], True, 0.0, "left")
