"""Layers that take their number of inputs from their first call, and then become the ordinary layer.

They have that layer's arguments, without the first. An optimizer may be made before that call.
"""

from __future__ import annotations

import inspect
from typing import Any, ClassVar

from gradcore.core.errors import ShapeError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.nn import layers, normalization
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter, UninitializedParameter
from gradcore.nn.spatial import convolution
from gradcore.ops.operands import require_tensor


class _Lazy(Module):
    #: The layer to become.
    _kind: ClassVar[type[Module]]
    #: The attribute with the number of inputs, and the dimension of the input that gives it.
    _size: ClassVar[tuple[str, int]]
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, *args: Any, **options: Any) -> None:
        given = inspect.signature(self._kind).bind(None, *args, **options).arguments
        # The layer checks the other arguments for the least size that it could have.
        super().__init__(**self._defaults | given | {self._size[0]: given.get("groups", 1)})
        self._shapes = {name: x.shape for name, x in self._own_saved_tensors() if x.shape}
        setattr(self, self._size[0], 0)
        for name in self._shapes:
            x = getattr(self, name)
            setattr(self, name, UninitializedParameter(True, x.device, x.dtype) if isinstance(x, Parameter) else x[:0])

    def reset_parameters(self) -> None:
        """Does nothing until there are parameters to start."""

    def _shape(self, name: str, size: int) -> tuple[int, ...]:
        """A tensor's shape, for so many inputs."""
        return (size,)

    def forward(self, input: Tensor, *args: Any, **options: Any) -> Any:
        require_tensor(type(self).__name__, input)
        size = input.size(self._size[1])
        tensors = {name: x for name in self._shapes if (x := getattr(self, name)) is not None}
        loaded = {name: x.detach() for name, x in tensors.items() if x.numel()}
        for name, x in tensors.items():
            x.data = x.new_empty(x.shape if name in loaded else self._shape(name, size))
            if isinstance(x, UninitializedParameter):
                x.__class__ = Parameter  # type: ignore[assignment]
        setattr(self, self._size[0], size)
        del self._shapes
        self.__class__ = self._kind  # type: ignore[assignment]
        counts = {name: x.clone() for name, x in self._own_buffers() if not x.shape}
        self.reset_parameters()
        with no_grad():
            for name, values in (loaded | counts).items():
                getattr(self, name).copy_(values)
        return self.forward(input, *args, **options)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name in self._shapes:
            given: Any = state_dict.get(prefix + name)
            if not (x := getattr(self, name)).numel() and hasattr(given, "shape"):
                x.data = x.new_empty(tuple(given.shape))
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _LazyProduct(_Lazy):
    def _shape(self, name: str, size: int) -> tuple[int, ...]:
        shape, groups = list(self._shapes[name]), getattr(self, "groups", 1)
        if size % groups:
            raise ShapeError(f"{type(self).__name__} cannot split {size} channels into {groups} equal groups.")
        if name == "weight":
            shape[0 if getattr(self, "transposed", False) else 1] *= size // groups
        return tuple(shape)


class LazyLinear(_LazyProduct, layers.Linear):
    """`Linear` without `in_features`."""

    _kind, _size = layers.Linear, ("in_features", -1)


class LazyConv1d(_LazyProduct, convolution.Conv1d):
    """`Conv1d` without `in_channels`."""

    _kind, _size = convolution.Conv1d, ("in_channels", -2)


class LazyConv2d(_LazyProduct, convolution.Conv2d):
    """`Conv2d` without `in_channels`."""

    _kind, _size = convolution.Conv2d, ("in_channels", -3)


class LazyConv3d(_LazyProduct, convolution.Conv3d):
    """`Conv3d` without `in_channels`."""

    _kind, _size = convolution.Conv3d, ("in_channels", -4)


class LazyConvTranspose1d(_LazyProduct, convolution.ConvTranspose1d):
    """`ConvTranspose1d` without `in_channels`."""

    _kind, _size = convolution.ConvTranspose1d, ("in_channels", -2)


class LazyConvTranspose2d(_LazyProduct, convolution.ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""

    _kind, _size = convolution.ConvTranspose2d, ("in_channels", -3)


class LazyConvTranspose3d(_LazyProduct, convolution.ConvTranspose3d):
    """`ConvTranspose3d` without `in_channels`."""

    _kind, _size = convolution.ConvTranspose3d, ("in_channels", -4)


class LazyBatchNorm1d(_Lazy, normalization.BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""

    _kind, _size = normalization.BatchNorm1d, ("num_features", 1)


class LazyBatchNorm2d(_Lazy, normalization.BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""

    _kind, _size = normalization.BatchNorm2d, ("num_features", 1)


class LazyBatchNorm3d(_Lazy, normalization.BatchNorm3d):
    """`BatchNorm3d` without `num_features`."""

    _kind, _size = normalization.BatchNorm3d, ("num_features", 1)


class _LazyInstanceNorm(_Lazy):
    _defaults: ClassVar = {"affine": True, "track_running_stats": True}


class LazyInstanceNorm1d(_LazyInstanceNorm, normalization.InstanceNorm1d):
    """`InstanceNorm1d` without `num_features`. By default it is affine, and keeps running averages."""

    _kind, _size = normalization.InstanceNorm1d, ("num_features", -2)


class LazyInstanceNorm2d(_LazyInstanceNorm, normalization.InstanceNorm2d):
    """`InstanceNorm2d` without `num_features`. By default it is affine, and keeps running averages."""

    _kind, _size = normalization.InstanceNorm2d, ("num_features", -3)


class LazyInstanceNorm3d(_LazyInstanceNorm, normalization.InstanceNorm3d):
    """`InstanceNorm3d` without `num_features`. By default it is affine, and keeps running averages."""

    _kind, _size = normalization.InstanceNorm3d, ("num_features", -4)
