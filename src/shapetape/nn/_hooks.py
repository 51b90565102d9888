"""Functions that run before or after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self


class Hook:
    """One registered function. `remove()` takes it off its module, as does leaving a `with` block."""

    def __init__(self, module: Any, function: Callable[..., Any], before: bool, with_kwargs: bool) -> None:
        if not callable(function):
            raise TypeError(f"a hook is a function, not {type(function).__name__}")
        self._module, self._function = module, function
        self._before, self._with_kwargs = before, with_kwargs
        module._hooks = (*module._hooks, self)

    def remove(self) -> None:
        """Stop calling the function. Removing it again does nothing."""
        if self in self._module._hooks:
            self._module._hooks = tuple(hook for hook in self._module._hooks if hook is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`module.forward`, between its hooks in the order of their registration."""
    hooks: tuple[Hook, ...] = module._hooks
    for hook in hooks:
        if hook._before and hook._with_kwargs:
            args, kwargs = hook._function(module, args, kwargs) or (args, kwargs)
        elif hook._before and (changed := hook._function(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    output = module.forward(*args, **kwargs)
    for hook in hooks:
        if not hook._before:
            changed = hook._function(module, args, *[kwargs] * hook._with_kwargs, output)
            output = output if changed is None else changed
    return output
