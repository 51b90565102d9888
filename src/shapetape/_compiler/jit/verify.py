"""What a capture would replay, as text. Two of one call differ only if something escaped the guards."""

from __future__ import annotations

from shapetape._compiler.jit.capture import CapturedCall
from shapetape._graph.transcript import lines_of, text_of


def transcript(captured: CapturedCall) -> list[str]:
    """A line for each thing that a replay would do."""
    return [
        *lines_of(captured.graph),
        *(f"a tensor of shape {x.shape} with id {x._id}" for x in captured.state),
        *(f"the result {text_of(x)}" for x in captured.plain_results),
        *(f"{place.name} = {text_of(value)}" for place, value in captured.writes),
    ]
