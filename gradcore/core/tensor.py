"""A tensor's array, its device, and its place in the autograd graph. `gradcore.ops.methods` adds the ops."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import reduce
from importlib import import_module
from math import prod
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from gradcore.core import dtypes
from gradcore.core.backend import Backend, HostArray, mixed_devices
from gradcore.core.checks import checked_axis
from gradcore.core.context import context
from gradcore.core.devices import DeviceLike, backend_for, device
from gradcore.core.errors import ArgumentError, AutogradError, DTypeError, ShapeError, warn
from gradcore.core.form import Form, form_of, viewed
from gradcore.core.layout import Layout, Shape
from gradcore.core.primitives import Array
from gradcore.core.steps import Update
from gradcore.core.storage import Elements, Storage, holding, permanent_storage
from gradcore.core.tape import tapes

if TYPE_CHECKING:
    from gradcore.core.history import GradNode
    from gradcore.ops.methods import Tensor as Tensor

_write = Update("write", lambda xp, target, value: value, reads_targets=False)


def _references_to_a_slot() -> int:
    """What `sys.getrefcount` says of a local variable whose object has one other owner."""
    owner = [object()]
    local = owner[0]
    return sys.getrefcount(local)


_REFERENCES_TO_A_SLOT = _references_to_a_slot()


class TensorBase(Elements):
    """What a tensor holds, and what it can do without an op. Every instance is a `Tensor`."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_base",
        "_base_node",
        "_grad",
        "_grad_buffer",
        "_hooks",
        "_node",
        "_requires_grad",
        "dtype",
        "shape",
    )
    # Makes the operators of CuPy's arrays and of pandas call our reflected ones.
    __array_priority__ = 1000
    __hash__ = object.__hash__

    shape: Shape
    dtype: dtypes.dtype
    _requires_grad: bool
    _node: GradNode | None
    #: For a view that tracks gradients: the tensor that it shows, and that tensor's node when `_node` was made.
    _base: Tensor | None
    _base_node: GradNode | None
    #: For a leaf: what its gradient passes through before it is stored. For others: the hook of `retain_grad`.
    _hooks: Sequence[Callable[[Tensor], Tensor]]
    _grad: Tensor | None
    #: The memory of the last gradient.
    _grad_buffer: Storage | None

    def _set(self, storage: Storage, form: Form) -> None:
        showing(storage, form, self)

    def _share(self, other: Tensor) -> None:
        """Show the same memory as `other`."""
        self._storage, self._form, self.shape, self.dtype = other._storage, other._form, other.shape, other.dtype

    @property
    def _backend(self) -> Backend:
        return self._form.backend

    # Values

    def _write(self, value: Elements) -> None:
        """Overwrite the values, and leave the history alone. `value` broadcasts to this shape."""
        if self._form.may_overlap and (value._form.shape or self._form.layout.repeats):
            raise ShapeError(
                "Cannot write to an expanded tensor, or to overlapping windows: their elements share memory. "
                "Call clone() first."
            )
        if context.keeper is not None:
            context.keeper.before_write(self._storage)
        tapes.on[self._form.backend].write(_write, [(self, value)])

    def _layout(self) -> Layout:
        """The layout that the views give over row-major storage, whatever the library or compiler really uses."""
        return self._form.layout

    def _host(self) -> HostArray:
        """The values on the CPU, only for reading at once."""
        return self._form.backend.to_host(self._read())

    def _is_temporary(self) -> bool:
        """Whether a rewind of its arena will free it."""
        self._storage.settle()
        return self._storage.temporary and not self._storage.permanent

    @property
    def array(self) -> Array:
        """The array of the tensor's own library. It shares memory, unless the tensor is an arena's temporary."""
        storage, backend = self._storage, self._form.backend
        if self._is_temporary():
            return backend.export(backend.copy(self._read()))[0]
        if storage.foreign and backend.synchronous:
            return self._read()
        if storage.arena is not None and not storage.is_shared():
            storage.arena.note_export(storage)
        array, loan = backend.export(self._read())
        storage.lend(loan)
        return array

    def numpy(self, *, force: bool = False) -> HostArray:
        """The values as a NumPy array. It shares memory when `array` does and the tensor is on the CPU.

        It does what PyTorch's `force` asks for, unless that would hide a value from a transform such as `func.grad`.
        """
        if context.differentiating and not force and self.requires_grad and context.grad_enabled:
            raise AutogradError(
                f"numpy() would hide this tensor from {context.differentiating}, whose result would lack its part. "
                "Give NumPy's functions the tensor itself, or call detach() first if it is meant as a constant."
            )
        return self._form.backend.to_host(self.array if self.device.type == "cpu" else self._read())

    def item(self) -> Any:
        """The value of a one-element tensor, as a Python number."""
        if prod(self.shape) != 1:
            raise ShapeError(f"Only a tensor of one element has a single value; this one has shape {self.shape}.")
        return self._host().item()

    def tolist(self) -> Any:
        """The values as nested lists."""
        return self._host().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if self.requires_grad and context.grad_enabled:
            raise AutogradError(
                "Making a NumPy array of this tensor would lose its gradient. Use the tensor as it is, join several "
                "with np.stack, or pass x.detach() or x.numpy()."
            )
        if copy is False and (self.device.type != "cpu" or self._is_temporary()):
            raise ArgumentError("NumPy can only copy this tensor: it is not on the CPU, or an arena will free it.")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    # These three load `gradcore.arrays`, which is made of the ops that are made of this class.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return import_module("gradcore.arrays.dispatch").call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        return import_module("gradcore.arrays.dispatch").call_function(function, args, options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        namespace = import_module("gradcore.arrays.namespace")
        if api_version is not None and not "2021.12" <= api_version <= namespace.__array_api_version__:
            raise ArgumentError(
                f"gradcore has the array API up to {namespace.__array_api_version__}, not {api_version}."
            )
        return namespace

    def __dlpack__(self, **options: Any) -> Any:
        array = self.array
        # PyTorch aborts on a negative stride.
        runs_backwards = min(self._backend.strides(array), default=0) < 0
        if options.get("copy") is False and (runs_backwards or self._is_temporary()):
            raise BufferError("This tensor can only be copied: it has a negative stride, or an arena will free it.")
        if runs_backwards:
            array = self._backend.copy(array)
        # Inside `evaluate`, the library orders the consumer's stream after the one that computed the values.
        return self._backend.evaluate(lambda xp, x: x.__dlpack__(**options), (array,), {})

    def __dlpack_device__(self) -> Any:
        return self._read().__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        value = float(self.item())
        if context.differentiating and self.requires_grad and context.grad_enabled:
            warn(
                f"{context.differentiating} cannot follow a tensor into a float, as in math.exp(x) or array[0] = x. "
                "Use np.exp and np.stack, or call item() if it is meant as a constant."
            )
        return value

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.is_floating_point:
            raise DTypeError(f"A {self.dtype.name} tensor cannot be an index. Convert it with long().")
        return int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.shape else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        state = (type(self), np.array(self._host()), self.device, self.requires_grad, self._storage.permanent)
        return _restored, state, vars(self) or None

    def __copy__(self) -> Self:
        twin = self._twin(self._storage, self._form)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Tensors that share memory have copies that do."""
        storage, whole = self._storage, self._form.whole
        if id(storage) not in memo:
            memo[id(storage)] = copied = holding(whole.backend.copy(storage.values()))
            copied.permanent = storage.permanent
            memo.setdefault(id(memo), []).append(storage)  # As `copy` does, so that the id is not used again.
        form = reduce(viewed, self._form.views, form_of(whole.backend, whole.shape, whole.dtype))
        memo[id(self)] = twin = self._twin(memo[id(storage)], form)
        twin._grad = deepcopy(self._grad, memo)
        vars(twin).update(deepcopy(vars(self), memo))
        return twin

    def _twin(self, storage: Storage, form: Form) -> Self:
        twin = object.__new__(type(self))
        twin._set(storage, form)
        twin._requires_grad = self.requires_grad
        return twin

    # Shape

    @property
    def device(self) -> device:
        """Where the values are."""
        return self._backend.device

    @property
    def is_cuda(self) -> bool:
        """Whether it is on a GPU."""
        return self.device.type == "cuda"

    @property
    def is_cpu(self) -> bool:
        """Whether it is on the CPU."""
        return self.device.type == "cpu"

    # What scripts ask about, and no tensor here is.
    is_meta = is_mps = is_sparse = is_xpu = False

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def dim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def numel(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    ndimension = dim
    nelement = numel

    def element_size(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    def stride(self, dim: int | None = None) -> Any:
        """The steps between neighbours along every dimension, or one, in elements of row-major storage."""
        strides = self._layout().strides
        return strides if dim is None else strides[checked_axis("stride", dim, self.ndim)]

    def storage_offset(self) -> int:
        """How many elements of row-major storage lie before the first one."""
        return self._layout().offset

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the extent of one dimension."""
        return self.shape if dim is None else self._form.sizes[checked_axis("size", dim, self.ndim)]

    def is_contiguous(self) -> bool:
        """Whether the elements lie in row-major order, with no gaps."""
        return not self._form.views or self._form.layout.is_dense or 0 in self.shape

    def is_floating_point(self) -> bool:
        """Whether the dtype is a floating-point one."""
        return self.dtype.is_floating_point

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("A 0-d tensor has no length. Read it with item().")
        return self._form.sizes[0]

    # Autograd

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are tracked. Only a floating-point leaf's can be set."""
        return self._requires_grad or (self._base is not None and self._base._node is not None)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if not self.is_leaf:
            raise AutogradError("Only a leaf's requires_grad can change. Use detach() for a copy without history.")
        if not self.dtype.is_floating_point:
            raise DTypeError(f"Only floating-point tensors can require gradients, not {self.dtype.name}.")
        self._requires_grad, self._base = bool(wanted), None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return the tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether the tensor has no history."""
        return self._node is None and (self._base is None or self._base._node is None)

    @property
    def grad(self) -> Tensor | None:
        """The accumulated gradient, or None. A tensor assigned here is shared, unless a rewind could free it."""
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            if not isinstance(value, Tensor) or value.dtype is not self.dtype:
                raise DTypeError(f"The gradient of a {self.dtype.name} tensor must be a {self.dtype.name} tensor.")
            if value.shape != self.shape:
                raise ShapeError(f"A gradient of shape {value.shape} does not fit a tensor of shape {self.shape}.")
            if value._backend is not self._backend:
                raise mixed_devices("grad", self._backend, value._backend)
            arena = value._storage.arena if value._storage.array is not None else tapes.on[self._backend].arena
            if arena is not None and not value._storage.permanent:
                # A rewind must not take a gradient with it.
                self._grad = None
                value, temporary = self._unseen_grad_buffer(), value
                value._write(temporary)
        self._grad = value

    def _unseen_grad_buffer(self) -> Tensor:
        """Memory for a new gradient: the last one's, unless somebody has kept that."""
        storage, form = self._grad_buffer, self._form.dense
        if (
            storage is None
            or sys.getrefcount(storage) != _REFERENCES_TO_A_SLOT + (storage.tape is not None)
            or storage.array.shape != form.sizes
            or (storage.home is None and storage.is_shared())
        ):
            self._grad_buffer = storage = None  # The old memory goes back first.
            self._grad_buffer = storage = self._companion()._storage
        return showing(storage, form)

    def _clear_grad(self, set_to_none: bool) -> None:
        if set_to_none:
            self._grad = None
        elif self._grad is not None:
            if self._grad._requires_grad:
                self._grad = self._grad.detach()
            self._grad.detach().zero_()

    def _companion(self) -> Tensor:
        """An uninitialised tensor like this one, which lives where this one does."""
        storage, backend = self._storage, self._backend
        arena = storage.arena if storage.permanent or not storage.temporary else None
        return over(permanent_storage(backend, self.shape, self.dtype, arena), backend)

    def detach(self) -> Tensor:
        """The same memory, without history."""
        result = showing(self._storage, self._form)
        result._is_data = self._is_data
        return result

    @property
    def data(self) -> Tensor:
        """The same memory, hidden from autograd. Assigning to it gives this tensor other memory."""
        result = showing(self._storage, self._form)
        result._is_data = True
        return result

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise DTypeError(f"data must be a tensor, not {type(value).__name__}. Wrap it with gradcore.tensor.")
        if value._storage is self._storage and value._form is self._form:
            return
        value._storage.confirm()
        if (value.shape, value.dtype, value._backend) != (self.shape, self.dtype, self._backend):
            self._grad = self._grad_buffer = None
        permanent = self._storage.permanent
        self._share(value)
        self._base = None
        if permanent:
            self._succeed_permanent()

    def _outlive_scope(self) -> None:
        """Move the values out of the arena, if a rewind would free them."""
        storage = self._storage
        storage.confirm()
        if storage.tape is not None and storage.tape.arena is not None:
            storage.settle()
        if storage.temporary and not storage.permanent:
            storage.array, storage.arena, storage.temporary = self._backend.copy(storage.values()), None, False

    def _succeed_permanent(self) -> None:
        """Become the new value of a parameter or buffer, which was there before any scope and must outlive it."""
        storage = self._storage
        arena = storage.arena if storage.tape is None else storage.tape.arena
        if arena is not None and arena.rewinds:
            self._outlive_scope()
            storage.permanent = True
        else:
            self._make_permanent()

    def _make_permanent(self) -> None:
        """Protect the memory from rewinds, first moving it if it is outside the arena in use or a stray temporary."""
        storage, backend = self._storage, self._backend
        tape = tapes.on[backend]
        storage.confirm()
        if tape.arena is not None or storage.temporary:
            storage.settle()
            if storage.arena is not tape.arena and not (storage.permanent or storage.is_shared()):
                moved = permanent_storage(backend, self._form.whole.shape, self.dtype, tape.arena)
                backend.write(moved.array, storage.values())
                storage.array, storage.arena, storage.temporary = moved.array, tape.arena, False
        storage.permanent = True


