"""Making tensors from data, from nothing and after another tensor, and the limits of their dtypes."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from gradcore.core import dtypes, form
from gradcore.core.arena import arena_on
from gradcore.core.backend import Backend, HostArray
from gradcore.core.checks import checked_shape
from gradcore.core.devices import DeviceLike, backend_for, backend_for_dlpack, backend_of, is_array
from gradcore.core.dtypes import Scalar
from gradcore.core.errors import ArgumentError, DTypeError, ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import Op, apply, from_array, op
from gradcore.core.primitives import Array, Namespace
from gradcore.core.storage import holding, new_storage
from gradcore.core.tensor import Tensor, TensorBase, over
from gradcore.ops import operands
from gradcore.ops.conversion import cast, to
from gradcore.ops.formats import drop_hints
from gradcore.ops.operands import Operand, as_number, as_operand, promoted, require_tensor

Size = int | Sequence[int]
DTypeLike = dtypes.dtype | None

_ON_HOST = np.ndarray, np.generic, list, tuple, int, float


def generate(
    op: Op, numbers: Sequence[Any], dtype: DTypeLike, device: DeviceLike, requires_grad: bool = False, **options: Any
) -> Tensor:
    """The result of an op that takes no tensor. Its formula gets the dtype's name as an option."""
    options["dtype"] = dtypes.checked(dtype or dtypes.get_default_dtype()).name
    result = apply(op, numbers, options, backend_for(device))
    return result.requires_grad_() if requires_grad else result


def _is_float(values: HostArray) -> bool:
    return values.dtype.kind == "f" or (values.dtype.kind == "V" and values.dtype.name == "bfloat16")


def _unwrapped(data: Any, floats: set[dtypes.dtype]) -> Any:
    """Nested lists with arrays in place of tensors. The floating-point dtypes that it meets are added to `floats`."""
    if isinstance(data, list | tuple | deque):
        kinds = set(map(type, data))
        if not kinds <= {bool, int, float}:
            return [_unwrapped(item, floats) for item in data]
        floats.update([dtypes.get_default_dtype()] * (float in kinds))
    elif hasattr(data, "__array__"):
        if isinstance(data, Tensor):  # As in PyTorch, one of a single element counts as a number.
            data = np.array(data._host()).reshape(() if data.numel() == 1 else data.shape)
        data = np.asarray(data)
        if _is_float(data):
            floats.add(dtypes.NATIVE.get(data.dtype) or dtypes.named(data.dtype.name))
            # NumPy cannot join the two kinds of half precision with each other, or with Python's floats.
            data = data.astype(np.float32) if data.itemsize < 4 else data
    elif isinstance(data, float):
        floats.add(dtypes.get_default_dtype())
    return data


def _host_values(data: Any, dtype: DTypeLike) -> HostArray:
    """Numbers, nested lists and array-likes as an array. Python floats take the default dtype."""
    if type(data) is np.ndarray or isinstance(data, np.generic):  # Most often, there is nothing to convert.
        own = dtypes.NATIVE.get(data.dtype)
        if own is not None and dtype in (None, own):
            return np.asarray(data)
    floats: set[dtypes.dtype] = set()
    try:
        values = np.asarray(_unwrapped(data, floats))
    except ValueError as error:
        raise ShapeError(f"Cannot make a tensor from rows of different lengths: {error}") from None
    if values.dtype.kind not in "biuf":
        raise DTypeError(f"Cannot make a tensor from {values.dtype} values. Give it real numbers.")
    if dtype is None and values.dtype.kind == "f":
        dtype = reduce(dtypes.promote_types, floats) if floats else dtypes.get_default_dtype()
    elif dtype is not None and dtype.category == 1 and values.size and not hasattr(data, "__array__"):
        for end in (values.min(), values.max()):
            as_number("tensor", np.trunc(end).item(), dtype)
    if (wanted := values.dtype.newbyteorder("=") if dtype is None else dtype.numpy) == values.dtype:
        return values
    with np.errstate(all="ignore"):
        return values.astype(wanted)


