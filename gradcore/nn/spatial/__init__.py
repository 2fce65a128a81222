"""Layers for signals and images. `F` is `gradcore.nn.functional`.

The 1d forms take (batch, channels, length) and the 2d forms (batch, channels, height, width), or one sample without the
batch. A size is one integer, or one for each axis. Results may have their channels last in memory. There are no 3d or
transposed forms.
"""

from gradcore.nn.spatial.convolution import Conv1d, Conv2d
from gradcore.nn.spatial.pooling import AdaptiveAvgPool1d, AdaptiveAvgPool2d, AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "Conv1d",
    "Conv2d",
    "MaxPool1d",
    "MaxPool2d",
]
