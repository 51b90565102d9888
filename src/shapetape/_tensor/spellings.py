"""Errors that give our spelling of a name from PyTorch or NumPy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _table(cures: Mapping[str, str]) -> dict[str, str]:
    return {name: cure for names, cure in cures.items() for name in names.split()}


ATTRIBUTES = _table(
    {
        "view reshape_as view_as": "use reshape",
        "astype type type_as": "use to(dtype)",
        "float": "use to('float32')",
        "double": "use to('float64')",
        "half": "use to('float16')",
        "bfloat16": "use to('bfloat16')",
        "long": "use to('int64')",
        "int": "use to('int32')",
        "bool": "use to('bool')",
        "clip clamp_min clamp_max": "use clamp(min, max)",
        "clip_": "use clamp_",
        "expand expand_as": "use broadcast_to",
        "repeat_interleave": "use repeat",
        "index_select take": "use gather",
        "take_along_dim": "use take_along_axis",
        "masked_select": "use x[mask]",
        "narrow": "use a slice",
        "contiguous": "leave it out, since reshape copies where it must",
        "dim": "use ndim",
        "nelement": "use numel()",
        "t mT swapaxes swapdims": "use transpose",
        "movedim moveaxis": "use permute",
        "expand_dims": "use unsqueeze",
        "ravel": "use flatten",
        "unflatten": "use reshape, or nn.Unflatten",
        "copy": "use clone",
        "amax": "use max",
        "amin": "use min",
        "matmul mm bmm mv dot": "use the operator @",
        "add": "use the operator +",
        "sub": "use the operator -",
        "mul": "use the operator *",
        "div": "use the operator /",
        "neg": "use the operator -",
        "eq": "use the operator ==",
        "ne": "use the operator !=",
        "lt le gt ge": "use a comparison operator",
        "logical_not": "use the operator ~",
        "logical_and": "use the operator &",
        "logical_or": "use the operator |",
        "zero_": "use fill_(0)",
        "normal_": "use nn.init.normal_(x)",
        "uniform_": "use nn.init.uniform_(x)",
        "grad": "gradients are what backward() returns: use grads[x]",
        "grad_fn": "use tape",
        "requires_grad_": "use x = x.trace(), or set requires_grad on a Parameter",
        "retain_grad": "backward() gives the gradient of every tensor that took part",
        "is_cuda": "use device",
        "where": "use st.where(condition, a, b)",
        "allclose": "use st.allclose(a, b)",
        "maximum": "use st.maximum(a, b)",
        "minimum": "use st.minimum(a, b)",
        "multinomial": "use st.multinomial(rng, weights, num_samples)",
        "bernoulli": "use st.bernoulli(rng, probabilities)",
        "det": "use st.linalg.det(x)",
        "cholesky": "use st.linalg.cholesky(x)",
    }
)

FUNCTIONS = _table(
    {
        "cat concatenate hstack vstack": "use st.concat",
        "array asarray as_tensor from_numpy": "use st.tensor",
        "empty": "use st.zeros",
        "empty_like": "use st.zeros_like",
        "identity": "use st.eye",
        "manual_seed": "use st.seed",
        "no_grad inference_mode": "nothing is recorded unless you trace() the input, so leave it out",
        "set_default_dtype": "use `with st.default_dtype(dtype):`",
        "bfloat16 float16 float32 float64 int32 int64 uint8": "write a dtype as 'float32', or use NumPy's",
        "trace": "use x.diagonal_sum() for that of a matrix, or x.trace() to record gradients",
        "diag": "use x.diagonal() for a matrix, or x.diag_embed() for a vector",
        "arctan2": "use st.atan2",
        "jit": "use st.compile",
        "jacrev jacfwd": "use st.jacobian",
        "equal array_equal": "use (a == b).all()",
        "cholesky det slogdet eigh svd qr lstsq matrix_exp": "it is in st.linalg",
    }
)

LAYERS = _table(
    {
        "functional": "functions such as nn.cross_entropy are in nn itself, and activations are methods",
        "ModuleList ParameterList": "use a plain list",
        "ModuleDict ParameterDict": "use a plain dict",
        "MSELoss": "use the function nn.mse_loss",
        "L1Loss": "use the function nn.l1_loss",
        "SmoothL1Loss smooth_l1_loss HuberLoss": "use the function nn.huber_loss",
        "CrossEntropyLoss": "use the function nn.cross_entropy",
        "NLLLoss": "use the function nn.nll_loss",
        "KLDivLoss": "use the function nn.kl_div",
        "BCELoss BCEWithLogitsLoss binary_cross_entropy": "use nn.binary_cross_entropy_with_logits",
        "scaled_dot_product_attention": "use nn.attention",
        "TransformerEncoder TransformerDecoder": "use a list of layers",
        "utils": "spectral_norm and pad_sequence are in nn itself, and clip_grad_norm_ is in optim",
    }
)

MATRIX_FUNCTIONS = _table(
    {
        "solve": "use st.solve",
        "inv": "use x.inverse()",
        "pinv": "use lstsq(a, b).solution for its product with b",
        "eigvalsh": "use eigh(a).eigenvalues",
        "svdvals": "use svd(a, full_matrices=False).S",
        "cholesky_solve": "use solve_triangular twice",
        "vector_norm matrix_norm": "use x.norm()",
        "expm": "use matrix_exp",
        "trace": "use x.diagonal_sum()",
    }
)

_KEYWORDS = {
    "dim": "axis",
    "dims": "axis",
    "axes": "axis",
    "keepdim": "keepdims",
    "dim0": "axis0",
    "dim1": "axis1",
    "start_dim": "start_axis",
    "end_dim": "end_axis",
    "diagonal": "offset",
    "k": "offset",
    "ddof": "correction",
    "unbiased": "correction",
    "ord": "p",
    "generator": "rng",
}


def missing(owner: str, name: str, cures: Mapping[str, str], methods: type) -> AttributeError:
    """The error for a name that a module lacks. It may be one of `cures`, or a method of tensors."""
    cure = cures.get(name) or ATTRIBUTES.get(name)
    if name not in cures and not name.startswith("_") and hasattr(methods, name):
        cure = f"it is a method: x.{name}(...)"
    return AttributeError(f"module {owner!r} has no attribute {name!r}{f'; {cure}' if cure else ''}")


# Stands under a foreign name in a class, and raises. A `__getattr__` would slow every attribute. It has no
# docstring, so that the API reference leaves those names out.
class Misspelling:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(f"a tensor has no attribute {self._name!r}; {ATTRIBUTES[self._name]}")


def respelling_keywords(function: _Function) -> _Function:
    """`function`, whose error for a keyword such as `dim` gives ours. Itself if it has none of those."""
    own = inspect.signature(function).parameters
    cures = {theirs: name for theirs, name in _KEYWORDS.items() if name in own and theirs not in own}
    if not cures:
        return function

    @functools.wraps(function)
    def respelling(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError:
            wrong = [f"{cures[name]}= for {name}=" for name in kwargs if name in cures]
            if not wrong:
                raise
        name = type(args[0]).__name__ if function.__name__ == "__init__" else function.__name__
        raise TypeError(f"{name}: write {' and '.join(wrong)}")

    return respelling  # type: ignore[return-value]


def teach_spellings(tensor: type) -> None:
    """Give the class of tensors its errors for foreign names and keywords."""
    for name, method in inspect.getmembers(tensor, inspect.isfunction):
        # Not the edits, which look at their caller's frame.
        if not name.startswith("_") and not name.endswith("_"):
            setattr(tensor, name, respelling_keywords(method))
    for name in ATTRIBUTES:
        setattr(tensor, name, Misspelling(name))
