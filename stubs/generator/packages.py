"""The stubs of `shapetape` and `shapetape.nn`: their exports, with overloads for other checkers."""

import importlib
import inspect
import sys
from types import ModuleType
from typing import Any

import shapetape
from shapetape import linalg, nn
from shapetape._shapes import table

from .operations import Operation
from .overloads import Deriver
from .spelling import PRELUDE, definitions, docstring
from .transforms import TRANSFORMS, transformed_classes

_RANK_CLASSES = "Tensor0D, Tensor1D, Tensor2D, Tensor3D, Tensor4D"
_OPENING = "from shapetape._tensor.types.ranks import UnrankedTensor, _HighRank, _Loose"

# A `Tensor2D` must pass for a `TensorND[tuple[*Lead, D]]`, and the reverse, which no valid type allows.
# Plain mypy takes a protocol that derives from `Any`. The others recover from an invalid alias as `Any`.
_ANY_RANK = """\
    from typing import runtime_checkable
    from typing_extensions import TypeAliasType
    from shapetape._typing.flag import MYPY
    _Shape = TypeVar("_Shape", bound=tuple[Any, ...], default=tuple[Any, ...], covariant=True)
    _AnyTape = TypeVar("_AnyTape", bound=_Tape, default=_Tape, covariant=True)
    _AnyKind = TypeVar("_AnyKind", bound=_Kind, default=_Kind, covariant=True)
    @runtime_checkable
    class _AnyRank(_HighRank[Any, Any, Any], Any, Protocol[_Shape, _AnyTape, _AnyKind]):
        @property
        def shape(self) -> _Shape: ...
    if not MYPY:
        TensorND: TypeAlias = TypeAliasType("TensorND", Any, type_params=(_Shape, _U, _J))
    else:
        TensorND = _AnyRank
""".splitlines()


def root_stub() -> list[str]:
    """The lines of `__init__.pyi`."""
    root: Any = shapetape
    homes = {name: importlib.import_module(f"shapetape.{name}") for name in root._PACKAGES}
    exports = {name: package for package in homes.values() for name in package.PUBLIC}
    folder = root.__path__[0]
    submodules = [
        name for name in root._SUBMODULES if importlib.machinery.PathFinder.find_spec(name, [folder])
    ]
    lines = [*PRELUDE, _OPENING, *transformed_classes(), "__version__: str"]
    lines += [f"from shapetape import {name} as {name}" for name in submodules]
    return [*lines, f"__all__ = {sorted([*submodules, *exports])}", *_exports("st", exports)]


def nn_stub() -> list[str]:
    """The lines of `nn/__init__.pyi`."""
    lines = [*PRELUDE, f"from shapetape._tensor.types.ranks import {_RANK_CLASSES}", _OPENING]
    lines += [f'_L{i} = TypeVar("_L{i}", bound=Literal[0] | int, default=Any)' for i in range(4)]
    lines.append('_Settings = TypeVar("_Settings", default=Any)')
    return [*lines, f"__all__ = {sorted(nn.__all__)}", *_exports("nn", dict.fromkeys(nn.__all__, nn))]


def linalg_stub() -> list[str]:
    """The lines of `linalg/__init__.pyi`."""
    lines = [*PRELUDE, f"from shapetape._tensor.types.ranks import {_RANK_CLASSES}", _OPENING]
    lines += ["from shapetape.linalg import _results", f"__all__ = {sorted(linalg.__all__)}"]
    return [*lines, *_exports("linalg", dict.fromkeys(linalg.__all__, linalg))]


def _exports(namespace: str, exports: dict[str, ModuleType]) -> list[str]:
    common, plain, real = [], [], []
    for name, package in sorted(exports.items()):
        value = getattr(package, name)
        if inspect.ismodule(value):
            common.append(f"from . import {name} as {name}")
            continue
        source = _source(name, value, package)
        if overloads := _ANY_RANK if name == "TensorND" else _overloads(namespace, name, value, source):
            plain += overloads
            real.append(f"    from {source} import {name} as {name}")
        else:
            common.append(f"from {source} import {name} as {name}")
    return [*common, "", "if not SHAPETAPE_PLUGIN:", *plain, "else:", *real]


def _source(name: str, value: object, package: ModuleType) -> str:
    """The module to import a name from. A public package cannot import from itself."""
    if package is linalg:
        return value.__module__
    if package is not nn:
        return package.__name__
    holders = [
        key
        for key, module in sys.modules.items()
        if key.startswith("shapetape.") and vars(module).get(name) is value
    ]
    defining = (key for key in sorted(holders) if _defines(sys.modules[key], name))
    return next(defining)


def _defines(module: ModuleType, name: str) -> bool:
    starts = (f"class {name}(", f"class {name}:", f"def {name}(", f"{name} =", f"{name}:")
    return any(line.startswith(starts) for line in inspect.getsource(module).splitlines())


def _overloads(namespace: str, name: str, value: Any, source: str) -> list[str]:
    row = table.load().get(f"{namespace}.{name}")
    if namespace == "st" and name in TRANSFORMS:
        return definitions(name, TRANSFORMS[name], "    ", documented=value)
    if (namespace, name) == ("nn", "Parameter"):
        return _parameter_class(source)
    if inspect.isfunction(value):
        operation = Operation(name, value, row)
        if (namespace, name) == ("st", "tensor"):
            signatures = [f"({operation.spell(None, {}, set())}) -> UnrankedTensor"]
        else:
            signatures = Deriver(operation, size_alias="_Given").signatures() if operation.is_loose else []
        return definitions(name, signatures, "    ", documented=value)
    if row:
        return _layer_class(name, value, Operation("forward", value.forward, row), source)
    return []


def _parameter_class(source: str) -> list[str]:
    return [
        f"    from {source} import Parameter as _Parameter",
        "    class Parameter(_Parameter, UnrankedTensor):",
        *docstring(nn.Parameter, " " * 8),
        "        def __new__(cls, data: Any, requires_grad: bool = ...) -> Self: ...",
    ]


def _layer_class(name: str, layer: type, forward: Operation, source: str) -> list[str]:
    """A subclass that stands in for the layer, and adds overloads to its `forward`."""
    variables = [variable.__name__ for variable in getattr(layer, "__parameters__", ())]
    own = tuple(f"_L{i}" for i, variable in enumerate(variables) if variable != "Settings")
    arguments = ", ".join([*own, *["_Settings"] * ("Settings" in variables)])
    lines = [
        f"    from {source} import {name} as _{name}",
        f"    class {name}(_{name}{f'[{arguments}]' if arguments else ''}):",
        *docstring(layer, " " * 8),
    ]
    if own:
        constructor = Operation("__init__", layer.__init__, None)  # type: ignore[misc]
        given = {key: f"_Given[{size}]" for key, size in zip(forward.shape_parameters(), own)}
        sized = {
            item.name: given[item.name]
            for item in constructor.parameters
            if "Size[" in constructor.annotation(item) and item.name in given
        }
        signatures = [f"({constructor.spell('self', sized, set())}) -> None"]
        if any("|" in constructor.annotation(item) for item in constructor.parameters if item.name in sized):
            unknown = f"self: {name}[{', '.join(['Any'] * len(variables))}]"
            signatures.append(f"({constructor.spell(unknown, dict.fromkeys(sized, 'Any'), set())}) -> None")
        lines += definitions("__init__", signatures, " " * 8)
    return lines + definitions("forward", Deriver(forward, own).signatures(), " " * 8)
