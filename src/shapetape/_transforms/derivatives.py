"""Gradients, and the products of a Jacobian with a vector."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from shapetape._autodiff.forward import ForwardLevel
from shapetape._autodiff.reverse import ReverseLevel
from shapetape._core import trees
from shapetape._core.contents import as_value
from shapetape._core.dispatch import on_one_tape
from shapetape._core.value import Value
from shapetape._primitives.layout import full_like
from shapetape._shapes import ShapeError, rules
from shapetape._tensor.operands import real
from shapetape._tensor.training_modes import warn_if_inferred
from shapetape._transforms.boundary import (
    ArgumentNumbers,
    carrying_tape,
    changes_for,
    focus,
    output_leaves,
    real_leaves,
    released,
    shaped_like,
)
from shapetape._transforms.modules import along_parameters, of_parameters


def grad(
    function: Callable[..., Any], argnums: ArgumentNumbers = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of a scalar function by the arguments at `argnums`: tensors, or tuples and dicts of them.

    By a module it is a `Gradients`, as an optimiser takes it.
    With `has_aux`, the function returns `(scalar, anything)` and the result is `(gradient, anything)`.

    >>> st.grad(st.grad(lambda x: x * x * x))(st.tensor(2.0)).item()
    12.0
    """

    @functools.wraps(function, updated=())
    def gradient(*arguments: Any, **keywords: Any) -> Any:
        _, aux, result = _gradient("grad", *focus("grad", function, argnums, arguments, keywords), has_aux)
        return (result, aux) if has_aux else result

    return gradient


def value_and_grad(
    function: Callable[..., Any], argnums: ArgumentNumbers = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, giving `(what the function returned, gradient)`."""

    @functools.wraps(function, updated=())
    def both(*arguments: Any, **keywords: Any) -> Any:
        focused, point = focus("value_and_grad", function, argnums, arguments, keywords)
        value, aux, result = _gradient("value_and_grad", focused, point, has_aux)
        return (value, aux) if has_aux else value, result

    return both


def vjp(function: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`function(*primals)`, and a function from a cotangent of that result to a tuple: one for each primal.

    >>> y, pull = st.vjp(lambda x: 3 * x, st.ones(2))
    >>> pull(st.tensor([1.0, 2.0]))[0].tolist()
    [3.0, 6.0]
    """
    output, _, pull = linearize("vjp", lambda point: function(*point), primals)
    return output, pull


def jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`function(*primals)` and its derivative along `tangents`. One argument needs no tuple around it.

    >>> y, change = st.jvp(lambda x: x * x, (st.tensor(3.0),), (st.tensor(1.0),))
    >>> y.item(), change.item()
    (9.0, 6.0)
    """
    if not isinstance(primals, (tuple, list)):
        primals, tangents = (primals,), (tangents,)
    return push("jvp", lambda point: function(*point), primals, tangents)


def push(operation: str, function: Callable[[Any], Any], point: Any, direction: Any) -> tuple[Any, Any]:
    """Forward mode for a function of one tree."""
    direction = along_parameters(operation, point, direction)
    function, point = of_parameters(operation, function, point)
    inputs, structure = real_leaves(operation, point)
    sources = on_one_tape(operation, *inputs, *changes_for(operation, inputs, structure, direction))
    with ForwardLevel(operation) as level:
        followed = map(level.follow, sources[: len(inputs)], sources[len(inputs) :])
        outputs, nesting = output_leaves(operation, function(structure.unflatten(followed)))
    values = [released(level, output) for output in outputs]
    changes = [shaped_like(box and box.tangent, y) for box, y in zip(map(level.box_of, outputs), values)]
    results = carrying_tape(operation, [*values, *changes], sources)
    return nesting.unflatten(results[: len(values)]), nesting.unflatten(results[len(values) :])


def linearize(
    operation: str, function: Callable[[Any], Any], point: Any, has_aux: bool = False
) -> tuple[Any, Any, Callable[[Any], Any]]:
    """Reverse mode for a function of one tree: its result, its auxiliary result and its pullback."""
    function, point = of_parameters(operation, function, point)
    inputs, structure = real_leaves(operation, point)
    inputs = on_one_tape(operation, *inputs)
    with ReverseLevel(operation) as level:
        followed = list(map(level.follow, inputs))
        returned = function(structure.unflatten(followed))
    if has_aux and not (isinstance(returned, (tuple, list)) and len(returned) == 2):
        raise TypeError(f"{operation}: with has_aux the function must return a pair")
    returned, aux = returned if has_aux else (returned, None)
    outputs, nesting = output_leaves(operation, returned)
    values = carrying_tape(operation, [released(level, output) for output in outputs], inputs)

    def pull(cotangent: Any) -> Any:
        seeds = changes_for(operation, values, nesting, cotangent)
        sources = on_one_tape(operation, *seeds, *values)
        shares = level.pull(zip(outputs, sources), followed)
        return structure.unflatten(carrying_tape(operation, list(map(shaped_like, shares, inputs)), sources))

    return nesting.unflatten(values), trees.map_leaves(functools.partial(released, level), aux), pull


def _gradient(
    operation: str, function: Callable[[Any], Any], point: Any, has_aux: bool
) -> tuple[Any, Any, Any]:
    value, aux, pull = linearize(operation, function, point, has_aux)
    if not isinstance(value, Value):
        raise TypeError(
            f"{operation}: the function must return one scalar; to return more, pass has_aux=True"
        )
    if value.shape:
        raise ShapeError(
            f"{operation}: the function must return a scalar, not {rules.format_shape(value.shape)}; "
            "reduce it, or use jacobian"
        )
    gradient = pull(as_value(full_like(real(operation, value), 1)))
    modules = [leaf for leaf in trees.flatten(point)[0] if hasattr(leaf, "parameters")]
    warn_if_inferred(value, (parameter._id for module in modules for parameter in module.parameters()))
    return value, aux, gradient
