"""A tensor's identity without its data."""

from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self

import numpy as np
from typing_extensions import TypeVar

from shapetape._core.errors import TapeError
from shapetape._core.identity import UniqueId
from shapetape._core.value import Value
from shapetape._shapes.rules import format_shape

_Tensor = TypeVar("_Tensor", covariant=True, default=Any)


class PhantomTensor(Generic[_Tensor]):
    """The id and shape of a tensor, which keep none of its memory alive. A key for `Gradients`.

    >>> x = st.ones(2)
    >>> x.trace().sum().backward()[x.phantom()].shape
    (2,)
    """

    __slots__ = ("_axes", "_dtype", "_id")

    def __init__(self, tensor: Value) -> None:
        self._id = tensor._id
        self._axes = tensor._axes
        self._dtype = tensor.dtype

    def __class_getitem__(cls, tensor_type: object) -> Any:
        return cls

    if TYPE_CHECKING:

        def _as_gradient(self) -> _Tensor: ...

    @property
    def id(self) -> UniqueId:
        """The id of the tensor."""
        return UniqueId(self._id)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape of the tensor."""
        return self._axes.sizes

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the tensor."""
        return self._dtype

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TapeError("a PhantomTensor cannot be pickled, as its id holds in one process only")

    def __repr__(self) -> str:
        return f"PhantomTensor({self.id!r}, shape={format_shape(self.shape)})"
