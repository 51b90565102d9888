"""The base of layers and models."""

from __future__ import annotations

import difflib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Self

from shapetape._core.context import assigns, depends_on, trace_context
from shapetape._devices import CPU
from shapetape._devices.dtypes import is_real
from shapetape._tensor import Tensor, zeros
from shapetape._tensor.census import census
from shapetape._tensor.types.parameter import Parameter
from shapetape._tensor.updates import relocate, snapshot_of
from shapetape._typing.calls import CallsForward
from shapetape.nn._hooks import Hook, call_with_hooks
from shapetape.nn._members import PLAIN, member_at, members, put_member
from shapetape.nn._twins import twin_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from shapetape._io import LoadReport, Rename, StrPath
    from shapetape.nn._containers import Sequential

_next_version = itertools.count(1).__next__
_ABSENT = object()


class Module(CallsForward):
    """A layer or a model. Assign its parts in `__init__`, write `forward`, and call the instance.

    Parts are found in attributes, and in the lists, tuples, dicts and dataclasses that these hold. A
    `Parameter` is learned. Any other tensor is a buffer: it moves with the module, and is saved unless its
    name starts with an underscore. There is no need to call `super().__init__()`.

    >>> class Stack(nn.Module):
    ...     def __init__(self):
    ...         self.layers = [nn.Linear(2, 3), nn.Linear(3, 1, bias=False)]
    >>> list(Stack().state_dict())
    ['layers.0.weight', 'layers.0.bias', 'layers.1.weight']
    """

    _training = True
    # Changes when a part comes or goes, so that one guard tells a compiled function of them all.
    _version = 0
    _unsaved: frozenset[str] = frozenset()
    # Set in the twin that a transform differentiates by. It trains as it would on taped input.
    _is_differentiated = False
    _twin = twin_of
    _hooks: tuple[Hook, ...] = ()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    if not TYPE_CHECKING:

        @property
        def __call__(self):
            if trace_context.get() is not None:
                depends_on(self, "forward")
                depends_on(self, "_hooks")
            return MethodType(call_with_hooks, self) if self._hooks else self.forward

        def __setattr__(self, name, value):
            parts = list(members(name, value))
            old = vars(self).get(name, _ABSENT)
            if isinstance(old, Parameter) and not isinstance(value, Parameter | None):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a parameter, and would stop being trained; assign an "
                    f"nn.Parameter, or change its values with {name}.copy_(...)"
                )
            if name != "training":
                assigns(self, name)
            object.__setattr__(self, name, value)
            if old is not value and (parts or name == "_unsaved" or any(members(name, old))):
                self._outdate()
                for path, part in parts:
                    _name_parameters(path, part)

        def __delattr__(self, name):
            object.__delattr__(self, name)
            self._outdate()

    def __rshift__(self, other: Module) -> Sequential[Any]:
        """The two in a row: `Linear(4, 8) >> ReLU() >> Linear(8, 2)` is one `Sequential` of three."""
        from shapetape.nn._containers import chain

        return chain(self, other) if isinstance(other, Module) else NotImplemented

    def __repr__(self) -> str:
        return self._describe(())

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    @property
    def training(self) -> bool:
        """False after `eval()`. Dropout and batch statistics need both this and taped input."""
        depends_on(self, "_training")
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        self._training = bool(mode)

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every part."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Turn off dropout and batch statistics, even on taped input."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter, or thaw it. Optimisers and `backward(wrt=...)` pass over frozen ones."""
        for _, parameter in self._distinct(Parameter):
            parameter.requires_grad = requires_grad
        return self

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Assign a buffer, which `state_dict` leaves out unless it is `persistent`."""
        if isinstance(tensor, Parameter) or not isinstance(tensor, Tensor | None):
            raise TypeError(f"register_buffer: expected a plain tensor, not {type(tensor).__name__}")
        setattr(self, name, tensor)
        self._unsaved = self._unsaved - {name} if persistent else self._unsaved | {name}

    def register_forward_hook(self, hook: Callable[..., Any], *, with_kwargs: bool = False) -> Hook:
        """Call `hook(module, args, output)` after each call. What it returns, unless None, is the output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. The result has a method `remove`.

        >>> layer, seen = nn.Linear(2, 3), []
        >>> with layer.register_forward_hook(lambda module, args, output: seen.append(output.shape)):
        ...     _ = layer(st.ones(5, 2))
        >>> seen
        [(5, 3)]
        """
        return Hook(self, hook, False, with_kwargs)

    def register_forward_pre_hook(self, hook: Callable[..., Any], *, with_kwargs: bool = False) -> Hook:
        """Call `hook(module, args)` before each call. What it returns, unless None, is the arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and returns both or None.
        """
        return Hook(self, hook, True, with_kwargs)

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted path, as `named_modules` gives them: "blocks.0.attention"."""
        modules = {"": self} | {path: x for path, x, _ in self._walk("", ()) if isinstance(x, Module)}
        if target not in modules:
            near = ", ".join(map(repr, difflib.get_close_matches(target, modules, cutoff=0.3)))
            cure = f"; the nearest are {near}" if near else ""
            raise AttributeError(f"get_submodule: {type(self).__name__} has no module {target!r}{cure}")
        return modules[target]

    def set_submodule(self, target: str, module: Module) -> None:
        """Put `module` in the place of the one at a dotted path, which may lead through lists and dicts."""
        if not target or not isinstance(module, Module):
            raise TypeError(f"set_submodule: needs a path and a module, not {target!r} and {module!r}")
        self.get_submodule(target)
        *steps, last = target.split(".")
        put_member(functools.reduce(member_at, steps, self), last, module)
        _name_parameters(target, module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds itself."""
        return ((name, part) for name, part in self._members() if isinstance(part, Module))

    def children(self) -> Iterator[Module]:
        """The modules of `named_children`."""
        return (child for _, child in self.named_children())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, under the empty name, and each one inside it once."""
        yield "", self
        yield from self._distinct(Module)

    def modules(self) -> Iterator[Module]:
        """The modules of `named_modules`."""
        return (module for _, module in self.named_modules())

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Each parameter once, frozen or not. A tied weight has the first of its names."""
        census.listed.append(weakref.ref(self))
        return self._distinct(Parameter)

    def parameters(self) -> Iterator[Tensor]:
        """The tensors of `named_parameters`."""
        census.listed.append(weakref.ref(self))
        if trace_context.get() is not None:
            return (parameter for _, parameter in self._distinct(Parameter))
        found: dict[int, Tensor] = {}
        self._gather_parameters(found, set())
        return iter(found.values())

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Each tensor that is not a parameter, once."""
        return ((name, x) for name, x in self._distinct(Tensor) if not isinstance(x, Parameter))

    def buffers(self) -> Iterator[Tensor]:
        """The tensors of `named_buffers`."""
        return (buffer for _, buffer in self.named_buffers())

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on each module inside, and then on this one, as custom initialisation does."""
        for module in _parts_first(self, set()):
            function(module)
        return self

    def to(self, target: DTypeLike) -> Self:
        """Move every tensor to a device, or give the real ones another precision, in place.

        Tensors keep their ids, so optimisers go on working.
        """
        probe = zeros().to(target)
        if not is_real(probe.dtype):
            raise TypeError(f"to: a module's parameters are real numbers, not {probe.dtype}")
        is_device = isinstance(target, str) and (probe.device != CPU or target == CPU)
        for _, tensor in self._distinct(Tensor):
            if is_device:
                relocate(tensor, tensor.dtype, probe.device)
            elif is_real(tensor.dtype):
                relocate(tensor, probe.dtype, tensor.device)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot of the parameters and buffers by name. Later training does not change it."""
        return snapshot_of(self._state())

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, *, rename: Rename | None = None
    ) -> LoadReport:
        """Copy in tensors or arrays by name. If anything does not fit, list it all and change nothing."""
        from shapetape._io import load_into

        return load_into("load_state_dict", self._state(), state_dict, strict, rename)

    def save(self, path: StrPath) -> None:
        """Write `state_dict()` to a file, in the format that its suffix names."""
        from shapetape._io import save

        save(self._state(), path)

    def load(self, path: StrPath, *, strict: bool = True, rename: Rename | None = None) -> LoadReport:
        """`load_state_dict` from a file."""
        from shapetape._io import load_into

        return load_into("load", self._state(), path, strict, rename)

    def _members(self) -> Iterator[tuple[str, Any]]:
        if trace_context.get() is not None:
            self._guard()
        for name, value in vars(self).items():
            yield from members(name, value)

    def _walk(self, prefix: str, enclosing: tuple[Module, ...]) -> list[tuple[str, Any, bool]]:
        """Every path to a module or a tensor, with whether it is saved. Own tensors come before parts."""
        own, below = [], []
        enclosing = (*enclosing, self)
        for name, part in self._members():
            if isinstance(part, Tensor):
                hidden = name.startswith("_") or name in self._unsaved or part._tape is not None
                own.append((prefix + name, part, isinstance(part, Parameter) or not hidden))
            elif not any(part is outer for outer in enclosing):  # A part may point back to its owner.
                below.append((prefix + name, part, False))
                below += part._walk(f"{prefix}{name}.", enclosing)
        return own + below

    def _gather_parameters(self, found: dict[int, Tensor], seen: set[int]) -> None:
        """In the order of `_walk`, but without names, as every eager step asks for them."""
        seen.add(id(self))
        below = []
        for name, value in self.__dict__.items():
            if type(value) in PLAIN or (type(value) is FunctionType and not value.__dict__):
                continue
            if isinstance(value, Parameter):
                found[id(value)] = value
            elif isinstance(value, Module):
                below.append(value)
            else:
                parts = [part for _, part in members(name, value)]
                found.update((id(part), part) for part in parts if isinstance(part, Parameter))
                below += [part for part in parts if isinstance(part, Module)]
        for part in below:
            if id(part) not in seen:
                part._gather_parameters(found, seen)

    def _distinct(self, kind: type) -> Iterator[tuple[str, Any]]:
        first: dict[int, tuple[str, Any]] = {}
        for name, part, _ in self._walk("", ()):
            if isinstance(part, kind):
                first.setdefault(id(part), (name, part))
        return iter(first.values())

    def _state(self) -> dict[str, Tensor]:
        return {name: part for name, part, saved in self._walk("", ()) if saved}

    def _guard(self) -> None:
        """Make a capture notice another set of parts, also within a list or dict."""
        depends_on(self, "_version")
        for name, value in vars(self).items():
            is_part = isinstance(value, Tensor | Module)
            if type(value) not in PLAIN and not is_part and any(members(name, value)):
                depends_on(self, name)

    def _outdate(self) -> None:
        vars(self)["_version"] = _next_version()

    def _describe(self, enclosing: tuple[Module, ...]) -> str:
        if any(self is outer for outer in enclosing):
            return "..."
        lines = [f"({name}): {child._describe((*enclosing, self))}" for name, child in self.named_children()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


def _name_parameters(path: str, part: object) -> None:
    """Let errors speak of each parameter by its path from the outermost module."""
    if isinstance(part, Parameter):
        part._call_it(path)
    elif isinstance(part, Module):
        for name, parameter in part._distinct(Parameter):
            parameter._call_it(f"{path}.{name}")


def _parts_first(module: Module, seen: set[int]) -> Iterator[Module]:
    if id(module) not in seen:
        seen.add(id(module))
        for child in list(module.children()):
            yield from _parts_first(child, seen)
        yield module
