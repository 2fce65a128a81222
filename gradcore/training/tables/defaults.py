"""The one recipe for all tables. It looks only at their size; benchmarks/tables.py measures it."""

from __future__ import annotations

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.models.bag import Roles
from gradcore.models.tabular import Bends
from gradcore.training.settings import TrainingRecipe

VALIDATION = 0.15
LR, WEIGHT_DECAY, DROPOUT, ACTIVATION = 5e-3, 0.1, 0.1, "silu"
#: The most rows that are predicted after each epoch.
_MOST_WATCHED = 6000


def default_roles(rows: int, groups: int) -> Roles:
    """Few members can afford a large table. Then there are more folds than members, so that each sees more of it."""
    if rows < 30_000 or groups < 100:
        return Roles(min(5, groups), min(5, groups))
    return Roles(8, 3) if rows < 100_000 else Roles(10, 2)


def copies_for(model: str, roles: Roles | None) -> int:
    """The networks for each fold, or in all if validation rows are kept apart."""
    return 1 if model == "mlp" else 2 if roles and roles.crossed else 4


def watched(rows: HostArray) -> HostArray:
    """Evenly spaced ones, if there are many."""
    return rows if len(rows) <= _MOST_WATCHED else rows[np.arange(_MOST_WATCHED) * len(rows) // _MOST_WATCHED]


def default_recipe(rows: int, *, loss: str = "mse", batch_size: int | None = None) -> TrainingRecipe:
    batch_size = batch_size or (64 if rows < 1_200 else 128 if rows < 30_000 else 256 if rows < 300_000 else 512)
    # A small table gets more epochs, for enough steps. A large one has had enough after fewer.
    epochs = max(min(800 // -(-rows // batch_size), 300), min(100, 5_000_000 // rows), 10)
    return TrainingRecipe(
        # On few rows one network's luck shows in its score, and several cost little.
        model="ensemble" if rows < 1_500 else "mlp",
        hidden=(128, 128) if rows < 30_000 else (256, 256),
        dropout=DROPOUT,
        loss=loss,
        lr=LR,
        weight_decay=WEIGHT_DECAY,
        epochs=epochs,
        batch_size=batch_size,
    )


def default_bends(quantities: HostArray, rows: HostArray) -> Bends:
    """Knots at quantiles of some rows. More rows bear finer and freer curves, and very many columns get none."""
    columns = quantities.shape[1]
    if not 0 < columns <= 256:
        return Bends()
    pieces = min(max(len(rows) // 50, 8), 48, 2048 // columns)
    sample = quantities[rows[:: len(rows) // 100_000 + 1]]
    knots = [np.unique(found) for found in np.quantile(sample, np.linspace(0, 1, pieces + 1), 0, method="nearest").T]
    most = max(2, *map(len, knots))
    padded = [np.pad(found, (0, most - len(found)), "edge").tolist() for found in knots]
    return Bends(padded, min(len(rows) ** 0.5 / 10, 12))


def boost_for(optimizer: str, *, bagged: bool) -> float:
    """Plain gradient steps would grow by the square of a boost, and diverge."""
    return 1 if optimizer.startswith("sgd") else 20 if bagged else 4
