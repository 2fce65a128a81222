"""Normalization layers.

Variances are computed from centred values, so a large offset does not cancel in float32.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from gradcore.core import dtypes
from gradcore.core.checks import require_fraction, require_positive, require_range, require_sizes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ShapeError
from gradcore.core.layout import Shape
from gradcore.core.op import update_each
from gradcore.core.steps import Update
from gradcore.core.tensor import Tensor
from gradcore.nn import functional as F
from gradcore.nn import init
from gradcore.nn.functional.normalization import checked_normalized_shape, require_groups
from gradcore.nn.functional.spatial.geometry import batched, require_spatial
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.create import DTypeLike, ones, zeros
from gradcore.ops.operands import require_tensor

_count_batch = Update("batch_norm", lambda xp, count: count + 1)


class _Norm(Module):
    """A layer that ends in an optional scale and shift, which start as the identity."""

    def __init__(self, shape: Shape, weight: bool, bias: bool, device: DeviceLike, dtype: DTypeLike) -> None:
        super().__init__()
        self.weight = Parameter(ones(shape, device=device, dtype=dtype)) if weight else None
        self.bias = Parameter(zeros(shape, device=device, dtype=dtype)) if weight and bias else None

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _ChannelNorm(_Norm):
    """A layer that can keep running averages of each channel's mean and variance."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        name = type(self).__name__
        require_sizes(name, num_features=num_features)
        require_positive(name, "eps", eps)
        require_fraction(name, "momentum", momentum or 0)
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        tracks = track_running_stats
        self.register_buffer("running_mean", zeros(num_features, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("running_var", ones(num_features, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), device=device, dtype=dtypes.int64) if tracks else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Start the running averages again."""
        if self.running_mean is not None:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **options: Any) -> None:
        # Many published weights are older than the count.
        if self.num_batches_tracked is not None:
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked.clone())
        super()._load_from_state_dict(state_dict, prefix, *args, **options)

    def extra_repr(self) -> str:
        return f"{self.num_features}, {self._settings('eps', 'momentum', 'affine', 'track_running_stats')}"


class _BatchNorm(_ChannelNorm):
    #: The shapes that the layer takes, by their number of dimensions.
    _layouts: ClassVar[dict[int, str]]

    def _check_input_dim(self, input: Tensor) -> None:
        name = type(self).__name__
        require_tensor(name, input)
        if len(input.shape) not in self._layouts or input._form.sizes[1] != self.num_features:
            layouts = " or ".join(self._layouts.values()).format(self.num_features)
            raise ShapeError(f"{name} takes {layouts}, not {input.shape}.")

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var = self.running_mean, self.running_var
        if not self.training and mean is not None:
            return F.batch_norm(input, mean, var, self.weight, self.bias, training=False, eps=self.eps)
        if mean is None or not self.track_running_stats:
            return F.batch_norm(input, None, None, self.weight, self.bias, training=True, eps=self.eps)
        count = self.num_batches_tracked
        momentum = 1 / (count + 1).to(input.dtype) if self.momentum is None else self.momentum
        output = F.batch_norm(input, mean, var, self.weight, self.bias, True, momentum, self.eps)
        update_each(_count_batch, [(count,)])
        return output


class BatchNorm1d(_BatchNorm):
    """Normalize each feature over the batch; evaluation uses running averages. `momentum=None` averages evenly.

    It takes (batch, features) or (batch, features, length), and keeps `running_mean`, the unbiased `running_var` and
    `num_batches_tracked`. Training on one value per feature raises before they change.
    """

    _layouts: ClassVar = {2: "(batch, {0})", 3: "(batch, {0}, length)"}


class BatchNorm2d(_BatchNorm):
    """Normalize each channel over the batch and the image; otherwise as BatchNorm1d."""

    _layouts: ClassVar = {4: "(batch, {0}, height, width)"}


class BatchNorm3d(_BatchNorm):
    """Normalize each channel over the batch and the volume; otherwise as BatchNorm1d."""

    _layouts: ClassVar = {5: "(batch, {0}, depth, height, width)"}


class _InstanceNorm(_ChannelNorm):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        require_spatial(type(self).__name__, input, self._rank)
        state = self.running_mean, self.running_var, self.weight, self.bias
        settings = self.training or not self.track_running_stats, self.momentum or 0.0, self.eps
        return batched(lambda x: F.instance_norm(x, *state, *settings), input, self._rank)


class InstanceNorm1d(_InstanceNorm):
    """Normalize each channel of a signal on its own. By default it has no parameters and no running averages."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalize each channel of an image on its own. By default it has no parameters and no running averages."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalize each channel of a volume on its own. By default it has no parameters and no running averages."""

    _rank = 3


class LocalResponseNorm(Module):
    """x / (k + α · the mean of x² over `size` neighbouring channels)^β."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        require_sizes("LocalResponseNorm", size=size)
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {self._settings('alpha', 'beta', 'k')}"


class LayerNorm(_Norm):
    """Give the last dimensions a mean of 0 and a variance of 1, then scale and shift."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        shape = checked_normalized_shape("LayerNorm", normalized_shape)
        require_range("LayerNorm", "eps", eps)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._settings('eps', 'elementwise_affine')}"


class RMSNorm(_Norm):
    """Divide the last dimensions by their root mean square, then scale. `eps` defaults to the dtype's."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        shape = checked_normalized_shape("RMSNorm", normalized_shape)
        require_range("RMSNorm", "eps", eps or 0)
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._settings('eps', 'elementwise_affine')}"


class GroupNorm(_Norm):
    """Normalize each sample within groups of channels, then scale and shift each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
        *,
        bias: bool = True,
    ) -> None:
        require_groups("GroupNorm", num_groups, num_channels)
        require_range("GroupNorm", "eps", eps)
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {self._settings('eps', 'affine')}"
