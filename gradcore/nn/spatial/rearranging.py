"""Layers that move values between channels and positions."""

from __future__ import annotations

from gradcore.core.checks import require_sizes
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial import rearranging
from gradcore.nn.functional.spatial.geometry import Sizes
from gradcore.nn.module import Module


class PixelShuffle(Module):
    """(..., C·r², H, W) as (..., C, H·r, W·r)."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        require_sizes("PixelShuffle", upscale_factor=upscale_factor)
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return rearranging.pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return self._settings("upscale_factor")


class PixelUnshuffle(Module):
    """(..., C, H·r, W·r) as (..., C·r², H, W)."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        require_sizes("PixelUnshuffle", downscale_factor=downscale_factor)
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return rearranging.pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return self._settings("downscale_factor")


class ChannelShuffle(Module):
    """Interleave the channels of equal groups."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        require_sizes("ChannelShuffle", groups=groups)
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return rearranging.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return self._settings("groups")


class _Windows(Module):
    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "dilation", "padding", "stride")


class Unfold(_Windows):
    """Each window of an image as a column: (batch, channels × kernel area, windows)."""

    def forward(self, input: Tensor) -> Tensor:
        return rearranging.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Windows):
    """Add up columns such as `Unfold` gives, each at its window's place in an image of `output_size`."""

    def __init__(
        self, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return rearranging.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return f"{self._settings('output_size')}, {super().extra_repr()}"
