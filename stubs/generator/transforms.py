"""The signatures of `grad` and its relatives, which take functions and so have no rows.

Each gives an object whose `__call__` goes by the actual argument, so that lambdas and generic functions work.
"""

import itertools

from .spelling import FREE_SIZES, HIGHEST_RANK, definitions, symbol, tensor_text

_OTHERS = "/, *args: Any, **kwargs: Any"
# What a gradient is taken by, and what it then is.
_POINTS = (("_Module", "Gradients"), ("_X", "_X"))
_FIRST = "argnums: Literal[0] = ..."
_ANY_ARGUMENTS = "argnums: int | tuple[int, ...] = ..."


def _derivatives(name: str, options: str) -> list[str]:
    return [
        f"(function: Callable[..., _Loose], {_ANY_ARGUMENTS}{options}) -> _Untyped",
        f"(function: Callable[..., _Y], {_FIRST}{options}) -> {name}[_Y]",
        f"(function: Any, {_ANY_ARGUMENTS}{options}) -> _Untyped",
    ]


TRANSFORMS = {
    "grad": [
        f"(function: Any, {_FIRST}, has_aux: Literal[False] = ...) -> _Gradient",
        f"(function: Any, {_ANY_ARGUMENTS}, has_aux: bool = ...) -> _Untyped",
    ],
    "value_and_grad": [
        f"(function: Any, {_FIRST}, has_aux: bool = ...) -> _ValueAndGradient",
        f"(function: Any, {_ANY_ARGUMENTS}, has_aux: bool = ...) -> _Untyped",
    ],
    "jacobian": _derivatives("_Jacobian", ", *, forward: bool = ..."),
    "hessian": _derivatives("_Hessian", ""),
    "vmap": [
        "(function: Any, in_axes: Any = ..., out_axes: Any = ..., *, randomness: str = ...) -> _Untyped"
    ],
}


def transformed_classes() -> list[str]:
    """The types of what the transforms give."""
    untyped = "(self, *args: Any, **kwargs: Any) -> UnrankedTensor"
    calls = {
        "_Untyped": [untyped],
        "_Gradient": [f"(self, point: {given}, {_OTHERS}) -> {result}" for given, result in _POINTS],
        "_ValueAndGradient": [
            f"(self, point: {given}, {_OTHERS}) -> tuple[UnrankedTensor, {result}]"
            for given, result in _POINTS
        ],
        "_Jacobian(Generic[_Y])": [*_by_rank("_Jacobian", 1), untyped],
        "_Hessian(Generic[_Y])": [*_by_rank("_Hessian", 2), untyped],
    }
    lines = [
        "from shapetape._typing.calls import CallsForward as _Module",
        '_X = TypeVar("_X")',
        '_Y = TypeVar("_Y")',
    ]
    for name, signatures in calls.items():
        lines += ["@type_check_only", f"class {name}:", *definitions("__call__", signatures, "    ")]
    return lines


def _by_rank(name: str, order: int) -> list[str]:
    """Output axes, then the input axes once for each order."""
    found = []
    for inputs, outputs in itertools.product(range(HIGHEST_RANK + 1), repeat=2):
        if outputs + order * inputs <= HIGHEST_RANK:
            x, y = (
                tuple(map(symbol, names)) for names in (FREE_SIZES[:inputs], FREE_SIZES[inputs:][:outputs])
            )
            parameters = f"self: {name}[{tensor_text(y)}], point: {tensor_text(x, '_U')}, {_OTHERS}"
            found.append(f"({parameters}) -> {tensor_text(y + x * order, '_U', '_Real')}")
    return found
