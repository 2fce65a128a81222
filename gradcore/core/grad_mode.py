"""Switching the tracking of gradients on and off."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from gradcore.core.context import context

F = TypeVar("F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether this thread's ops are being tracked for backward."""
    return context.grad_enabled


class _GradMode:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._before: list[bool] = []

    def __enter__(self) -> None:
        self._before.append(context.grad_enabled)
        context.grad_enabled = self._enabled
        context.met_no_grad |= not self._enabled

    def __exit__(self, *exception: object) -> None:
        context.grad_enabled = self._before.pop()

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def resumed_in_mode(*args: Any, **kwargs: Any) -> Any:
            resume, sent = self(function(*args, **kwargs).send), None
            while True:
                try:
                    value = resume(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield value

        return cast(F, resumed_in_mode if inspect.isgeneratorfunction(function) else in_mode)


@overload
def no_grad() -> _GradMode: ...
@overload
def no_grad(orig_func: F) -> F: ...
def no_grad(orig_func: Any = None) -> Any:
    """Stop tracking gradients in a `with` block or a decorated function."""
    return _GradMode(False) if orig_func is None else _GradMode(False)(orig_func)


@overload
def enable_grad() -> _GradMode: ...
@overload
def enable_grad(orig_func: F) -> F: ...
def enable_grad(orig_func: Any = None) -> Any:
    """Track gradients again inside `no_grad`."""
    return _GradMode(True) if orig_func is None else _GradMode(True)(orig_func)


@overload
def inference_mode(mode: bool = True) -> _GradMode: ...
@overload
def inference_mode(mode: F) -> F: ...
def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, or with False `enable_grad`."""
    return no_grad(mode) if callable(mode) else _GradMode(not mode)


class set_grad_enabled(_GradMode):
    """Switch tracking at once: for good, or until the end of a `with` block."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: F) -> F:
        self.__exit__()
        return _GradMode(self._enabled)(function)
