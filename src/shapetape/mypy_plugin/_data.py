"""What data says: the shape of `[[1.0, 2.0]]`, and the batches of a loader."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from mypy.erasetype import erase_typevars
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Expression, ListExpr, StarExpr, TupleExpr
from mypy.types import CallableType, Instance, TupleType, Type, get_proper_type

from shapetape._shapes import binding, rules
from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import MAX_RANK, Shape
from shapetape.mypy_plugin._arguments import Argument, Reader, is_fixed_tuple
from shapetape.mypy_plugin._operations import kind_of_dtype, report_unknown
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything, size_of
from shapetape.mypy_plugin._tensors import (
    KINDS,
    NONE_TAPE,
    Described,
    class_name,
    describe,
    is_any,
    kind_name,
    number_kind,
    tensor_type,
)
from shapetape.mypy_plugin._walking import rewrite

_Data = tuple[Shape | None, str | None]  # A shape and a kind, each as far as it is known.
_BATCH = "shapetape.data._loader.Batch"


def tensor_of_data(site: Site, arguments: Sequence[Argument]) -> Type:
    """The type of `st.tensor(data, dtype)`."""
    shape, name = read_data(site, "tensor", arguments)
    dtypes = (kind_of_dtype(site, item.actuals[0].type) for item in arguments if item.name == "dtype")
    kind = next(dtypes, None) or (site.instance(KINDS[name]) if name else anything())
    result = tensor_type(Described(shape, site.instance(NONE_TAPE), kind), site.lookup)
    report_unknown(site, "tensor", result)
    return result


def check_data(site: Site, arguments: Sequence[Argument], declared: Instance) -> Type:
    """The type of `Tensor2D[...](data)`. The data gives the sizes that the class leaves open."""
    tensor, op = describe(declared), declared.type.name
    shape, _ = read_data(site, op, arguments)
    if not tensor or tensor.shape is None or shape is None:
        return declared
    # A name goes onto data of any size: that is how a named axis begins.
    given = tuple(
        size if own is UNKNOWN or (isinstance(own, int) and isinstance(size, int)) else own
        for own, size in zip(tensor.shape, shape)
    )
    try:
        binding.check(op, binding.DeclaredShape("the data", tensor.shape, given + shape[len(given) :]), {})
    except ShapeError as error:
        site.fail(str(error))
        return declared
    sizes = tuple(found if own is UNKNOWN else own for own, found in zip(tensor.shape, given))
    return tensor_type(Described(sizes, tensor.tape, tensor.kind), site.lookup)


def read_data(site: Site, op: str, arguments: Sequence[Argument]) -> _Data:
    """The shape and kind of the first argument, if that is `data`."""
    if not arguments or arguments[0].name != "data" or arguments[0].actuals[0].kind.is_star():
        return None, None
    actual = arguments[0].actuals[0]
    try:
        return _data(site, op, actual.expression, actual.type, 0)
    except ShapeError as error:
        site.fail(str(error))
        return None, None


def _data(site: Site, op: str, expression: Expression | None, typ: Type, depth: int) -> _Data:
    if depth > MAX_RANK:
        return None, None
    if isinstance(expression, ListExpr | TupleExpr) and not any(
        isinstance(i, StarExpr) for i in expression.items
    ):
        return _stacked(
            op, [_data(site, op, item, site.type_of(item), depth + 1) for item in expression.items]
        )
    if tensor := describe(typ):
        return tensor.shape, kind_name(tensor.kind)
    typ = get_proper_type(typ)
    if isinstance(typ, TupleType) and is_fixed_tuple(typ):
        return _stacked(op, [_data(site, op, None, item, depth + 1) for item in typ.items])
    if number := number_kind(typ):
        return (), number
    name = class_name(typ)
    if isinstance(typ, Instance) and name == "numpy.ndarray":
        return None, kind_name(kind_of_dtype(site, typ.args[1]) or anything())
    if isinstance(typ, Instance) and name != "builtins.str" and typ.type.has_base("typing.Sequence"):
        (item,) = map_instance_to_supertype(typ, site.lookup("typing.Sequence")).args
        shape, kind = _data(site, op, None, item, depth + 1)
        return None if shape is None else (UNKNOWN, *shape), kind
    return None, None


def _stacked(op: str, rows: Sequence[_Data]) -> _Data:
    if not rows:
        return (0,), "real"
    kinds = {kind for _, kind in rows}
    kind = "real" if "real" in kinds else None if None in kinds else [k for k in KINDS if k in kinds][-1]
    shapes = [shape for shape, _ in rows if shape is not None]
    if not shapes:
        return None, kind
    return (len(rows), *reduce(lambda a, b: rules.same(f"{op}: the rows are ragged", a, b), shapes)), kind


def batches_of(site: Site, arguments: Sequence[Argument], default: Instance) -> Type:
    """The type of a `DataLoader` over tensors: theirs, with the batch's name on the first axis."""
    given = {argument.name: argument for argument in arguments}
    written = {actual.name for argument in arguments for actual in argument.actuals}
    if not is_any(default.args[0]) or "dataset" not in given or "types" in written:
        return default
    if "collate_fn" in written:
        actuals = (actual for argument in arguments for actual in argument.actuals)
        collate = get_proper_type(next(actual.type for actual in actuals if actual.name == "collate_fn"))
        if not isinstance(collate, CallableType) or is_any(collate.ret_type):
            site.note_unknown(
                "DataLoader: the batches have an unknown rank; annotate what collate_fn returns"
            )
            return default
        return default.copy_modified(args=[erase_typevars(collate.ret_type, collate.type_var_ids())])
    name = size_of(site.instance(_BATCH))
    if "axis" in given:
        name = next(iter(Reader(site).read(given["axis"])), UNKNOWN)

    def batch(column: Type) -> Type | None:
        tensor = describe(column)
        if tensor is None or not tensor.shape:
            return None if isinstance(get_proper_type(column), TupleType) else anything()
        return tensor_type(replace(tensor, shape=(name, *tensor.shape[1:])), site.lookup)

    return default.copy_modified(args=[rewrite(given["dataset"].actuals[0].type, batch)])
