"""Arrays as strict as CuPy's: no host operands, no implicit conversion, and indices that wrap."""

import math
import operator

import numpy as np

from tests.cuda.standin.machine import Device, MemoryPointer, alloc, counts, current, get_current_stream, logged


def _address(values):
    return values.__array_interface__["data"][0]


def _unwrapped(value, operands):
    if isinstance(value, ndarray):
        operands.append(value)
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return type(value)(_unwrapped(item, operands) for item in value) if type(value) in (tuple, list) else value


def _launch_on(*operands):
    if any(x.data.mem.device_id != current.device for x in operands):
        raise ValueError("The device where the array resides is different from the current device.")
    get_current_stream().used = True


def _copy_of(values):
    result = ndarray(values.shape, values.dtype)
    result._values[...] = values
    return result


def _wrapped(values, operands):
    if not isinstance(values, np.ndarray | np.generic):
        return values
    values = np.asarray(values)
    for operand in operands:
        if np.may_share_memory(values, operand._values):
            memory = operand.data.mem
            return ndarray(
                values.shape, values.dtype, MemoryPointer(memory, _address(values) - memory.ptr), values.strides
            )
    if operands and not values.size:  # It may be a view, which stays on its device.
        return ndarray(values.shape, values.dtype, operands[0].data)
    _launch_on(*operands)
    return _copy_of(values)


def on_device(function):
    """A NumPy function, taking and giving device arrays."""

    def call(*args, **kwargs):
        operands = []
        with np.errstate(all="ignore"):
            values = function(*_unwrapped(args, operands), **{k: _unwrapped(v, operands) for k, v in kwargs.items()})
        return _wrapped(values, operands)

    return call


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = None
    __hash__ = None

    @logged("ndarray.__init__")
    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.data = memptr or alloc(math.prod(shape) * self.dtype.itemsize)
        self._values = self.data.view(self.shape, self.dtype, strides)
        for name in ("ndim", "size", "itemsize", "nbytes", "strides", "flags"):
            setattr(self, name, getattr(self._values, name))

    device = property(lambda self: Device(self.data.mem.device_id))
    T = property(on_device(operator.attrgetter("T")))
    mT = property(on_device(operator.attrgetter("mT")))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    @logged("ndarray.get")
    def get(self):
        _launch_on(self)
        counts["downloads"] += 1
        return np.array(self._values, order="C")

    @logged("ndarray.set")
    def set(self, arr):
        _launch_on(self)
        counts["uploads"] += 1
        self._values[...] = arr

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._values)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **options):
        return self

    def __getitem__(self, key):
        if isinstance(key, ndarray) and key.dtype.kind != "b":
            return take(self, key, axis=0)
        key = key if isinstance(key, tuple) else (key,)
        return on_device(operator.getitem)(self, key if any(item is ... for item in key) else (*key, ...))

    def __setitem__(self, key, value):
        operands = []
        target, key, value = _unwrapped((self, key, value), operands)
        _launch_on(*operands)
        target[key] = value


def _forward(name, function=None):
    setattr(ndarray, name, logged(f"ndarray.{name}")(on_device(function or getattr(np.ndarray, name))))


def _floor_divide(a, b):
    """As rough as CuPy's."""
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else a // b


for _name in ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor", "rshift", "matmul"):
    _forward(f"__{_name}__")
    _forward(f"__r{_name}__")
_forward("__floordiv__", _floor_divide)
_forward("__rfloordiv__", lambda b, a: _floor_divide(a, b))
_forward("__mod__", lambda a, b: (a - _floor_divide(a, b) * b) * (b != 0))
_forward("__rmod__", lambda b, a: (a - _floor_divide(a, b) * b) * (b != 0))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    _forward(f"__{_name}__")
for _name in ("astype", "copy", "fill", "reshape", "transpose"):
    _forward(_name)

take = on_device(lambda a, indices, axis=None: np.take(a, indices, axis, mode="wrap"))


def array(obj, dtype=None, order="K", copy=True):
    if isinstance(obj, ndarray):
        return on_device(np.array)(obj, dtype, copy=copy)
    counts["uploads"] += np.ndim(obj) > 0
    return _copy_of(np.asarray(obj, dtype))


def asarray(a, dtype=None, copy=None):
    return array(a, dtype, copy=copy)
