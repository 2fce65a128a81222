"""Convolution, pooling and padding as functions."""

from gradcore.nn.functional.spatial.convolution import conv1d, conv2d
from gradcore.nn.functional.spatial.padding import pad
from gradcore.nn.functional.spatial.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "max_pool1d",
    "max_pool2d",
    "pad",
]
