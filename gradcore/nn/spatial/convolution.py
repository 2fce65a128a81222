"""Convolution layers.

`padding` may also be "valid", or "same" at stride 1. `padding_mode` is "zeros", "reflect", "replicate" or "circular".
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import ClassVar

from gradcore.core.checks import require_choice, require_sizes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError, ShapeError
from gradcore.core.tensor import Tensor
from gradcore.nn import init
from gradcore.nn.functional.spatial.convolution import convolve, convolve_transposed, margins_for
from gradcore.nn.functional.spatial.geometry import Sizes, per_axis, require_spatial
from gradcore.nn.functional.spatial.padding import MODES, pad
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.create import DTypeLike, empty

_PADDING_MODES = ("zeros", *MODES[1:])


class _Convolution(Module):
    _rank: ClassVar[int]
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        name, rank = type(self).__name__, self._rank
        require_sizes(name, in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"{name} needs groups={groups} to divide in_channels={in_channels} and out_channels={out_channels}."
            )
        if padding_mode not in _PADDING_MODES:
            raise ArgumentError(f"{name} needs a padding_mode from {_PADDING_MODES}, not {padding_mode!r}.")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, rank)
        self.stride, self.dilation = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
        self.padding = padding if isinstance(padding, str) else per_axis(name, "padding", padding, rank, least=0)
        self.padding_mode = padding_mode
        self._pad_amounts()  # Refuses a bad padding now, not at the first call.
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        shape = (first, second // groups, *self.kernel_size)
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        self.bias = Parameter(empty(out_channels, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.within_fan_in(prod(self.weight.shape[1:]), self.weight, self.bias)

    def _pad_amounts(self) -> list[int]:
        margins = margins_for(type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation)
        return [amount for pair in reversed(margins) for amount in pair]

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses written for PyTorch call or extend this, to change the weights on their way in."""
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            require_spatial(type(self).__name__, input, self._rank)
            input, padding = pad(input, self._pad_amounts(), self.padding_mode), 0
        return convolve(self._rank, input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        usual = {"padding": (0,) * self._rank, "dilation": (1,) * self._rank, "groups": 1, "padding_mode": "zeros"}
        parts = [f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"]
        parts += [f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name) != value]
        return ", ".join([*parts, "bias=False"] if self.bias is None else parts)


class Conv1d(_Convolution):
    """Convolution of (batch, channels, length). Weight and bias start uniform within ±1/√(inputs to a filter)."""

    _rank = 1


class Conv2d(_Convolution):
    """Convolution of (batch, channels, height, width). Weight and bias start as in `Conv1d`."""

    _rank = 2


class Conv3d(_Convolution):
    """Convolution of (batch, channels, depth, height, width). Weight and bias start as in `Conv1d`."""

    _rank = 3


class _Transposed(_Convolution):
    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DTypeLike = None,
    ) -> None:
        name = type(self).__name__
        require_choice(name, "padding_mode", padding_mode, "zeros")
        window = kernel_size, stride, per_axis(name, "padding", padding, self._rank, least=0), dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype)
        self.output_padding = per_axis(name, "output_padding", output_padding, self._rank, least=0)

    def _padding_to_reach(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        axes = zip(input.shape[-self._rank :], self.stride, self.padding, self.dilation, self.kernel_size, strict=True)
        least = [(n - 1) * step - 2 * pad + gap * (size - 1) + 1 for n, step, pad, gap, size in axes]
        extras = [wanted - n for wanted, n in zip(list(output_size)[-self._rank :], least, strict=False)]
        if len(extras) < self._rank or not all(0 <= n < step for n, step in zip(extras, self.stride, strict=True)):
            raise ShapeError(
                f"{type(self).__name__} gives at least {tuple(least)} for an input {input.shape}, and less than a "
                f"stride {self.stride} more. It cannot give {tuple(output_size)}."
            )
        return extras

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        require_spatial(type(self).__name__, input, self._rank)
        extras = self.output_padding if output_size is None else self._padding_to_reach(input, output_size)
        return convolve_transposed(
            self._rank, input, self.weight, self.bias, self.stride, self.padding, extras, self.groups, self.dilation
        )

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", {self._settings('output_padding')}" if any(self.output_padding) else "")


class ConvTranspose1d(_Transposed):
    """The transpose of `Conv1d`: a stride enlarges a signal. A call may choose its `output_size`."""

    _rank = 1


class ConvTranspose2d(_Transposed):
    """The transpose of `Conv2d`: a stride enlarges an image. A call may choose its `output_size`."""

    _rank = 2


class ConvTranspose3d(_Transposed):
    """The transpose of `Conv3d`: a stride enlarges a volume. A call may choose its `output_size`."""

    _rank = 3
