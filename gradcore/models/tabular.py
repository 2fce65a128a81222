"""The layers before and after a perceptron that suit it to tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradcore import nn, ops
from gradcore.core import dtypes
from gradcore.core.tensor import Tensor

#: The outputs for each quantity, and for each category.
CURVES, LEVEL_WIDTH = 4, 8


class Bends(NamedTuple):
    """Where and how readily a network may bend its quantities. Without knots, it takes them as they are."""

    #: For each quantity the same number of ascending values. Equal ones only fill up.
    knots: Sequence[Sequence[float]] = ()
    #: The rise of a curve over its whole range, were all its weights 1.
    rise: float = 0.0


class Curves(nn.Module):
    """A few trained piecewise-linear functions of each quantity (Gorishniy et al., 2022), which start straight."""

    def __init__(self, bends: Bends, count: int = CURVES, first_slope: float = 0.5) -> None:
        super().__init__()
        knots = np.array(bends.knots)[:, :, None]
        widths = np.diff(knots, axis=1)
        real = widths > 0
        for name, values in {
            "middles": knots[:, :-1] + widths / 2,
            "steepness": real / np.maximum(widths, 1e-9),
            "heights": bends.rise / np.maximum(real.sum(axis=1, keepdims=True), 1),
        }.items():
            self.register_buffer(name, ops.tensor(values, dtype=dtypes.get_default_dtype()), persistent=False)
        self.slope = nn.Parameter(first_slope * ops.randn(len(knots), count, 1))
        self.weight = nn.Parameter(ops.zeros(len(knots), count, widths.shape[1]))

    def bent(self, quantities: Tensor) -> Tensor:
        """As (quantities, curves, rows). The rows go last, where they make the long side of each small product."""
        x = quantities.T.contiguous().unsqueeze(1)
        ramps = ((x - self.middles) * self.steepness).clamp(-0.5, 0.5)
        return ops.add(self.weight @ ramps * self.heights, self.slope * x)

    def forward(self, quantities: Tensor) -> Tensor:
        return self.bent(quantities).flatten(0, 1).T


class RowEmbedding(nn.Module):
    """From a row of scaled quantities and then category codes to the input of a perceptron.

    Each output has a trained factor, which moves `boost` times as fast as other weights. It soon mutes the columns
    that say nothing (Holzmüller et al., 2024).
    """

    def __init__(self, quantities: int, cardinalities: Sequence[int], bends: Bends, boost: float) -> None:
        super().__init__()
        self.quantities, self.boost = quantities, boost
        self.out_features = quantities * (CURVES if bends.knots else 1) + LEVEL_WIDTH * len(cardinalities)
        self.curves = Curves(bends) if bends.knots else nn.Identity()
        self.levels = nn.Parameter(0.3 * ops.randn(sum(cardinalities), LEVEL_WIDTH)) if cardinalities else None
        self.gain = nn.Parameter(ops.zeros(self.out_features)) if boost else None
        starts = np.cumsum([0, *cardinalities])[:-1]
        self.register_buffer("starts", ops.tensor(starts) if cardinalities else None, persistent=False)
        if self.levels is not None:
            # An unknown level starts as the average one, and stays so unless the training rows have some.
            self.levels.detach()[self.starts] = 0

    def forward(self, rows: Tensor) -> Tensor:
        if self.levels is None:
            x: Tensor = self.curves(rows)
        else:
            x = self.levels[rows[:, self.quantities :].to(dtypes.int64) + self.starts].flatten(1)
            x = ops.cat([self.curves(rows[:, : self.quantities]), x], dim=1) if self.quantities else x
        return x if self.gain is None else x * (1 + self.boost * self.gain)


class Ensemble(nn.Module):
    """The mean of some networks' outputs. In training they stay apart on a last axis, so that each has its own loss."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, rows: Tensor) -> Tensor:
        outputs = ops.stack([member(rows) for member in self.members], dim=-1)
        return outputs if self.training else outputs.mean(-1)


class JointClasses(nn.Module):
    """Logits of shape (rows, classes, targets). A target with fewer classes than another is padded."""

    def __init__(self, counts: Sequence[int]) -> None:
        super().__init__()
        # Far enough down for no probability, yet finite, which label smoothing needs.
        padding = np.where(np.arange(max(counts))[:, None] < counts, 0, -30)
        self.register_buffer("padding", ops.tensor(padding, dtype=dtypes.float32), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        members = (1,) * (logits.ndim - 2)  # In training, a bag keeps them apart.
        return ops.add(logits.unflatten(1, self.padding.shape), self.padding.reshape(*self.padding.shape, *members))
