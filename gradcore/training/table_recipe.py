"""The defaults for every table."""

from __future__ import annotations

from collections.abc import Sequence

from gradcore import nn
from gradcore.models import mlp
from gradcore.models.tabular import RowEmbedding
from gradcore.training.recipe import Recipe

VALIDATION = 0.15


def default_recipe(rows: int, *, classes: bool) -> Recipe:
    return Recipe(hidden=(128, 128), loss="cross-entropy" if classes else "mse", lr=5e-3, dropout=0.1)


def table_network(embedding: RowEmbedding, outputs: int, hidden: Sequence[int], *, dropout: float) -> nn.Sequential:
    return nn.Sequential(embedding, *mlp(embedding.out_features, outputs, hidden, dropout=dropout))
