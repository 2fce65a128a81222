"""The keywords that every function of tensors takes: `out=`, and the hints about memory.

`out` is a tensor, or a tuple of them, that the results are written into. It is resized if it has another shape, and it
gives its dtype and device to a function that makes a tensor from nothing. Autograd does not follow it.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from gradcore.core.backend import mixed_devices
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError
from gradcore.core.tensor import Tensor
from gradcore.ops.formats import HINTS, drop_hints
from gradcore.ops.inplace import assign, is_tracked, resize_
from gradcore.ops.operands import require_tensor

F = TypeVar("F", bound=Callable[..., Any])


def _written(name: str, results: Any, out: Any) -> Any:
    several = isinstance(results, tuple)
    values, targets = results if several else (results,), out if isinstance(out, tuple | list) else (out,)
    if len(values) != len(targets) or not all(isinstance(value, Tensor) for value in values):
        count = sum(isinstance(value, Tensor) for value in values)
        raise ArgumentError(f"{name} gives {count} tensors, and got {len(targets)} as out=.")
    if is_tracked(*values, *targets):
        raise AutogradError(f"{name} cannot track gradients through out=. Leave it out, or use gradcore.no_grad().")
    for value, target in zip(values, targets, strict=True):
        if value._backend is not target._backend:
            raise mixed_devices(name, value._backend, target._backend)
        if value.dtype.category > target.dtype.category:
            raise DTypeError(f"{name} gives {value.dtype.name}, which an out= of {target.dtype.name} cannot hold.")
    for value, target in zip(values, targets, strict=True):
        assign(name, resize_(target, value.shape), value)
    if not several:
        return targets[0]
    return results._make(targets) if hasattr(results, "_make") else tuple(targets)


def with_out(function: F) -> F:
    name = function.__name__

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if not options:
            return function(*args)
        if not HINTS.isdisjoint(options):
            drop_hints(name, options)
        if (out := options.pop("out", None)) is None:
            return function(*args, **options)
        require_tensor(f"{name}'s out=", *(out if isinstance(out, tuple | list) else (out,)))
        if isinstance(out, Tensor):
            # A total is kept in the dtype of `out`, as a new tensor is made in it.
            parameters = inspect.signature(function).parameters
            for setting in ("dtype", "device"):
                is_keyword = setting in parameters and parameters[setting].kind is inspect.Parameter.KEYWORD_ONLY
                if is_keyword and options.get(setting) is None:
                    options[setting] = getattr(out, setting)
        return _written(name, function(*args, **options), out)

    return typing.cast(F, call)


def offer_out(namespace: dict[str, Any]) -> None:
    """Replace a module's public functions by ones that take `out=`. Methods stay as they are, and so pay nothing."""
    offered: dict[Any, Any] = {}
    for name in namespace["__all__"]:
        # One that is taken from `gradcore.ops` has been replaced there.
        if inspect.isfunction(function := namespace[name]) and function.__module__ != __package__:
            if function not in offered:
                offered[function] = with_out(function)
                # Where pickle looks for it, when a model keeps one as its activation.
                offered[function].__module__, offered[function].__qualname__ = namespace["__name__"], name
            namespace[name] = offered[function]
