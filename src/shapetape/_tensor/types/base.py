"""The base of the rank classes, put together from the families of methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

from shapetape._core.naming import adopt_methods
from shapetape._tensor.methods.contents import ContentMethods
from shapetape._tensor.methods.description import DescriptionMethods
from shapetape._tensor.methods.exchange import ExchangeMethods
from shapetape._tensor.methods.filling import FillingMethods
from shapetape._tensor.methods.gathering import GatheringMethods
from shapetape._tensor.methods.identity import IdentityMethods
from shapetape._tensor.methods.in_place import InPlaceMethods
from shapetape._tensor.methods.indexing import IndexingMethods
from shapetape._tensor.methods.joining import JoiningMethods
from shapetape._tensor.methods.layout import LayoutMethods
from shapetape._tensor.methods.products import ProductMethods
from shapetape._tensor.methods.resizing import ResizingMethods
from shapetape._tensor.methods.showing import ShowingMethods
from shapetape._tensor.methods.spectra import SpectrumMethods
from shapetape._tensor.spellings import teach_spellings


class Tensor(
    ContentMethods,
    DescriptionMethods,
    ExchangeMethods,
    FillingMethods,
    GatheringMethods,
    IdentityMethods,
    InPlaceMethods,
    IndexingMethods,
    JoiningMethods,
    LayoutMethods,
    ProductMethods,
    ResizingMethods,
    ShowingMethods,
    SpectrumMethods,
):
    """A tensor of any rank: the base of `Tensor0D` to `TensorND`. Make one with `st.tensor` or `st.zeros`.

    As an annotation it accepts every tensor, and says nothing of the shape.
    """

    __slots__ = ()

    if TYPE_CHECKING:
        # The stubs of ranks 0 to 4 say otherwise, which lets an overload take every tensor but those.
        _has_overloads: Literal[False]
        requires_grad: bool  # Of a Parameter, which is what `parameters()` gives.

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        raise TypeError("Tensor has no rank: use st.tensor(data), or a class such as Tensor2D")


adopt_methods(Tensor, lambda base: True)
teach_spellings(Tensor)
