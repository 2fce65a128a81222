"""NumPy's functions and the array API's, on tensors. It is what `x.__array_namespace__()` gives.

NumPy 2 has the standard's names and arguments, so one set of functions serves both. Each is a few tensor ops.
"""

from __future__ import annotations

import builtins
import functools
import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradcore import ops
from gradcore.arrays import linalg as linalg
from gradcore.arrays.linalg import matmul, matrix_transpose, outer, tensordot, vecdot  # noqa: F401
from gradcore.arrays.operands import (
    Axes,
    Lacking,
    as_dtype,
    as_tensor,
    elementwise,
    flat_unless,
    on_operands,
    on_tensors,
    operands,
    rearranged,
    tensors,
)
from gradcore.core import devices, dtypes
from gradcore.core.checks import checked_axes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError
from gradcore.ops import Tensor

__array_api_version__ = "2024.12"
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
globals().update(dtypes.DTYPES)

# Element by element

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift
    bitwise_xor ceil conj copysign cos cosh deg2rad divide exp exp2 expm1 fix float_power floor floor_divide fmax fmin
    fmod greater greater_equal hypot isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp logaddexp2
    logical_and logical_not logical_or logical_xor maximum minimum multiply negative not_equal positive pow rad2deg
    real reciprocal remainder sign signbit sin sinc sinh sqrt square subtract tan tanh trunc
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh
"""
_OTHER_NAME = {
    "absolute": "abs",
    "bitwise_invert": "bitwise_not",
    "conjugate": "conj",
    "degrees": "rad2deg",
    "equal": "eq",
    "fabs": "abs",
    "invert": "bitwise_not",
    "power": "pow",
    "radians": "deg2rad",
    "rint": "round",
}


for _name, _ours in [*zip(_SAME_NAME.split(), _SAME_NAME.split(), strict=True), *_OTHER_NAME.items()]:
    globals()[_name] = elementwise(getattr(ops, _ours))

where = on_operands(ops.where)
copy = on_tensors(ops.clone)
imag = on_tensors(ops.zeros_like)
cbrt = on_tensors(lambda x: x.sign() * x.abs() ** (1 / 3))


def round(x: Any, decimals: int = 0) -> Tensor:
    return ops.round(as_tensor(x), decimals=decimals)


around = round


def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    x, low, high = operands(x, min if a_min is None else a_min, max if a_max is None else a_max)
    return x.clone() if low is None and high is None else ops.clamp(x, low, high)


def nan_to_num(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    return ops.nan_to_num(as_tensor(x), nan, posinf, neginf)


# Reductions


def _reduction(
    function: Callable[..., Tensor], join: Any = None, neutral: float | None = None
) -> Callable[..., Tensor]:
    """`join` takes in NumPy's `initial`, and `neutral` stands for what its `where` leaves out."""

    def reduce(
        x: Any,
        axis: Axes = None,
        dtype: Any = None,
        *,
        keepdims: builtins.bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        x = as_tensor(x).to(dtype=as_dtype(dtype))
        if where is not True:
            if neutral is None or not x.is_floating_point():
                raise Lacking
            x = ops.where(as_tensor(where, x.device), x, neutral)
        if initial is not None and (join is None or not x.numel()):
            raise Lacking
        # To PyTorch, no axes are all of them.
        result = function(x[None], 0) if axis == () else function(x, axis, keepdims)
        return result if initial is None else join(*tensors(result, initial))

    return reduce


sum, nansum = _reduction(ops.sum, ops.add, 0), _reduction(ops.nansum, ops.add, 0)
prod, nanmean = _reduction(ops.prod, ops.mul, 1), _reduction(ops.nanmean, neutral=nan)
max = amax = _reduction(ops.amax, ops.maximum, -inf)
min = amin = _reduction(ops.amin, ops.minimum, inf)
any, all, argmax, argmin = map(_reduction, (ops.any, ops.all, ops.argmax, ops.argmin))
count_nonzero = _reduction(lambda x, axis, keepdims: ops.sum(x != 0, axis, keepdims))
ptp = _reduction(lambda x, axis, keepdims: x.amax(axis, keepdims) - x.amin(axis, keepdims))


def mean(x: Any, axis: Axes = None, dtype: Any = None, *, keepdims: builtins.bool = False, where: Any = True) -> Tensor:
    x = as_tensor(x)
    if where is True:
        return _reduction(ops.mean)(x, axis, dtype, keepdims=keepdims)
    counts = sum(as_tensor(where, x.device).expand(x.shape), axis, keepdims=keepdims)
    return ops.div(sum(x, axis, dtype, keepdims=keepdims, where=where), counts)


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def spread(
        x: Any,
        axis: Axes = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: builtins.bool = False,
        correction: float = 0,
    ) -> Tensor:
        return function(as_tensor(x).to(dtype=as_dtype(dtype)), axis, keepdim=keepdims, correction=ddof or correction)

    return spread


var, std = _spread(ops.var), _spread(ops.std)


def average(a: Any, axis: int | None = None, weights: Any = None, *, keepdims: builtins.bool = False) -> Tensor:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = tensors(a, weights)
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise Lacking
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - axis % a.ndim))
    return ops.div(sum(a * weights, axis, keepdims=keepdims), sum(weights.expand(a.shape), axis, keepdims=keepdims))


