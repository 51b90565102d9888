"""Primitives with several results.

Such a primitive is recorded, on a tape and in a graph alike, as one operation that gives a bundle, and one
`pick` from the bundle for each result. So whatever walks records or nodes still meets one result at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._core import dispatch
from shapetape._core.context import current_capture, current_observers, tracing
from shapetape._core.primitive import Operand, Primitive, SparseCotangent, Spec
from shapetape._core.value import Value
from shapetape._devices import CPU, Array, device_of
from shapetape._devices.dtypes import BOOL, FLOAT32, is_real
from shapetape._primitives.arithmetic import add


class Bundle(tuple[Any, ...]):
    """The results of one operation. It passes for a scalar, which is real if one of them is."""

    __slots__ = ()

    shape = ()

    @property
    def dtype(self) -> np.dtype:
        return FLOAT32 if any(is_real(result.dtype) for result in self) else BOOL

    @property
    def device(self) -> str:
        return device_of(self[0]) if self else CPU


class MultiPrimitive(Primitive):
    """A primitive whose call gives a list. Its rules are those of `Primitive`, with these differences.

    | Rule | Takes, before the parameters | Gives |
    |---|---|---|
    | `kernel` | the array module, *arrays | an array for each result |
    | `infer` | *operands | a `Spec` for each result |
    | `pullback` | needed, a cotangent or None for each result, the results, *operands | as usual |
    | `pushforward` | a tangent or None for each operand, *operands | the results, and their tangents |
    | `batch` | batched, *operands | the results, and which of them have the batch axis |

    Left out, `pushforward` is derived from `pullback`, and `batch` by a loop. `effectful(**params)` stands in
    for `has_effect` where that depends on the parameters.
    """

    __slots__ = ("_effectful", "pull_several")

    multiple = True

    def __init__(
        self,
        name: str,
        *,
        kernel: Callable[..., Sequence[Array]],
        infer: Callable[..., Sequence[Spec]],
        pullback: Callable[..., Sequence[Operand | None]] | None = None,
        pushforward: Callable[..., tuple[Sequence[Operand], Sequence[Operand | None]]] | None = None,
        batch: Callable[..., tuple[Sequence[Operand], Sequence[bool]]] | None = None,
        effectful: Callable[..., bool] | None = None,
    ) -> None:
        def infer_bundle(*operands: Operand, **params: Any) -> Any:
            return Bundle(infer(*operands, **params))

        super().__init__(
            name,
            kernel=kernel,
            infer=infer_bundle,
            pullback=self._pull_bundle if pullback else None,
            pushforward=pushforward,
            batch=batch,
        )
        self.pull_several, self._effectful = pullback, effectful

    def __call__(self, *operands: Operand, **params: Any) -> list[Operand]:
        if any(isinstance(x, Value) for x in operands):
            bundle = dispatch.apply(self, None, *operands, **params)
        else:
            bundle = self.run(operands, params)
        return self._results(bundle, operands, params)

    def is_effect(self, params: Mapping[str, Any]) -> bool:
        return self._effectful is not None and self._effectful(**params)

    def run_on_host(self, arrays: Sequence[Operand], params: Mapping[str, Any]) -> Any:
        with tracing(None, ()), np.errstate(all="ignore"):
            results = self.kernel(np, *arrays, **params)
        return Bundle(np.asarray(x) if isinstance(x, np.generic) else x for x in results)

    def run(self, operands: Sequence[Operand], params: Mapping[str, Any]) -> Operand:
        if current_capture() is not None:
            return super().run(operands, params)
        with tracing(None, ()):
            bundle = Bundle(super().run(operands, params))
        for observer in current_observers():
            for result in bundle:
                observer.operation(self, operands, params, result)
        return bundle

    def _results(
        self, bundle: Operand, operands: Sequence[Operand], params: Mapping[str, Any]
    ) -> list[Operand]:
        if type(bundle) is Bundle:
            return list(bundle)
        return [pick(bundle, index=index) for index in range(len(self.infer(*operands, **params)))]

    def _pull_bundle(
        self,
        needed: Sequence[bool],
        shares: dict[int, Operand],
        bundle: Operand,
        *operands: Operand,
        **params: Any,
    ) -> Sequence[Operand | None]:
        assert self.pull_several is not None
        results = self._results(bundle, operands, params)
        cotangents = [shares.get(index) for index in range(len(results))]
        return self.pull_several(needed, cotangents, results, *operands, **params)


class _OneResult(SparseCotangent):
    """The cotangent of a bundle is a dict, by the index of each result that has one."""

    __slots__ = ("_cotangent", "_index")

    dtype = FLOAT32

    def __init__(self, index: int, cotangent: Operand) -> None:
        self._index, self._cotangent = index, cotangent

    def added_to(self, total: Any, owned: bool) -> Any:
        total = total or {}
        total[self._index] = (
            add(total[self._index], self._cotangent) if self._index in total else self._cotangent
        )
        return total


class _Pick(Primitive):
    __slots__ = ()

    def run(self, operands: Sequence[Operand], params: Mapping[str, Any]) -> Operand:
        (bundle,) = operands
        return bundle[params["index"]] if type(bundle) is Bundle else super().run(operands, params)


# One result of a bundle.
pick: Primitive = _Pick(
    "pick",
    kernel=lambda xp, bundle, index: bundle[index],
    infer=lambda bundle, index: bundle.specs[index],
    pullback=lambda needed, g, y, bundle, index: [_OneResult(index, g)],
)
