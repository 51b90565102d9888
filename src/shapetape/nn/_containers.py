"""Layers made of other layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, overload

from shapetape._core.resolve import resolve
from shapetape._shapes import ShapeError, rules
from shapetape._typing.calls import Settings
from shapetape.nn._module import Module

if TYPE_CHECKING:
    from typing import type_check_only

    from shapetape._tensor.types.ranks import UnrankedTensor

    @type_check_only
    class LayerOfUnknownType(Module, Any):  # type: ignore[misc]
        """What the mypy plugin makes of a place that holds unlike layers. It is accepted anywhere."""


class _Chain(Module):
    """Layers under the names "0", "1" and so on."""

    def __init__(self, *layers: Module | Callable[[Any], Any]) -> None:
        for index, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                cure = "; write *layers to unpack it" if isinstance(layer, Iterable) else ""
                raise TypeError(f"{type(self).__name__}: layer {index} is not a layer: {layer!r}{cure}")
            setattr(self, str(index), layer)
        self._names = tuple(map(str, range(len(layers))))

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names)

    @overload
    def __getitem__(self, index: slice) -> Sequential[Any]: ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        return (
            Sequential(*list(self)[index]) if isinstance(index, slice) else getattr(self, self._names[index])
        )

    def __setitem__(self, index: int, layer: Module | Callable[[Any], Any]) -> None:
        setattr(self, self._names[index], layer)

    def _through(self, x: Any) -> Any:
        for name in self._names:
            layer = getattr(self, name)
            try:
                x = layer(x)
            except ShapeError as error:
                error.args = (f"layer {name} ({type(layer).__name__}): {error}",)
                raise
        return x


class Sequential(_Chain, Generic[Settings]):
    """Layers applied in turn. A shape error names the layer at fault.

    >>> nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))(st.ones(3, 4)).shape
    (3, 2)
    """

    def forward(self, x: Any) -> UnrankedTensor:
        result: UnrankedTensor = self._through(x)
        return result


class Residual(_Chain, Generic[Settings]):
    """The input plus what the layers make of it, which must have the same shape."""

    def forward(self, x: Any) -> UnrankedTensor:
        change = self._through(x)
        resolve(rules.same, "Residual", x, change)
        result: UnrankedTensor = x + change
        return result


def chain(first: Module, second: Module) -> Sequential[Any]:
    """`first >> second`, in which the layers of a `Sequential` stand for themselves."""
    sides = [list(x) if type(x) is Sequential else [x] for x in (first, second)]
    return Sequential(*sides[0], *sides[1])