def quantile(a: Any, q: Any, axis: int | None = None, *, keepdims: builtins.bool = False) -> Tensor:
    a = as_tensor(a)
    if not isinstance(axis, int | None):
        axes = checked_axes("quantile", axis, a.ndim)
        found = quantile(a.movedim(axes, tuple(range(len(axes)))).flatten(0, len(axes) - 1), q, 0)
        return expand_dims(found, [each - a.ndim for each in axes]) if keepdims else found
    return ops.quantile(a, as_tensor(q, a.device).to(a.dtype), axis, keepdims)


def percentile(a: Any, q: Any, axis: int | None = None, *, keepdims: builtins.bool = False) -> Tensor:
    return quantile(a, np.divide(q, 100), axis, keepdims=keepdims)


def median(a: Any, axis: int | None = None, *, keepdims: builtins.bool = False) -> Tensor:
    return quantile(a, 0.5, axis, keepdims=keepdims)


def _running(function: Callable[..., Tensor], first: int) -> Callable[..., Tensor]:
    def running(
        x: Any, axis: int | None = None, dtype: Any = None, *, include_initial: builtins.bool = False
    ) -> Tensor:
        x, axis = flat_unless(x, axis)
        totals = function(x, axis, dtype=as_dtype(dtype))
        return (
            ops.cat([ops.full_like(x.sum(axis, True).to(totals), first), totals], axis) if include_initial else totals
        )

    return running


cumsum = cumulative_sum = _running(ops.cumsum, 0)
cumprod = cumulative_prod = _running(ops.cumprod, 1)


def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x, *ends = operands(x, prepend, append)
    edge = x.narrow(axis, 0, 1)
    ends = [end if end is None or np.ndim(end) else tensors(edge, end)[1].expand_as(edge) for end in ends]
    return ops.diff(x, n, axis, *ends)


