"""The layers before and after a perceptron that suit it to tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradcore import nn, ops
from gradcore.core import dtypes
from gradcore.core.backend import HostArray
from gradcore.core.tensor import Tensor


def find_knots(quantities: HostArray, rows: HostArray) -> HostArray:
    """For each column, quantiles of some rows."""
    pieces = int(np.clip(len(rows) // 200, 2, 32))
    sample = quantities[rows[:: len(rows) // 100_000 + 1]]
    return np.quantile(sample, np.linspace(0, 1, pieces + 1), axis=0).T


class RowEmbedding(nn.Module):
    """A row of scaled quantities and then category codes, as the input of a perceptron."""

    def __init__(self, knots: HostArray, cardinalities: Sequence[int]) -> None:
        super().__init__()
        self.quantities = len(knots)
        self.out_features = self.quantities + 8 * len(cardinalities)
        self.levels = nn.Parameter(0.3 * ops.randn(sum(cardinalities), 8)) if cardinalities else None
        self.register_buffer("starts", ops.tensor(np.cumsum([0, *cardinalities])[:-1]), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        if self.levels is None:
            return rows
        codes = rows[:, self.quantities :].to(dtypes.int64) + self.starts
        return ops.cat([rows[:, : self.quantities], self.levels[codes].flatten(1)], dim=1)


class JointClasses(nn.Module):
    """Logits of shape (rows, classes, targets). A target with fewer classes than another is padded."""

    def __init__(self, counts: Sequence[int]) -> None:
        super().__init__()
        # Far enough down for no probability, yet finite, which label smoothing needs.
        padding = np.where(np.arange(max(counts))[:, None] < counts, 0, -30)
        self.register_buffer("padding", ops.tensor(padding, dtype=dtypes.float32), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        return logits.reshape(-1, *self.padding.shape) + self.padding
