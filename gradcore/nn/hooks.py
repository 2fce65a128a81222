"""Functions that run before and after a module's `forward`, and its part of the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from gradcore.autograd import Function
from gradcore.core.errors import ArgumentError
from gradcore.core.grad_mode import is_grad_enabled
from gradcore.core.tensor import Tensor

if TYPE_CHECKING:
    from gradcore.nn.module import Module


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False


def require_hook(function: object) -> None:
    if not callable(function):
        raise ArgumentError(f"A hook is a function, not {type(function).__name__}.")


class HookHandle:
    """Attaches a hook until `remove()`, or until the end of a `with` block."""

    def __init__(self, module: Module, prepend: bool = False, **hooks: Hook) -> None:
        """Each keyword names one of the module's tuples of hooks."""
        self._module, self._hooks = module, hooks
        for attribute, hook in hooks.items():
            require_hook(hook.function)
            others = getattr(module, attribute)
            setattr(module, attribute, (hook, *others) if prepend else (*others, hook))

    def remove(self) -> None:
        for attribute, own in self._hooks.items():
            others = tuple(hook for hook in getattr(self._module, attribute) if hook is not own)
            setattr(self._module, attribute, others)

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


Gradients = tuple[Tensor | None, ...]


class _Watch(Function):
    """The identity, whose gradients pass through a function."""

    @staticmethod
    def forward(ctx: Any, see: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.see = see
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.see(grads)


def _tracked(values: tuple[Any, ...]) -> list[int]:
    return [n for n, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad and is_grad_enabled()]


def _watched(values: tuple[Any, ...], see: Callable[[Gradients], Gradients | None]) -> tuple[Any, ...]:
    """The values, with `see` to be called on their gradients. A value that has none shows None."""
    places, count = _tracked(values), len(values)

    def see_all(grads: Gradients) -> Gradients:
        replaced = see(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
        if replaced is not None and len(replaced) != count:
            raise ArgumentError(f"A backward hook returned {len(replaced)} gradients for {count} values.")
        return grads if replaced is None else tuple(replaced[n] for n in places)

    watched = dict(zip(places, _Watch.apply(see_all, *[values[n] for n in places]), strict=True))
    return tuple(watched.get(n, x) for n, x in enumerate(values))


def watch_output(hook: Callable[..., Any], module: Module, args: object, output: Any) -> Any:
    """A forward hook that has `hook(module, grad_output)` called in the backward pass."""
    if not isinstance(output, tuple):
        return _watched((output,), lambda grads: hook(module, grads))[0]
    return getattr(output, "_make", tuple)(_watched(output, lambda grads: hook(module, grads)))


class BackwardHook:
    """A pair of forward hooks that have `hook(module, grad_input, grad_output)` called in the backward pass."""

    def __init__(self, hook: Callable[..., Any]) -> None:
        require_hook(hook)
        self._hook = hook
        #: For each call under way, what to do with its outputs' gradients.
        self._calls: list[Callable[..., None]] = []

    def before(self, module: Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        kept: list[Gradients] = []
        nothing, has_inputs = (None,) * len(args), bool(_tracked(args))

        def note(module: Module, grad_output: Gradients) -> None:
            if has_inputs:
                kept[:] = [grad_output]
            else:
                self._hook(module, nothing, grad_output)

        self._calls.append(note)
        return _watched(args, lambda grad_input: self._hook(module, grad_input, kept.pop()) if kept else None)

    def after(self, module: Module, args: object, output: Any) -> Any:
        return watch_output(self._calls.pop(), module, args, output)
