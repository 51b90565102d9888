"""Keeping the largest singular value of a layer's weight at 1."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple, TypeVar

from shapetape._core.contents import as_constant
from shapetape._core.randomness import default_generator
from shapetape._shapes import rules
from shapetape._tensor import Tensor, randn
from shapetape._tensor.spellings import respelling_keywords
from shapetape._tensor.types.parameter import Parameter
from shapetape.nn._convolution import ConvTranspose1d, ConvTranspose2d
from shapetape.nn._functions import normalize
from shapetape.nn._module import Module

_Module = TypeVar("_Module", bound=Module)

# Without these, a layer that has never trained would divide by a random number.
_FIRST_ITERATIONS = 15


class _Settings(NamedTuple):
    name: str
    iterations: int
    eps: float
    axis: int


@respelling_keywords
def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    axis: int | None = None,
) -> _Module:
    """Make the `weight` of `module` its new parameter `weight_orig` over that one's largest singular value.

    The buffers `weight_u` and `weight_v` estimate the singular vectors, and improve at each call that trains.
    `axis` is that of the outputs. The module itself is changed and returned.

    >>> layer = nn.spectral_norm(nn.Linear(3, 1))
    >>> round(layer.weight.norm().item(), 4), sorted(layer.state_dict())
    (1.0, ['bias', 'weight_orig', 'weight_u', 'weight_v'])
    """
    op = "spectral_norm"
    weight = vars(module).get(name) if isinstance(module, Module) else None
    if not isinstance(weight, Parameter):
        again = "; it is normalised already" if hasattr(module, f"{name}_orig") else ""
        raise TypeError(f"{op}: this {type(module).__name__} has no parameter {name!r}{again}")
    iterations = int(rules.checked_size(op, n_power_iterations, "n_power_iterations", 1))
    outputs = int(isinstance(module, (ConvTranspose1d, ConvTranspose2d))) if axis is None else axis
    settings = _Settings(name, iterations, eps, rules.axis_index(op, weight.shape, outputs))
    matrix = _as_matrix(weight.detach(), settings)
    start = randn(default_generator(), matrix.shape[0], dtype=weight.dtype, device=weight.device)
    u, v = _iterated(matrix, start, _FIRST_ITERATIONS, eps)
    delattr(module, name)
    for suffix, tensor in (("orig", weight), ("u", u), ("v", v)):
        setattr(module, f"{name}_{suffix}", tensor)
    base: Any = type(module)
    module.__class__ = _normalized_class(base, settings)
    return module


@functools.cache
def _normalized_class(base: Any, settings: _Settings) -> Any:
    """A subclass in which the weight is a property, so that every method of the layer sees it normalised."""

    def parts(module: Module) -> list[Any]:
        return [getattr(module, f"{settings.name}_{suffix}") for suffix in ("orig", "u", "v")]

    def weight(module: Module) -> Any:
        original, u, v = parts(module)
        # As constants, the vectors leave the result free to join a tape.
        u, v = as_constant(u.detach()), as_constant(v.detach())
        return original / (u @ (_as_matrix(original, settings) @ v))

    def forward(module: Module, *args: Any, **kwargs: Any) -> Any:
        is_taped = any(isinstance(x, Tensor) and x._tape is not None for x in (*args, *kwargs.values()))
        if module.training and (is_taped or module._is_differentiated):
            original, u, v = parts(module)
            matrix = _as_matrix(original.detach(), settings)
            for vector, better in zip((u, v), _iterated(matrix, u, settings.iterations, settings.eps)):
                vector.copy_(better)
        return base.forward(module, *args, **kwargs)

    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return _blank, _recipe(type(module)), vars(module)

    members = {settings.name: property(weight), "forward": forward, "__reduce_ex__": reduce}
    return type(base.__name__, (base,), {**members, "_normalizes": (base, settings)})


def _recipe(normalized: Any) -> tuple[Any, ...]:
    """The user's class, and the settings of each normalisation of it, as plain tuples for a pickle."""
    base, settings = normalized._normalizes
    return (*(_recipe(base) if "_normalizes" in vars(base) else (base,)), tuple(settings))


def _blank(base: Any, *settings: tuple[Any, ...]) -> Any:
    """An instance to fill. Stored pickles name this function."""
    return object.__new__(functools.reduce(_normalized_class, map(_Settings._make, settings), base))


def _as_matrix(weight: Any, settings: _Settings) -> Any:
    others = [axis for axis in range(weight.ndim) if axis != settings.axis]
    rows, columns = int(weight.shape[settings.axis]), math.prod(weight.shape[axis] for axis in others)
    return weight.permute(settings.axis, *others).reshape(rows, int(columns))


def _iterated(matrix: Any, u: Any, count: int, eps: float) -> tuple[Any, Any]:
    for _ in range(count):
        v = normalize(u @ matrix, axis=0, eps=eps)
        u = normalize(matrix @ v, axis=0, eps=eps)
    return u, v
