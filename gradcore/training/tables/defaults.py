"""The one recipe for all tables. It looks only at their size; benchmarks/tables.py measures it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gradcore.core.backend import HostArray
from gradcore.models.bag import Roles
from gradcore.models.tabular import Bends
from gradcore.training.settings import TrainingRecipe

VALIDATION = 0.15
LR, DROPOUT, ACTIVATION = 5e-3, 0.1, "silu"
#: The most rows that are predicted after each epoch, and the fewest of a large table.
_MOST_WATCHED, _LARGE = 6000, 30_000


def default_roles(rows: int, groups: int) -> Roles:
    """Each member sees nine tenths of the rows. A large table can afford only a few of the ten."""
    folds = min(10, groups)
    return Roles(folds, folds if rows < _LARGE or groups < 100 else 3 if rows < 100_000 else 2)


def copies_for(model: str, roles: Roles | None) -> int:
    """The networks for each fold, or in all if validation rows are kept apart."""
    return 1 if model == "mlp" else 2 if roles and roles.crossed else 4


def watched(rows: HostArray) -> HostArray:
    """Evenly spaced ones, if there are many."""
    return rows if len(rows) <= _MOST_WATCHED else rows[np.arange(_MOST_WATCHED) * len(rows) // _MOST_WATCHED]


def default_recipe(rows: int, roles: Roles | None, *, classes: bool, batch_size: int | None = None) -> TrainingRecipe:
    """For a bag with these roles, or without them for a single network.

    In both, a small table gets more epochs, for enough steps, and a large one has had enough after fewer.
    """
    recipe = _single_recipe(rows, batch_size) if roles is None else _bag_recipe(rows, roles, classes, batch_size)
    return replace(recipe, loss="cross-entropy" if classes else "mse", lr=LR, dropout=DROPOUT)


def _single_recipe(rows: int, batch_size: int | None) -> TrainingRecipe:
    batch_size = batch_size or (64 if rows < 1_200 else 128 if rows < _LARGE else 256 if rows < 300_000 else 512)
    epochs = max(min(800 // -(-rows // batch_size), 300), min(100, 5_000_000 // rows), 10)
    hidden = (128, 128) if rows < _LARGE else (256, 256)
    return TrainingRecipe(hidden=hidden, weight_decay=0.1, epochs=epochs, batch_size=batch_size)


def _bag_recipe(rows: int, roles: Roles, classes: bool, batch_size: int | None) -> TrainingRecipe:
    batch_size = batch_size or (min(max(rows // 128, 2), 16) * 16 if rows < 300_000 else 512)
    epochs = max(min(600 // -(-rows // batch_size), 200), 50 if rows < 8_000 else min(40, 4_000_000 // rows), 10)
    return TrainingRecipe(
        model="mlp" if roles.crossed else "ensemble",
        hidden=(96, 96) if rows < _LARGE else (192, 192),
        # Labels, and a few amounts, are soon learned by heart.
        weight_decay=0.8 if classes else 0.5 if rows < 3_000 else 0.1,
        beta2=0.95,
        epochs=epochs,
        batch_size=batch_size,
        patience=max(epochs // 4, 5),
        average=0.1,
    )


def default_bends(quantities: HostArray, rows: HostArray, *, bagged: bool) -> Bends:
    """Knots at quantiles of some rows. More rows bear finer and freer curves, and very many columns get none."""
    columns = quantities.shape[1]
    if not 0 < columns <= 256:
        return Bends()
    pieces = min(max(len(rows) // 50, 8), 32 if bagged and len(rows) < _LARGE else 48, 2048 // columns)
    sample = quantities[rows[:: len(rows) // 100_000 + 1]]
    knots = [np.unique(found) for found in np.quantile(sample, np.linspace(0, 1, pieces + 1), 0, method="nearest").T]
    most = max(2, *map(len, knots))
    padded = [np.pad(found, (0, most - len(found)), "edge").tolist() for found in knots]
    return Bends(padded, min(len(rows) ** 0.5 / 10, 12))


def boost_for(optimizer: str, lr: float, *, bagged: bool) -> float:
    """A step moves a boosted weight by 1 at most. Plain gradient steps would grow by its square, and diverge."""
    return 1 if optimizer.startswith("sgd") else 1 / min(max(lr, LR), 1) if bagged else 4
