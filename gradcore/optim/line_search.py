"""A line search for the strong Wolfe conditions (Nocedal & Wright, 2006, algorithms 3.5 and 3.6).

The constants and safeguards are PyTorch's, so that both libraries try the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gradcore.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_NARROWEST = 1e-9


class Point(NamedTuple):
    """The loss at a `distance` along the search direction, its gradient, and its slope along the direction."""

    distance: float
    loss: float
    grad: Tensor
    slope: float


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic through two points is lowest, within bounds (their equation 3.59)."""
    a, b = (a, b) if a.distance <= b.distance else (b, a)
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.distance - b.distance)
        d2 = math.sqrt(d1 * d1 - a.slope * b.slope)
        lowest = b.distance - (b.distance - a.distance) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        lowest = math.nan
    return (least + most) / 2 if math.isnan(lowest) else min(max(lowest, least), most)


def strong_wolfe(probe: Callable[[float], Point], start: Point, distance: float, reach: float, tries: int) -> Point:
    """A point that lowers the loss enough and flattens its slope, or the best after `tries` more than the first.

    `reach` is the most that any weight moves for each unit of distance.
    """

    def too_high(point: Point) -> bool:
        # Written so that a loss of NaN counts as a step too far.
        return not point.loss <= start.loss + _DECREASE * point.distance * start.slope

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Go further and further, until a minimum lies between two points.
    last, point, tried = start, probe(distance), 0
    while tried < tries and not too_high(point) and not (tried > 1 and point.loss >= last.loss):
        if flat(point):
            return point
        if point.slope >= 0:
            break
        least, most = point.distance + 0.01 * (point.distance - last.distance), 10 * point.distance
        last, point, tried = point, probe(_cubic_minimum(last, point, least, most)), tried + 1
    if tried >= tries:
        last = start

    # Close in on it.
    best, other = (point, last) if point.loss < last.loss else (last, point)
    crowded = False
    for _ in range(tries - tried):
        near, far = sorted((best.distance, other.distance))
        if (far - near) * reach < _NARROWEST:
            break
        distance, margin = _cubic_minimum(best, other, near, far), 0.1 * (far - near)
        inside = min(max(distance, near + margin), far - margin)
        # A trial close to an end teaches little. It is allowed, but not twice running.
        crowded = distance != inside and not crowded and near < distance < far
        point = probe(distance if crowded else inside)
        if too_high(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.distance - best.distance) >= 0 else other
    return best
