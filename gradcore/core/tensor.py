"""The Tensor: an array, its device, and its place in the autograd graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gradcore.core import dtypes
from gradcore.core.arena import permanent_storage
from gradcore.core.backend import Backend, HostArray
from gradcore.core.context import announce_change, changed, context, refuse_while_recording
from gradcore.core.devices import DeviceLike, backend_for, device
from gradcore.core.dimensions import checked_axis, checked_shape
from gradcore.core.errors import AutogradError, DeviceError, DTypeError, ShapeError
from gradcore.core.layout import Layout, Shape, dense
from gradcore.core.primitives import Array
from gradcore.core.storage import Storage
from gradcore.core.views import Expand, View, read_through, write_through

if TYPE_CHECKING:
    from gradcore.core.autograd import Node

    Binary = Callable[["Tensor", Any], "Tensor"]
    Unary = Callable[["Tensor"], "Tensor"]


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple that `Tensor(...)` can tell from data."""

    __slots__ = ()

    def numel(self) -> int:
        return prod(self)


class Tensor:
    """An n-dimensional array that tracks gradients. `gradcore.tensor` and `gradcore.asarray` make one.

    Operators and most methods are attached by `gradcore.ops`, beside their formulas.
    """

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_array",
        "_backend",
        "_base",
        "_base_node",
        "_grad",
        "_grad_buffer",
        "_node",
        "_requires_grad",
        "_severed",
        "_storage",
        "_views",
        "dtype",
        "shape",
    )
    # Makes `numpy_array * tensor` call our reflected operator, not a loop over elements.
    __array_priority__ = 1000
    __hash__ = object.__hash__

    shape: Shape
    dtype: dtypes.dtype
    _backend: Backend
    _storage: Storage
    #: How this tensor's elements are picked from its storage.
    _views: tuple[View, ...]
    #: The storage seen through the views, where the library lets that be kept.
    _array: Array
    _requires_grad: bool
    _node: Node | None
    #: For a view that tracks gradients: the tensor that it shows, and that tensor's node when `_node` was made.
    _base: Tensor | None
    _base_node: Node | None
    #: For a compiled function's result that has lost its history: a node that says so if backward reaches it.
    _severed: Node | None
    _grad: Tensor | None
    _grad_buffer: Tensor | None

    def __init__(self, *data: Any) -> None:
        """`Tensor([1, 2])` holds those values, and `Tensor(2, 3)` zeros of that shape, in the default dtype."""
        backend, dtype = backend_for(None), dtypes.get_default_dtype()
        if len(data) > 1 or (data and isinstance(data[0], int | Size)):
            data = (np.zeros(checked_shape("Tensor", data)),)
        array = backend.from_host(np.asarray(data[0] if data else (), dtype=dtype.numpy))
        self._set(Storage(array), backend, array.shape, dtype)
        if context.recorder is not None:
            context.recorder.wrapped(self._storage)

    def _set(self, storage: Storage, backend: Backend, shape: Shape, dtype: dtypes.dtype) -> None:
        self._storage, self._array, self._views = storage, storage.array, ()
        self._backend, self.shape, self.dtype = backend, Size(shape), dtype
        self._requires_grad = False
        self._node = self._base = self._base_node = self._severed = self._grad = self._grad_buffer = None

    def _share(self, other: Tensor) -> None:
        """Show the same memory as `other`."""
        self._storage, self._array, self._views = other._storage, other._array, other._views
        self._backend, self.shape, self.dtype = other._backend, other.shape, other.dtype

    # Values

    def _read(self) -> Array:
        """The values for a formula: a real array, or a symbolic one while recording."""
        recorder = context.recorder
        if recorder is not None:
            return read_through(recorder.namespace(self._backend), recorder.read(self), self._views)
        if self._storage.array is None:
            raise self._storage.gone()
        if self._array is None:
            return read_through(self._backend.xp, self._storage.array, self._views)
        return self._array

    def _write(self, value: Array) -> None:
        """Overwrite the values, unseen by autograd. `value` has this dtype, and broadcasts to this shape."""
        storage, backend, recorder = self._storage, self._backend, context.recorder
        if recorder is None and storage.permanent:
            backend.raise_faults()
        if recorder is not None:
            whole = write_through(recorder.namespace(backend), recorder.read(self), value, self._views)
            recorder.write(storage, whole)
        elif storage.array is None:
            raise storage.gone()
        elif self._array is None or any(isinstance(view, Expand) for view in self._views):
            backend.write(storage.array, write_through(backend.xp, storage.array, value, self._views))
        else:
            backend.write(self._array, value)
        storage.version += 1

    def _layout(self) -> Layout:
        """The layout that the views give over row-major storage, whatever the library or compiler really uses."""
        layout = dense(self._storage.shape)
        for view in self._views:
            layout = view.layout(layout)
        return layout

    def _host(self, action: str) -> HostArray:
        refuse_while_recording(action, "Return the tensor and read it outside, or choose with gradcore.where.")
        return self._backend.to_host(self._read())

    @property
    def array(self) -> Array:
        """The array of the tensor's own library. It shares memory, unless the tensor is an arena's temporary."""
        refuse_while_recording("export an array", "Return the tensor and export it outside.")
        array, storage = self._read(), self._storage
        if storage.temporary and not storage.permanent:
            array = self._backend.evaluate(lambda xp, x: xp.copy(x), (array,), {})
        elif storage.arena is not None and not storage.exported:
            storage.exported = True
            storage.arena.note_export(storage)
        return self._backend.export(array)

    def numpy(self) -> HostArray:
        """The values as a NumPy array. It shares memory when `array` does and the tensor is on the CPU."""
        return self._backend.to_host(self.array)

    def item(self) -> Any:
        """The value of a one-element tensor, as a Python number."""
        if self.numel() != 1:
            raise ShapeError(f"Only a tensor of one element has a single value; this one has shape {self.shape}.")
        return self._host("read a tensor's value").item()

    def tolist(self) -> Any:
        """The values as nested lists."""
        return self._host("read a tensor's values").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        # Inside `evaluate`, the library orders the consumer's stream after the one that computed the values.
        return self._backend.evaluate(lambda xp, x: x.__dlpack__(**options), (self.array,), {})

    def __dlpack_device__(self) -> Any:
        return self._read().__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.is_floating_point:
            raise DTypeError(f"A {self.dtype.name} tensor cannot be an index. Convert it with long().")
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.shape else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        state = (type(self), np.array(self._host("pickle")), self.device, self.requires_grad, self._storage.permanent)
        return _restored, state, vars(self) or None

    # Shape

    @property
    def device(self) -> device:
        return self._backend.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return prod(self.shape)

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the extent of one dimension."""
        return self.shape if dim is None else self.shape[checked_axis("size", dim, self.ndim)]

    def is_contiguous(self) -> bool:
        return not self._views or self._layout().is_dense

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("A 0-d tensor has no length. Read it with item().")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    # Autograd

    @property
    def requires_grad(self) -> bool:
        if context.recorder is not None:
            context.recorder.read(self)
        return self._requires_grad or (self._base is not None and self._base._node is not None)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if not self.is_leaf:
            raise AutogradError("Only a leaf's requires_grad can change. Use detach() for a copy without history.")
        if not self.dtype.is_floating_point:
            raise DTypeError(f"Only floating-point tensors can require gradients, not {self.dtype.name}.")
        self._requires_grad, self._base, self._severed = bool(wanted), None, None
        announce_change()

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        return self._node is None

    @property
    def grad_fn(self) -> Node | None:
        """The step that made this tensor, or None for a leaf."""
        return self._node

    @property
    def grad(self) -> Tensor | None:
        """The accumulated gradient. Its memory is reused: clone it to keep it past the next backward."""
        return self._grad if context.recorder is None else context.recorder.get_grad(self)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is None:
            self._show_grad(None)
        elif not isinstance(value, Tensor) or value.dtype is not self.dtype:
            raise DTypeError(f"The gradient of a {self.dtype.name} tensor must be a {self.dtype.name} tensor.")
        elif value.shape != self.shape:
            raise ShapeError(f"A gradient of shape {value.shape} does not fit a tensor of shape {self.shape}.")
        elif value._backend is not self._backend:
            raise mixed_devices("grad", self._backend, value._backend)
        else:
            self._store_grad(value._read())

    def _store_grad(self, value: Array) -> None:
        if self._grad_buffer is None:
            self._grad_buffer = self._companion()
        self._grad_buffer._write(value)
        self._show_grad(self._grad_buffer)

    def _clear_grad(self, set_to_none: bool) -> None:
        if set_to_none:
            self._show_grad(None)
        elif (grad := self.grad) is not None:
            grad.zero_()

    def _show_grad(self, grad: Tensor | None) -> None:
        if context.recorder is None:
            self._grad = grad
        else:
            context.recorder.set_grad(self, grad)

    def _companion(self) -> Tensor:
        """An uninitialised tensor like this one, which lives where this one does."""
        storage, backend = self._storage, self._backend
        if storage.array is None and context.recorder is not None:
            return symbolic(context.recorder.namespace(backend).zeros(self.shape, dtype=self.dtype.numpy), backend)
        arena = storage.arena if storage.permanent or not storage.temporary else None
        return over(permanent_storage(backend, self.shape, self.dtype, arena), backend)

    def detach(self) -> Tensor:
        """The same memory, without history."""
        result = object.__new__(Tensor)
        result._set(self._storage, self._backend, self.shape, self.dtype)
        result._share(self)
        if context.recorder is not None:
            context.recorder.read(self)
            context.recorder.created(result)
        return result

    @property
    def data(self) -> Tensor:
        """The same memory, without history. Assigning to it gives this tensor other memory."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise DTypeError(f"data must be a tensor, not {type(value).__name__}. Wrap it with gradcore.tensor.")
        if value._storage is self._storage and value._views == self._views:
            return
        fits = (value.shape, value.dtype, value._backend) == (self.shape, self.dtype, self._backend)
        if context.recorder is not None and fits:
            values = value._read()
            context.recorder.part_from_aliases(self)
            self._write(values)
            return
        refuse_while_recording("change a tensor's shape, dtype or device", "Do it before the call.")
        permanent = self._storage.permanent
        self._share(value)
        self._base = None
        if permanent:
            self._make_permanent()
        if not fits:
            self._grad = self._grad_buffer = None
        announce_change()

    def _make_permanent(self) -> None:
        """Protect the memory from rewinds, first copying a part of something larger or a stray temporary."""
        storage, arena = self._storage, context.arena
        if storage.array is None and context.recorder is not None:
            return
        if arena is not None and arena._backend is not self._backend:
            arena = None
        stray = storage.arena is not arena and (arena is not None or storage.temporary) and not storage.permanent
        if self._views or stray:
            with changed(recorder=None):
                moved = over(permanent_storage(self._backend, self.shape, self.dtype, arena), self._backend)
                moved._write(self._read())
            self._share(moved)
        self._storage.permanent = True

    if TYPE_CHECKING:
        __add__: Binary
        __radd__: Binary
        __iadd__: Binary
        __sub__: Binary
        __rsub__: Binary
        __isub__: Binary
        __mul__: Binary
        __rmul__: Binary
        __imul__: Binary
        __truediv__: Binary
        __rtruediv__: Binary
        __itruediv__: Binary
        __floordiv__: Binary
        __mod__: Binary
        __pow__: Binary
        __rpow__: Binary
        __matmul__: Binary
        __and__: Binary
        __or__: Binary
        __xor__: Binary
        __lt__: Binary
        __le__: Binary
        __gt__: Binary
        __ge__: Binary
        __eq__: Binary  # type: ignore[assignment]
        __ne__: Binary  # type: ignore[assignment]
        __getitem__: Binary
        __neg__: Unary
        __abs__: Unary
        __invert__: Unary
        T: Tensor
        mT: Tensor

        def __setitem__(self, key: Any, value: Any) -> None: ...

        def __getattr__(self, name: str) -> Callable[..., Tensor]: ...