def tensor(data: Any, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """A copy of numbers, nested lists or an array. An array keeps its dtype and device unless told otherwise."""
    dtype = None if dtype is None else dtypes.checked(dtype)
    if not isinstance(data, _ON_HOST) and (isinstance(data, Tensor) or is_array(data)):
        result = to(asarray(data).detach(), device=device, dtype=dtype, copy=True)
    else:
        backend = backend_for(device)
        result = from_array(backend.from_host(_host_values(data, dtype)), backend)
    return result.requires_grad_() if requires_grad else result


def asarray(obj: Any, *, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """Wrap an array without a copy; the tensor computes in that array's library. Anything else is copied.

    A PyTorch tensor or JAX array goes through `from_dlpack`, but for PyTorch's `bfloat16`, which is copied.
    Writes made directly to the array are not seen by autograd's check for in-place changes.
    """
    if isinstance(obj, Tensor):  # First, since under `gradcore run` it passes for one of PyTorch's.
        return to(obj, device=device, dtype=dtype)
    if is_torch_array(obj):
        if str(obj.dtype).endswith("bfloat16"):  # NumPy cannot take it by DLPack.
            return to(cast(from_dlpack(obj.detach().float()), dtypes.bfloat16), device=device, dtype=dtype)
        obj = from_dlpack(obj.detach())
    elif is_jax_array(obj):
        obj = from_dlpack(obj)
    if not isinstance(obj, Tensor):
        if not is_array(obj) or isinstance(obj, np.generic):
            return tensor(obj, dtype=dtype, device=device)
        backend = backend_of(obj)
        if dtype is not None and isinstance(obj, np.ndarray) and obj.dtype != dtypes.checked(dtype).numpy:
            return tensor(obj, dtype=dtype, device=device)
        obj = _wrapped(obj, backend)
    return to(obj, device=device, dtype=dtype)


def _wrapped(array: Array, backend: Backend) -> Tensor:
    result = over(holding(backend.accept(array)), backend)
    result._storage.foreign = True
    return result


def as_tensor(data: Any, dtype: DTypeLike = None, device: DeviceLike = None) -> Tensor:
    """PyTorch's name for `asarray`."""
    return asarray(data, dtype=dtype, device=device)


def from_numpy(ndarray: HostArray) -> Tensor:
    """Wrap a NumPy array without a copy."""
    if not isinstance(ndarray, np.ndarray):
        raise DTypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}. Use gradcore.tensor.")
    return _wrapped(ndarray, backend_for("cpu"))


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
        dtype = dtype or (dtypes.bool_, dtypes.int64, dtypes.get_default_dtype())[operand.dtype.category]
        value = to(operand.detach(), device=backend_for(device).device, dtype=dtype).reshape(())
        return value.expand(shape).clone().requires_grad_(requires_grad)
    dtype = dtypes.checked(dtype or dtypes.of_scalar(operand))
    return generate(_full, [as_number("full", operand, dtype)], dtype, device, requires_grad, shape=shape)


def scalar_tensor(
    s: Scalar, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A 0-d tensor, in the default dtype unless told otherwise."""
    return full((), s, dtype=dtype or dtypes.get_default_dtype(), device=device, requires_grad=requires_grad)


def promoted_tensors(name: str, *values: Any, floating: bool = False) -> list[Tensor]:
    """`promoted`, with 0-d tensors in place of numbers, for formulas that treat their operands alike."""
    given = promoted(name, *values, floating=floating)
    like = next(x for x in given if isinstance(x, Tensor))
    return [x if isinstance(x, Tensor) else full((), x, dtype=like.dtype, device=like.device) for x in given]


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


# Evenly spaced numbers, and the identity matrix


@op()
def _arange(xp: Namespace, first: Any, stride: Any, *, count: int, whole: bool, dtype: str) -> Array:
    return xp.astype(xp.arange(count, dtype=xp.int64 if whole else xp.float64) * stride + first, getattr(xp, dtype))


@op()
def _linspace(xp: Namespace, first: Any, last: Any, stride: Any, *, count: int, dtype: str) -> Array:
    # Counting from the nearer end makes both ends exact.
    n = xp.arange(count, dtype=xp.float64)
    return xp.astype(xp.where(n < count / 2, first + n * stride, last - (count - 1 - n) * stride), getattr(xp, dtype))


@op()
def _eye(xp: Namespace, *, rows: int, columns: int, dtype: str) -> Array:
    return xp.astype(xp.arange(rows, dtype=xp.int64)[:, None] == xp.arange(columns, dtype=xp.int64), getattr(xp, dtype))


def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` up to but not including `end`; with one argument, from 0."""
    bounds = [as_operand("arange", n) for n in ((0, start, step) if end is None else (start, end, step))]
    first, last, stride = (n.item() if isinstance(n, Tensor) else n for n in bounds)
    cuts = dtype is not None and dtypes.checked(dtype).category == 1 and math.isfinite(first + last + stride)
    # PyTorch drops the fractions of an integer range: for int64 before it counts, and for the others after.
    if cuts and (dtype is dtypes.int64 or not int(stride)):
        first, last, stride = int(first), int(last), int(stride)
    if stride == 0 or not math.isfinite((last - first) / stride) or (last - first) / stride < 0:
        raise ArgumentError(f"arange cannot get from {first} to {last} in steps of {stride}.")
    whole = all(isinstance(n, int) for n in (first, last, stride))
    count = int(-((first - last) // stride)) if whole else math.ceil((last - first) / stride)
    if cuts:
        first, stride = int(first), int(stride)
    dtype = dtype or (dtypes.int64 if whole else None)
    return generate(_arange, (first, stride), dtype, device, requires_grad, count=count, whole=whole)


def _ends(start: float, end: float, dtype: DTypeLike) -> list[float]:
    """For an integer dtype, PyTorch drops their fractions."""
    whole = dtype is not None and not dtypes.checked(dtype).is_floating_point
    return [float(int(x) if whole else x) for x in (start, end)]


def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    (count,), (first, last) = checked_shape("linspace", (steps,)), _ends(start, end, dtype)
    stride = (last - first) / max(count - 1, 1)
    return generate(_linspace, (first, last, stride), dtype, device, requires_grad, count=count)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of each number of `linspace(start, end, steps)`."""
    start, end = _ends(start, end, dtype)
    powers = base ** linspace(start, end, steps, dtype=dtypes.float64, device=device)
    return cast(powers, dtype or dtypes.get_default_dtype()).requires_grad_(requires_grad)


def eye(
    n: int, m: int | None = None, *, dtype: DTypeLike = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """An `n` by `m` matrix with ones on its diagonal."""
    rows, columns = checked_shape("eye", (n, n if m is None else m))
    return generate(_eye, (), dtype, device, requires_grad, rows=rows, columns=columns)


# After the pattern of another tensor


def like_function(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    name = f"{make.__name__}_like"

    def like(input: Tensor, *args: Any, dtype: DTypeLike = None, device: DeviceLike = None, **options: Any) -> Tensor:
        require_tensor(name, input)
        return make(input.shape, *args, dtype=dtype or input.dtype, device=device or input.device, **options)

    like.__name__, like.__doc__ = name, f"`{make.__name__}`, with the shape, dtype and device of `input`."
    return like


def _new(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def new(self: Tensor, *args: Any, dtype: DTypeLike = None, device: DeviceLike = None, **options: Any) -> Tensor:
        drop_hints(new.__name__, options)
        return make(*args, dtype=dtype or self.dtype, device=device or self.device, **options)

    new.__name__, new.__doc__ = f"new_{make.__name__}", f"`{make.__name__}`, with this tensor's dtype and device."
    return new


empty_like = like_function(empty)
zeros_like = like_function(zeros)
ones_like = like_function(ones)
full_like = like_function(full)


# The typed constructors of older PyTorch scripts, such as `LongTensor([1, 2])`


def from_data_or_sizes(dtype: dtypes.dtype, given: Sequence[Any]) -> Tensor:
    if len(given) != 1 or isinstance(given[0], form.Size | int | np.integer):
        return zeros(*given or (0,), dtype=dtype)
    (data,) = given
    if isinstance(data, Tensor):
        return cast(data.view(data.shape), dtype)
    return asarray(data, dtype=dtype) if isinstance(data, np.ndarray) else tensor(data, dtype=dtype, device="cpu")


class TensorType(type):
    dtype: dtypes.dtype
    device: str

    def __call__(cls, *data: Any, size: Sequence[int] | None = None, device: DeviceLike = None) -> Tensor:
        return to(from_data_or_sizes(cls.dtype, data if size is None else [form.Size(size)]), device or cls.device)

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.is_cuda == (cls.device == "cuda")
        )


_TYPE_NAMES = {
    "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
    "float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double",
}  # fmt: skip


def tensor_type(dtype: dtypes.dtype, device: str = "cpu") -> TensorType:
    attributes = {
        "dtype": dtype,
        "device": device,
        "is_cuda": device == "cuda",
        "__doc__": f"`Tensor`, as {dtype.name}.",
    }
    return TensorType(f"{_TYPE_NAMES[dtype.name]}Tensor", (), attributes)


BoolTensor = tensor_type(dtypes.bool_)
ByteTensor = tensor_type(dtypes.uint8)
CharTensor = tensor_type(dtypes.int8)
ShortTensor = tensor_type(dtypes.int16)
IntTensor = tensor_type(dtypes.int32)
LongTensor = tensor_type(dtypes.int64)
HalfTensor = tensor_type(dtypes.float16)
BFloat16Tensor = tensor_type(dtypes.bfloat16)
FloatTensor = tensor_type(dtypes.float32)
DoubleTensor = tensor_type(dtypes.float64)


def _type(self: Tensor, dtype: dtypes.dtype | type | str | None = None, non_blocking: bool = False) -> Any:
    """The tensor in another dtype, or as a type such as `FloatTensor`. With none, PyTorch's name for its type."""
    if dtype is None:
        return f"torch{'.cuda' * self.is_cuda}.{_TYPE_NAMES[self.dtype.name]}Tensor"
    if isinstance(dtype, str):
        place, _, kind = dtype.rpartition(".")
        names = [name for name, prefix in _TYPE_NAMES.items() if kind == f"{prefix}Tensor"]
        if not names:
            raise DTypeError(f"type takes a dtype, or a name such as 'torch.FloatTensor', not {dtype!r}.")
        return to(self, "cuda" if place.endswith("cuda") else self.device, dtypes.named(names[0]))
    if isinstance(dtype, TensorType):
        return to(self, dtype.device if dtype.device == "cuda" and not self.is_cuda else self.device, dtype.dtype)
    is_tensor_class = isinstance(dtype, type) and issubclass(dtype, Tensor)
    return cast(self, dtypes.get_default_dtype() if is_tensor_class else dtypes.checked(dtype))


def _new_of_this_type(self: Tensor, *data: Any, device: DeviceLike = None) -> Tensor:
    """`Tensor(...)`, with this tensor's dtype and device."""
    return to(from_data_or_sizes(self.dtype, data), device or self.device)


# Facts about tensors and dtypes


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


def is_complex(input: Tensor) -> bool:
    """False: there are no complex dtypes."""
    require_tensor("is_complex", input)
    return False


def is_nonzero(input: Tensor) -> bool:
    """Whether a tensor's one element is not zero."""
    return bool(input)


def result_type(tensor1: Operand, tensor2: Operand) -> dtypes.dtype:
    """The dtype of arithmetic between two operands."""
    return operands.result_type([as_operand("result_type", x) for x in (tensor1, tensor2)])


def promote_types(type1: dtypes.dtype, type2: dtypes.dtype) -> dtypes.dtype:
    """The smallest dtype that holds both. A float beats an integer of any width."""
    return dtypes.promote_types(dtypes.checked(type1), dtypes.checked(type2))


def can_cast(from_: dtypes.dtype, to: dtypes.dtype) -> bool:
    """Whether results of one dtype may be written into a tensor of the other."""
    return dtypes.checked(from_).category <= dtypes.checked(to).category


numel, is_floating_point = TensorBase.numel, TensorBase.is_floating_point


class finfo:
    """The limits of a floating-point dtype: `eps`, `tiny`, `min`, `max` and `bits`."""

    def __init__(self, type: dtypes.dtype | None = None) -> None:
        dtype = dtypes.checked(type or dtypes.get_default_dtype())
        if not dtype.is_floating_point:
            raise DTypeError(f"finfo describes floating-point dtypes, not {dtype.name}. Use iinfo for integers.")
        limits = dtypes.float_limits(dtype)
        self.eps, self.tiny, self.min, self.max = map(float, (limits.eps, limits.tiny, limits.min, limits.max))
        self.bits, self.smallest_normal, self.resolution = limits.bits, self.tiny, 10.0**-limits.precision


class iinfo:
    """The limits of an integer dtype: `min`, `max` and `bits`."""

    def __init__(self, type: dtypes.dtype) -> None:
        if dtypes.checked(type).category != 1:
            raise DTypeError(f"iinfo describes integer dtypes, not {type.name}. Use finfo for floating point.")
        limits = np.iinfo(type.numpy)
        self.min, self.max, self.bits = limits.min, limits.max, limits.bits


def _from_numpy_function(self: Tensor, array: HostArray, context: Any = None, return_scalar: bool = False) -> Any:
    """As in PyTorch, `np.exp(x)` is a tensor."""
    return tensor(array) if array.dtype.name in dtypes.DTYPES else array


class CreateMethods:
    __slots__ = ()

    __array_wrap__ = _from_numpy_function
    type = _type
    is_complex = is_complex
    is_nonzero = is_nonzero

    new = _new_of_this_type
    new_empty = _new(empty)
    new_zeros = _new(zeros)
    new_ones = _new(ones)
    new_full = _new(full)
    new_tensor = _new(tensor)
