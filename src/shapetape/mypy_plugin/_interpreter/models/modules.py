"""What every `nn.Module` can do: list and replace its parts, and run hooks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from shapetape.mypy_plugin._interpreter import calls, objects, sequences
from shapetape.mypy_plugin._interpreter.control import fork
from shapetape.mypy_plugin._interpreter.joins import join, summary
from shapetape.mypy_plugin._interpreter.machine import Dead, Machine
from shapetape.mypy_plugin._interpreter.values import (
    EPOCH,
    ITEMS,
    MISSING,
    REST,
    Arguments,
    Class,
    Dict,
    Either,
    External,
    List,
    Many,
    Native,
    Object,
    Unknown,
    Value,
    is_tuple,
    options_of,
)

_HOOK = "hook"  # Begins the key of the slot that holds one hook.
# Those of our layers that hold other layers, which are not followed singly.
_COMPOSITE = ("Attention", "Layer")


class _Part(NamedTuple):
    """A module within another, and where it is held. Without a name, it is not known to be there."""

    name: str | None
    module: Value
    holder: Value = None
    key: Value = None


def is_module(m: Machine, value: Object | Class) -> bool:
    """Whether this is a module, or a class of them."""
    return any(isinstance(base, External) and m.library.is_layer(base.name) for base in value.order)


def call(m: Machine, module: Object, arguments: Arguments) -> Value:
    """`module(...)`, which is `forward` between the hooks."""
    hooks = [(key[1], hook) for key, hook in module.slots.items() if key[:1] == (_HOOK,)]
    for hook in (hook for is_before, hook in hooks if is_before):
        changed = _run_hook(m, hook, arguments.positional, module, arguments.positional)
        if isinstance(changed, Either | Unknown):
            arguments = arguments._replace(positional=(), rest=m.unknown())
        else:
            arguments = arguments._replace(positional=changed if is_tuple(changed) else (changed,))
    output = calls.call_method(m, module, "forward", arguments)
    for hook in (hook for is_before, hook in hooks if not is_before):
        output = _run_hook(m, hook, output, module, arguments.positional, output)
    return output


def set_training(m: Machine, module: Object, mode: Value = True) -> Object:
    """`module.train(mode)`."""
    for part in _walk(m, module):
        if isinstance(part.module, Object) and isinstance(part.module.order[0], Class):
            m.write(part.module.slots, "training", mode)
    return module


def _run_hook(m: Machine, hook: Value, unchanged: Value, *given: Value) -> Value:
    def run(function: Value) -> Value:
        result = None if function is MISSING else calls.apply(m, function, *given)
        if result is not None:
            objects.note_stale(m, given[0] if is_tuple(unchanged) else unchanged, result)
        return join(m, [unchanged if option is None else option for option in options_of(result)])

    return fork(m, [partial(run, function) for function in options_of(hook)], guarded=False)


def _register_hook(
    is_before: bool, m: Machine, module: Object, hook: Value, with_kwargs: Value = False
) -> Value:
    key = _HOOK, is_before, m.next_serial()
    m.write(module.slots, key, hook if with_kwargs is False else m.unknown())
    handle = Object(m.next_serial(), [External("argparse.Namespace")], m.frame.node)
    remove = Native(lambda arguments: m.write(module.slots, key, MISSING), module)
    handle.slots.update(remove=remove, __exit__=remove, __enter__=Native(lambda arguments: handle))
    return handle


def _children(m: Machine, module: Object) -> Iterator[_Part]:
    ours = (base.name for base in module.order if isinstance(base, External))
    if EPOCH in module.slots or EPOCH in m.clobbered or any(name.endswith(_COMPOSITE) for name in ours):
        yield _Part(None, m.unknown())
    for key, value in list(module.slots.items()):
        if key == ITEMS:
            yield from _held(m, "", module, None, value)
        elif isinstance(key, str):
            yield from _held(m, key, module, key, m.unknown() if key in m.clobbered else value)


def _held(
    m: Machine, name: str | None, holder: Value, key: Value, value: Value, depth: int = 4
) -> Iterator[_Part]:
    """The modules in a value, at any depth of lists and dicts."""
    if isinstance(value, Object) and is_module(m, value):
        yield _Part(name, value, holder, key)
    elif isinstance(value, Unknown) and not value.plain and value.size is None:
        yield _Part(None, m.unknown())
    elif isinstance(value, Either | Many):
        for option in value.options if isinstance(value, Either) else [value.item]:
            yield from _held(m, None, None, None, option, depth)
    elif depth and (is_tuple(value) or isinstance(value, List | Dict)):
        items = value if is_tuple(value) else value.slots[ITEMS]
        if isinstance(items, Many) or REST in getattr(value, "slots", ()):
            yield from _held(m, None, None, None, value.slots.get(REST, items), depth - 1)
        entries = items.items() if isinstance(items, dict) else enumerate(items if is_tuple(items) else ())
        for step, item in entries:
            inner = None if name is None else f"{name}.{step}".lstrip(".")
            yield from _held(m, inner, value if name else holder, step, item, depth - 1)


def _walk(m: Machine, module: Object) -> list[_Part]:
    """The module and each one within it once, in the order of `named_modules`."""
    found, stack = {}, [_Part("", module)]
    while stack:
        part = stack.pop()
        # One unknown module stands for them all.
        identity = id(part.module) if isinstance(part.module, Object) else 0
        if identity in found:
            continue
        found[identity] = part
        for child in reversed(list(_children(m, part.module)) if identity else ()):
            is_named = part.name is not None and child.name is not None
            stack.append(child._replace(name=f"{part.name}.{child.name}".lstrip(".") if is_named else None))
    return list(found.values())


def _listing(m: Machine, parts: list[_Part], named: bool) -> tuple[Value, ...]:
    names = (m.unknown(plain=True) if part.name is None else part.name for part in parts)
    return tuple((name, part.module) if named else part.module for name, part in zip(names, parts))


def _list_modules(named: bool, m: Machine, module: Object) -> Value:
    return m.new_list(_listing(m, _walk(m, module), named))


def _list_children(named: bool, m: Machine, module: Object) -> Value:
    """Programs count these and slice them, so they are listed only if all are known."""
    parts = list(_children(m, module))
    items = _listing(m, parts, named)
    return m.new_list(items if all(part.name for part in parts) else Many(summary(m, items)))


def _part_at(m: Machine, module: Object, target: Value) -> _Part | None:
    return next((part for part in _walk(m, module) if isinstance(target, str) and part.name == target), None)


def _get_submodule(m: Machine, module: Object, target: Value) -> Value:
    part = _part_at(m, module, target)
    return part.module if part else m.unknown()


def _set_submodule(m: Machine, owner: Object, target: Value, module: Value) -> None:
    part = _part_at(m, owner, target)
    if part is None:
        objects.escape(m, owner)
    elif isinstance(part.holder, Object) and isinstance(part.key, str):
        objects.set_attribute(m, part.holder, part.key, module)
    else:
        sequences.set_item(m, part.holder, part.key, module)


def _register_buffer(
    m: Machine, module: Object, name: Value, tensor: Value, persistent: Value = True
) -> None:
    if isinstance(name, str):
        objects.set_attribute(m, module, name, tensor)


def _apply(m: Machine, module: Object, function: Value) -> Value:
    with m.silence(), suppress(Dead):
        for part in _walk(m, module):
            if isinstance(part.module, Object):
                calls.apply(m, function, part.module)
    return module


METHODS: dict[str, Callable[..., Value]] = {
    "modules": partial(_list_modules, False),
    "named_modules": partial(_list_modules, True),
    "children": partial(_list_children, False),
    "named_children": partial(_list_children, True),
    "get_submodule": _get_submodule,
    "set_submodule": _set_submodule,
    "register_forward_hook": partial(_register_hook, False),
    "register_forward_pre_hook": partial(_register_hook, True),
    "register_buffer": _register_buffer,
    "apply": _apply,
    "train": set_training,
    "eval": lambda m, module: set_training(m, module, False),
    "to": lambda m, module, target: module,
    "requires_grad_": lambda m, module, requires_grad=True: module,
}
