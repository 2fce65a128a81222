"""Tensors that a module trains."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Self, cast

from gradcore.core.devices import DeviceLike
from gradcore.core.errors import DeviceError, ShapeError
from gradcore.core.history import view_of
from gradcore.core.storage import Storage
from gradcore.core.tensor import showing
from gradcore.core.views import Reshape
from gradcore.ops import Tensor
from gradcore.ops.create import DTypeLike, empty
from gradcore.ops.operands import require_tensor


class Parameter(Tensor):
    """A tensor that modules register and optimizers update. No arena can be rewound over it.

    It shares the memory of `data`, even if that is a view.
    """

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        data = empty(0) if data is None else data
        require_tensor("Parameter", data)
        self._set(data._storage, data._form)
        self.requires_grad = requires_grad
        self._make_permanent()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As in PyTorch, the copy has memory of its own, and no gradient."""
        restore, state, _ = self.__reduce__()
        memo[id(self)] = twin = restore(*state)
        vars(twin).update(deepcopy(vars(self), memo))
        return cast(Self, twin)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def as_parameter(x: Any) -> Any:
    """A plain tensor as a view with its history, which a module will list among its parameters."""
    if isinstance(x, Tensor) and not isinstance(x, Parameter):
        x = view_of(x, Reshape(tuple(x.shape)))
        x.__class__ = Parameter
    return x


class _NoValues(Storage):
    __slots__ = ()

    def gone(self) -> DeviceError:
        return DeviceError("This module was moved to 'meta', and has no values. Call it by func.functional_call.")


def without_values(x: Tensor) -> Tensor:
    return showing(_NoValues(), x._form.dense)


class UninitializedParameter(Parameter):
    """A parameter of a lazy layer, which is empty until the layer's first call."""

    __slots__ = ()

    def __init__(self, requires_grad: bool = True, device: DeviceLike = None, dtype: DTypeLike = None) -> None:
        super().__init__(empty(0, device=device, dtype=dtype), requires_grad)

    def materialize(self, shape: tuple[int, ...], device: DeviceLike = None, dtype: DTypeLike = None) -> None:
        """Become a Parameter of this shape, whose values are not set."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = Parameter  # type: ignore[assignment]

    def __repr__(self) -> str:
        return "<UninitializedParameter>"


def require_sized(name: str, tensor: Tensor) -> None:
    require_tensor(name, tensor)
    if isinstance(tensor, UninitializedParameter) and not tensor.numel():
        raise ShapeError(f"{name} got a parameter of a lazy layer, which has no size yet. Call the model once first.")


class Buffer(Tensor):
    """A tensor that becomes a buffer of the module that it is assigned to, as by `register_buffer`."""

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        data = empty(0) if data is None else data
        require_tensor("Buffer", data)
        self._set(data._storage, data._form)
        self.requires_grad, self.persistent = data.requires_grad, persistent
