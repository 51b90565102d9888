"""jaxtyping's annotations beside ours: its axis "B" is our type variable or named axis `B`."""

from __future__ import annotations

import numpy as np

from shapetape._checking.demands import ArrayDemand, Found, wrong_type
from shapetape._shapes import ShapeError
from shapetape._shapes.rules import format_shape
from shapetape._tensor.types.declaration import Bindings


def meet_array_demands(found: Found, bindings: Bindings) -> None:
    """Raise unless the values annotated by jaxtyping agree with each other and with `bindings`."""
    arrays = [(demand, value) for demand, value in found if isinstance(demand, ArrayDemand)]
    if not arrays:
        return
    import jaxtyping

    sizes = {form.__name__: int(size) for form, size in bindings.items() if isinstance(size, int)}
    with jaxtyping.jaxtyped("context"):
        for name, size in sizes.items():
            # Checking an array is jaxtyping's only public way to bind a name.
            isinstance(np.broadcast_to(0, size), jaxtyping.Shaped[np.ndarray, name])  # type: ignore[arg-type]
        for demand, value in arrays:
            if isinstance(value, demand.form):
                continue
            if not hasattr(value, "shape"):
                raise wrong_type(demand.where, demand.form.__name__, value)
            known = "".join(
                f", with {name} = {sizes[name]}" for name in demand.form.dim_str.split() if name in sizes
            )
            got = f"{type(value).__name__} {format_shape(tuple(value.shape))} of {value.dtype}"
            raise ShapeError(f"{': '.join(demand.where)} must be {demand.form.__name__}, not {got}{known}")
