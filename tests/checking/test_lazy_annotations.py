"""From Python 3.14, an annotation may name what is defined later, or only for the type checker."""

import sys
from typing import TYPE_CHECKING, Generic, TypeVar

import pytest

import shapetape as st

if TYPE_CHECKING:
    from decimal import Decimal

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier versions evaluate them at once")

N = TypeVar("N", bound=int)


def test_a_name_for_the_checker_alone_hides_no_other_annotation():
    @st.checked
    def dot(a: st.Tensor1D[N], b: st.Tensor1D[N], scale: Decimal | None = None) -> st.Tensor0D:
        return (a * b).sum()

    assert dot(st.ones(3), st.ones(3)).item() == 3
    with pytest.raises(st.ShapeError, match="N = 3"):
        dot(st.ones(3), st.ones(1))


def test_a_class_may_name_itself_and_sizes_defined_later():
    @st.checked
    class Box(Generic[N]):
        price: Decimal
        weight: st.Tensor1D[N]

        def __init__(self, weight: st.Tensor1D[N]):
            self.weight = weight

        def scaled(self, x: st.Tensor2D[Rows, N]) -> Box[N]:  # noqa: F821
            return self

    class Rows(st.Dim): ...

    box = Box(st.ones(2))
    assert box.scaled(st.ones(Rows(5), 2)) is box
    with pytest.raises(st.ShapeError, match="N = 2"):
        box.scaled(st.ones(Rows(5), 3))


def test_a_tensor_whose_size_is_undefined_is_not_passed_over():
    @st.checked
    def first(x: st.Tensor1D[Decimal]):
        return x[0]

    with pytest.raises(NameError, match="x cannot be checked"):
        first(st.ones(2))