def trapezoid(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Tensor:
    return ops.trapezoid(as_tensor(y), dx=dx, dim=axis) if x is None else ops.trapezoid(*tensors(y, x), dim=axis)


def gradient(f: Any, *spacing: Any, axis: Axes = None) -> Any:
    values = as_tensor(f)
    axes = [axis] if isinstance(axis, int) else range(values.ndim) if axis is None else axis
    if builtins.any(map(np.ndim, spacing)):
        raise Lacking

    def along(axis: int, step: Any) -> Tensor:
        x = values.movedim(axis, 0)
        return ops.div(ops.cat([x[1:2] - x[:1], (x[2:] - x[:-2]) / 2, x[-1:] - x[-2:-1]]), step).movedim(0, axis)

    slopes = tuple(map(along, axes, spacing if len(spacing) > 1 else (spacing or (1.0,)) * len(axes)))
    return slopes[0] if len(slopes) == 1 else slopes


def _variables(x: Any, y: Any, rowvar: builtins.bool) -> Tensor:
    return ops.vstack([each if rowvar else each.t() for each in tensors(x, *[y] * (y is not None))])


def cov(
    m: Any, y: Any = None, rowvar: builtins.bool = True, bias: builtins.bool = False, ddof: int | None = None
) -> Tensor:
    return ops.cov(_variables(m, y, rowvar), correction=int(not bias) if ddof is None else ddof)


def corrcoef(x: Any, y: Any = None, rowvar: builtins.bool = True) -> Tensor:
    return ops.corrcoef(_variables(x, y, rowvar))


# Products, and curves

inner, kron = on_tensors(ops.inner), on_tensors(ops.kron)
vdot = on_tensors(lambda a, b: ops.dot(a.flatten(), b.flatten()))
matvec = on_tensors(lambda a, b: (a @ b[..., None])[..., 0])
vecmat = on_tensors(lambda a, b: (a[..., None, :] @ b)[..., 0, :])
cross = linalg.cross


def dot(a: Any, b: Any) -> Tensor:
    a, b = tensors(a, b)
    if not a.shape or not b.shape:
        return ops.mul(a, b)
    return ops.matmul(a, b) if b.ndim <= 2 else ops.tensordot(a, b, dims=([-1], [-2]))


def einsum(subscripts: Any, *arrays: Any, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise Lacking
    return ops.einsum(subscripts, *tensors(*arrays))


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(a, offset, axis1, axis2).sum(-1)


def polyval(p: Any, x: Any) -> Tensor:
    p, x = tensors(p, x)
    return functools.reduce(lambda total, coefficient: total * x + coefficient, p, ops.zeros_like(x))


def interp(x: Any, xp: Any, fp: Any) -> Tensor:
    x, knots, values = tensors(x, xp, fp)
    if len(knots) < 2:
        raise Lacking
    after = ops.searchsorted(knots.detach(), x.detach().flatten(), right=True).clamp(1, len(knots) - 1)
    share = (x.flatten() - knots[after - 1]) / (knots[after] - knots[after - 1])
    return ops.lerp(values[after - 1], values[after], share.clamp(0, 1)).reshape(x.shape)


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    short, long = builtins.sorted([x.flatten() for x in tensors(a, v)], key=len)
    extra = len(short) - 1
    if mode not in (margins := {"full": extra, "same": (extra - extra // 2, extra // 2), "valid": 0}):
        raise Lacking
    return ops.matmul(pad(long, margins[mode]).unfold(0, len(short), 1), short.flip(0))


# Shapes

flipud, fliplr = on_tensors(ops.flipud), on_tensors(ops.fliplr)
atleast_1d, atleast_2d, atleast_3d = map(on_operands, (ops.atleast_1d, ops.atleast_2d, ops.atleast_3d))
take, repeat, delete, resize, rot90 = (
    functools.partial(rearranged, f) for f in (np.take, np.repeat, np.delete, np.resize, np.rot90)
)


def shape(a: Tensor) -> tuple[int, ...]:
    return tuple(a.shape)


def ndim(a: Tensor) -> int:
    return a.ndim


def size(a: Tensor, axis: int | None = None) -> int:
    return a.numel() if axis is None else int(a.shape[axis])


def reshape(a: Any, shape: Any, order: str = "C", *, copy: builtins.bool | None = None) -> Tensor:
    if order != "C":
        return rearranged(np.reshape, a, shape, order=order)
    x = as_tensor(a)
    return x.view(shape) if copy is False else (x.clone() if copy else x).reshape(shape)


def ravel(a: Any, order: str = "C") -> Tensor:
    return reshape(a, -1, order)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    return as_tensor(a).T if axes is None else as_tensor(a).permute(tuple(axes))


permute_dims = transpose


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    return as_tensor(a).transpose(axis1, axis2)


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    return as_tensor(a).movedim(source, destination)


def expand_dims(a: Any, axis: int | Sequence[int] = 0) -> Tensor:
    axes = checked_axes("expand_dims", axis, np.ndim(a) + (1 if isinstance(axis, int) else len(axis)))
    return functools.reduce(ops.unsqueeze, axes, as_tensor(a))


def squeeze(a: Any, axis: Axes = None) -> Tensor:
    a = as_tensor(a)
    if axis is not None and builtins.any(a.shape[n] != 1 for n in checked_axes("squeeze", axis, a.ndim, False)):
        raise ArgumentError(f"squeeze cannot drop axis {axis} of shape {a.shape}. Its size must be 1.")
    return ops.squeeze(a, axis)


def broadcast_to(array: Any, shape: Any) -> Tensor:
    return as_tensor(array).expand(shape)


def broadcast_arrays(*arrays: Any) -> list[Tensor]:
    return list(ops.broadcast_tensors(*map(as_tensor, operands(*arrays))))


broadcast_shapes = ops.broadcast_shapes


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Tensor]:
    return list(ops.meshgrid(*operands(*arrays), indexing=indexing))


def flip(m: Any, axis: Axes = None) -> Tensor:
    m = as_tensor(m)
    return ops.flip(m, tuple(range(m.ndim)) if axis is None else axis)


def roll(a: Any, shift: Any, axis: Axes = None) -> Tensor:
    shifts = [shift] * len(axis) if isinstance(shift, int) and isinstance(axis, Sequence) else shift
    return ops.roll(as_tensor(a), shifts, axis)


def tile(A: Any, reps: Any) -> Tensor:
    return ops.tile(as_tensor(A), reps)


def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return rearranged(np.pad, array, pad_width, mode)
    if mode != "constant" or np.ndim(constant_values):
        raise Lacking
    x, value = tensors(array, constant_values)
    for axis, ends in enumerate(np.broadcast_to(pad_width, (x.ndim, 2)).tolist()):
        before, after = (value.expand(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in ends)
        x = ops.cat([before, x, after], axis)
    return x


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return as_tensor(a).diagonal(offset, axis1, axis2)


def _by_diagonal(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return lambda m, k=0: function(as_tensor(m), k)


diag, tril, triu = map(_by_diagonal, (ops.diag, ops.tril, ops.triu))

# Joining and splitting


def _joining(function: Callable[[list[Tensor]], Tensor]) -> Callable[[Any], Tensor]:
    return lambda tup: function(tensors(*tup))


hstack, vstack, dstack, column_stack = map(_joining, (ops.hstack, ops.vstack, ops.dstack, ops.column_stack))


def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    return ops.cat([flat_unless(x, axis)[0] for x in tensors(*arrays)], axis or 0)


concat = concatenate


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    return ops.stack(tensors(*arrays), axis)


def unstack(x: Any, *, axis: int = 0) -> tuple[Tensor, ...]:
    return as_tensor(x).unbind(axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return list(ops.tensor_split(as_tensor(ary), np.asarray(indices_or_sections).tolist(), axis))


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not np.ndim(indices_or_sections) and as_tensor(ary).shape[axis] % indices_or_sections:
        raise ArgumentError(f"split cannot cut shape {np.shape(ary)} into {indices_or_sections} equal parts.")
    return array_split(ary, indices_or_sections, axis)


# Order and search


def sort(
    x: Any, axis: int | None = -1, kind: Any = None, *, descending: builtins.bool = False, stable: Any = True
) -> Tensor:
    return ops.sort(*flat_unless(x, axis), descending).values


def argsort(
    x: Any, axis: int | None = -1, kind: Any = None, *, descending: builtins.bool = False, stable: Any = True
) -> Tensor:
    return ops.argsort(*flat_unless(x, axis), descending)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    arr, indices = operands(arr, indices)
    return ops.take_along_dim(arr, indices.long(), axis)


def searchsorted(x1: Any, x2: Any, side: str = "left", sorter: Any = None) -> Tensor:
    x1, x2, sorter = operands(x1, x2, sorter)
    return ops.searchsorted(x1 if sorter is None else x1[sorter], x2, right=side == "right")


def isin(x1: Any, x2: Any, *, invert: builtins.bool = False) -> Tensor:
    return ops.isin(*tensors(x1, x2), invert=invert)


def nonzero(x: Any) -> Any:
    return ops.nonzero(as_tensor(x), as_tuple=True)


_Counts = namedtuple("_Counts", "values counts")
_Inverse = namedtuple("_Inverse", "values inverse_indices")
_All = namedtuple("_All", "values indices inverse_indices counts")
unique_values = on_tensors(ops.unique)
unique_counts = on_tensors(lambda x: _Counts(*ops.unique(x, return_counts=True)))
unique_inverse = on_tensors(lambda x: _Inverse(*ops.unique(x, return_inverse=True)))
unique_all = on_tensors(lambda x: _All(*[ops.tensor(each, device=x.device) for each in np.unique_all(x.numpy())]))

# Creation, and dtypes


def asarray(obj: Any, dtype: Any = None, *, device: DeviceLike = None, copy: builtins.bool | None = None) -> Tensor:
    dtype = as_dtype(dtype)
    has_tensors = isinstance(obj, list | tuple) and builtins.any(isinstance(x, Tensor) for x in obj)
    result = ops.asarray(as_tensor(obj) if has_tensors else obj, dtype=dtype, device=device)
    if copy is False and result is not obj and not result._storage.foreign:
        raise ArgumentError("asarray got copy=False, and this needs a copy.")
    return result.clone() if copy else result


def astype(x: Tensor, dtype: Any, *, copy: builtins.bool = True, device: DeviceLike = None) -> Tensor:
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
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: builtins.bool = True,
    *,
    dtype: Any = None,
    device: DeviceLike = None,
) -> Tensor:
    if not isinstance(start, Tensor) and not isinstance(stop, Tensor):
        return ops.linspace(start, stop, num + (not endpoint), dtype=as_dtype(dtype), device=device)[:num]
    start, stop = ops.broadcast_tensors(*tensors(start, stop))
    shares = linspace(0, 1, num, endpoint, dtype=start.dtype, device=start.device)
    return astype(ops.lerp(start, stop, shares.reshape(num, *[1] * start.ndim)), dtype, copy=False)


def eye(n_rows: int, n_cols: int | None = None, *, k: int = 0, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    rows, columns = (ops.arange(n, device=device) for n in (n_rows, n_rows if n_cols is None else n_cols))
    return (rows[:, None] + k == columns).to(as_dtype(dtype) or dtypes.get_default_dtype())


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
    return builtins.max([dtype, *map(dtypes.of_scalar, numbers)], key=lambda each: each.category)


def can_cast(from_: Any, to: Any) -> builtins.bool:
    source = _dtype_of(from_)
    return source.category == to.category and dtypes.promote_types(source, to) is to


def isdtype(dtype: dtypes.dtype, kind: Any) -> builtins.bool:
    if isinstance(kind, tuple):
        return builtins.any(isdtype(dtype, each) for each in kind)
    return (
        np.isdtype(np.dtype("float32") if dtype.is_floating_point else dtype.numpy, kind)
        if isinstance(kind, str)
        else dtype is kind
    )


class __array_namespace_info__:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> devices.device:
        return devices.backend_for(None).device

    def devices(self) -> list[Any]:
        return [devices.device("cpu"), *[devices.device("cuda", n) for n in range(devices.package("cuda").count())]]

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, Any]:
        return {"real floating": dtypes.get_default_dtype(), "integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, Any]:
        standard = {name: dtype for name, dtype in dtypes.DTYPES.items() if name not in ("float16", "bfloat16")}
        return {name: dtype for name, dtype in standard.items() if kind is None or isdtype(dtype, kind)}
