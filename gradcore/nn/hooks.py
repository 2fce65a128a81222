"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from gradcore.core.errors import ArgumentError

if TYPE_CHECKING:
    from gradcore.nn.module import Module


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool


class HookHandle:
    """Attaches a hook until `remove()`, or until the end of a `with` block."""

    def __init__(self, module: Module, attribute: str, hook: Hook, prepend: bool) -> None:
        if not callable(hook.function):
            raise ArgumentError(f"A hook is a function, not {type(hook.function).__name__}.")
        self._module, self._attribute, self._hook = module, attribute, hook
        others = getattr(module, attribute)
        setattr(module, attribute, (hook, *others) if prepend else (*others, hook))

    def remove(self) -> None:
        hooks = getattr(self._module, self._attribute)
        setattr(self._module, self._attribute, tuple(hook for hook in hooks if hook is not self._hook))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for function, with_kwargs in module._forward_pre_hooks:
        if with_kwargs:
            args, kwargs = function(module, args, kwargs) or (args, kwargs)
        elif (replaced := function(module, args)) is not None:
            args = replaced if isinstance(replaced, tuple) else (replaced,)
    output = module.forward(*args, **kwargs)
    for function, with_kwargs in module._forward_hooks:
        replaced = function(module, args, kwargs, output) if with_kwargs else function(module, args, output)
        output = output if replaced is None else replaced
    return output
