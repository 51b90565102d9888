"""The type of what a rule gives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any

from mypy.types import Instance, TupleType, Type, UnionType, get_proper_type

from shapetape._shapes.algebra import UNKNOWN, Extent, Quotient, Symbol, atoms_in, from_atom, symbols_in
from shapetape._shapes.sampling import agree_when_divisible, restores
from shapetape._shapes.sizes import Many
from shapetape._shapes.table.outcomes import common, is_several
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything, is_integer, size_type
from shapetape.mypy_plugin._tensors import (
    TENSOR,
    Described,
    class_name,
    describe,
    is_any,
    tensor_type,
    tuple_type,
)
from shapetape.mypy_plugin._walking import mentions_tensor, parts, rewrite


@dataclass(frozen=True)
class Results:
    """Builds the types of an operation's results, which share a tape. The last kind serves all the rest."""

    site: Site
    tape: Type
    kinds: tuple[Type, ...]

    def type_of(self, result: Any, declared: Type) -> Type:
        """The type of a rule's result, for an operation annotated to return `declared`."""
        declared = get_proper_type(declared)
        if not isinstance(result, tuple | Many):
            return self._size(result, declared)
        if not (is_any(declared) or mentions_tensor(declared)):
            return declared
        if isinstance(result, Many):
            return self._container(result.shape, declared)
        if not is_several(result):
            return self._tensor(result)
        if isinstance(declared, Instance) and class_name(declared) != "builtins.tuple" and declared.args:
            return self._container(reduce(common, result), declared)
        expected = declared.items if isinstance(declared, TupleType) else []
        items = [
            self._part(i).type_of(item, expected[i] if i < len(expected) else anything())
            for i, item in enumerate(result)
        ]
        if not isinstance(declared, TupleType) or class_name(declared.partial_fallback) == "builtins.tuple":
            return tuple_type(items, self.site.lookup)
        fallback = declared.partial_fallback  # A named tuple's fields are typed by its type arguments.
        return TupleType(items, fallback.copy_modified(args=items[: len(fallback.args)]))

    def unknown(self, declared: Type) -> Type:
        """`declared`, with tensors of unknown rank where it has plain ones."""
        declared = get_proper_type(declared)
        if isinstance(declared, TupleType):
            items = [self._part(i).unknown(item) for i, item in enumerate(declared.items)]
            return declared.copy_modified(items=items)
        unranked = self._tensor(None)
        if is_any(declared) or (
            isinstance(declared, UnionType) and TENSOR in map(class_name, declared.items)
        ):
            return unranked
        return rewrite(declared, lambda part: unranked if class_name(part) == TENSOR else None)

    def _part(self, position: int) -> "Results":
        return replace(self, kinds=self.kinds[position : position + 1] or self.kinds[-1:])

    def _tensor(self, shape: Any) -> Type:
        if shape is not None:
            shape = tuple(settled(self.site, size) for size in shape)
        return tensor_type(Described(shape, self.tape, self.kinds[0]), self.site.lookup)

    def _container(self, shape: Any, declared: Type) -> Type:
        declared = get_proper_type(declared)
        if isinstance(declared, Instance) and len(declared.args) == 1:
            return declared.copy_modified(args=[self._tensor(shape)])
        return Instance(self.site.lookup("builtins.tuple"), [self._tensor(shape)])

    def _size(self, size: Any, declared: Type) -> Type:
        if size is None or not (is_any(declared) or any(map(is_integer, parts(declared)))):
            return declared
        return self.site.instance("builtins.int") if size is UNKNOWN else size_type(size, self.site.lookup)


def settled(site: Site, size: Extent) -> Extent:
    """`size` as the program most likely spells it, where that is the same for sizes that divide evenly.

    mypy compares types by their spelling, and would take `Heads * (Width // Heads)` to differ from `Width`.
    """
    atoms = list(atoms_in(size))
    if not any(isinstance(atom, Quotient) for atom in atoms):
        return size
    expected = list(_expected_sizes(site))
    if size in expected:
        return size
    # Where no sample tells, only a size that is made of the same symbols can be the one meant.
    verdicts = [(other, agree_when_divisible(size, other)) for other in expected]
    untold = (
        other for other, same in verdicts if same is None and {*symbols_in(other)} == {*symbols_in(size)}
    )
    alike = chain((other for other, same in verdicts if same), untold)
    whole = (from_atom(atom) for atom in atoms if isinstance(atom, Symbol) and restores(size, atom))
    return next(alike, next(whole, size))


def settled_tensors(site: Site, typ: Type) -> Type:
    """`typ` with the sizes of its tensors settled."""

    def change(part: Type) -> Type | None:
        tensor = describe(part) if isinstance(get_proper_type(part), Instance) else None
        if not tensor or not tensor.shape:
            return None
        shape = tuple(settled(site, size) for size in tensor.shape)
        unchanged = all(a is b for a, b in zip(shape, tensor.shape))
        return None if unchanged else tensor_type(replace(tensor, shape=shape), site.lookup)

    return rewrite(typ, change)


def _expected_sizes(site: Site) -> Iterator[Extent]:
    for expected in site.expected_types():
        for part in parts(expected):
            if (tensor := describe(part)) and tensor.shape:
                yield from (size for size in tensor.shape if size is not UNKNOWN)
