"""The array API's ways to make a tensor, and its questions about dtypes and devices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.arrays.operands import as_dtype, as_tensor, tensors
from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError
from gradcore.ops import Tensor


def asarray(obj: Any, dtype: Any = None, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    dtype = as_dtype(dtype)
    has_tensors = isinstance(obj, list | tuple) and any(isinstance(x, Tensor) for x in obj)
    result = ops.asarray(as_tensor(obj) if has_tensors else obj, dtype=dtype, device=device)
    if copy is False and result is not obj and not result._storage.foreign:
        raise ArgumentError("asarray got copy=False, and this needs a copy.")
    return result.clone() if copy else result


def astype(x: Tensor, dtype: Any, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    return x.to(device=device, dtype=as_dtype(dtype), copy=copy)


def _creating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def create(*args: Any, dtype: Any = None, device: DeviceLike = None) -> Tensor:
        return function(*args, dtype=as_dtype(dtype), device=device)

    return create


zeros_like, ones_like, empty_like = map(_creating, (ops.zeros_like, ops.ones_like, ops.empty_like))
from_dlpack = ops.from_dlpack


def full_like(x: Tensor, fill_value: Any, *, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    return full(np.shape(x), fill_value, dtype=dtype or as_tensor(x).dtype, device=device or as_tensor(x).device)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    if isinstance(fill_value, Tensor):
        return astype(fill_value.expand(shape), dtype, device=device)
    return ops.full(shape, fill_value, dtype=as_dtype(dtype), device=device)


def _filled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda shape, *, dtype=None, device=None: function(shape, dtype=as_dtype(dtype), device=device)


zeros, ones, empty = map(_filled, (ops.zeros, ops.ones, ops.empty))


def arange(start: Any, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    stop = start if (stop - start) * step < 0 else stop
    return ops.arange(start, stop, step, dtype=as_dtype(dtype), device=device)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None, device: DeviceLike = None
) -> Tensor:
    if not isinstance(start, Tensor) and not isinstance(stop, Tensor):
        return ops.linspace(start, stop, num + (not endpoint), dtype=as_dtype(dtype), device=device)[:num]
    start, stop = ops.broadcast_tensors(*tensors(start, stop))
    shares = linspace(0, 1, num, endpoint, dtype=start.dtype, device=start.device)
    return astype(ops.lerp(start, stop, shares.reshape(num, *[1] * start.ndim)), dtype, copy=False)


def eye(n_rows: int, n_cols: int | None = None, *, k: int = 0, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    rows, columns = (ops.arange(n, device=device) for n in (n_rows, n_rows if n_cols is None else n_cols))
    return (rows[:, None] + k == columns).to(as_dtype(dtype) or dtypes.get_default_dtype())


# Dtypes and devices


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Tensor) else as_dtype(x)


def finfo(type: Any) -> Any:
    limits: Any = ops.finfo(_dtype_of(type))
    limits.smallest_normal, limits.dtype = limits.tiny, _dtype_of(type)
    return limits


def iinfo(type: Any) -> Any:
    limits: Any = ops.iinfo(_dtype_of(type))
    limits.dtype = _dtype_of(type)
    return limits


def result_type(*arrays_and_dtypes: Any) -> dtypes.dtype:
    numbers = [x for x in arrays_and_dtypes if isinstance(x, int | float)]
    given = [_dtype_of(x) for x in arrays_and_dtypes if not isinstance(x, int | float)]
    dtype: dtypes.dtype = functools.reduce(dtypes.promote_types, given)
    return max([dtype, *map(dtypes.of_scalar, numbers)], key=lambda each: each.category)


def can_cast(from_: Any, to: Any) -> bool:
    source = _dtype_of(from_)
    return source.category == to.category and dtypes.promote_types(source, to) is to


def isdtype(dtype: dtypes.dtype, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str):
        return np.isdtype(np.dtype("float32") if dtype.is_floating_point else dtype.numpy, kind)
    return dtype is kind
