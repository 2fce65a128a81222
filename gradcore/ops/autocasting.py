"""What `autocast` does to a function's arguments. A function says which kind it is with one of these decorators."""

from __future__ import annotations

import threading
import typing
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar

from gradcore.core import dtypes
from gradcore.core.context import changed
from gradcore.core.tensor import Tensor
from gradcore.ops.conversion import cast

F = TypeVar("F", bound=Callable[..., Any])


class _Autocasting(threading.local):
    #: The dtype of products, for each type of device where autocast is on.
    dtypes: Mapping[str, dtypes.dtype] = {}


autocasting = _Autocasting()


def converted(value: Any, targets: Mapping[str, dtypes.dtype]) -> Any:
    """A tensor or a list, with floats other than float64 in the dtype that `targets` has for their device."""
    if type(value) in (list, tuple):
        return type(value)([converted(item, targets) for item in value])
    if isinstance(value, Tensor) and value.dtype.is_floating_point and value.dtype is not dtypes.float64:
        return cast(value, targets.get(value.device.type, value.dtype))
    return value


def call_converted(function: Callable[..., Any], args: Any, options: Any, targets: Mapping[str, dtypes.dtype]) -> Any:
    """Call with autocast off, on `converted` arguments."""
    options = {name: value if name == "out" else converted(value, targets) for name, value in options.items()}
    with changed(autocasting, dtypes={}):
        return function(*converted(args, targets), **options)


def _policy(targets: Callable[[Mapping[str, dtypes.dtype]], Mapping[str, dtypes.dtype]], function: F) -> F:
    @wraps(function)
    def following(*args: Any, **options: Any) -> Any:
        if autocasting.dtypes and (chosen := targets(autocasting.dtypes)):
            return call_converted(function, args, options, chosen)
        return function(*args, **options)

    return typing.cast(F, following)


def autocast_lowers(function: F) -> F:
    """For products, which lose little in half precision."""
    return _policy(lambda on: on, function)


def autocast_lowers_on_gpus(function: F) -> F:
    """For products with a vector. As in PyTorch, the CPU's autocast leaves these alone."""

    @wraps(function)
    def following(*args: Any, **options: Any) -> Any:
        if on := autocasting.dtypes:
            return call_converted(function, args, options, {kind: on[kind] for kind in on if kind != "cpu"})
        return function(*args, **options)

    return typing.cast(F, following)


def autocast_promotes(function: F) -> F:
    """For what needs one dtype, and may be given a product's result beside a float32 tensor."""

    @wraps(function)
    def following(*args: Any, **options: Any) -> Any:
        if autocasting.dtypes:
            floats = [x.dtype for x in (*args, *options.values()) if isinstance(x, Tensor) and x.is_floating_point()]
            if len(set(floats)) > 1:
                return call_converted(function, args, options, dict.fromkeys(autocasting.dtypes, dtypes.float32))
        return function(*args, **options)

    return typing.cast(F, following)


def autocast_widens(function: F) -> F:
    """For losses and factorizations, which need float32's digits."""
    return _policy(lambda on: dict.fromkeys(on, dtypes.float32), function)


def autocast_widens_on_gpus(function: F) -> F:
    """For what overflows float16, the usual dtype there. As in PyTorch, the CPU's autocast leaves these alone."""
    return _policy(lambda on: {kind: dtypes.float32 for kind in on if kind != "cpu"}, function)


def takes_float32_weights(function: F) -> F:
    """For a normalization, whose weights and statistics may be float32 when its input and result are in half."""

    @wraps(function)
    def mixing(input: Any, *args: Any, **options: Any) -> Any:
        if isinstance(input, Tensor) and input.dtype.is_half:
            others = (*args, *options.values())
            if any(isinstance(x, Tensor) and x.dtype is dtypes.float32 and x.ndim for x in others):
                return cast(function(cast(input, dtypes.float32), *args, **options), input.dtype)
        return function(input, *args, **options)

    return typing.cast(F, mixing)
