"""How a tensor shows itself. The work is done in `_display`, which loads on first use."""

from shapetape._core.value import Value


class ShowingMethods(Value):
    """Text and HTML."""

    __slots__ = ()

    def __repr__(self) -> str:
        from shapetape._display.text import tensor_repr

        return tensor_repr(self)

    def _repr_html_(self) -> str:
        from shapetape._display.heat_map import tensor_html

        return tensor_html(self)

    def to_code(self) -> str:
        """An expression that evaluates to these exact elements and axis names, however many there are.

        `repr` evaluates too, up to 1,000 elements, but keeps the names in a comment.

        >>> st.tensor([1.5, 2.0]).to_code()
        "st.tensor([1.5, 2. ], dtype='float32', device='cpu')"
        """
        from shapetape._display.text import tensor_code

        return tensor_code(self)