F = TypeVar("F", bound=Callable[..., Any])


def method(*names: str) -> Callable[[F], F]:
    """Attach a function to Tensor: under its own name, or else under `names`."""

    def attach(function: F) -> F:
        for name in names or (function.__name__,):
            setattr(Tensor, name, function)
        return function

    return attach


def over(storage: Storage, backend: Backend) -> Tensor:
    """A tensor that shows a whole storage."""
    tensor = object.__new__(Tensor)
    tensor._set(storage, backend, storage.shape, backend.dtype_of(storage.array))
    return tensor


def symbolic(value: Array, backend: Backend) -> Tensor:
    """A tensor whose value exists only in the current recording."""
    assert context.recorder is not None
    tensor, storage = object.__new__(Tensor), Storage(None)
    storage.shape = value.shape
    tensor._set(storage, backend, value.shape, dtypes.named(value.dtype.name))
    context.recorder.created(tensor)
    context.recorder.write(storage, value)
    return tensor


def _restored(kind: type[Tensor], values: HostArray, where: DeviceLike, requires_grad: bool, permanent: bool) -> Tensor:
    backend, dtype = backend_for(where), dtypes.named(values.dtype.name)
    tensor = object.__new__(kind)
    tensor._set(permanent_storage(backend, values.shape, dtype, None), backend, values.shape, dtype)
    backend.write(tensor._array, backend.from_host(values))
    tensor._requires_grad, tensor._storage.permanent = requires_grad, permanent
    return tensor


def mixed_devices(name: str, first: Backend, second: Backend) -> DeviceError:
    return DeviceError(f"{name} got tensors on {first.device} and on {second.device}. Move one with .to(device).")
