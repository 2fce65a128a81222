"""Making tensors from data, and from nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradcore.core import dtypes
from gradcore.core.arena import arena_on, new_storage
from gradcore.core.backend import HostArray
from gradcore.core.devices import DeviceLike, backend_for, backend_for_dlpack, backend_of, is_array
from gradcore.core.dimensions import checked_shape
from gradcore.core.dtypes import Scalar
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, apply, from_array
from gradcore.core.storage import holding
from gradcore.core.tensor import Tensor, over
from gradcore.ops.conversion import to
from gradcore.ops.operands import as_number, as_operand, promoted

Size = int | Sequence[int]
DTypeLike = dtypes.dtype | None


def generate(
    op: Op, numbers: Sequence[Any], dtype: DTypeLike, device: DeviceLike, requires_grad: bool = False, **options: Any
) -> Tensor:
    """The result of an op that takes no tensor. Its formula gets the dtype's name as an option."""
    options["dtype"] = dtypes.checked(dtype or dtypes.get_default_dtype()).name
    return apply(op, numbers, options, backend_for(device)).requires_grad_(requires_grad)


def _has_float_dtype(data: Any) -> bool:
    """Whether `data` is a floating-point array, or nested lists that start with one."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return hasattr(data, "__array__") and np.asarray(data).dtype.kind == "f"


def _host_values(data: Any, dtype: DTypeLike) -> HostArray:
    """Numbers, nested lists and array-likes as an array. Python floats take the default dtype."""
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"Cannot make a tensor from rows of different lengths: {error}") from None
    if values.dtype.kind not in "biuf":
        raise DTypeError(f"Cannot make a tensor from {values.dtype} values. Give it real numbers.")
    if dtype is None and values.dtype.kind == "f" and not _has_float_dtype(data):
        dtype = dtypes.get_default_dtype()
    with np.errstate(all="ignore"):
        return values.astype(values.dtype.newbyteorder("=") if dtype is None else dtype.numpy, copy=False)


def tensor(data: Any, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """A copy of numbers, nested lists or an array. An array keeps its dtype and library unless told otherwise."""
    dtype = None if dtype is None else dtypes.checked(dtype)
    on_host = isinstance(data, np.ndarray | np.generic)
    if isinstance(data, Tensor) or (is_array(data) and not on_host):
        result = to(asarray(data).detach(), device=device, dtype=dtype, copy=True)
    else:
        backend = backend_for(device)
        result = from_array(backend.from_host(_host_values(data, dtype)), backend)
    return result.requires_grad_(requires_grad)


def asarray(obj: Any, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """Wrap an array without a copy; the tensor computes in that array's library. Anything else is copied.

    Writes made directly to the array are not seen by autograd's check for in-place changes.
    """
    if not isinstance(obj, Tensor):
        if not is_array(obj) or isinstance(obj, np.generic):
            return tensor(obj, dtype=dtype, device=device)
        backend = backend_of(obj)
        if dtype is not None and isinstance(obj, np.ndarray) and obj.dtype != dtypes.checked(dtype).numpy:
            return tensor(obj, dtype=dtype, device=device)
        obj = over(holding(backend.accept(obj)), backend)
        obj._storage.foreign = True
    return to(obj, device=device, dtype=dtype)


def as_tensor(data: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """PyTorch's name for `asarray`."""
    return asarray(data, dtype=dtype, device=device)


def from_numpy(ndarray: HostArray) -> Tensor:
    """Wrap a NumPy array without a copy."""
    if not isinstance(ndarray, np.ndarray):
        raise DTypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}. Use gradcore.tensor.")
    return asarray(ndarray)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """Wrap the memory of another library's array, such as a PyTorch tensor, on the CPU or a GPU, without a copy."""
    if not hasattr(ext_tensor, "__dlpack_device__"):
        raise DTypeError(f"from_dlpack takes an array with __dlpack__, not {type(ext_tensor).__name__}.")
    backend = backend_for_dlpack(*ext_tensor.__dlpack_device__())
    return asarray(backend.evaluate(lambda xp: xp.from_dlpack(ext_tensor), (), {}))


def requested_shape(name: str, sizes: Sequence[Size], size: Size | None) -> Shape:
    """A shape given number by number, as one sequence, or as `size=`."""
    if sizes and size is not None:
        raise ArgumentError(f"{name} got both the sizes {tuple(sizes)} and size={size}. Give the shape once.")
    return checked_shape(name, sizes if size is None else (size,))


def empty(
    *sizes: Size,
    size: Size | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """An uninitialised tensor."""
    backend, dtype = backend_for(device), dtypes.checked(dtype or dtypes.get_default_dtype())
    storage = new_storage(backend, requested_shape("empty", sizes, size), dtype, arena_on(backend))
    return over(storage, backend).requires_grad_(requires_grad)


_full = Op(lambda xp, value, *, shape, dtype: xp.full(shape, value, dtype=getattr(xp, dtype)), name="full")


def full(
    size: Size, fill_value: Scalar, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor filled with one number."""
    shape, operand = checked_shape("full", (size,)), as_operand("full", fill_value)
    if isinstance(operand, Tensor):
        value = to(operand.detach(), device=backend_for(device).device, dtype=dtype).reshape(())
        return value.expand(shape).clone().requires_grad_(requires_grad)
    dtype = dtypes.checked(dtype or dtypes.of_scalar(operand))
    return generate(_full, [as_number("full", operand, dtype)], dtype, device, requires_grad, shape=shape)


def promoted_tensors(name: str, *values: Any, floating: bool = False) -> list[Tensor]:
    """`promoted`, with 0-d tensors in place of numbers, for formulas that treat their operands alike."""
    operands = promoted(name, *values, floating=floating)
    like = next(x for x in operands if isinstance(x, Tensor))
    return [x if isinstance(x, Tensor) else full((), x, dtype=like.dtype, device=like.device) for x in operands]


def zeros(
    *sizes: Size,
    size: Size | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of zeros."""
    return full(requested_shape("zeros", sizes, size), 0.0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones(
    *sizes: Size,
    size: Size | None = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of ones."""
    return full(requested_shape("ones", sizes, size), 1.0, dtype=dtype, device=device, requires_grad=requires_grad)
