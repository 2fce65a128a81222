"""Convolution layers.

`padding` may also be "valid", or "same" at stride 1. `padding_mode` is "zeros", "reflect", "replicate" or "circular".
"""

from __future__ import annotations

from math import prod
from typing import ClassVar

from gradcore.core.checks import require_sizes
from gradcore.core.devices import DeviceLike
from gradcore.core.errors import ArgumentError
from gradcore.core.grad_mode import no_grad
from gradcore.core.tensor import Tensor
from gradcore.nn.functional.spatial.convolution import convolve, margins_for
from gradcore.nn.functional.spatial.geometry import Sizes, per_axis, require_spatial
from gradcore.nn.functional.spatial.padding import MODES, pad
from gradcore.nn.module import Module
from gradcore.nn.parameter import Parameter
from gradcore.ops.create import DTypeLike, empty

_PADDING_MODES = ("zeros", *MODES[1:])


class _Convolution(Module):
    _rank: ClassVar[int]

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
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        self.bias = Parameter(empty(out_channels, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    @no_grad()
    def reset_parameters(self) -> None:
        bound = prod(self.weight.shape[1:]) ** -0.5
        self.weight.uniform_(-bound, bound)
        if self.bias is not None:
            self.bias.uniform_(-bound, bound)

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
