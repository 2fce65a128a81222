"""Bringing numbers of any size to the range that a network learns from."""

from __future__ import annotations

import numpy as np

from gradcore.core.backend import HostArray


def robust_scale(values: HostArray) -> HostArray:
    """The centre and the spread down the first axis, which outliers do not move. Gaps are passed over.

    They are the median and the interquartile range, or half the range where most values are equal.
    """
    ordered = np.sort(values, axis=0)
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    places = np.multiply.outer([0, 0.25, 0.5, 0.75, 1], last)
    below, above = (np.take_along_axis(ordered, to(places).astype(int), 0) / 2 for to in (np.floor, np.ceil))
    low, lower, median, upper, high = np.nan_to_num(below.astype(np.float64) + above)
    with np.errstate(over="ignore"):
        return np.stack([median, np.where(upper > lower, upper - lower, np.where(high > low, high / 2 - low / 2, 1))])


def scaled(values: HostArray, center: float | HostArray, spread: float | HostArray) -> HostArray:
    """Linear near the centre and logarithmic far from it, so that a long tail keeps its order and does no harm.

    A gap gets the centre's value, which is zero.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        result: HostArray = 2 * np.arcsinh(np.nan_to_num((values - center) / spread / 2))
    return result