# The ops that give `Tensor` its methods import this file, so they and the core get the base under that name.
# It serves them for `isinstance`. To subclass `Tensor` or compare a type with it, import it from `gradcore.ops`.
if not TYPE_CHECKING:
    Tensor = TensorBase

Kind = TypeVar("Kind", bound=type[TensorBase])


def completes_tensor(kind: Kind) -> Kind:
    """Name the class that the core makes its tensors of."""
    globals()["Tensor"] = kind
    return kind


_allocate = object.__new__


def showing(storage: Storage, form: Form, blank: Any = None) -> Tensor:
    """A tensor with no history: a new one, or `blank`."""
    tensor: Tensor = _allocate(Tensor) if blank is None else blank
    tensor._storage = storage
    tensor._form = form
    tensor.shape = form.shape
    tensor.dtype = form.dtype
    tensor._requires_grad = tensor._is_data = False
    tensor._node = tensor._base = tensor._grad = tensor._grad_buffer = None
    tensor._hooks = ()
    return tensor


def over(storage: Storage, backend: Backend) -> Tensor:
    """A tensor that shows the whole of a storage that has its array."""
    return showing(storage, form_of(backend, storage.array.shape, backend.dtype_of(storage.array)))


def _restored(kind: type[Tensor], values: HostArray, where: DeviceLike, requires_grad: bool, permanent: bool) -> Tensor:
    backend, dtype = backend_for(where), dtypes.named(values.dtype.name)
    tensor = object.__new__(kind)
    tensor._set(permanent_storage(backend, values.shape, dtype, None), form_of(backend, values.shape, dtype))
    backend.write(tensor._storage.array, backend.from_host(values))
    tensor._requires_grad, tensor._storage.permanent = requires_grad, permanent
    return tensor
