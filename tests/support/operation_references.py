"""What operations must equal, in plain NumPy, where NumPy has no function with the same arguments."""

import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + erf(x / math.sqrt(2))) / 2


def rounded(x, decimals=0, halves="even"):
    return np.round(x, decimals) if halves == "even" else np.sign(x) * np.floor(abs(x) + 0.5)


def logsumexp(x, **options):
    return np.log(np.exp(x).sum(**options))


def log_softmax(x, axis):
    return x - logsumexp(x, axis=axis, keepdims=True)


def mean(x, axis=None, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.ones_like(x, float).sum(axis, keepdims=keepdims)


def var(x, axis=None, keepdims=False, correction=1):
    squares = ((x - mean(x, axis, True)) ** 2).sum(axis, keepdims=keepdims)
    return squares / np.maximum(np.ones_like(x).sum(axis, keepdims=keepdims) - correction, 0)


def norm(x, p=2, **options):
    if math.isinf(p):
        return abs(x).max(**options) if p > 0 else abs(x).min(**options)
    return (abs(x) ** p).sum(**options) ** (1 / p) if p else (x != 0).sum(**options).astype(float)


def normalize(x, low, high):
    return (x - x.min()) * (high - low) / np.ptp(x) + low


def sort(x, axis=-1, descending=False):
    order = np.argsort(-x if descending else x, axis, kind="stable")
    return np.take_along_axis(x, order, axis), order


def topk(x, k, axis=-1, largest=True):
    return [part.take(range(k), axis) for part in sort(x, axis, largest)]


def pad(x, widths, mode="constant", value=0):
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2]))[::-1]
    options = {"constant_values": value} if mode == "constant" else {}
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    if any(size + min(a, 0) + min(b, 0) < 0 for size, (a, b) in zip(x.shape, pairs)):
        raise ValueError("crops too much")
    cropped = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]
    return np.pad(cropped, np.maximum(pairs, 0), mode, **options)


def scale(x, sizes, coordinates="asymmetric", keep_size=False, value=0):
    for axis, new in enumerate(sizes, x.ndim - len(sizes)):
        old = x.shape[axis]
        formulas = {
            "asymmetric": [i * old / new for i in range(new)],
            "half_pixel": [(i + 0.5) * old / new - 0.5 for i in range(new)],
            "align_corners": [i * (old - 1) / (new - 1) for i in range(new)],
        }
        x = x.take([int(source) for source in formulas[coordinates]], axis)
        if keep_size:
            shown = [i + int((new - old) / 2) for i in range(old)]
            blank = np.full_like(x.take(0, axis), value)
            x = np.stack([x.take(i, axis) if 0 <= i < new else blank for i in shown], axis)
    return x


def split(x, sizes, axis=0):
    if isinstance(sizes, int):
        return np.split(x, range(sizes, x.shape[axis], sizes), axis)
    return [part.take(range(size), axis) for part, size in zip(np.split(x, np.cumsum(sizes), axis), sizes)]


def split_shapes(x, *shapes):
    return list(map(np.reshape, split(x.ravel(), list(map(math.prod, shapes))), shapes))


def gather(x, indices, axis=0, padding_index=None):
    indices = np.asarray(indices)
    if indices.size and not x.shape[axis]:
        raise IndexError("empty axis")
    kept = (indices != padding_index).reshape(indices.shape + (1,) * (x.ndim - axis % x.ndim - 1))
    return np.where(kept, x.take(indices, axis), 0)


def scatter(x, indices, size, axis=0, padding_index=None):
    indices = np.asarray(indices)
    result = np.zeros((*x.shape[:axis], size, *x.shape[axis + indices.ndim :]), x.dtype)
    for place in np.ndindex(indices.shape):
        if indices[place] != padding_index:
            result[*[slice(None)] * axis, indices[place]] += x[*[slice(None)] * axis, *place]
    return result


def getitem(x, index):
    """NumPy lets an index pass unchecked if the result is empty anyway."""
    picks = [item for item in (index if isinstance(index, tuple) else [index]) if np.ndim(item)]
    if not x.size and any(np.size(item) and np.asarray(item).dtype != bool for item in picks):
        raise IndexError("perhaps an empty axis")
    return x[index]


def with_change(x, index, value, axis=0):
    index = (*[slice(None)] * axis, *(index if isinstance(index, tuple) else [index]))
    getitem(x, index)
    x[index] = value
    return x


def diag(x, offset=0):
    return x * np.eye(*x.shape[-2:], offset, dtype=x.dtype)


def stft(x, n_fft, hop=None, length=None, window=None, center=True, normalized=False, onesided=True):
    window = np.ones(length or n_fft) if window is None else window
    margin = (n_fft - len(window)) // 2
    x = pad(x, (n_fft // 2,) * 2, "reflect") if center else x
    frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, -1)[..., :: hop or n_fft // 4, :]
    angles = np.outer(np.arange(n_fft // 2 + 1 if onesided else n_fft), np.arange(n_fft)) * 2 * np.pi / n_fft
    weighted = frames * np.pad(window, (margin, n_fft - len(window) - margin)) / n_fft ** (normalized / 2)
    return np.stack([wave @ weighted.swapaxes(-1, -2) for wave in (np.cos(angles), -np.sin(angles))], -1)


def solve_triangular(a, b, upper, left=True, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    inverse = np.linalg.inv(np.where(np.eye(a.shape[-1]), 1, a) if unitriangular else a)
    return inverse @ b if left else b @ inverse


def matrix_exp(a):
    return sum(np.linalg.matrix_power(a, k) / float(math.factorial(k)) for k in range(40))


def lstsq(a, b):
    solution, _, rank, singular_values = np.linalg.lstsq(a, b)
    return solution, np.square(a @ solution - b).sum(0), rank, singular_values


def median(x, axis=None, keepdims=False):
    return np.quantile(x, 0.5, axis, method="lower", keepdims=keepdims)


def searchsorted(rows, values, side):
    before = np.less if side == "left" else np.less_equal
    return before(rows[..., None, :], values[..., None]).sum(-1)


def diag_embed(x, offset):
    size = x.shape[-1] + abs(offset)
    return np.array([np.diag(row, offset) for row in x]).reshape(len(x), size, size)


def layer_norm(x, size, weight, bias):
    if x.shape[-1] != size:
        raise ValueError
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


def cosine_similarity(a, b, axis):
    a, b = np.broadcast_arrays(a, b)
    return (a * b).sum(axis) / np.maximum(np.linalg.norm(a, axis=axis) * np.linalg.norm(b, axis=axis), 1e-16)


def pad_sequence(sequences, batch_first, value, side="right"):
    longest = max(map(len, sequences))
    result = np.full((len(sequences), longest, *sequences[0].shape[1:]), value, sequences[0].dtype)
    for row, x in zip(result, sequences):
        row[slice(len(x)) if side == "right" else slice(longest - len(x), None)] = x
    return result if batch_first else result.swapaxes(0, 1)
