"""What the rank classes share: subscripting, and making or checking a tensor of the subscripted type."""

from __future__ import annotations

import copyreg
import functools
import sys
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, ForwardRef, TypeVar, TypeVarTuple, get_origin

import numpy as np

from shapetape._autodiff import NoneTape, OwnedTape
from shapetape._core.axes import axes_of
from shapetape._core.dispatch import relabel
from shapetape._core.errors import TapeError
from shapetape._shapes import ShapeError, rules
from shapetape._tensor.conversion import dtype_of_kind, from_data
from shapetape._tensor.functional import creation
from shapetape._tensor.types.base import Tensor
from shapetape._tensor.types.declaration import Declaration, check_size_form, checked_call, describe, extent
from shapetape._tensor.types.kinds import KINDS, Real
from shapetape._tensor.types.variadic import flattened, star_position

if TYPE_CHECKING:
    from os import PathLike

    from numpy.typing import DTypeLike


class Subscripted(type):
    """The class of types such as `Tensor1D[Literal[3]]`. Real classes, so that beartype checks them too."""

    _declaration: Declaration

    def __instancecheck__(cls, value: object) -> bool:
        return not cls.__instancecheck_str__(value)

    def __instancecheck_str__(cls, value: object) -> str:
        """Why `value` is not an instance, which beartype puts in its error."""
        try:
            cls._declaration.match("check", "the tensor", value, {})
        except (TypeError, TapeError) as error:
            return str(error)
        return ""


class GenericSubscripted(GenericAlias):
    """A subscripted type with type variables, such as `Tensor1D[N]`, which forwards to its class.

    `typing` never looks for type variables inside a class, so `list[Tensor1D[N]]` would not be generic.
    """

    def __getitem__(self, arguments: Any) -> Any:
        return self.__origin__[arguments]  # type: ignore[index]

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self.__origin__)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return repr(self.__origin__)


def _class_for(rank_class: Any, arguments: tuple[Any, ...]) -> Any:
    form = rank_class[arguments]
    return get_origin(form) or form


# Pickle would look the class up by its name, which no module has.
copyreg.pickle(Subscripted, lambda cls: (_class_for, (cls.__base__, vars(cls)["_arguments"])))


