"""Running an update rule in place, a piece at a time, so that its temporaries stay small."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from gradcore.core.layout import Key, Shape
from gradcore.core.primitives import Array, Formula, Namespace


def _pieces(shape: Shape, most: int) -> Iterator[Key]:
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    rows = most // prod(shape[axis + 1 :])
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], rows):
            yield (*outer, slice(start, min(start + rows, shape[axis])), ...)


def update_in_chunks(
    xp: Namespace, rule: Formula, w: Array, g: Array, state: Sequence[Array], options: Mapping[str, Any], most: int
) -> None:
    for key in _pieces(w.shape, most):
        updated = rule(xp, w[key], g[key], *[moment[key] for moment in state], **options)
        for target, value in zip((w, *state), updated, strict=True):
            target[key] = value
