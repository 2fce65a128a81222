"""Pooling layers.

`stride` defaults to `kernel_size`. Max pooling lets NaN through. With `return_indices` it also gives each
value's place among its channel's flattened positions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from gradcore.core.errors import ArgumentError
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial import pooling
from gradcore.nn.functional.spatial.geometry import Sizes
from gradcore.nn.module import Module


class _Pool(Module):
    _rank: ClassVar[int]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes = 1) -> None:
        super().__init__()
        pooling.checked_window(type(self).__name__, self._rank, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding = kernel_size, kernel_size if stride is None else stride, padding

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class _MaxPool(_Pool):
    return_indices = False

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return pooling.window_largest(self._rank, input, window, self.ceil_mode, self.return_indices)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dilation={self.dilation}, ceil_mode={self.ceil_mode}"


class MaxPool1d(_MaxPool):
    """The largest value in each window of a signal."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """The largest value in each window of an image."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """The largest value in each window of a volume."""

    _rank = 3


class _MaxUnpool(_Pool):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__(kernel_size, stride, padding)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return pooling.unpool(self._rank, input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Put the values that `MaxPool1d` found back at their indices, among zeros."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Put the values that `MaxPool2d` found back at their indices, among zeros."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Put the values that `MaxPool3d` found back at their indices, among zeros."""

    _rank = 3


class AvgPool1d(_Pool):
    """The mean of each window of a signal."""

    _rank = 1

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return pooling.avg_pool1d(input, *window, self.ceil_mode, self.count_include_pad)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window, divisor = (self.kernel_size, self.stride, self.padding), self.divisor_override
        return pooling.window_average(self._rank, input, window, self.ceil_mode, self.count_include_pad, divisor)


class AvgPool2d(_AvgPool):
    """The mean of each window of an image."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window of a volume."""

    _rank = 3


class _LPPool(_Pool):
    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__(kernel_size, stride, 0)
        self.norm_type, self.ceil_mode = norm_type, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return pooling.power_pool(
            self._rank, input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode
        )

    def extra_repr(self) -> str:
        return self._settings("norm_type", "kernel_size", "stride", "ceil_mode")


class LPPool1d(_LPPool):
    """(Σ xᵖ)^(1/p) over each window of a signal, where p is `norm_type`."""

    _rank = 1


class LPPool2d(_LPPool):
    """(Σ xᵖ)^(1/p) over each window of an image, where p is `norm_type`."""

    _rank = 2


class LPPool3d(_LPPool):
    """(Σ xᵖ)^(1/p) over each window of a volume, where p is `norm_type`."""

    _rank = 3


class _AdaptivePool(Module):
    _rank: ClassVar[int]

    def __init__(self, output_size: pooling.OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return self._settings("output_size")


class _AdaptiveAvgPool(_AdaptivePool):
    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_average(self._rank, input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average a signal of any size down to `output_size`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average an image of any size down to `output_size`."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average a volume of any size down to `output_size`."""

    _rank = 3


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: pooling.OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return pooling.adaptive_largest(self._rank, input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The largest value in each of `output_size` nearly equal parts of a signal."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The largest value in each of `output_size` nearly equal parts of an image."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The largest value in each of `output_size` nearly equal parts of a volume."""

    _rank = 3


class _FractionalMaxPool(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: pooling.Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ArgumentError(f"{type(self).__name__} needs either output_size or output_ratio, and not both.")
        self.kernel_size, self.output_size, self.output_ratio = kernel_size, output_size, output_ratio
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return pooling.fractional_largest(self._rank, input, *sizes, self.return_indices, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """Max pooling of an image at random steps, down to a size or by a ratio."""

    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPool):
    """Max pooling of a volume at random steps, down to a size or by a ratio."""

    _rank = 3