class Ranked(Tensor):
    """The base of `Tensor0D` to `TensorND`. An instance is always of the bare rank class."""

    __slots__ = ()

    _declaration: ClassVar[Declaration]

    def __class_getitem__(cls, arguments: Any) -> Any:
        arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        for argument in arguments:
            if isinstance(argument, int):
                check_size_form(cls.__name__, argument)
        apply_to: Any = _substitute if isinstance(cls, Subscripted) else _subscript
        return apply_to(cls, arguments)

    def __new__(cls, data: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Any:
        """A copy of `data`, checked against this type."""
        name = cls._untaped_name()
        value = from_data(name, data, dtype, device, cls._kind())
        value._axes = axes_of(cls._declaration.match_shape(name, "the data", value.shape, {}))
        return value

    @classmethod
    def check(cls, value: object) -> Any:
        """`value`, checked against this type and given its axis names. It keeps its id and tape.

        In the body of a `checked` function, type variables have the sizes that its arguments gave them.

        >>> st.Tensor2D[L[2], L[4]].check(st.zeros(2, 3))
        Traceback (most recent call last):
        shapetape.ShapeError: check: the tensor must be (2, 4), not (2, 3): axis 1 differs
        """
        code, bound = checked_call.get((None, {}))
        # Any other function that this call reaches may mean something else by the same type variable.
        own = code is sys._getframe(1).f_code
        bindings = {
            form: size for form, size in bound.items() if own and isinstance(form, TypeVar | TypeVarTuple)
        }
        axes = axes_of(cls._declaration.match("check", "the tensor", value, bindings))
        assert isinstance(value, Tensor)
        return value if axes is value._axes else relabel(value, axes)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        name: str | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        palette: bool = True,
    ) -> Any:
        """The tensor in a file, checked against this type. `name` picks one of several.

        It keeps the file's precision, and must be of this type's kind, unless `dtype` converts it.
        `palette` is as in `st.load`.
        """
        from shapetape._tensor.files import load_typed  # The formats load on first use.

        cls._untaped_name()
        return load_typed(cls._declaration, path, name, dtype, device, palette)

    @classmethod
    def zeros(cls, *sizes: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Any:
        """Zeros of this type. Give the sizes unless all of them are literals."""
        return creation.zeros(cls._sizes("zeros", sizes), dtype=cls._dtype("zeros", dtype), device=device)

    @classmethod
    def ones(cls, *sizes: Any, dtype: DTypeLike | None = None, device: str | None = None) -> Any:
        """Ones of this type."""
        return creation.ones(cls._sizes("ones", sizes), dtype=cls._dtype("ones", dtype), device=device)

    @classmethod
    def rand(
        cls, rng: np.random.Generator, *sizes: Any, dtype: DTypeLike | None = None, device: str | None = None
    ) -> Any:
        """A tensor of this type, drawn uniformly from [0, 1)."""
        return creation.rand(rng, cls._sizes("rand", sizes), dtype=cls._dtype("rand", dtype), device=device)

    @classmethod
    def randn(
        cls, rng: np.random.Generator, *sizes: Any, dtype: DTypeLike | None = None, device: str | None = None
    ) -> Any:
        """A tensor of this type, drawn from the standard normal distribution."""
        return creation.randn(
            rng, cls._sizes("randn", sizes), dtype=cls._dtype("randn", dtype), device=device
        )

    @classmethod
    def _untaped_name(cls) -> str:
        if cls._declaration.tape is OwnedTape:
            raise TapeError(f"{cls.__name__}: a new tensor has no tape; make it without one, then trace() it")
        return cls.__name__

    @classmethod
    def _kind(cls) -> Any:
        """The kind of a new tensor. A bare class accepts every kind, but makes real numbers."""
        return cls._declaration.fixed_kind if isinstance(cls, Subscripted) else Real

    @classmethod
    def _dtype(cls, operation: str, dtype: DTypeLike | None) -> np.dtype:
        return dtype_of_kind(operation, dtype, cls._kind())

    @classmethod
    def _sizes(cls, operation: str, given: tuple[Any, ...]) -> tuple[int, ...]:
        operation = f"{cls._untaped_name()}.{operation}"
        forms = cls._declaration.sizes
        if given or forms is None:
            sizes = rules.checked_sizes(operation, creation.unpacked(given))
            return cls._declaration.match_shape(operation, "the shape", sizes, {})
        known = [size for form in forms if isinstance(size := extent(form, {}), int)]
        if len(known) < len(forms):
            count = f" {len(forms)}" if star_position(forms) is None else ""
            raise ShapeError(f"{operation}: the type does not fix every size, so pass all{count} of them")
        return tuple(known)


@functools.cache
def _subscript(rank_class: Any, arguments: tuple[Any, ...]) -> Any:
    name, bare = rank_class.__name__, rank_class._declaration.sizes
    if bare is None:
        sizes, rest = _sizes_in_tuple(arguments)
    else:
        sizes, rest = arguments[: len(bare)], arguments[len(bare) :]
        if len(sizes) < len(bare):
            raise TypeError(f"{name} takes {len(bare)} sizes, then a tape and a kind; got {len(sizes)}")
    if star_position(arguments) is not None:
        raise TypeError(f"{name}: any number of axes is written TensorND[tuple[*Lead, D]]")
    if (
        sizes
        and (start := star_position(sizes)) is not None
        and star_position(sizes[start + 1 :]) is not None
    ):
        raise TypeError(f"{name}: only one place in a shape can take any number of axes")
    for form in sizes or ():
        check_size_form(name, form)
    tape, kind, *extra = rest + (NoneTape, Real)[len(rest) :]
    if extra or not _may_be(tape, NoneTape, OwnedTape) or not _may_be(kind, *KINDS):
        shown = ", ".join(map(describe, arguments))
        raise TypeError(f"{name}[{shown}]: after the sizes come at most a tape and then a kind")
    title = f"{name}[{', '.join(map(describe, arguments))}]"
    namespace = {
        "__slots__": (),
        "__module__": "shapetape",
        "_declaration": Declaration(title, sizes, tape, kind),
        "_arguments": arguments,
    }
    made = Subscripted(title, (rank_class,), namespace)
    variables = GenericAlias(tuple, arguments).__parameters__
    parameters = [form for v in variables for form in (v if isinstance(v, TypeVarTuple) else [v])]
    return GenericSubscripted(made, tuple(parameters)) if parameters else made


def _sizes_in_tuple(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...] | None, tuple[Any, ...]]:
    """`TensorND` takes its sizes as one tuple type, or leaves them out."""
    if get_origin(arguments[0]) is tuple:
        sizes = flattened(arguments[0].__args__)
        return None if ... in sizes else sizes, arguments[1:]
    return None, arguments[1:] if arguments[0] is Any else arguments


def _may_be(form: Any, *choices: type) -> bool:
    """Whether `form` is one of `choices`, their base, a union of them, or something left open."""
    if get_origin(form) is not None:
        return all(_may_be(member, *choices) for member in form.__args__)
    return form in (*choices, choices[0].__base__, Any) or isinstance(form, (TypeVar, ForwardRef, str))


def _substitute(alias: Any, arguments: tuple[Any, ...]) -> Any:
    """Fill in the type variables of a generic alias, in the order in which they first appear."""
    forms = GenericAlias(tuple, alias._arguments)
    try:
        filled = forms[arguments]
    except TypeError:
        count = len(forms.__parameters__)
        raise TypeError(f"{alias.__name__} takes {count} arguments; got {len(arguments)}") from None
    return _subscript(alias.__base__, filled.__args__)
