"""Normalization layers."""

from __future__ import annotations

from typing import ClassVar

from gradcore.core import dtypes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn import functional as F
from gradcore.nn.checks import require_fraction, require_positive, require_sizes
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.creation import DTypeLike, ones, zeros
from gradcore.ops.operands import require_tensor


class _BatchNorm(Module):
    _layouts: ClassVar[dict[int, str]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        require_sizes(name, num_features=num_features)
        require_positive(name, "eps", eps)
        require_fraction(name, "momentum", momentum or 0)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = Parameter(ones(num_features, device=device, dtype=dtype)) if affine else None
        self.bias = Parameter(zeros(num_features, device=device, dtype=dtype)) if affine else None
        tracks = track_running_stats
        self.register_buffer("running_mean", zeros(num_features, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("running_var", ones(num_features, device=device, dtype=dtype) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), device=device, dtype=dtypes.int64) if tracks else None)

    def forward(self, input: Tensor) -> Tensor:
        require_tensor(type(self).__name__, input)
        if input.ndim not in self._layouts:
            raise ShapeError(f"{type(self).__name__} takes {' or '.join(self._layouts.values())}, not {input.shape}.")
        updates = self.training and self.track_running_stats and self.running_mean is not None
        from_batch = self.training or self.running_mean is None
        mean, var = (self.running_mean, self.running_var) if updates or not from_batch else (None, None)
        momentum: float | Tensor = self.momentum or 0.0
        if updates and self.momentum is None:
            momentum = 1 / (self.num_batches_tracked + 1).to(input.dtype)
        output = F.batch_norm(input, mean, var, self.weight, self.bias, from_batch, momentum, self.eps)
        if updates:
            self.num_batches_tracked.add_(1)
        return output

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"


class BatchNorm1d(_BatchNorm):
    """Normalize each feature over the batch; evaluation uses running averages. `momentum=None` averages evenly."""

    _layouts: ClassVar = {2: "(batch, features)", 3: "(batch, features, length)"}
