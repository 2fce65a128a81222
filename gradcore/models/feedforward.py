"""A perceptron and a small convolutional network, each a plain `Sequential`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from gradcore import nn
from gradcore.core.checks import require_fraction
from gradcore.nn.functional.spatial.geometry import Sizes, per_axis


def mlp(
    in_features: int,
    out_features: int,
    hidden: Sequence[int] = (128, 64),
    *,
    activation: Callable[[], nn.Module] = nn.ReLU,
    batch_norm: bool = False,
    dropout: float = 0.0,
) -> nn.Sequential:
    """A perceptron for (batch, features): `--model mlp`.

    Each width in `hidden` adds a `Linear`, a `BatchNorm1d` if `batch_norm` is set, an `activation()`, and a `Dropout`
    if `dropout` is above 0. A last `Linear` gives the outputs, so `hidden=()` is a linear model.
    """
    require_fraction("mlp", "dropout", dropout)
    layers: list[nn.Module] = []
    for width in hidden:
        layers.append(nn.Linear(in_features, width))
        if batch_norm:
            layers.append(nn.BatchNorm1d(width))
        layers.append(activation())
        if dropout:
            layers.append(nn.Dropout(dropout))
        in_features = width
    return nn.Sequential(*layers, nn.Linear(in_features, out_features))


def cnn(
    num_classes: int = 10,
    in_channels: int = 3,
    image_size: Sizes = 32,
    widths: Sequence[int] | None = None,
    *,
    dropout: float = 0.0,
) -> nn.Sequential:
    """A network for (batch, channels, height, width) of `image_size`, which is one side or both: `--model cnn`.

    Each of `widths`, or of `--hidden`, adds a 3×3 convolution, 2×2 max pooling, `BatchNorm2d` and `ReLU`. A hidden
    layer of 128 units follows, which is where `dropout` applies. The default widths are 32 and 64, and then 128 as
    often as it takes to pool the longer side down to 8 pixels.
    """
    size = per_axis("cnn", "image_size", image_size, 2)
    if widths is None:
        widths = [32, 64, *[128] * ((max(size) - 1) // 32).bit_length()]
    layers: list[nn.Module] = []
    for width in widths:
        # Pooling comes first, so that the two layers after it have a quarter of the work.
        convolution = nn.Conv2d(in_channels, width, 3, padding=1, bias=False)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(width), nn.ReLU()]
        in_channels, size = width, tuple(-(-length // 2) for length in size)
    return nn.Sequential(*layers, nn.Flatten(), *mlp(in_channels * prod(size), num_classes, [128], dropout=dropout))
